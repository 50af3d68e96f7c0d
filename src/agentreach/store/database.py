"""Transactions on SQLite.

Statements are written in SQLAlchemy Core, compiled once and run on the driver. Writes that arrive
together are committed together. While the disk syncs within a few milliseconds, that happens on the
event loop, since a hand-over to a thread costs more CPU than the commit. A slow disk, or a lock that
another process holds, sends the batch to a thread.
"""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import ClauseElement
from sqlalchemy.dialects import sqlite

from agentreach.core.errors import ReachError

T = TypeVar("T")
Row = sqlite3.Row

DIALECT = sqlite.dialect(paramstyle="named")
_BUSY_SECONDS = 60
_QUICK_COMMIT_SECONDS = 0.008


class StoreError(ReachError):
    """The store could not be read or written. What it had committed is intact."""


class Query:
    """A statement that is compiled at its first use. For an INSERT or UPDATE, name the columns to set."""

    def __init__(self, statement: ClauseElement, *columns: str) -> None:
        self._statement, self._columns = statement, list(columns) or None
        self.writes = statement.is_dml

    @cached_property
    def compiled(self) -> tuple[str, dict[str, Any]]:
        compiled: Any = self._statement.compile(dialect=DIALECT, column_keys=self._columns)
        constants = {name: bind.value for bind, name in compiled.bind_names.items() if not bind.required}
        return str(compiled), constants


class Transaction:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self.has_written = False

    def run(self, query: Query, **values: Any) -> sqlite3.Cursor:
        sql, constants = query.compiled
        self.has_written |= query.writes
        return self._connection.execute(sql, constants | values if constants else values)

    def run_many(self, query: Query, rows: Iterable[Mapping[str, Any]]) -> None:
        self.has_written = True
        self._connection.executemany(query.compiled[0], rows)

    def all(self, query: Query, **values: Any) -> list[Row]:
        return self.run(query, **values).fetchall()

    def first(self, query: Query, **values: Any) -> Row | None:
        rows = self.all(query, **values)
        return rows[0] if rows else None

    def scalar(self, query: Query, **values: Any) -> Any:
        row = self.first(query, **values)
        return row[0] if row else None


@dataclass(slots=True)
class _Job:
    work: Callable[[Transaction], Any]
    done: "asyncio.Future[Any]"
    result: Any = None
    error: Exception | None = None


class Database:
    """Serves one event loop. The `_blocking` methods serve any thread, also after `close`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._loop = asyncio.get_running_loop()
        self._reader, self._writer = connect(path), connect(path, busy_seconds=0)
        self._thread = ThreadPoolExecutor(1, "reach-store")
        self._jobs: list[_Job] = []
        self._flight: asyncio.Future[None] | None = None  # the batch that is in the thread
        self._commit_seconds = 0.0  # a moving average
        self._closed = False
        self.running_tasks = 0

    async def read(self, work: Callable[[Transaction], T]) -> T:
        """A look-up by index. In WAL mode it never waits for a writer, so it runs in place."""
        try:
            return work(Transaction(self._reader))
        except sqlite3.Error as error:
            raise self._failure(error) from error

    async def scan(self, work: Callable[[Transaction], T]) -> T:
        """A read that may take long. It sees one snapshot."""
        return await asyncio.to_thread(self._run_alone, work, "BEGIN")

    async def write(self, work: Callable[[Transaction], T], *, synced: bool = True) -> T:
        """Returns once committed. The work may be run twice, so it must only use the store.

        A commit that is not `synced` survives the process, and a power cut from the next synced one on.
        """
        if self._closed:
            raise StoreError("The store is closed. Use Reach inside its `async with` block.")
        job, is_idle = _Job(work, self._loop.create_future()), not (self._jobs or self._flight)
        if not (is_idle and (self._commit_alone(job) if synced else self._commit_unsynced(job))):
            self._jobs.append(job)
            if is_idle:
                self._loop.call_soon(self._flush)
        result: T = await job.done
        return result

    def write_blocking(self, work: Callable[[Transaction], T]) -> T:
        return self._run_alone(work, "BEGIN IMMEDIATE")

    async def close(self) -> None:
        if self._jobs or self._flight:
            with suppress(StoreError):
                await self.write(lambda tx: None)  # after all that is waiting
        self._closed = True
        self._thread.shutdown()
        self._reader.close()
        self._writer.close()

    def _run_alone(self, work: Callable[[Transaction], T], begin: str) -> T:
        try:
            with closing(connect(self.path)) as connection:
                connection.execute(begin)
                result = work(Transaction(connection))
                connection.execute("COMMIT")
                return result
        except sqlite3.Error as error:
            raise self._failure(error) from error

    def _flush(self) -> None:
        batch, self._jobs, self._flight = self._jobs, [], None
        if self._commit_seconds < _QUICK_COMMIT_SECONDS and self._commit_in_place(batch):
            return

        def landed(_: object) -> None:
            _deliver(batch)
            self._flight = None
            if self._jobs:
                self._flush()

        self._flight = self._loop.run_in_executor(self._thread, self._commit_patiently, batch)
        self._flight.add_done_callback(landed)

    def _commit_alone(self, job: _Job) -> bool:
        """With a single task under way, there is nothing to wait for that could share the commit."""
        is_quick = self.running_tasks == 1 and self._commit_seconds < _QUICK_COMMIT_SECONDS
        return is_quick and self._commit_in_place([job])

    def _commit_unsynced(self, job: _Job) -> bool:
        self._writer.execute("PRAGMA synchronous=NORMAL")
        commit_seconds = self._commit_seconds  # this one says nothing about the disk
        try:
            return self._commit_in_place([job])
        finally:
            self._commit_seconds = commit_seconds
            self._writer.execute("PRAGMA synchronous=FULL")

    def _commit_in_place(self, batch: list[_Job]) -> bool:
        if committed := self._commit(batch, may_wait=False):
            _deliver(batch)
        return committed

    def _commit_patiently(self, batch: list[_Job]) -> None:
        self._writer.execute(f"PRAGMA busy_timeout={_BUSY_SECONDS * 1000}")
        self._commit(batch, may_wait=True)
        self._writer.execute("PRAGMA busy_timeout=0")

    def _commit(self, batch: list[_Job], may_wait: bool) -> bool:
        """False if nothing was done, because another connection is writing."""
        try:
            while batch and (seconds := _run_together(self._writer, batch)) is None:
                batch = [job for job in batch if job.error is None]
            self._commit_seconds += ((seconds or 0) - self._commit_seconds) / 8
        except sqlite3.Error as error:
            with suppress(sqlite3.Error):
                self._writer.rollback()
            if getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY") and not may_wait:
                return False
            for job in batch:
                job.error = self._failure(error)
        return True

    def _failure(self, error: sqlite3.Error) -> StoreError:
        return StoreError(f"The store {self.path} failed: {error}. Check the disk, then run `reach resume`.")


def _run_together(connection: sqlite3.Connection, batch: list[_Job]) -> float | None:
    """How long the commit took; or None if a job failed half-way, and all was rolled back.

    That is rare, so we pay for no savepoints.
    """
    connection.execute("BEGIN IMMEDIATE")
    for job in batch:
        transaction = Transaction(connection)
        try:
            job.result = job.work(transaction)
        except sqlite3.OperationalError:
            raise
        except Exception as error:
            job.error = error
            if transaction.has_written:
                connection.execute("ROLLBACK")
                return None
    began = time.perf_counter()
    connection.execute("COMMIT")
    return time.perf_counter() - began


def _deliver(batch: list[_Job]) -> None:
    for job in batch:
        if job.done.cancelled():
            continue
        if job.error:
            job.done.set_exception(job.error)
        else:
            job.done.set_result(job.result)


def connect(path: Path, busy_seconds: float = _BUSY_SECONDS) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False)
    connection.row_factory = Row
    connection.execute("PRAGMA synchronous=FULL")
    connection.execute("PRAGMA secure_delete=ON")  # what is pruned or erased leaves the file
    connection.execute(f"PRAGMA busy_timeout={busy_seconds * 1000:.0f}")
    return connection
