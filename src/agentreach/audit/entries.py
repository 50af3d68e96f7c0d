"""One audit entry for every call, whether it ran, failed or was denied."""

import re
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

from msgspec import Struct
from sqlalchemy import select

from agentreach.core.calls import CallState
from agentreach.core.errors import ReachError
from agentreach.core.masking import mask
from agentreach.core.state import TaskState
from agentreach.core.views import moment, readable, receipt_entry
from agentreach.store import journal
from agentreach.store.database import Query, Transaction
from agentreach.store.listing import of_app_in_order
from agentreach.store.schema import tasks
from agentreach.store.store import Store

_TASKS_AT_A_TIME = 200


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
    """Oldest task first, and in the order of its calls."""
    number, position = _place(after)
    while batch := await store.db.scan(partial(_tasks_from, app=app, wanted=wanted, number=number)):
        for task_number, state in batch:
            for entry in _entries(state, task_number, position if task_number == number else 0):
                if wanted.passes(entry):
                    yield entry
        number, position = batch[-1][0] + 1, 0


def _place(cursor: str | None) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,15})\.([0-9]{1,9})", cursor or "0.0")
    if match is None:
        raise ReachError("`after` is not the `cursor` of an audit entry.")
    return int(match[1]), int(match[2])


def _tasks_from(tx: Transaction, app: str, wanted: AuditFilter, number: int) -> list[tuple[int, TaskState]]:
    conditions = [tasks.c.number >= number, of_app_in_order(app), tasks.c.pruned_at.is_(None)]
    if wanted.task_id is not None:
        conditions.append(tasks.c.id == wanted.task_id)
    if wanted.principal is not None:
        conditions.append(tasks.c.principal == wanted.principal)
    if wanted.since:
        conditions.append(tasks.c.updated_at >= wanted.since.timestamp())
    if wanted.until:
        conditions.append(tasks.c.created_at < wanted.until.timestamp())
    statement = select(tasks.c.number, tasks.c.id).where(*conditions).order_by(tasks.c.number)
    return [
        (row["number"], journal.load(tx, row["id"]))
        for row in tx.all(Query(statement.limit(_TASKS_AT_A_TIME)))
    ]


def _entries(state: TaskState, number: int, skipped: int) -> Iterator[AuditEntry]:
    for position, call in enumerate(list(state.calls.values())[skipped:], skipped + 1):
        yield _entry(state, call, f"{number}.{position}")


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
