"""The audit log by time, newest first: a page of it, and how many entries there are in all."""

from functools import partial
from typing import NamedTuple

from agentreach.audit import entries
from agentreach.audit.entries import AuditedTask, AuditEntry, AuditFilter, Unreadable
from agentreach.core.calls import CallState
from agentreach.core.receipts import ReceiptEntry
from agentreach.core.state import TaskState
from agentreach.core.views import receipt_entry
from agentreach.store import audit
from agentreach.store.database import Transaction
from agentreach.store.store import Store


class AuditLine(NamedTuple):
    entry: AuditEntry
    receipt: ReceiptEntry | None  # None if there was no call, or its values are masked for the reader


class AuditPage(NamedTuple):
    lines: list[AuditLine]
    total: int


class _Found(NamedTuple):
    entry: AuditEntry
    state: TaskState | None = None
    call: CallState | None = None


async def latest(store: Store, app: str, wanted: AuditFilter, offset: int, limit: int) -> AuditPage:
    found, total = await store.db.scan(partial(_page, app=app, wanted=wanted, offset=offset, limit=limit))
    lines = []
    for entry, state, call in found:
        if state is None or call is None:
            lines.append(AuditLine(entry, None))
        elif (since := await entries.masked_since(store, state, wanted.shown_to)) is not None:
            lines.append(AuditLine(entries.masked(entry, call, since), None))
        else:
            lines.append(AuditLine(entry, receipt_entry(state, call)))
    return AuditPage(lines, total)


def _page(
    tx: Transaction, app: str, wanted: AuditFilter, offset: int, limit: int
) -> tuple[list[_Found], int]:
    """The index gives the order, so only the page's journals are read, and those that it does not cover."""
    if wanted.task_id is not None:
        found = _passing(entries.tree(tx, app, wanted.reader, wanted.task_id), wanted)
        return [found[it] for it in sorted(found, reverse=True)[offset : offset + limit]], len(found)
    if wanted.reader and wanted.asked_by not in (None, wanted.reader):
        return [], 0
    search = wanted.search(app)
    running = _passing([entries.read(tx, *it) for it in audit.running_tasks(tx, search)], wanted)
    apart = [*running, *audit.cancels_without_calls(tx, search)]
    skipped = min(offset, len(apart))  # at most so many of them come before the page
    indexed, total = audit.latest_calls(tx, search, offset - skipped, skipped + limit)
    places = sorted([*apart, *indexed], reverse=True)[skipped : skipped + limit]
    tasks = {it.number: it.task_id for it in places if it not in running}
    read = {number: entries.read(tx, task_id, number) for number, task_id in tasks.items()}
    lines = [running.get(it) or _at(read[it.number], it.position) for it in places]
    return list({it.entry.cursor: it for it in lines}.values()), total + len(apart)  # damage is told once


def _passing(tasks: list[AuditedTask | Unreadable], wanted: AuditFilter) -> dict[audit.Place, _Found]:
    found = {}
    for task in tasks:
        if isinstance(task, Unreadable):
            lines = {0: _Found(task.entry)}
        else:
            lines = {at: _found(task, at, call) for at, call in task.positions}
        for at, line in lines.items():
            if line.state is None or wanted.passes(line.entry):
                found[audit.Place(line.entry.time.timestamp(), task.number, at, line.entry.task_id)] = line
    return found


def _at(task: AuditedTask | Unreadable, indexed_at: int) -> _Found:
    """In the index, a task's calls follow a row for each time that one went to a fallback."""
    if isinstance(task, Unreadable):
        return _Found(task.entry)
    return _found(task, *task.positions[indexed_at - len(task.state.diversions)])


def _found(task: AuditedTask, position: int, call: CallState | None) -> _Found:
    return _Found(entries.entry_at(task, position, call), task.state, call)
