"""The tasks that undo a tree's writes. Each hangs from the task that it was asked for, parent or child."""

from collections.abc import Iterable
from typing import NamedTuple

from agentreach.core.calls import CallState
from agentreach.core.receipts import Undone
from agentreach.core.state import TaskState
from agentreach.core.views import UndoneCalls
from agentreach.store import journal, listing
from agentreach.store.database import Transaction


class Undoing(NamedTuple):
    task: TaskState
    call: CallState


def of_tree(tx: Transaction, task_id: str) -> list[TaskState]:
    """Those that were asked for this task or for one below it."""
    return [journal.load(tx, it["id"]) for it in listing.below(tx, task_id) if it["root"] == it["id"]]


def undone_in(tx: Transaction, root: str) -> UndoneCalls:
    """The tree's writes that anyone has taken back, or may have."""
    return {
        write: Undone(task.id, task.started.principal.id, call.succeeded)
        for write, (task, call) in calls_in(of_tree(tx, root)).items()
        if call.succeeded or call.in_doubt
    }


def calls_in(undos: Iterable[TaskState]) -> dict[tuple[str, str], Undoing]:
    """The calls that have undone a write, may have, or are yet to, by that write's task and call."""
    return {
        call.call.undoes: Undoing(task, call)
        for task in undos
        for call in task.calls.values()
        if call.call.undoes and not task.started.dry_run
        if call.succeeded or call.in_doubt or call.outcome is None
    }
