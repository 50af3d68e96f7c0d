"""The Procrastinate app whose worker takes the jobs. Importing it takes a while, so only workers do."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any

from procrastinate import App, PsycopgConnector, RetryStrategy
from procrastinate.exceptions import ConnectorException
from procrastinate.jobs import Job
from procrastinate.manager import JobManager, NotificationCallback

from agentreach.store.postgres.jobs import JOB
from agentreach.store.postgres.server import Server

_FETCH = """
    SELECT (job).* FROM (
        SELECT procrastinate_fetch_job_v2(%(queues)s::varchar[], %(worker)s) AS job
        FROM generate_series(1, %(most)s::int)
    ) AS fetched WHERE (job).id IS NOT NULL
"""
_DELETE = "DELETE FROM procrastinate_jobs WHERE id = ANY(%(ids)s)"
_MAX_AT_A_TIME = 16  # so that idle workers share a burst
_GATHERING_SECONDS = 0.1


class _Manager(JobManager):
    """Takes and deletes jobs several at a time, which saves a third of a busy worker's CPU.

    A job that it fails to delete or hand back is rescued later, and does no harm if it comes twice.
    """

    def __init__(self, app: App, concurrency: int) -> None:
        super().__init__(app.connector)
        self._concurrency = concurrency
        self._was_notified = False
        self._taken: set[int | None] = set()
        self._unstarted: deque[Job] = deque()
        self._finished: list[int | None] = []
        self._deleting: asyncio.Task[None] | None = None

    async def listen_for_jobs(
        self, *, on_notification: NotificationCallback, queues: Iterable[str] | None = None
    ) -> None:
        async def note(**notification: Any) -> None:
            self._was_notified = True
            await on_notification(**notification)

        await super().listen_for_jobs(on_notification=note, queues=queues)

    async def fetch_job(self, queues: Iterable[str] | None, worker_id: int) -> Job | None:
        while not self._unstarted:
            self._was_notified = False
            most = min(self._concurrency - len(self._taken), _MAX_AT_A_TIME)
            rows = await self.connector.execute_query_all_async(
                _FETCH, queues=queues, worker=worker_id, most=most
            )
            if not (rows or self._was_notified):  # the worker would forget one that came meanwhile
                return None
            self._taken.update(row["id"] for row in rows)
            self._unstarted.extend(map(Job.from_row, rows))
        return self._unstarted.popleft()

    async def finish_job(self, job: Job, *_: Any, **__: Any) -> None:
        self._taken.discard(job.id)
        self._finished.append(job.id)
        self._deleting = self._deleting or asyncio.create_task(self._delete_finished())

    async def retry_job(self, job: Job, *arguments: Any, **options: Any) -> None:
        self._taken.discard(job.id)
        with suppress(ConnectorException):
            await super().retry_job(job, *arguments, **options)

    async def close(self) -> None:
        await asyncio.gather(*map(self.retry_job, self._unstarted), *filter(None, [self._deleting]))

    async def _delete_finished(self) -> None:
        while self._finished:
            await asyncio.sleep(_GATHERING_SECONDS)
            ids = self._finished
            self._finished = []
            with suppress(ConnectorException):
                await self.connector.execute_query_async(_DELETE, ids=ids)
        self._deleting = None


@asynccontextmanager
async def opened_app(
    server: Server, concurrency: int, advance: Callable[[str], Awaitable[None]]
) -> AsyncIterator[App]:
    """A job whose `advance` raises goes back to the queue."""
    app = App(connector=PsycopgConnector())
    manager = app.job_manager = _Manager(app, concurrency)
    app.task(name=JOB, retry=RetryStrategy(wait=1, linear_wait=1))(advance)
    async with server.pool_for_jobs() as pool, app.open_async(pool):
        try:
            yield app
        finally:
            await manager.close()
