"""The Procrastinate app whose worker takes the jobs. Importing it takes a while, so only workers do."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from procrastinate import App, PsycopgConnector, RetryStrategy
from procrastinate.exceptions import ConnectorException
from procrastinate.manager import JobManager

from agentreach.store.postgres.jobs import JOB
from agentreach.store.postgres.server import Server


class _ForgivingManager(JobManager):
    """A job may have been rescued and finished by another. One that we cannot reach is rescued later."""

    async def finish_job(self, *arguments: Any, **options: Any) -> None:
        with suppress(ConnectorException):
            await super().finish_job(*arguments, **options)

    async def retry_job(self, *arguments: Any, **options: Any) -> None:
        with suppress(ConnectorException):
            await super().retry_job(*arguments, **options)


def new_app(server: Server, advance: Callable[[str], Awaitable[None]]) -> App:
    """A job whose `advance` raises goes back to the queue."""
    app = App(connector=PsycopgConnector(pool_factory=server.pool_for_jobs))
    app.job_manager = _ForgivingManager(app.connector)
    app.task(name=JOB, retry=RetryStrategy())(advance)
    return app
