"""Removing what old tasks said and returned. docs/guides/retention.md tells what stays, and why.

Pruning makes policy no more lenient, and lets nothing run twice. So a task's row stays, with its
idempotency key, and a session keeps its last handle number, its outside-text mark and its unknown writes.
"""

import asyncio
import shutil
import time
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from operator import methodcaller
from pathlib import Path

from msgspec import Struct
from sqlalchemy import (
    Double,
    Integer,
    Text,
    bindparam,
    case,
    cast,
    delete,
    func,
    insert,
    null,
    select,
    update,
)

from agentreach.core.codec import encode
from agentreach.core.errors import Conflict, ReachError
from agentreach.store import journal
from agentreach.store.database import Query, Row, Transaction
from agentreach.store.documents import Kind
from agentreach.store.leases import attempts_of
from agentreach.store.nodes import is_locked
from agentreach.store.schema import cache, documents, events, holds, results, task_totals, tasks
from agentreach.store.schema import calls as call_index
from agentreach.store.schema import session_calls as calls
from agentreach.store.store import Store

# For this long an identical direct write counts as a re-send, and so its task must stay.
RESEND_SECONDS = 3600
SEEN_EVENT_SECONDS = 7 * 86400  # at the least, since senders retry for days

_BATCH_TASKS = 200
_BATCH_EVENTS = 2000
_YOUNG_LOCK_SECONDS = 60
_YOUNG_UPLOAD_SECONDS = 86400

_unpruned = tasks.c.pruned_at.is_(None)
_is_open = (tasks.c.status == "running") | (tasks.c.status == "waiting")
_task_id = bindparam("task_id", type_=Text)
_of_task = calls.c.task_id == _task_id
# What a session remembers of its pruned tasks is one row, which belongs to no task.
_remnant = (calls.c.task_id == "") & (calls.c.call_id == bindparam("key"))

_NEXT = Query(
    select(*tasks.c["number", "id", "seq", "session", "root", "parent", "call_key", "updated_at"])
    .add_columns(tasks.c.created_at)
    .where(tasks.c.number > bindparam("after"), _unpruned, ~_is_open)
    .where(tasks.c.updated_at < bindparam("before"), tasks.c.app.concat("") == bindparam("app"))
    .order_by(tasks.c.number)
    .limit(_BATCH_TASKS)
)
_OPEN_IN_SESSIONS = Query(
    select(*tasks.c["id", "number", "status", "session"])
    .where(tasks.c.app == bindparam("app"), _is_open)
    .where(tasks.c.session.concat("").is_not(None))  # not by its index, which holds the ended ones too
)
_OPEN_CHILD = Query(select(tasks.c.id).where(tasks.c.parent == _task_id, _is_open).limit(1))
_SENSITIVE = Query(select(calls.c.call_id).where(_of_task, calls.c.risk == "L2").limit(1))
_PRUNED_AT = Query(select(tasks.c.pruned_at).where(tasks.c.id == _task_id))
_EXISTS = Query(select(tasks.c.id).where(tasks.c.id == _task_id))
_TO_REMEMBER = Query(
    select(func.max(calls.c.handle), func.max(cast(calls.c.outside_text, Integer))).where(_of_task | _remnant)
)
_DROP_REMNANT = Query(delete(calls).where(_remnant))
_ADD_REMNANT = Query(
    insert(calls).values(task_id="", tool="", succeeded=False, risk="", started_at=0),
    *("call_id", "session", "handle", "outside_text"),
)
_its_webhook = (
    (documents.c.app == bindparam("app")) & (documents.c.kind == Kind.WEBHOOK) & (documents.c.key == _task_id)
)
_UNDELIVERED = Query(select(documents.c.key).where(_its_webhook, documents.c.owner == "pending"))
_seen_event = (documents.c.app == bindparam("app")) & (documents.c.kind == Kind.SEEN_EVENT)
_seen_at = case((_seen_event, cast(documents.c.body, Double)))  # other kinds hold no number
_LAPSED = [
    Query(delete(documents).where(_seen_event, _seen_at < bindparam("seen_at"))),
    Query(delete(cache).where(cache.c.expires_at < bindparam("now"))),
    Query(delete(holds).where(holds.c.until < bindparam("now"))),
]
_its_totals = (
    (task_totals.c.app == bindparam("app"))
    & (task_totals.c.at == bindparam("created_at"))
    & (task_totals.c.task == bindparam("number"))
)
_its_folded_request = (
    (documents.c.app == bindparam("app"))
    & (documents.c.kind == Kind.FOLDED_REQUEST)
    & (documents.c.owner == "")
    & (documents.c.key == _task_id)
)
_REMOVALS = [
    Query(delete(documents).where(_its_folded_request)),
    Query(delete(call_index).where(call_index.c.task == bindparam("number"))),
    Query(delete(task_totals).where(_its_totals)),
    Query(delete(events).where(events.c.task_id == _task_id)),
    Query(delete(documents).where(_its_webhook, documents.c.owner == "done")),
    Query(delete(cache).where(cache.c.task_id == _task_id)),
    Query(delete(holds).where(holds.c.name == bindparam("attempts"))),
    Query(delete(results).where(results.c.task_id == _task_id)),
    Query(delete(calls).where(_of_task, calls.c.unsettled_effect.is_(None))),
    Query(update(calls).where(_of_task).values(handle=null())),
]
_MARK = Query(
    update(tasks).where(tasks.c.id == _task_id).values(request="", session=null(), call_key=null()),
    "pruned_at",
)


class Pruned(Struct):
    tasks: int = 0
    events: int = 0
    kept: int = 0  # old enough, but still needed
    file_bytes: int = 0
    locks: int = 0
    erased: bool = False  # the database was rewritten, and no scrap of pruned text is left in it


async def prune(
    store: Store, app: str, older_than_seconds: float, *, dry_run: bool = False, rewrite: bool = False
) -> Pruned:
    """Safe while serving: each batch is chosen and removed in one short transaction."""
    if not older_than_seconds >= 0:
        raise ReachError("The age to prune at must be 0 or more.")
    async with sole_upkeep(store):
        pruning = _Pruning(store, app, store.clock() - older_than_seconds, dry_run)
        after = 0
        run = store.db.scan if dry_run else store.db.write
        while True:
            began = time.monotonic()
            if not (batch := await run(partial(pruning.batch, after=after))):
                break
            pruning.count(batch)
            after = batch[-1][0]["number"]
            await asyncio.sleep(0 if dry_run else time.monotonic() - began)  # the server's turn to write
        await store.db.scan(pruning.sweep_files)
        if not dry_run:
            seen_at = store.clock() - max(older_than_seconds, SEEN_EVENT_SECONDS)
            for removal in _LAPSED:
                await store.db.write(
                    methodcaller("run", removal, app=app, seen_at=seen_at, now=store.clock())
                )
            pruning.done.locks = await asyncio.to_thread(_sweep_locks, store)
            await _discard_orphans(store)
            pruning.done.erased = await asyncio.to_thread(store.db.erase, rewrite)
    return pruning.done


async def sweep_files(store: Store, app: str) -> None:
    await store.db.scan(_Pruning(store, app, 0, dry_run=False).sweep_files)


def sole_upkeep(store: Store) -> AbstractAsyncContextManager[None]:
    """A prune must not remove files that a backup has yet to copy."""
    busy = Conflict("A prune or a backup of this store is running. Try again when it has ended.")
    return store.holds.alone("upkeep", 0, busy)


class _Pruning:
    def __init__(self, store: Store, app: str, before: float, dry_run: bool) -> None:
        self._store = store
        self._app = app
        self._before = before
        self._dry_run = dry_run
        self._now = store.clock()
        self._as_if_pruned: set[str] = set()  # in a dry run
        self.done = Pruned()

    def batch(self, tx: Transaction, after: int) -> list[tuple[Row, bool]]:
        """The next old tasks, each with whether it went."""
        seen: list[tuple[Row, bool]] = []
        old = tx.all(_NEXT, app=self._app, after=after, before=self._before)
        needed_until = self._last_readers(tx, {task["session"] for task in old})
        room = _BATCH_EVENTS
        for task in old:
            stays = task["number"] < needed_until.get(task["session"], 0) or self._straggles(tx, task["id"])
            goes = not (stays or self._is_needed(tx, task))
            seen.append((task, goes))
            if goes:
                self._remove(tx, task)
                if (room := room - task["seq"]) <= 0:
                    break
        return seen

    def count(self, batch: list[tuple[Row, bool]]) -> None:
        gone = [task for task, goes in batch if goes]
        self.done.tasks += len(gone)
        self.done.kept += len(batch) - len(gone)
        self.done.events += sum(task["seq"] for task in gone)

    def sweep_files(self, tx: Transaction) -> None:
        """After the rows, and by them: a prune that was cut short is finished by the next."""
        for folder in task_folders(self._store):
            if self._is_pruned(tx, folder.name):
                self.done.file_bytes += sum(it.lstat().st_size for it in folder.rglob("*") if not it.is_dir())
                try:
                    if not self._dry_run:
                        shutil.rmtree(folder)
                except OSError as error:
                    message = f"Cannot remove {folder}: {error}. Put that right, and prune again."
                    raise ReachError(message) from None

    def _last_readers(self, tx: Transaction, sessions: set[str | None]) -> dict[str, int]:
        """For each session, the number of its latest open task that may use what came before it."""
        latest: dict[str, int] = {}
        if sessions - {None}:
            for task in tx.all(_OPEN_IN_SESSIONS, app=self._app):
                if task["session"] in sessions and (
                    task["status"] == "waiting" or _looks_back(tx, task["id"])
                ):
                    latest[task["session"]] = max(task["number"], latest.get(task["session"], 0))
        return latest

    def _is_needed(self, tx: Transaction, task: Row) -> bool:
        if any(tx.first(query, app=self._app, task_id=task["id"]) for query in (_OPEN_CHILD, _UNDELIVERED)):
            return True
        if task["parent"] and not self._is_pruned(tx, task["parent"]):
            return True  # it is part of its parent's receipt, or the only record that the parent is undone
        is_recent = task["updated_at"] > self._now - RESEND_SECONDS
        # Re-sends are matched against recent writes, and a burst of L2 calls is counted from them.
        return is_recent and bool(task["call_key"] or tx.first(_SENSITIVE, task_id=task["id"]))

    def _straggles(self, tx: Transaction, task_id: str) -> bool:
        """A write has outlived the task. Its late result needs the journal."""
        return any(life != "gone" for life in self._store.holds.lives(tx, attempts_of(task_id)).values())

    def _is_pruned(self, tx: Transaction, task_id: str) -> bool:
        return task_id in self._as_if_pruned or tx.scalar(_PRUNED_AT, task_id=task_id) is not None

    def _remove(self, tx: Transaction, task: Row) -> None:
        if self._dry_run:
            self._as_if_pruned.add(task["id"])
            return
        if task["session"] not in (None, task["root"]):  # a tree's own scope ends with it
            _remember(tx, task["session"], task["id"])
        for removal in _REMOVALS:
            tx.run(removal, app=self._app, task_id=task["id"], attempts=attempts_of(task["id"]), **task)
        self._store.files.forget(tx, task["id"])
        tx.run(_MARK, task_id=task["id"], pruned_at=self._now)


def _looks_back(tx: Transaction, task_id: str) -> bool:
    """A gateway's session is never at rest, so a running direct call holds it only if it names a handle."""
    plan = journal.first_event(tx, task_id).plan
    return plan is None or b"$r" in encode(plan)


def _remember(tx: Transaction, session: str, task_id: str) -> None:
    """The session may go on at any time, in an agent that still holds its handles and its outside text."""
    ((handle, outside_text),) = tx.all(_TO_REMEMBER, task_id=task_id, key=session)
    if handle or outside_text:
        tx.run(_DROP_REMNANT, key=session)
        tx.run(_ADD_REMNANT, call_id=session, session=session, handle=handle, outside_text=bool(outside_text))


def task_folders(store: Store) -> list[Path]:
    """Those of results and of scratch files. Each has its task's id for a name."""
    roots = (store.files.root, store.scratch_root)
    return [folder for root in roots for folder in root.glob("*")]


async def _discard_orphans(store: Store) -> None:
    """Attached files that were stored just before a crash, when their task was not."""
    old = await asyncio.to_thread(store.files.uploaded_before, time.time() - _YOUNG_UPLOAD_SECONDS)
    for task_id in await store.db.scan(lambda tx: [it for it in old if not tx.first(_EXISTS, task_id=it)]):
        await asyncio.to_thread(store.files.discard, task_id)


def _sweep_locks(store: Store) -> int:
    """A young one's owner may be between creating and locking it."""
    swept = 0
    for path in store.folder.glob("locks/*"):
        with suppress(FileNotFoundError):
            swept += path.stat().st_mtime < time.time() - _YOUNG_LOCK_SECONDS and not is_locked(path)
    return swept
