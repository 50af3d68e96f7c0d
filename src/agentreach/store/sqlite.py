"""The store's database as a SQLite file, which the processes of one machine share.

While the disk syncs within a few milliseconds, commits happen on the event loop, since a hand-over to a
thread costs more CPU than the commit. A slow disk, or a lock that another process holds, sends the batch
to a thread.
"""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlalchemy.dialects import sqlite

from agentreach.core.codec import valid_text
from agentreach.i18n import phrase
from agentreach.store.database import (
    CommitBatcher,
    Database,
    DatabaseJob,
    Query,
    Row,
    StoreError,
    T,
    Transaction,
    run_jobs,
)
from agentreach.store.pubsub import PubSub
from agentreach.store.sqlite_file import OpenedFile, raise_generation

DIALECT = sqlite.dialect(paramstyle="named")
QUICK_REWRITE_BYTES = 256 * 1024**2

_BUSY_SECONDS = 60
_QUICK_COMMIT_SECONDS = 0.008
_LOG_PAGES = 200  # then the log is reused. While it still grows, each sync costs a third more


class SqliteTransaction(Transaction):
    def __init__(self, connection: sqlite3.Connection) -> None:
        super().__init__()
        self._connection = connection

    def run(self, query: Query, **values: Any) -> None:
        self.has_written = True
        self._execute(query, values)

    def run_many(self, query: Query, rows: Iterable[Mapping[str, Any]]) -> None:
        self.has_written = True
        self._connection.executemany(query.compiled(DIALECT)[0], rows)

    def all(self, query: Query, **values: Any) -> list[Row]:
        return self._execute(query, values).fetchall()

    def each(self, query: Query, **values: Any) -> Iterator[Row]:
        return self._execute(query, values)

    def _execute(self, query: Query, values: dict[str, Any]) -> sqlite3.Cursor:
        sql, constants = query.compiled(DIALECT)
        values = constants | values if constants else values
        try:
            return self._connection.execute(sql, values)
        except UnicodeEncodeError:  # a name that is not UTF-8, which is looked for like any other
            valid = {name: valid_text(it) if isinstance(it, str) else it for name, it in values.items()}
            return self._connection.execute(sql, valid)


class SqliteDatabase(Database):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self.place = str(path)
        self.pubsub = PubSub()
        self._reader = SqliteTransaction(connect(path))
        self._writer = connect(path, busy_seconds=0)
        self._writer.execute(f"PRAGMA wal_autocheckpoint={_LOG_PAGES}")
        self._lane = CommitBatcher(self.pubsub, self._commit_patiently, self._commit_if_quick)
        self._commit_seconds = 0.0  # a moving average
        self._is_synced = True
        self._file = OpenedFile(path)

    async def check(self) -> None:
        self._check_in_place()

    async def read(self, work: Callable[[Transaction], T]) -> T:
        """In WAL mode it never waits for a writer, so it runs in place."""
        self._check_in_place()
        try:
            return work(self._reader)
        except sqlite3.Error as error:
            raise self._failure(error) from error

    async def scan(self, work: Callable[[Transaction], T]) -> T:
        return await asyncio.to_thread(self.scan_blocking, work)

    def scan_blocking(self, work: Callable[[Transaction], T]) -> T:
        return self._run_alone(work, "BEGIN")

    def write_blocking(self, work: Callable[[Transaction], T]) -> T:
        return self._run_alone(work, "BEGIN IMMEDIATE")

    def erase(self, whatever_size: bool) -> bool:
        """Deleted rows are overwritten, but scraps stay behind when rows move between pages."""
        try:
            with closing(connect(self.path)) as connection:
                pages, free, page_bytes = (
                    connection.execute(f"PRAGMA {name}").fetchone()[0]
                    for name in ("page_count", "freelist_count", "page_size")
                )
                rewrites = whatever_size or (pages - free) * page_bytes <= QUICK_REWRITE_BYTES
                if rewrites:
                    connection.execute("VACUUM")
                return _empty_log(connection) and rewrites
        except sqlite3.Error as error:
            raise StoreError(
                f"Rewriting {self.path} failed: {error}. Free some space and try again."
            ) from None

    async def close(self) -> None:
        self._closed = True
        await self._lane.close()
        self._reader._connection.close()
        self._writer.close()

    def _submit(self, job: DatabaseJob) -> "asyncio.Future[Any]":
        return self._lane.add(job)

    def _run_alone(self, work: Callable[[Transaction], T], begin: str) -> T:
        self._check_in_place()
        try:
            with transaction(self.path, begin) as tx:
                result = work(tx)
        except sqlite3.Error as error:
            raise self._failure(error) from error
        for topic, item in tx.pubsub:
            with suppress(RuntimeError):  # the loop is gone
                self._loop.call_soon_threadsafe(self.pubsub.publish, topic, item)
        return result

    def _commit_if_quick(self, batch: list[DatabaseJob]) -> bool:
        return self._commit_seconds < _QUICK_COMMIT_SECONDS and self._commit(batch, may_wait=False)

    def _commit_patiently(self, batch: list[DatabaseJob]) -> None:
        self._writer.execute(f"PRAGMA busy_timeout={_BUSY_SECONDS * 1000}")
        self._commit(batch, may_wait=True)
        self._writer.execute("PRAGMA busy_timeout=0")

    def _commit(self, batch: list[DatabaseJob], may_wait: bool) -> bool:
        """False if nothing was done, because another connection is writing."""
        try:
            self._check_in_place()
            if self._writer.in_transaction:  # the last one was cut short
                self._writer.rollback()
            if (synced := any(job.synced for job in batch)) != self._is_synced:
                self._writer.execute(f"PRAGMA synchronous={'FULL' if synced else 'NORMAL'}")
                self._is_synced = synced
            while batch and (seconds := self._run_together(batch)) is None:
                batch = [job for job in batch if job.error is None]
            if synced:  # the others say nothing about the disk
                self._commit_seconds += ((seconds or 0) - self._commit_seconds) / 8
        except sqlite3.Error as error:
            with suppress(sqlite3.Error):
                self._writer.rollback()
            if getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY") and not may_wait:
                return False
            for job in batch:
                job.error = self._failure(error)
        except StoreError as error:
            for job in batch:
                job.error = error
        return True

    def _run_together(self, batch: list[DatabaseJob]) -> float | None:
        """How long the commit took, or None if all was rolled back."""
        self._writer.execute("BEGIN IMMEDIATE")
        if not run_jobs(SqliteTransaction(self._writer), batch, sqlite3.OperationalError):
            self._writer.execute("ROLLBACK")
            return None
        if self._file.needs_new_generation:
            self._file.needs_new_generation = False
            raise_generation(self._writer)
        began = time.perf_counter()
        with self.commit_hook():
            self._writer.execute("COMMIT")
        return time.perf_counter() - began

    def _check_in_place(self) -> None:
        try:
            # Once we have closed, a late write finds the log gone or made anew.
            is_in_place = self._file.is_in_place() and (self._closed or self._file.has_its_log())
        except sqlite3.Error as error:
            raise self._failure(error) from error
        if not is_in_place:
            raise self._replaced()

    def _failure(self, error: sqlite3.Error) -> StoreError:
        return StoreError(phrase("store.failed", path=self.path, error=error))


def _empty_log(connection: sqlite3.Connection) -> bool:
    """The write-ahead log still holds the old pages. Writers wait while we try, so tries are short."""
    connection.execute("PRAGMA busy_timeout=200")
    for _ in range(20):
        if not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            return True
        time.sleep(0.2)
    return False


@contextmanager
def transaction(path: Path, begin: str = "BEGIN IMMEDIATE") -> Iterator[Transaction]:
    with closing(connect(path)) as connection:
        connection.execute(begin)
        yield SqliteTransaction(connection)
        connection.execute("COMMIT")


def connect(path: Path, busy_seconds: float = _BUSY_SECONDS) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False)
    connection.row_factory = sqlite3.Row
    connection.execute("PRAGMA synchronous=FULL")
    connection.execute("PRAGMA secure_delete=ON")  # what is pruned or erased leaves the file
    connection.execute(f"PRAGMA busy_timeout={busy_seconds * 1000:.0f}")
    return connection
