"""Working through an app's tasks in the background, a bounded number at a time."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress

from agentreach.core.errors import Busy, ReachError
from agentreach.core.events import Event, TaskEnded, TaskStarted, WaitOpened, WaitSettled
from agentreach.core.state import TaskState
from agentreach.dispatch.dispatcher import POLL_SECONDS, Dispatcher
from agentreach.dispatch.families import Families
from agentreach.dispatch.settling import Settler
from agentreach.store import listing
from agentreach.store.store import Store

log = logging.getLogger("agentreach")

_RETRY_SECONDS = 30  # for a task that could not be advanced, as when no model is configured


class Worker:
    """Takes new tasks, woken ones and those whose owner has died, oldest first. The store is the queue."""

    def __init__(
        self, store: Store, app: str, dispatcher: Dispatcher, settler: Settler, families: Families
    ) -> None:
        self._store, self._app, self._dispatcher, self._settler = store, app, dispatcher, settler
        self._families = families
        self._concurrency = self._queue_size = 0
        self._queued: dict[str, None] = {}
        self._active: set[str] = set()
        self._arriving: set[str] = set()  # admitted to the queue, and being stored
        self._not_before: dict[str, float] = {}
        self._claims: set[asyncio.Task[None]] = set()
        self._sweeper: asyncio.Task[None] | None = None

    @property
    def is_serving(self) -> bool:
        return self._sweeper is not None

    @property
    def queued(self) -> int:
        return len(self._queued)

    def start(self, concurrency: int, queue_size: int) -> None:
        self._concurrency, self._queue_size = concurrency, queue_size
        if self._sweeper is None:
            self._dispatcher.on_free = self._on_free
            self._store.watchers.append(self._on_commit)
            self._sweeper = asyncio.create_task(self._sweep_for_ever())

    def stop(self) -> None:
        self._concurrency = 0
        if self._sweeper:
            self._sweeper.cancel()

    async def catch_up(self, concurrency: int = 64) -> list[TaskState]:
        """One pass over what needs a worker now."""
        await self._settler.expire_overdue()
        slots = asyncio.Semaphore(concurrency)

        async def finish(task_id: str) -> TaskState:
            async with slots:
                state = await self._families.advance(task_id)
                while state.started.parent_wait and state.started.parent and not state.is_open:
                    state = await self._families.advance(state.started.parent)
                return state

        finishing = [asyncio.create_task(finish(task_id)) for task_id in await self._free_tasks()]
        await asyncio.gather(
            *finishing, return_exceptions=True
        )  # one that cannot go on must not stop the rest
        return [
            await self._store.load(root) for root in dict.fromkeys(task.result().root for task in finishing)
        ]

    def admit(self, task_id: str) -> bool:
        """Reserve a place for a task that is about to be stored. True if it may start at once."""
        if len(self._active) < self._concurrency and not self._queued:
            self._active.add(task_id)
            return True
        if len(self._queued) + len(self._arriving) >= self._queue_size:
            raise Busy(f"{self._queue_size} tasks are already queued. Try again shortly, or add a worker.")
        self._arriving.add(task_id)
        return False

    def withdraw(self, task_id: str) -> None:
        """The task was not stored after all."""
        self._arriving.discard(task_id)
        self._on_free(task_id, None)

    def _on_commit(self, state: TaskState, new: Sequence[Event]) -> None:
        for event in new:
            if isinstance(event, TaskStarted) and state.id in self._arriving:
                self._arriving.remove(state.id)
                self._enqueue(state.id)
            elif isinstance(event, WaitSettled) and state.status == "running":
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
            log.error("Task %s cannot go on for now: %s", task_id, error)
            self._not_before[task_id] = time.monotonic() + _RETRY_SECONDS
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
        except ReachError as error:
            self._on_free(task_id, error)

    async def _sweep_for_ever(self) -> None:
        while True:
            deadline = None
            with suppress(ReachError):  # a failing store shows in the tasks' own errors
                await self._sweep()
                deadline = await self._store.db.read(lambda tx: listing.next_deadline(tx, self._app))
            due_in = POLL_SECONDS if deadline is None else deadline - self._store.clock()
            await asyncio.sleep(min(POLL_SECONDS, max(due_in, 0.001)))

    async def _sweep(self) -> None:
        await self._settler.expire_overdue()
        now = time.monotonic()
        self._not_before = {task_id: at for task_id, at in self._not_before.items() if at > now}
        for task_id in await self._free_tasks():
            if task_id not in self._queued and task_id not in self._not_before:
                self._enqueue(task_id)

    async def _free_tasks(self) -> list[str]:
        running = await self._store.db.read(lambda tx: listing.running_tasks(tx, self._app))
        return [task["id"] for task in running if self._dispatcher.is_free(task["owner"], task["id"])]
