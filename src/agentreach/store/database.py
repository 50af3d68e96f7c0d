"""What the store needs of a database. sqlite.py and postgres/ each provide it.

Statements are written in SQLAlchemy Core, compiled once and run on the driver. Writes that arrive
together are committed together.
"""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from sqlalchemy import ClauseElement, Dialect

from agentreach.core.errors import ReachError
from agentreach.i18n import phrase
from agentreach.store.pubsub import PubSub

T = TypeVar("T")

_MAX_JOBS_AT_ONCE = 256
_RETRY_SECONDS = 1
_CLOSED = "The store is closed. Use Reach inside its `async with` block."


class StoreError(ReachError):
    """The store could not be read or written. What it had committed is intact."""


class StoreReplaced(StoreError):
    """What is at the store's address is not what this process opened, so its commits would be lost."""


class Row(Protocol):
    """Takes a column's name or its position."""

    def __getitem__(self, key: Any, /) -> Any: ...
    def __iter__(self) -> Iterator[Any]: ...
    def keys(self) -> list[str]: ...


class Query:
    """A statement that is compiled at its first use. For an INSERT or UPDATE, name the columns to set."""

    def __init__(self, statement: ClauseElement, *columns: str) -> None:
        self.statement = statement
        self._columns = list(columns) or None
        self._compiled: dict[Dialect, tuple[str, dict[str, Any]]] = {}

    def compiled(self, dialect: Dialect) -> tuple[str, dict[str, Any]]:
        """The SQL, and the values that the statement itself holds."""
        if (known := self._compiled.get(dialect)) is None:
            compiled: Any = self.statement.compile(dialect=dialect, column_keys=self._columns)
            constants = {name: bind.value for bind, name in compiled.bind_names.items() if not bind.required}
            known = self._compiled[dialect] = str(compiled), constants
        return known


class Transaction(ABC):
    def __init__(self) -> None:
        self.has_written = False
        self.pubsub: list[tuple[str, Any]] = []
        self.heads: dict[str, Row] = {}  # of tasks, locked and fetched ahead of their first use

    @abstractmethod
    def run(self, query: Query, **values: Any) -> None:
        """An INSERT, UPDATE or DELETE."""

    @abstractmethod
    def run_many(self, query: Query, rows: Iterable[Mapping[str, Any]]) -> None: ...

    @abstractmethod
    def all(self, query: Query, **values: Any) -> list[Row]: ...

    @abstractmethod
    def each(self, query: Query, **values: Any) -> Iterator[Row]:
        """For more rows than memory should hold."""

    def first(self, query: Query, **values: Any) -> Row | None:
        rows = self.all(query, **values)
        return rows[0] if rows else None

    def scalar(self, query: Query, **values: Any) -> Any:
        rows = self.all(query, **values)
        return rows[0][0] if rows else None

    def publish(self, topic: str, item: Any = None) -> None:
        """Once this is committed."""
        self.pubsub.append((topic, item))

    # A database with one writer at a time needs no locks, and its table of tasks is its queue.

    @property
    def lane(self) -> int:
        """No two transactions that are open at the same time have the same."""
        return 0

    def lock(self, name: str) -> bool:
        """Keep out other writes that take this name. True if one may have come since our last read."""
        return False

    def wake(self, task_id: str, app: str, queue: str, *, is_new: bool, after_seconds: float = 0) -> None:  # noqa: B027
        """Have a worker take the task."""


@dataclass(slots=True)
class DatabaseJob:
    work: Callable[[Transaction], Any]
    done: "asyncio.Future[Any]"
    task_id: str | None = None
    lock: str | None = None
    synced: bool = True
    result: Any = None
    error: Exception | None = None
    pubsub: list[tuple[str, Any]] = field(default_factory=list)


class Database(ABC):
    """Serves one event loop. `write_blocking` serves any thread, also after `close`."""

    place: str  # for messages, so it holds no password
    password = ""
    pubsub: PubSub

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._closed = False
        self._has_logged_replacement = False
        # Entered around each commit of a task's events. Crash tests end the process there.
        self.commit_hook: Callable[[], AbstractContextManager[object]] = nullcontext

    @abstractmethod
    async def check(self) -> None:
        """Raises StoreError if the store cannot take commits."""

    @abstractmethod
    async def read(self, work: Callable[[Transaction], T]) -> T:
        """A look-up by index."""

    @abstractmethod
    async def scan(self, work: Callable[[Transaction], T]) -> T:
        """A read that may take long. It sees one snapshot."""

    async def write(
        self,
        work: Callable[[Transaction], T],
        *,
        task_id: str | None = None,
        lock: str | None = None,
        synced: bool = True,
    ) -> T:
        """Returns once committed. The work may be run twice, so it must only use the store.

        Writes take turns, as far as they can tell. One that names a `task_id` need only take turns with
        those to that task's session, and one that names a `lock` with those that name the same.

        A commit that is not `synced` survives the process, and a power cut from the next synced one on.
        """
        result: T = await self._submit(self._job(work, task_id, lock, synced))
        return result

    def write_soon(self, work: Callable[[Transaction], object], *, lock: str) -> None:
        """For bookkeeping that nobody waits for. It is tried until it is done, or the store closes."""

        def check(done: "asyncio.Future[Any]") -> None:
            if isinstance(done.exception(), StoreError):
                self._loop.call_later(_RETRY_SECONDS, lambda: self.write_soon(work, lock=lock))
            else:
                done.result()

        with suppress(StoreError):  # closed
            self._submit(self._job(work, None, lock, synced=False)).add_done_callback(check)

    def write_until_done(self, work: Callable[[Transaction], T]) -> T:
        """This blocks. Once the store is closed, it has one more try."""
        while not self._closed:
            with suppress(StoreError):
                return self.write_blocking(work)
            time.sleep(_RETRY_SECONDS)
        return self.write_blocking(work)

    @abstractmethod
    def scan_blocking(self, work: Callable[[Transaction], T]) -> T: ...

    @abstractmethod
    def write_blocking(self, work: Callable[[Transaction], T]) -> T: ...

    @abstractmethod
    def erase(self, whatever_size: bool) -> bool:
        """Rewrite the tables, so that nothing is left of deleted rows. False if some may be. This blocks."""

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    def _submit(self, job: DatabaseJob) -> "asyncio.Future[Any]": ...

    def _job(
        self,
        work: Callable[[Transaction], Any],
        task_id: str | None = None,
        lock: str | None = None,
        synced: bool = True,
    ) -> DatabaseJob:
        self._check_open()
        return DatabaseJob(work, self._loop.create_future(), task_id, lock, synced)

    def _replaced(self) -> StoreReplaced:
        error = StoreReplaced(phrase("store.replaced", path=self.place))
        if not self._has_logged_replacement:
            self._has_logged_replacement = True
            logging.getLogger("agentreach").error("%s", error)
        return error

    def _check_open(self) -> None:
        if self._closed:
            raise StoreError(_CLOSED)


class CommitBatcher:
    """Runs jobs in a thread, one batch at a time. Those that arrive meanwhile make up the next."""

    def __init__(
        self,
        pubsub: PubSub,
        run: Callable[[list[DatabaseJob]], None],
        run_in_place: Callable[[list[DatabaseJob]], bool] = lambda batch: False,
    ) -> None:
        self._pubsub = pubsub
        self._run = run
        self._run_in_place = run_in_place
        self._loop = asyncio.get_running_loop()
        self._thread = ThreadPoolExecutor(1, "reach-store")
        self._jobs: list[DatabaseJob] = []
        self._is_idle = True
        self._is_closed = False
        self._last_task_id: str | None = None

    def add(self, job: DatabaseJob) -> "asyncio.Future[Any]":
        if self._is_closed:
            raise StoreError(_CLOSED)
        # Two in a row from one task: no other is under way that could share the batch.
        is_alone = job.task_id and job.task_id == self._last_task_id
        self._last_task_id = job.task_id
        self._jobs.append(job)
        if self._is_idle:
            self._is_idle = False
            if is_alone:
                self._next()
            else:
                self._loop.call_soon(self._next)
        return job.done

    async def close(self) -> None:
        while not self._is_idle:
            await asyncio.sleep(0.001)
        self._is_closed = True
        self._thread.shutdown()

    def _next(self) -> None:
        batch = self._jobs[:_MAX_JOBS_AT_ONCE]
        self._jobs = self._jobs[_MAX_JOBS_AT_ONCE:]
        try:
            if self._run_in_place(batch):
                self._deliver(batch)
            else:
                flight = self._loop.run_in_executor(self._thread, self._run, batch)
                flight.add_done_callback(lambda _: self._deliver(batch, flight.exception()))
        except BaseException as error:  # such as SystemExit, from a signal's handler
            self._deliver(batch, error)
            raise

    def _deliver(self, batch: list[DatabaseJob], fault: BaseException | None = None) -> None:
        for job in batch:
            error = StoreError(f"A commit was cut short by {fault!r}.") if fault else job.error
            if not error:
                for topic, item in job.pubsub:
                    self._pubsub.publish(topic, item)
            if job.done.done():
                continue
            if error:
                job.done.set_exception(error)
            else:
                job.done.set_result(job.result)
        self._is_idle = not self._jobs
        if self._jobs:
            self._loop.call_soon(self._next)


def run_jobs(tx: Transaction, batch: list[DatabaseJob], of_the_database: type[Exception]) -> bool:
    """False if a job failed half-way, so that all must be rolled back and the others run again.

    That is rare, so we pay for no savepoints.
    """
    for job in batch:
        tx.has_written = False
        tx.pubsub = []
        try:
            job.result = job.work(tx)
            job.pubsub = tx.pubsub
        except of_the_database:
            raise
        except Exception as error:
            job.error = error
            if tx.has_written:
                return False
    return True
