"""What a `reconcile` hook's "no" is worth.

It proves that a write did not happen only once nothing of it can still arrive, and only on the machine
that made it: a hook may look at a disk.
"""

import socket

from agentreach.core import codec
from agentreach.core.calls import CallState
from agentreach.core.events import AttemptFailed, CallStarted
from agentreach.core.state import TaskState
from agentreach.store.store import Store
from agentreach.toolkit.tools import Tool


def machine_of(store: Store) -> str:
    """A host and a project folder. All the nodes of a SQLite store share both."""
    return codec.digest([socket.gethostname(), repr(store.folder)])[:16] if store.spans_machines else ""


def was_made_here(store: Store, state: TaskState, call: CallState) -> bool:
    here = machine_of(store)
    intents = (it for it in state.events if isinstance(it, CallStarted) and it.call_id == call.id)
    return all(it.machine == here for it in intents if it.tool == call.tool)


def may_land_until(store: Store, state: TaskState, call: CallState, tool: Tool) -> float:
    assert call.intent is not None
    failure = next(
        it for it in reversed(state.events) if isinstance(it, AttemptFailed) and it.call_id == call.id
    )
    if store.spans_machines and failure.outcome.code == "interrupted":
        # A node that seems dead may only be cut off from the store, and still be making the write.
        return max(failure.at, call.intent.at + tool.timeout_seconds) + tool.landing_seconds
    return failure.at + tool.landing_seconds if tool.landing_seconds else 0
