"""Working through an app's tasks in the background, a bounded number at a time.

Where the tasks come from depends on the store: see local_worker.py and cluster_worker.py.
"""

import asyncio
import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from agentreach.core.errors import Busy, ReachError
from agentreach.core.events import Event
from agentreach.core.masking import Scrubber
from agentreach.core.state import TaskState
from agentreach.core.stored_json import Damaged
from agentreach.core.waits import MODEL_UNAVAILABLE
from agentreach.dispatch.background import BackgroundJob, BackgroundJobs
from agentreach.dispatch.dispatcher import Dispatcher
from agentreach.dispatch.task_tree import TreeRunner
from agentreach.dispatch.waits import Settler
from agentreach.i18n import phrase
from agentreach.store import listing
from agentreach.store.database import StoreError, StoreReplaced, Transaction
from agentreach.store.pubsub import DEADLINES
from agentreach.store.queues import enlist
from agentreach.store.store import Store

log = logging.getLogger("agentreach")

_MAX_WAITS_READ = 100_000

_ENLIST_SECONDS = 60


@dataclass(eq=False, repr=False)
class Worker(ABC):
    _store: Store
    _app: str
    _dispatcher: Dispatcher
    _settler: Settler
    _trees: TreeRunner
    _scrubber: Scrubber
    _concurrency: int = 0
    _loops: BackgroundJobs | None = None
    _carried: dict[str, asyncio.Task[None]] = field(default_factory=dict)  # through an outage, by root task

    def __post_init__(self) -> None:
        self._store.watchers.append(self._notice_outage)

    @property
    def is_serving(self) -> bool:
        return self._loops is not None

    @property
    @abstractmethod
    def queued(self) -> int: ...

    @abstractmethod
    def _admit(self, task_id: str) -> bool:
        """Reserve a place for a task that is about to be stored. True if it may start here at once."""

    @abstractmethod
    def _withdraw(self, task_id: str) -> None:
        """The task was not stored after all."""

    @abstractmethod
    def _queue_admitted(self, task_id: str) -> None:
        """The task is stored, and may not start at once."""

    @abstractmethod
    def _work(self, queues: Sequence[str]) -> dict[str, BackgroundJob]:
        """The loops that find tasks."""

    def start(self, concurrency: int, queue_size: int, queues: Sequence[str] = ()) -> None:
        self._concurrency = concurrency
        self._store.queue_size = queue_size
        if self._loops is None:
            loops = {"Keeping deadlines": self._keep_deadlines, "Enlisting as a worker": self._stay_enlisted}
            self._loops = BackgroundJobs(self._work(queues) | loops, self._scrubber)
            self._loops.start()

    async def launch(
        self,
        state: TaskState,
        create: Callable[[Transaction, str | None], str],
        lock: str,
        *,
        may_queue: bool,
        synced: bool,
    ) -> str:
        """Commit `create`, which is given the new task's owner, then start the task or queue it.

        Returns what `create` does: the task's id, or that of an earlier task which takes its place.
        """
        needs_place = may_queue and self.is_serving
        owner = self._dispatcher.name if not needs_place or self._admit(state.id) else None
        stored = None
        try:
            stored = await self._store.db.write(lambda tx: create(tx, owner), lock=lock, synced=synced)
        except StoreError as error:
            if not isinstance(error, StoreReplaced):  # so it may have been stored
                self._dispatcher.drop(state.id)
            raise
        finally:
            if needs_place and stored != state.id:
                self._withdraw(state.id)
        if stored == state.id:
            if owner:
                self._dispatcher.drive(state, 1)
            else:
                self._queue_admitted(state.id)
            self._store.announce(state, [state.started])
        return stored

    async def drain(self) -> None:
        """Take no more tasks, and return when the writes in flight have finished."""
        self._concurrency = 0
        await asyncio.gather(self._dispatcher.close(), *([self._loops.stop()] if self._loops else []))
        if carried := [it for it in self._carried.values() if it.cancel()]:
            await asyncio.wait(carried)

    async def catch_up(self, concurrency: int = 64) -> list[TaskState]:
        """One pass over what needs a worker now. Unless we serve, it lasts through a model's outage."""
        await self._settler.expire_overdue()
        slots = asyncio.Semaphore(concurrency)

        async def finish(task_id: str) -> TaskState:
            async with slots:
                state = await self._trees.advance(task_id)
                while state.started.parent_wait and state.started.parent and not state.is_open:
                    state = await self._trees.advance(state.started.parent)
                self._notice_outage(state)
                return state

        due = await self._store.db.read(lambda tx: [*self._free_tasks(tx), *self._tasks_in_outage(tx)])
        finishing = [asyncio.create_task(finish(task_id)) for task_id in due]
        await asyncio.gather(*finishing, return_exceptions=True)  # one that fails must not stop the rest
        if self._carried:
            await asyncio.wait(self._carried.values())
        roots: dict[str, TaskState] = {}
        for task in finishing:
            try:
                root = task.result().root
                roots[root] = await self._store.load(root)
            except Damaged as error:
                log.error("%s", error)
        return list(roots.values())

    def _tasks_in_outage(self, tx: Transaction) -> list[str]:
        waits = [] if self.is_serving else listing.open_waits(tx, self._app, limit=_MAX_WAITS_READ)
        return [wait.task_id for wait in waits if (wait.kind, wait.rule) == ("timer", MODEL_UNAVAILABLE)]

    def _notice_outage(self, state: TaskState, new: Sequence[Event] = ()) -> None:
        """A submitted task goes on in the background, also where nothing serves and so keeps deadlines."""
        if state.outage.failures and state.waits and not self.is_serving and state.root not in self._carried:
            self._carried[state.root] = asyncio.create_task(self._carry(state.root))

    async def _carry(self, task_id: str) -> None:
        try:
            await self._trees.wait(task_id)
        except ReachError as error:
            self._report(task_id, error)
        finally:
            del self._carried[task_id]

    def _report(self, task_id: str, error: BaseException | None) -> None:
        if error:
            log.error("Task %s cannot go on for now: %s", task_id, error)

    def _check_room(self, queued: int) -> None:
        if queued >= (size := self._store.queue_size):
            raise Busy(phrase("request.queue_full", count=size))

    def _free_tasks(self, tx: Transaction) -> list[str]:
        return [
            task["id"] for task in listing.running_tasks(tx, self._app) if self._dispatcher.is_free(tx, task)
        ]

    async def _stay_enlisted(self) -> None:
        """For `reach doctor`. It is repeated, since a node that was cut off may have been struck off."""
        store = self._store
        while self._concurrency:
            with suppress(ReachError):  # a failing store shows in the tasks' own errors
                await store.db.write(
                    lambda tx: enlist(tx, self._app, store.queues, store.nodes), synced=False
                )
            await asyncio.sleep(_ENLIST_SECONDS)

    async def _keep_deadlines(self) -> None:
        store = self._store
        due_at = math.inf

        def on_deadline(deadline: float) -> None:
            if deadline < due_at:
                waiter.wake()

        with store.pubsub.waiter() as waiter, store.pubsub.listening(DEADLINES, on_deadline):
            while True:
                due_at = math.inf
                with suppress(ReachError):  # a failing store shows in the tasks' own errors
                    now = store.clock()  # a deadline that stays overdue must not keep us spinning
                    await self._settler.expire_overdue()
                    due_at = await store.db.read(partial(listing.next_deadline, app=self._app, after=now))
                await waiter.wait(due_at - store.clock())
