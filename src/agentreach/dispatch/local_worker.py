"""A worker on SQLite, where the table of tasks is the queue."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress

from agentreach.core.errors import ConfigError, ReachError
from agentreach.core.events import Event, TaskEnded, WaitOpened, WaitSettled
from agentreach.core.state import TaskState
from agentreach.dispatch.background import BackgroundJob
from agentreach.dispatch.dispatcher import RETRY_SECONDS
from agentreach.dispatch.worker import Worker


class LocalWorker(Worker):
    """Takes new tasks, woken ones and those whose owner has died, oldest first."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._queued: dict[str, None] = {}
        self._active: set[str] = set()
        self._arriving: set[str] = set()  # admitted to the queue, and being stored
        self._not_before: dict[str, float] = {}
        self._claims: set[asyncio.Task[None]] = set()

    @property
    def queued(self) -> int:
        return len(self._queued)

    def _admit(self, task_id: str) -> bool:
        if len(self._active) < self._concurrency and not self._queued:
            self._active.add(task_id)
            return True
        self._check_room(len(self._queued) + len(self._arriving))
        self._arriving.add(task_id)
        return False

    def _withdraw(self, task_id: str) -> None:
        self._arriving.discard(task_id)
        self._on_free(task_id, None)

    def _queue_admitted(self, task_id: str) -> None:
        self._arriving.remove(task_id)
        self._enqueue(task_id)

    def _work(self, queues: Sequence[str]) -> dict[str, BackgroundJob]:
        if queues:
            raise ConfigError("Queues need a PostgreSQL store. On SQLite, every tool runs on this machine.")
        self._dispatcher.on_free = self._on_free
        self._store.watchers.append(self._on_commit)
        return {"Looking for tasks": self._sweep_for_ever}

    def _on_commit(self, state: TaskState, new: Sequence[Event]) -> None:
        for event in new:
            if isinstance(event, WaitSettled) and state.status == "running":
                self._enqueue(state.id)
            elif isinstance(event, WaitOpened) and event.wait.child:
                self._enqueue(event.wait.child)
            elif isinstance(event, TaskEnded) and state.started.parent_wait and state.started.parent:
                self._enqueue(state.started.parent)

    def _enqueue(self, task_id: str) -> None:
        if task_id not in self._active and task_id not in self._dispatcher.runs:
            self._queued[task_id] = None
            self._fill()

    def _on_free(self, task_id: str, error: Exception | None) -> None:
        self._active.discard(task_id)
        if error:
            self._report(task_id, error)
            self._not_before[task_id] = time.monotonic() + RETRY_SECONDS
        self._fill()

    def _fill(self) -> None:
        while self._queued and len(self._active) < self._concurrency:
            task_id = next(iter(self._queued))
            del self._queued[task_id]
            self._active.add(task_id)
            claim = asyncio.create_task(self._claim(task_id))
            self._claims.add(claim)
            claim.add_done_callback(self._claims.discard)

    async def _claim(self, task_id: str) -> None:
        try:
            if not await self._dispatcher.take(task_id):
                self._on_free(task_id, None)
        except Exception as error:
            self._on_free(task_id, error)

    async def _sweep_for_ever(self) -> None:
        while True:
            now = time.monotonic()
            self._not_before = {task_id: at for task_id, at in self._not_before.items() if at > now}
            with suppress(ReachError):  # a failing store shows in the tasks' own errors
                for task_id in await self._store.db.read(self._free_tasks):
                    if task_id not in self._queued and task_id not in self._not_before:
                        self._enqueue(task_id)
            await asyncio.sleep(self._store.pubsub.poll_seconds)
