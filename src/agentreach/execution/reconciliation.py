"""What becomes of a write in doubt, once its `reconcile` hook, if it has one, has been asked.

A "no" proves that the write did not happen only once nothing of it can still arrive, and only on the
machine that made it: a hook may look at a disk.
"""

import socket

from agentreach.core import codec
from agentreach.core.calls import CallState
from agentreach.core.events import AttemptFailed, CallFinished, CallStarted, WaitOpened
from agentreach.core.outcome import Outcome
from agentreach.core.state import TaskState
from agentreach.core.waits import open_wait
from agentreach.i18n import joined, phrase
from agentreach.store.store import Store
from agentreach.toolkit.tools import Tool

_MAY_STILL_LAND = phrase("call.may_arrive")
_CHECKED_ELSEWHERE = phrase("call.checked_elsewhere")


def after_check(
    store: Store,
    state: TaskState,
    call: CallState,
    tool: Tool | None,
    happened: object,
    *,
    is_gone: bool,
    asked_at: float,
) -> CallFinished | WaitOpened:
    """`happened` is the hook's answer, and `is_gone` whether the attempt had surely ended before it."""
    if happened is True:
        return CallFinished(
            call.id, Outcome("success", message=phrase("call.checked_done"), source="reconcile")
        )
    if happened is not False or not is_gone or tool is None:
        return _ask_person(state, call, store.clock())
    if (until := _may_land_until(store, state, call, tool)) > asked_at:
        return _ask_person(state, call, store.clock(), _MAY_STILL_LAND, ask_again_at=until)
    if not _was_made_here(store, state, call):
        return _ask_person(state, call, store.clock(), _CHECKED_ELSEWHERE)
    message = phrase("call.checked_not_done")
    return CallFinished(call.id, Outcome("error", "not_done", message, True, "reconcile"))


def machine_of(store: Store) -> str:
    """A host and a project folder. All the nodes of a SQLite store share both."""
    return codec.digest([socket.gethostname(), repr(store.folder)])[:16] if store.spans_machines else ""


def _was_made_here(store: Store, state: TaskState, call: CallState) -> bool:
    here = machine_of(store)
    intents = (it for it in state.events if isinstance(it, CallStarted) and it.call_id == call.id)
    return all(it.machine == here for it in intents if it.tool == call.tool)


def _may_land_until(store: Store, state: TaskState, call: CallState, tool: Tool) -> float:
    assert call.intent is not None
    failure = next(
        it for it in reversed(state.events) if isinstance(it, AttemptFailed) and it.call_id == call.id
    )
    if store.spans_machines and failure.outcome.code == "interrupted":
        # A node that seems dead may only be cut off from the store, and still be making the write.
        return max(failure.at, call.intent.at + tool.timeout_seconds) + tool.landing_seconds
    return failure.at + tool.landing_seconds if tool.landing_seconds else 0


def _ask_person(
    state: TaskState, call: CallState, now: float, finding: str = "", ask_again_at: float | None = None
) -> WaitOpened:
    assert call.intent is not None and call.last_failure is not None
    wait = open_wait(
        state.id,
        kind="outcome",
        rule=call.last_failure.code,
        reason=joined([call.last_failure.message, finding, phrase("call.check_it", tool=call.tool)]),
        requested_by=state.started.principal.id,
        settler=state.overseer,
        opened_at=now,
        deadline=ask_again_at,
        call_id=call.id,
        tool=call.tool,
        risk=call.intent.risk,
        arguments=call.intent.arguments,
    )
    return WaitOpened(wait)
