"""Procrastinate carries one job for each wake-up of a task, enqueued in the journal's own transaction."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from agentreach.core.codec import digest
from agentreach.store.postgres.server import Connection

JOB = "agentreach.advance"


class Wake(NamedTuple):
    task_id: str
    app: str
    queue: str
    is_new: bool
    after_seconds: float


def queue_name(app: str, queue: str) -> str:
    """Procrastinate makes a channel of it, whose name has room for 40 bytes more."""
    return f"{queue}.{digest(app)[:9]}"


def enqueue(connection: Connection, wakes: Iterable[Wake]) -> None:
    from procrastinate import SyncPsycopgConnector, exceptions, jobs, manager

    now = datetime.now(UTC)
    batch = [
        jobs.Job(
            task_name=JOB,
            task_kwargs={"task_id": wake.task_id},
            queue=queue_name(wake.app, wake.queue),
            priority=0 if wake.is_new else 1,  # a task that has begun does not wait behind a backlog
            scheduled_at=now + timedelta(seconds=wake.after_seconds) if wake.after_seconds else None,
            lock=None,
            queueing_lock=None,
        )
        for wake in wakes
    ]
    try:
        manager.JobManager(SyncPsycopgConnector()).batch_defer_jobs(batch, connection)
    except exceptions.ConnectorException as error:
        raise error.__cause__ or error from None
