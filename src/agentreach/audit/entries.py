"""One audit entry for every call, whether it ran, failed or was denied.

A task that was cancelled before its first call has one entry too, which names no call. So has a task
whose journal is damaged, since a log that left it out would say that it did nothing.
"""

import re
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from agentreach.core.calls import CallState
from agentreach.core.errors import NotFound, ReachError
from agentreach.core.masking import mask
from agentreach.core.principal import ADMIN, OPERATOR, Principal
from agentreach.core.state import TaskState
from agentreach.core.stored_json import Damaged
from agentreach.core.views import canceller, moment, readable, receipt_entry, resolved_arguments
from agentreach.store import audit, journal, listing
from agentreach.store.database import Row, Transaction
from agentreach.store.restrictions import MASK
from agentreach.store.store import Store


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
    decided_by: str | None  # whoever last settled a wait of this call, or cancelled it
    raw_arguments: Any
    arguments: Any  # resolved; None if the call never got that far
    handle: str | None
    summary: str
    seconds: float | None
    retries: int
    degraded: bool
    undoes: str | None
    cancelled_by: str | None  # whoever cancelled its task
    cursor: str  # pass it as `after` to go on from here


@dataclass(frozen=True, kw_only=True)
class AuditFilter:
    task_id: str | None = None  # with its agents' tasks, and the undos of their writes
    reader: str | None = None  # a principal who may see only its own tasks
    shown_to: Principal = OPERATOR  # what its roles do not allow is masked
    asked_by: str | None = None
    channel: str | None = None  # as in a list of tasks
    tool: str | None = None
    status: str | None = None
    code: str | None = None
    risk: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    newest_first: bool = False

    def search(self, app: str) -> audit.CallSearch:
        """For the index. An entry's time is rounded to microseconds, and so are the bounds."""
        names = ("tool", "status", "code", "risk")
        having = {name: it for name in names if (it := getattr(self, name)) is not None}
        since, until = (it.timestamp() - 5e-7 if it else None for it in (self.since, self.until))
        return audit.CallSearch(app, self.reader or self.asked_by, self.channel, having, since, until)

    def passes(self, entry: AuditEntry) -> bool:
        at = entry.time.timestamp()
        return (
            self.asked_by in (None, entry.asked_by)
            and self.tool in (None, entry.tool)
            and self.status in (None, entry.status)
            and self.code in (None, entry.code)
            and self.risk in (None, entry.risk)
            and (self.since is None or at >= self.since.timestamp())
            and (self.until is None or at < self.until.timestamp())
        )


class AuditedTask(NamedTuple):
    """A task, and those of its calls that are wanted. None stands for its cancel."""

    number: int
    state: TaskState
    positions: list[tuple[int, CallState | None]]


class Unreadable(NamedTuple):
    number: int
    entry: AuditEntry


async def audit_entries(
    store: Store, app: str, wanted: AuditFilter, after: str | None = None
) -> AsyncIterator[AuditEntry]:
    """Oldest task first, and in the order of its calls; or the reverse of that."""
    step = -1 if wanted.newest_first else 1
    place = _place(after) if after else None
    async for found in _tasks(store, app, wanted, place[0] if place else None):
        if isinstance(found, Unreadable):  # it may hold calls of any tool, status and time
            if wanted.asked_by in (None, found.entry.asked_by) and not (place and place[0] == found.number):
                yield found.entry
            continue
        number, state, positions = found
        since = await masked_since(store, state, wanted.shown_to)
        for position, call in positions[::step]:
            if place and number == place[0] and (position - place[1]) * step <= 0:
                continue
            if wanted.passes(entry := entry_at(found, position, call)):
                yield masked(entry, call, since) if call and since is not None else entry


def entry_at(task: AuditedTask, position: int, call: CallState | None) -> AuditEntry:
    cursor = f"{task.number}.{position}"
    return _entry(task.state, call, cursor) if call else _cancel_entry(task.state, cursor)


async def masked_since(store: Store, state: TaskState, reader: Principal) -> float | None:
    """When the task's session first got values that this reader may not see."""
    if reader.id == state.started.principal.id or reader.holds(ADMIN):
        return None
    found = await store.db.read(partial(journal.restrictions_on, state=state))
    return min((it.since for it in found if not reader.holds(*it.roles)), default=None)


def masked(entry: AuditEntry, call: CallState, since: float) -> AuditEntry:
    """Who called what, when, and how it ended stay. So does the query that brought the values in."""
    if call.started_at is None or call.started_at >= since:
        entry = replace(entry, raw_arguments=MASK, arguments=MASK if entry.arguments else entry.arguments)
    is_count = call.stored and call.stored.kind == "table" and call.outcome and not call.outcome.message
    is_earlier = call.finished_at is not None and call.finished_at < since
    return entry if is_count or is_earlier or not entry.summary else replace(entry, summary=MASK)


async def _tasks(
    store: Store, app: str, wanted: AuditFilter, number: int | None
) -> AsyncIterator[AuditedTask | Unreadable]:
    step = -1 if wanted.newest_first else 1
    if wanted.task_id is not None:
        whole = await store.db.scan(partial(tree, app=app, reader=wanted.reader, task_id=wanted.task_id))
        for found in whole[::step]:
            if number is None or (found.number - number) * step >= 0:
                yield found
        return
    while batch := await store.db.scan(partial(_tasks_from, app=app, wanted=wanted, number=number)):
        for found in batch:
            yield found
        number = batch[-1].number + step


def read(tx: Transaction, task_id: str, number: int) -> AuditedTask | Unreadable:
    try:
        state = journal.load(tx, task_id)
    except Damaged as error:
        return Unreadable(number, _damage_entry(audit.task_row(tx, task_id), error))
    if not state.calls and state.status == "cancelled":
        return AuditedTask(number, state, [(0, None)])
    return AuditedTask(number, state, list(enumerate(state.calls.values(), 1)))


def tree(tx: Transaction, app: str, reader: str | None, task_id: str) -> list[AuditedTask | Unreadable]:
    """Whoever may see a task may see what was done for it, and to its writes."""
    try:
        task = audit.task_row(tx, task_id)
    except NotFound:
        return []
    if task["app"] != app or reader not in (None, task["principal"]):
        return []
    own = {row["id"]: row for row in (task, *listing.below(tx, task_id))}
    # An undo that was asked for a task above it may cover its writes too.
    above = listing.below(tx, task["root"]) if task["root"] != task_id else []
    rows = own | {it["id"]: it for it in above if it["root"] == it["id"]}
    found = []
    for row in rows.values():
        one = read(tx, row["id"], row["number"])
        if isinstance(one, AuditedTask) and row["id"] not in own:
            one.positions[:] = [
                (at, it) for at, it in one.positions if it and it.call.undoes and it.call.undoes[0] in own
            ]
        found.append(one)
    return sorted(found, key=lambda it: it.number)


def _place(cursor: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,15})\.([0-9]{1,9})", cursor)
    if match is None:
        raise ReachError("`after` is not the `cursor` of an audit entry.")
    return int(match[1]), int(match[2])


def _tasks_from(
    tx: Transaction, app: str, wanted: AuditFilter, number: int | None
) -> list[AuditedTask | Unreadable]:
    """The next tasks that may have such calls: those that the index names, and the running ones."""
    places = audit.next_tasks(tx, wanted.search(app), number, wanted.newest_first)
    return [read(tx, task_id, place) for task_id, place in places.items()]


def _entry(state: TaskState, call: CallState, cursor: str) -> AuditEntry:
    receipt = receipt_entry(state, call)
    started = state.started
    cancelled_by = canceller(state)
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
        decided_by=cancelled_by if receipt.code == "cancelled" and cancelled_by else call.decided_by,
        raw_arguments=mask(readable(call.written_arguments)),
        arguments=mask(resolved_arguments(call)),
        handle=call.handle,
        summary=receipt.summary,
        seconds=receipt.seconds,
        retries=max(0, call.attempts - 1),
        degraded=call.degraded,
        undoes=" ".join(call.call.undoes) if call.call.undoes else None,
        cancelled_by=cancelled_by,
        cursor=cursor,
    )


def _cancel_entry(state: TaskState, cursor: str) -> AuditEntry:
    started = state.started
    cancelled_by = canceller(state)
    return _entry_without_call(
        time=moment(state.updated_at),
        task_id=state.id,
        status="cancelled",
        code="cancelled",
        asked_by=started.principal.id,
        origin=started.origin,
        session=started.session,
        decided_by=cancelled_by,
        summary="The task was cancelled before its first call.",
        cancelled_by=cancelled_by,
        cursor=cursor,
    )


def _damage_entry(task: Row, error: Damaged) -> AuditEntry:
    return _entry_without_call(
        time=moment(task["updated_at"]),
        task_id=task["id"],
        status="unknown",
        code="damaged",
        asked_by=task["principal"],
        origin=task["origin"],
        summary=str(error),
        cursor=f"{task['number']}.0",
    )


def _entry_without_call(**known: Any) -> AuditEntry:
    blank: dict[str, Any] = dict.fromkeys(AuditEntry.__struct_fields__)
    blank.update(call_id="", tool="", retries=0, degraded=False)
    return AuditEntry(**blank | known)
