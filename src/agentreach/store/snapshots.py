"""States of long, open tasks, kept in memory so that each approval does not replay the whole journal.

A snapshot counts only while the journal has its last event's hash, which covers all the events before it.
So a rollback, a restore or another store can never make it wrong. Only this module holds one.
"""

import threading

from sqlalchemy import bindparam, select

from agentreach.core.state import TaskState
from agentreach.store.database import Query, Transaction
from agentreach.store.schema import events

MAX_SNAPSHOTS = 32
MIN_EVENTS = 50  # a shorter journal is replayed as quickly
_MAX_EVENTS_BEHIND = 12

_HASH = Query(
    select(events.c.hash).where(events.c.task_id == bindparam("task_id"), events.c.seq == bindparam("seq"))
)

_kept: dict[str, tuple[TaskState, str]] = {}  # by task, with the hash; the oldest comes first
_lock = threading.Lock()  # commits and scans run in threads


def resumed(tx: Transaction, task_id: str) -> TaskState | None:
    """The task as it was at some point of its journal, for the caller to keep."""
    if kept := _kept.get(task_id):
        state, last_hash = kept
        if last_hash == _last_hash(tx, state):
            return state.fork()
        _forget(task_id)
    return None


def offer(tx: Transaction, state: TaskState, replayed: int) -> None:
    """`state` is as the journal gives it, and took so many events to make."""
    if state.seq < MIN_EVENTS:
        return
    if not state.is_open:
        _forget(state.id)
    elif replayed > _MAX_EVENTS_BEHIND:
        snapshot = state.fork(), _last_hash(tx, state)
        with _lock:
            _kept.pop(state.id, None)
            _kept[state.id] = snapshot
            if len(_kept) > MAX_SNAPSHOTS:
                del _kept[next(iter(_kept))]


def _forget(task_id: str) -> None:
    with _lock:
        _kept.pop(task_id, None)


def _last_hash(tx: Transaction, state: TaskState) -> str:
    return str(tx.scalar(_HASH, task_id=state.id, seq=state.seq))
