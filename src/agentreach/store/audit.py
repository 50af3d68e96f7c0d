"""What the audit reads: the tasks that may have certain calls, and each task's hash chain."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Select, bindparam, func, select

from agentreach.store import channels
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


@dataclass(frozen=True)
class CallSearch:
    app: str
    principal: str | None
    channel: str | None
    having: Mapping[str, str]  # a `tool`, `status`, `code` or `risk`
    since: float | None
    until: float | None

    def of_calls(self) -> list[ColumnElement[bool]]:
        equal = [calls.c[name] == value for name, value in self.having.items()]
        whose = belongs(calls, self.app, self.principal, self.channel)
        return [*equal, *self.in_time(calls.c.at), ~calls.c.diverted, whose]

    def of_tasks(self, status: str) -> list[ColumnElement[bool]]:
        whose = [belongs(tasks, self.app, self.principal), tasks.c.pruned_at.is_(None)]
        return [
            *whose,
            tasks.c.status == status,
            *([channels.channel == self.channel] if self.channel else []),
        ]

    def in_time(self, at: ColumnElement[float]) -> Iterator[ColumnElement[bool]]:
        if self.since is not None:
            yield at >= self.since
        if self.until is not None:
            yield at < self.until

    @property
    def takes_cancels(self) -> bool:
        """Whether a task that was cancelled before its first call fits."""
        return self.having.items() <= {"status": "cancelled", "code": "cancelled"}.items()


class Place(NamedTuple):
    """Of an entry, in the order of time."""

    at: float
    number: int
    position: int
    task_id: str


def chains(tx: Transaction) -> Iterator[tuple[Row, list[Row]]]:
    """Each task of any app, in order, with the entries of its journal."""
    return ((task, tx.all(_EVENTS, task_id=task["id"])) for task in tx.each(_TASKS))


def task_row(tx: Transaction, task_id: str) -> Row:
    if (row := tx.first(_TASK, task_id=task_id)) is None:
        raise no_such_task(task_id)
    return row


def last_number(tx: Transaction) -> int:
    return tx.scalar(_LAST_NUMBER) or 0


def next_tasks(tx: Transaction, search: CallSearch, start: int | None, newest_first: bool) -> dict[str, int]:
    """The numbers, by id, of the next tasks that may have such a call."""

    def following(statement: Select[*tuple[Any, ...]], place: ColumnElement[int]) -> list[tuple[int, str]]:
        if start is not None:
            statement = statement.where(place <= start if newest_first else place >= start)
        statement = statement.order_by(place.desc() if newest_first else place)
        return [(row[0], row[1]) for row in tx.all(Query(statement.limit(_CALLS_AT_A_TIME)))]

    lines = select(tasks.c.number, tasks.c.id)
    indexed = lines.join_from(calls, tasks, calls.c.task == tasks.c.number).where(*search.of_calls())
    found = following(indexed, calls.c.task)
    for status in ("running", "cancelled") if search.takes_cancels else ("running",):
        found += following(lines.where(*search.of_tasks(status)), tasks.c.number)
    # Past this many, one of the lists may have left tasks out.
    return {task_id: number for number, task_id in sorted(found, reverse=newest_first)[:_CALLS_AT_A_TIME]}


def running_tasks(tx: Transaction, search: CallSearch) -> list[Row]:
    """The id and number of each that has begun. The index may lack their calls."""
    return tx.all(
        Query(select(tasks.c.id, tasks.c.number).where(*search.of_tasks("running"), tasks.c.seq > 1))
    )


def cancels_without_calls(tx: Transaction, search: CallSearch) -> list[Place]:
    if not search.takes_cancels:
        return []
    has_call = select(calls.c.task).where(calls.c.task == tasks.c.number).exists()
    wanted = [*search.of_tasks("cancelled"), *search.in_time(tasks.c.updated_at), ~has_call]
    rows = tx.all(Query(select(*tasks.c["updated_at", "number", "id"]).where(*wanted)))
    return [Place(at, number, 0, task_id) for at, number, task_id in rows]


def latest_calls(tx: Transaction, search: CallSearch, offset: int, limit: int) -> tuple[list[Place], int]:
    """Of the tasks that are not running: a page of calls, newest first, and how many there are in all."""
    running = select(tasks.c.number).where(tasks.c.app == search.app, tasks.c.status == "running")
    wanted = [*search.of_calls(), calls.c.task.not_in(running)]
    total = tx.scalar(Query(select(func.count()).select_from(calls).where(*wanted)))
    if offset >= total:
        return [], total
    # No index has the time. But the page is no older than the calls of the latest tasks, so few are sorted.
    recent = select(calls.c.at).where(*wanted).order_by(calls.c.task.desc()).limit(offset + limit).subquery()
    oldest = tx.scalar(Query(select(func.min(recent.c.at))))
    order = calls.c["at", "task", "position"]
    latest = select(*order).where(calls.c.at >= oldest, *wanted).order_by(*(it.desc() for it in order))
    page = latest.offset(offset).limit(limit).subquery()
    rows = tx.all(Query(select(page, tasks.c.id).join_from(page, tasks, page.c.task == tasks.c.number)))
    return [Place(*row) for row in rows], total
