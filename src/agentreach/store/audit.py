"""What the audit reads: the tasks that may have certain calls, and each task's hash chain."""

from collections.abc import Iterator, Mapping
from typing import Any

from sqlalchemy import ColumnElement, Select, bindparam, select

from agentreach.store.database import Query, Row, Transaction
from agentreach.store.journal import no_such_task
from agentreach.store.overview import belongs
from agentreach.store.schema import calls, events, numbering, tasks

_CALLS_AT_A_TIME = 200

_TASKS = Query(select(*tasks.c["number", "id", "seq", "head", "pruned_at"]).order_by(tasks.c.number))
_TASK = Query(select(tasks).where(tasks.c.id == bindparam("task_id"), tasks.c.pruned_at.is_(None)))
_EVENTS = Query(
    select(*events.c["seq", "body", "hash"])
    .where(events.c.task_id == bindparam("task_id"))
    .order_by(events.c.seq)
)
_LAST_NUMBER = Query(select(numbering.c.last))


def chains(tx: Transaction) -> Iterator[tuple[Row, list[Row]]]:
    """Each task of any app, in order, with the entries of its journal."""
    return ((task, tx.all(_EVENTS, task_id=task["id"])) for task in tx.each(_TASKS))


def task_row(tx: Transaction, task_id: str) -> Row:
    if (row := tx.first(_TASK, task_id=task_id)) is None:
        raise no_such_task(task_id)
    return row


def last_number(tx: Transaction) -> int:
    return tx.scalar(_LAST_NUMBER) or 0


def next_tasks(
    tx: Transaction,
    app: str,
    principal: str | None,
    *,
    having: Mapping[str, str],
    since: float | None,
    until: float | None,
    start: int | None,
    newest_first: bool,
) -> dict[str, int]:
    """The numbers, by id, of the next tasks that may have a call with this `tool`, `status` and `risk`."""

    def following(statement: Select[*tuple[Any, ...]], place: ColumnElement[int]) -> list[tuple[int, str]]:
        if start is not None:
            statement = statement.where(place <= start if newest_first else place >= start)
        statement = statement.order_by(place.desc() if newest_first else place)
        return [(row[0], row[1]) for row in tx.all(Query(statement.limit(_CALLS_AT_A_TIME)))]

    lines = select(tasks.c.number, tasks.c.id)
    indexed = (
        lines.join_from(calls, tasks, calls.c.task == tasks.c.number)
        .where(belongs(calls, app, principal), ~calls.c.diverted)
        .where(*(calls.c[name] == value for name, value in having.items()))
    )
    if since is not None:
        indexed = indexed.where(calls.c.at >= since)
    if until is not None:
        indexed = indexed.where(calls.c.at < until)
    found = following(indexed, calls.c.task)
    unindexed = ["running"]
    if having in ({}, {"status": "cancelled"}):
        unindexed.append("cancelled")  # it may have made no call
    for status in unindexed:
        theirs = belongs(tasks, app, principal) & tasks.c.pruned_at.is_(None)
        found += following(lines.where(theirs, tasks.c.status == status), tasks.c.number)
    # Past this many, one of the lists may have left tasks out.
    return {task_id: number for number, task_id in sorted(found, reverse=newest_first)[:_CALLS_AT_A_TIME]}
