"""The Procrastinate app whose worker takes the jobs. Importing it takes a while, so only workers do."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any

from procrastinate import App, PsycopgConnector, RetryStrategy
from procrastinate.exceptions import ConnectorException
from procrastinate.jobs import Job
from procrastinate.manager import JobManager, NotificationCallback

from agentreach.store.postgres.jobs import JOB
from agentreach.store.postgres.server import Server


class _Manager(JobManager):
    _was_notified = False

    async def listen_for_jobs(
        self, *, on_notification: NotificationCallback, queues: Iterable[str] | None = None
    ) -> None:
        async def note(**notification: Any) -> None:
            self._was_notified = True
            await on_notification(**notification)

        await super().listen_for_jobs(on_notification=note, queues=queues)

    async def fetch_job(self, queues: Iterable[str] | None, worker_id: int) -> Job | None:
        """The worker forgets a notification that comes during a fetch which finds nothing."""
        while True:
            self._was_notified = False
            if (job := await super().fetch_job(queues, worker_id)) or not self._was_notified:
                return job

    async def finish_job(self, *arguments: Any, **options: Any) -> None:
        with suppress(ConnectorException):  # it was rescued and finished by another, or will be
            await super().finish_job(*arguments, **options)

    async def retry_job(self, *arguments: Any, **options: Any) -> None:
        with suppress(ConnectorException):
            await super().retry_job(*arguments, **options)


@asynccontextmanager
async def opened_app(server: Server, advance: Callable[[str], Awaitable[None]]) -> AsyncIterator[App]:
    """A job whose `advance` raises goes back to the queue."""
    app = App(connector=PsycopgConnector())
    app.job_manager = _Manager(app.connector)
    app.task(name=JOB, retry=RetryStrategy(wait=1))(advance)
    async with server.pool_for_jobs() as pool, app.open_async(pool):
        yield app
