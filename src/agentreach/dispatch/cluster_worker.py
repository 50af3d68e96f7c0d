"""A worker on PostgreSQL, where Procrastinate is the queue.

A job only says that a task may be able to run. Who runs it is settled by the task's owner and epoch, so a
job that comes twice does no harm. Procrastinate rescues nothing by itself: every worker does that here.
"""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, cast

from agentreach.core.errors import ConfigError, NotFound, ReachError
from agentreach.dispatch.background import BackgroundJob
from agentreach.dispatch.worker import Worker
from agentreach.store import journal, listing, retention
from agentreach.store.database import Transaction
from agentreach.store.postgres import jobs, nodes
from agentreach.store.postgres.database import PostgresDatabase
from agentreach.toolkit.tools import queue_problem

if TYPE_CHECKING:
    from procrastinate import App

log = logging.getLogger("agentreach")

LOOK_SECONDS = 1.0  # for orphans
POLL_SECONDS = 1.0  # for the jobs that come with no notification: delayed and retried ones
_SWEEP_SECONDS = 600


class ClusterWorker(Worker):
    _queued = 0  # in the whole cluster at the last look, with what has come and gone here since

    @property
    def queued(self) -> int:
        return self._queued

    def _admit(self, task_id: str) -> bool:
        self._check_room(self._queued - max(0, self._concurrency - len(self._dispatcher.runs)))
        self._queued += 1
        return False

    def _withdraw(self, task_id: str) -> None:
        self._queued -= 1

    def _queue_admitted(self, task_id: str) -> None:
        """Its job was committed with it."""

    def _work(self, queues: Sequence[str]) -> dict[str, BackgroundJob]:
        if problem := next(filter(None, map(queue_problem, queues)), None):
            raise ConfigError(f"The {problem}")
        self._store.queues = set(queues) or self._store.queues
        loops: dict[str, BackgroundJob] = {
            "Rescuing tasks": self._rescue_for_ever,
            "Sweeping files": self._sweep_for_ever,
        }
        return loops | {"Taking tasks": self._work_for_ever} if self._concurrency else loops

    async def _work_for_ever(self) -> None:
        """Procrastinate's worker ends when the server goes away. The tasks that it has begun go on."""
        from procrastinate.exceptions import ConnectorException

        from agentreach.store.postgres.queue import opened_app

        server = cast(PostgresDatabase, self._store.db).server
        while self._concurrency:
            with suppress(ConnectorException):
                async with opened_app(server, self._concurrency, self._advance) as app:
                    await self._take_jobs(app)
            await asyncio.sleep(0.2)

    async def _take_jobs(self, app: "App") -> None:
        retrying = asyncio.create_task(self._retry_stalled_jobs(app))
        try:
            await app.run_worker_async(
                queues=[jobs.queue_name(self._app, queue) for queue in self._store.queues],
                concurrency=self._concurrency,
                fetch_job_polling_interval=POLL_SECONDS,
                abort_job_polling_interval=3600,  # a cancel is an event in the journal
                update_heartbeat_interval=2 * nodes.BEAT_SECONDS,
                stalled_worker_timeout=6 * nodes.STALL_SECONDS,
                shutdown_graceful_timeout=0,
                install_signal_handlers=False,
            )
        finally:
            retrying.cancel()

    async def _advance(self, task_id: str) -> None:
        """If the store fails, the job goes back to the queue."""
        try:
            run = await self._dispatcher.take_anew(task_id)
        except NotFound:
            return
        except Exception as error:
            self._report(task_id, error)
            raise
        if run:
            self._queued = max(0, self._queued - 1)
            await asyncio.shield(run.driver)
            self._report(task_id, run.error)
        elif self._dispatcher.is_closing:
            await asyncio.Future()  # until Procrastinate, which is stopping too, aborts the job

    async def _retry_stalled_jobs(self, app: "App") -> None:
        """A worker may die between taking a job and claiming its task."""
        from procrastinate.exceptions import ConnectorException

        while True:
            await asyncio.sleep(2 * LOOK_SECONDS)
            with suppress(ConnectorException):
                stalled = await app.job_manager.get_stalled_jobs(seconds_since_heartbeat=nodes.STALL_SECONDS)
                for job in stalled:
                    await app.job_manager.retry_job(job)

    async def _rescue_for_ever(self) -> None:
        db = self._store.db
        cluster = cast(nodes.ClusterNodes, self._store.nodes)
        while True:
            with suppress(ReachError):  # a failing store shows in the tasks' own errors
                if orphans := await db.read(self._orphans):
                    log.warning("Taking over %d tasks from a worker that has died or stalled.", len(orphans))
                    rescues = (db.write(partial(self._rescue, task_id=it), task_id=it) for it in orphans)
                    errors = await asyncio.gather(*rescues, return_exceptions=True)
                    for task_id, error in zip(orphans, errors, strict=True):
                        self._report(task_id, error)
                if dead := await db.read(cluster.dead):
                    await db.write(partial(cluster.forget, names=dead))
            await asyncio.sleep(LOOK_SECONDS)

    async def _sweep_for_ever(self) -> None:
        """A prune removes only the files of the node on which it runs."""
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            await retention.sweep_files(self._store, self._app)

    def _orphans(self, tx: Transaction) -> list[str]:
        owners = listing.owners(tx, self._app)
        self._queued = owners.pop(None, 0)
        absent = [owner for owner in owners if owner and self._store.nodes.life(tx, owner) != "alive"]
        return [task["id"] for owner in absent for task in listing.owned_tasks(tx, self._app, owner)]

    def _rescue(self, tx: Transaction, task_id: str) -> None:
        task = journal.head(tx, task_id)
        if task["owner"] and self._dispatcher.is_orphan(tx, task):
            self._dispatcher.disown(tx, task, journal.load(tx, task_id))
            journal.release(tx, task)
