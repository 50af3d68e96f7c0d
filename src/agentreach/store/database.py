"""Transactions on SQLite.

Statements are written in SQLAlchemy Core, compiled once and run on the driver. One thread does the
writing, and commits together whatever arrived while it was syncing the commit before.
"""

import asyncio
import queue
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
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
        self._reader = connect(path)
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._closed = False
        self._writer = threading.Thread(target=self._serve, name="reach-store", daemon=True)
        self._writer.start()

    async def read(self, work: Callable[[Transaction], T]) -> T:
        """A look-up by index. In WAL mode it never waits for a writer, so it runs in place."""
        with self._explained():
            return work(Transaction(self._reader))

    async def scan(self, work: Callable[[Transaction], T]) -> T:
        """A read that may take long. It sees one snapshot."""
        return await asyncio.to_thread(self._run_alone, work, "BEGIN")

    async def write(self, work: Callable[[Transaction], T]) -> T:
        """Returns once committed and synced. The work may be run twice, so it must only use the store."""
        if self._closed:
            raise StoreError("The store is closed. Use Reach inside its `async with` block.")
        job = _Job(work, self._loop.create_future())
        self._jobs.put(job)
        result: T = await job.done
        return result

    def write_blocking(self, work: Callable[[Transaction], T]) -> T:
        return self._run_alone(work, "BEGIN IMMEDIATE")

    async def close(self) -> None:
        self._closed = True
        self._reader.close()
        self._jobs.put(None)
        await asyncio.to_thread(self._writer.join)

    def _run_alone(self, work: Callable[[Transaction], T], begin: str) -> T:
        with self._explained(), closing(connect(self.path)) as connection:
            connection.execute(begin)
            result = work(Transaction(connection))
            connection.execute("COMMIT")
            return result

    def _serve(self) -> None:
        with closing(connect(self.path)) as connection:
            arrived: list[_Job | None] = []
            while None not in arrived:
                arrived = [self._jobs.get()]
                while not self._jobs.empty():
                    arrived.append(self._jobs.get())
                batch = [job for job in arrived if job]
                self._commit(connection, batch)
                with suppress(RuntimeError):  # the loop is gone
                    self._loop.call_soon_threadsafe(_deliver, batch)

    def _commit(self, connection: sqlite3.Connection, batch: list[_Job]) -> None:
        try:
            with self._explained():
                while batch and not _run_together(connection, batch):
                    batch = [job for job in batch if job.error is None]
        except StoreError as error:
            with suppress(sqlite3.Error):
                connection.rollback()
            for job in batch:
                job.error = error

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            message = f"The store {self.path} failed: {error}. Check the disk, then run `reach resume`."
            raise StoreError(message) from error


def _run_together(connection: sqlite3.Connection, batch: list[_Job]) -> bool:
    """False if a job failed half-way and all was rolled back. That is rare, so we pay for no savepoints."""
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
                return False
    connection.execute("COMMIT")
    return True


def _deliver(batch: list[_Job]) -> None:
    for job in batch:
        if job.done.cancelled():
            continue
        if job.error:
            job.done.set_exception(job.error)
        else:
            job.done.set_result(job.result)


def connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None)
    connection.row_factory = Row
    connection.execute("PRAGMA synchronous=FULL")
    return connection
