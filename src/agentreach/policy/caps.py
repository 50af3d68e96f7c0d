"""What a task and the rest of its tree have done that counts towards a cap."""

from collections.abc import Iterable
from contextlib import suppress

from agentreach.core.calls import CallState
from agentreach.core.errors import NotFound
from agentreach.core.events import CallStarted
from agentreach.core.principal import APPROVER
from agentreach.core.state import TaskState
from agentreach.store import journal
from agentreach.store.database import Transaction


def tree_calls(tx: Transaction, state: TaskState) -> list[CallState]:
    tasks = [state if state.root == state.id else journal.load(tx, state.root)]
    for task in tasks:
        for child in filter(None, (call.child for call in task.calls.values())):
            with suppress(NotFound):
                tasks.append(state if child == state.id else journal.load(tx, child))
    return [call for task in tasks for call in task.calls.values()]


def intents(calls: Iterable[CallState]) -> list[CallStarted]:
    """Of the calls that have taken effect, or may have."""
    return [it.intent for it in calls if it.intent and (it.outcome is None or it.succeeded or it.in_doubt)]


def approved_intents(calls: Iterable[CallState]) -> list[CallStarted]:
    """An approver has seen these, so they use up no cap. Otherwise each later write would ask again."""
    return intents(it for it in calls if it.approvals and it.approvers(APPROVER))
