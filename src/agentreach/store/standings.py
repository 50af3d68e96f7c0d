"""Lists of tasks that say which were dry runs, were undone, or did nothing.

The indexes pick out the few tasks for which that is possible, and only their journals are read.
"""

from contextlib import suppress
from typing import Any

from msgspec.structs import replace
from sqlalchemy import case, func, literal, select

from agentreach.core.errors import NotFound
from agentreach.core.stored_json import Damaged
from agentreach.core.views import task_view
from agentreach.store import journal, listing, undos
from agentreach.store.database import Query, Transaction
from agentreach.store.listing import TaskLine
from agentreach.store.schema import calls, tasks

_LINES_AT_A_TIME = 500


def task_lines(tx: Transaction, app: str, **filters: Any) -> list[TaskLine]:
    """As `listing.task_lines`, each with its `standing`."""
    lines = listing.task_lines(tx, app, **filters)
    ended = [line for line in lines if line.status in ("success", "failed")]
    found: dict[str, str] = {}
    for start in range(0, len(ended), _LINES_AT_A_TIME):
        some = ended[start : start + _LINES_AT_A_TIME]
        undone = _with_an_undo(tx, some)
        fruitless = _without_a_success(tx, some)
        for line in some:
            with suppress(Damaged, NotFound):  # it is listed by its status, and its page tells the rest
                if line.id in undone:
                    found[line.id] = _from_journals(tx, line.id)
                elif line.status == "success" and journal.first_event(tx, line.id).dry_run:
                    found[line.id] = "dry_run"
                elif line.status == "success" and line.number in fruitless:
                    found[line.id] = _from_journals(tx, line.id)
    return [replace(line, standing=found.get(line.id, line.status)) for line in lines]


def plain_lines(
    tx: Transaction, app: str, *, limit: int, before: int | None, **filters: Any
) -> list[TaskLine]:
    """Only those whose standing is their status. No index has it, so pages are read until one is full."""
    found: list[TaskLine] = []
    while len(found) < limit:
        lines = task_lines(tx, app, limit=limit, before=before, **filters)
        found += [line for line in lines if line.standing == line.status]
        if len(lines) < limit:
            break
        before = lines[-1].number
    return found[:limit]


def _with_an_undo(tx: Transaction, lines: list[TaskLine]) -> set[str]:
    undoes_one = tasks.c.parent.in_([literal(line.id) for line in lines]) & (tasks.c.root == tasks.c.id)
    return {row[0] for row in tx.all(Query(select(tasks.c.parent).where(undoes_one)))}


def _without_a_success(tx: Transaction, lines: list[TaskLine]) -> set[int]:
    theirs = select(calls.c.task).where(calls.c.task.in_([literal(line.number) for line in lines]))
    successes = func.count(case((calls.c.status == "success", 1)))
    return {row[0] for row in tx.all(Query(theirs.group_by(calls.c.task).having(successes == 0)))}


def _from_journals(tx: Transaction, task_id: str) -> str:
    state = journal.load(tx, task_id)
    below = [journal.load(tx, it["id"]) for it in listing.below(tx, task_id) if it["root"] == state.root]
    return task_view(state, *below, undone=undos.undone_in(tx, state.root)).standing
