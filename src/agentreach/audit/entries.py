"""One audit entry for every call, whether it ran, failed or was denied."""

import re
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

from msgspec import Struct
from sqlalchemy import ColumnElement, Select, select

from agentreach.core.calls import CallState
from agentreach.core.errors import ReachError
from agentreach.core.masking import mask
from agentreach.core.state import TaskState
from agentreach.core.views import moment, readable, receipt_entry
from agentreach.store import journal
from agentreach.store.database import Query, Transaction
from agentreach.store.overview import belongs
from agentreach.store.schema import calls, tasks
from agentreach.store.store import Store

_CALLS_AT_A_TIME = 200


class AuditEntry(Struct, frozen=True):
    time: datetime
    task_id: str
    call_id: str
    tool: str
    risk: str | None
    status: str
    code: str | None
    asked_by: str
    origin: str
    session: str | None
    approved_by: str | None
    decided_by: str | None  # whoever last settled a wait of this call, in any way
    raw_arguments: Any
    arguments: Any  # resolved; None if the call never got that far
    handle: str | None
    summary: str
    seconds: float | None
    retries: int
    degraded: bool
    undoes: str | None
    cursor: str  # pass it as `after` to go on from here


@dataclass(frozen=True, kw_only=True)
class AuditFilter:
    task_id: str | None = None
    principal: str | None = None
    tool: str | None = None
    status: str | None = None
    risk: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    newest_first: bool = False

    def passes(self, entry: AuditEntry) -> bool:
        at = entry.time.timestamp()
        return (
            self.tool in (None, entry.tool)
            and self.status in (None, entry.status)
            and self.risk in (None, entry.risk)
            and (self.since is None or at >= self.since.timestamp())
            and (self.until is None or at < self.until.timestamp())
        )


async def audit_entries(
    store: Store, app: str, wanted: AuditFilter, after: str | None = None
) -> AsyncIterator[AuditEntry]:
    """Oldest task first, and in the order of its calls; or the reverse of that."""
    step, place = -1 if wanted.newest_first else 1, _place(after) if after else None
    number = place[0] if place else None
    while batch := await store.db.scan(partial(_tasks_from, app=app, wanted=wanted, number=number)):
        for number, state in batch:
            if state is None:
                continue
            for position, call in list(enumerate(state.calls.values(), 1))[::step]:
                if place and number == place[0] and (position - place[1]) * step <= 0:
                    continue
                if wanted.passes(entry := _entry(state, call, f"{number}.{position}")):
                    yield entry
        number = batch[-1][0] + step


def _place(cursor: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,15})\.([0-9]{1,9})", cursor)
    if match is None:
        raise ReachError("`after` is not the `cursor` of an audit entry.")
    return int(match[1]), int(match[2])


def _tasks_from(
    tx: Transaction, app: str, wanted: AuditFilter, number: int | None
) -> list[tuple[int, TaskState | None]]:
    """The next tasks that may have such calls: those that the index names, and the running ones."""

    def following(statement: Select[*tuple[Any, ...]], place: ColumnElement[int]) -> list[tuple[int, str]]:
        if wanted.task_id is not None:
            statement = statement.where(tasks.c.id == wanted.task_id)
        if number is not None:
            statement = statement.where(place <= number if wanted.newest_first else place >= number)
        statement = statement.order_by(place.desc() if wanted.newest_first else place)
        return [(row[0], row[1]) for row in tx.all(Query(statement.limit(_CALLS_AT_A_TIME)))]

    lines = select(tasks.c.number, tasks.c.id)
    indexed = lines.join_from(calls, tasks, calls.c.task == tasks.c.number).where(*_indexed(app, wanted))
    running = lines.where(belongs(tasks, app, wanted.principal), tasks.c.status == "running")
    found = following(indexed, calls.c.task) + following(running, tasks.c.number)
    # Past this many, one of the two lists may have left tasks out.
    certain = sorted(found, reverse=wanted.newest_first)[:_CALLS_AT_A_TIME]
    places = {task_id: place for place, task_id in certain}
    states = {state.id: state for state in journal.load_readable(tx, places)}
    return [(place, states.get(task_id)) for task_id, place in places.items()]


def _indexed(app: str, wanted: AuditFilter) -> Iterator[ColumnElement[bool]]:
    for name in ("tool", "status", "risk"):
        if (value := getattr(wanted, name)) is not None:
            yield calls.c[name] == value
    if wanted.since:  # an entry's time is rounded to microseconds
        yield calls.c.at >= wanted.since.timestamp() - 0.001
    if wanted.until:
        yield calls.c.at < wanted.until.timestamp() + 0.001
    yield belongs(calls, app, wanted.principal) & ~calls.c.diverted


def _entry(state: TaskState, call: CallState, cursor: str) -> AuditEntry:
    receipt, started = receipt_entry(state, call), state.started
    resolved = call.intent.arguments if call.intent else call.asked and call.asked.arguments
    return AuditEntry(
        time=moment(call.started_at or call.requested_at),
        task_id=state.id,
        call_id=call.id,
        tool=call.tool,
        risk=receipt.risk,
        status=receipt.status,
        code=receipt.code,
        asked_by=started.principal.id,
        origin=started.origin,
        session=started.session,
        approved_by=receipt.approved_by,
        decided_by=call.decided_by,
        raw_arguments=mask(readable(call.written_arguments)),
        arguments=mask(resolved),
        handle=call.handle,
        summary=receipt.summary,
        seconds=receipt.seconds,
        retries=max(0, call.attempts - 1),
        degraded=call.degraded,
        undoes=" ".join(call.call.undoes) if call.call.undoes else None,
        cursor=cursor,
    )
