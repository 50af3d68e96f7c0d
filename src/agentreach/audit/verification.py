"""Checking that no entry of the journal was edited or removed. See docs/guides/audit.md."""

from collections.abc import Iterator

from msgspec import Struct

from agentreach.store import audit
from agentreach.store.database import Row, Transaction
from agentreach.store.journal import link

_MAX_PROBLEMS = 100


class Verification(Struct):
    tasks: int = 0
    pruned: int = 0
    events: int = 0
    problems: list[str] = []

    @property
    def ok(self) -> bool:
        return not self.problems


def verify(tx: Transaction) -> Verification:
    """Over the whole store, whatever the app."""
    found = Verification()
    last_number = 0
    for task, entries in audit.chains(tx):
        found.problems += _missing_tasks(last_number, task["number"])
        if task["pruned_at"] is None or entries:
            found.problems += _chain_problems(task, entries)
        del found.problems[_MAX_PROBLEMS:]
        found.tasks += 1
        found.events += len(entries)
        found.pruned += task["pruned_at"] is not None
        last_number = task["number"]
    found.problems += _missing_tasks(last_number, audit.last_number(tx) + 1)
    return found


def _missing_tasks(before: int, after: int) -> Iterator[str]:
    if after == before + 2:
        yield f"Task number {before + 1} is missing."
    elif after > before + 2:
        yield f"Tasks number {before + 1} to {after - 1} are missing."


def _chain_problems(task: Row, entries: list[Row]) -> Iterator[str]:
    last_seq = 0
    last_hash = task["id"]
    for seq, body, stored_hash in entries:
        if seq != last_seq + 1:
            yield f"Task {task['id']}: entry {last_seq + 1} is missing."
        elif not isinstance(body, str) or link(last_hash, body.encode()) != stored_hash:
            yield f"Task {task['id']}: entry {seq} was changed."
        last_seq = seq
        last_hash = str(stored_hash)
    if last_seq < task["seq"]:
        yield f"Task {task['id']}: entry {last_seq + 1} and any after it are missing."
    elif last_hash != task["head"]:
        yield f"Task {task['id']}: its last entry was changed, or added from outside."
