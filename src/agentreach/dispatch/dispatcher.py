"""Advancing tasks in this process. One node owns a task at a time; a waiting task has none."""

import asyncio
import logging
import shutil
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from itertools import starmap

from agentreach.agent.loop import Loop
from agentreach.core.errors import NotFound, ReachError
from agentreach.core.events import TaskEnded
from agentreach.core.masking import Scrubber
from agentreach.core.state import TaskState
from agentreach.dispatch.queues import NeededElsewhere
from agentreach.execution import late_results
from agentreach.execution.callers import Callers
from agentreach.extras import MissingExtra
from agentreach.store import journal, listing
from agentreach.store.database import Row, StoreError, Transaction
from agentreach.store.pubsub import halts_of
from agentreach.store.store import Store
from agentreach.store.task_writer import OwnershipLost, TaskWriter

log = logging.getLogger("agentreach")

RETRY_SECONDS = 30  # for a task that could not be advanced, as when no model is configured

current_task: ContextVar[str] = ContextVar("current_task")  # for code that a handler calls


@dataclass(slots=True)
class Run:
    writer: TaskWriter
    driver: "asyncio.Task[None]"
    error: Exception | None = None


@dataclass(eq=False, repr=False)
class Dispatcher:
    _store: Store
    _app: str
    _make_loop: Callable[[TaskWriter], Loop]
    _scrubber: Scrubber
    _callers: Callers

    def __post_init__(self) -> None:
        self.name = self._store.nodes.own
        self.runs: dict[str, Run] = {}
        self.on_free: Callable[[str, Exception | None], None] = lambda task_id, error: None
        self._claims: dict[str, asyncio.Task[Run | None]] = {}
        self._dropped: dict[str, TaskWriter | None] = {}  # perhaps ours in the store, which was failing
        self.is_closing = False
        self._watch: asyncio.Task[None] | None = None
        self._store.pubsub.listen(self.name, self._on_append_by_another)

    def drive(self, state: TaskState, epoch: int) -> Run:
        """Advance, in the background, a task that we own."""
        writer = TaskWriter(self._store, state, epoch)
        if self.is_closing or state.cancelling:
            writer.stop()
        run = self.runs[state.id] = Run(writer, self._callers.start(state, self._drive(writer)))
        self._keep_watch()
        return run

    def drop(self, task_id: str, writer: TaskWriter | None = None) -> None:
        """The store has failed, and may have us down as the owner. We let go as soon as we can."""
        self._dropped[task_id] = writer or self._dropped.get(task_id)
        self._keep_watch()

    async def take(self, task_id: str) -> Run | None:
        """Our run of the task, which we claim if it can run and has no living owner."""
        if task_id in self.runs or task_id in self._claims or self.is_closing:
            return self.runs.get(task_id)
        # Shielded: a task that is claimed but not driven would be stuck for as long as we live.
        claim = self._claims[task_id] = asyncio.create_task(self._claim(task_id))
        return await asyncio.shield(claim)

    async def take_anew(self, task_id: str) -> Run | None:
        """For a wake-up, which a run that is just ending would miss."""
        while earlier := self.runs[task_id].driver if task_id in self.runs else self._claims.get(task_id):
            await asyncio.wait([earlier])
        return await self.take(task_id)

    async def wait(self, task_id: str) -> TaskState:
        """The task's state once it has ended or waits, whoever gets it there."""

        def look(tx: Transaction) -> tuple[str, int, bool]:
            task = journal.head(tx, task_id)
            return task["status"], task["seq"], self.is_free(tx, task)

        run = None
        while True:
            if run := run or self.runs.get(task_id):  # one that we took may be over already
                await asyncio.shield(run.driver)
                if run.error:
                    raise run.error
                if run.writer.is_saved and not run.writer.state.is_open:
                    return run.writer.state
            with self._store.pubsub.waiter(halts_of(task_id)) as waiter:
                status, seq, is_free = await self._store.db.read(look)
                if status != "running" or self.is_closing:
                    if run and run.writer.is_saved and run.writer.state.seq == seq:
                        return run.writer.state
                    return await self._store.load(task_id)
                run = await self.take(task_id) if is_free else None
                if run is None:
                    await waiter.wait(self._store.pubsub.poll_seconds / 4)

    def is_free(self, tx: Transaction, task: Row) -> bool:
        """Whether this node may take a running task."""
        return self._store.serves(task["queue"]) and (task["owner"] is None or self.is_orphan(tx, task))

    def is_orphan(self, tx: Transaction, task: Row) -> bool:
        if task["owner"] == self.name:
            return task["id"] in self._dropped
        return self._store.nodes.life(tx, task["owner"]) != "alive"

    def disown(self, tx: Transaction, task: Row, state: TaskState) -> None:
        """Before a task leaves its owner unasked. In a cluster, even one that seems gone may come back."""
        if task["owner"] not in (None, self.name) and self._store.spans_machines:
            late_results.hold_for(tx, self._store, task["owner"], state)
            tx.publish(task["owner"], task["id"])

    async def close(self) -> None:
        """Writes in flight finish; everything else stops where it is, for the next worker to resume."""
        self.is_closing = True
        while self.runs or self._claims:
            for run in self.runs.values():
                run.writer.stop()
            await asyncio.wait([*(run.driver for run in self.runs.values()), *self._claims.values()])
        if self._watch:
            self._watch.cancel()

    async def _claim(self, task_id: str) -> Run | None:
        def claim(tx: Transaction) -> tuple[TaskState, int] | None:
            task = journal.head(tx, task_id)
            if task["app"] != self._app or task["status"] != "running" or not self.is_free(tx, task):
                return None
            self.disown(tx, task, state := journal.load(tx, task_id))
            return state, journal.set_owner(tx, task, self.name)

        try:
            if task_id in self._dropped:
                await self._let_go(task_id, self._dropped[task_id])
            claimed = await self._store.db.write(claim, task_id=task_id)
            if claimed:
                self._dropped.pop(task_id, None)
            return claimed and self.drive(*claimed)
        except StoreError:
            self.drop(task_id)
            raise
        finally:
            del self._claims[task_id]

    async def _drive(self, writer: TaskWriter) -> None:
        current_task.set(task_id := writer.state.id)
        try:
            await self._run_loop(writer)
            if writer.state.status == "running":  # we are closing
                await self._let_go(task_id, writer)
        except NeededElsewhere as needed:
            await self._let_go(task_id, writer, needed.queue, RETRY_SECONDS if needed.is_bounced else 0)
        except OwnershipLost:
            log.info("Task %s has moved to another worker.", task_id)
            await self._let_go(task_id, writer)
        except Exception as error:
            self.runs[task_id].error = error
            await self._let_go(task_id, writer, after_seconds=RETRY_SECONDS)
        finally:
            self.on_free(task_id, self.runs.pop(task_id).error)
        if not writer.state.is_open and (scratch := self._store.scratch_folder(task_id)).exists():
            shutil.rmtree(scratch, ignore_errors=True)

    async def _run_loop(self, writer: TaskWriter) -> None:
        loop = self._make_loop(writer)
        try:
            await loop.run()
        except MissingExtra as error:
            log.error("Task %s failed. %s", writer.state.id, error)
            await loop.end(TaskEnded("failed", code="missing_extra", message=str(error)))
        except (ReachError, OwnershipLost, NeededElsewhere):
            raise
        except (Exception, asyncio.CancelledError) as error:  # no fault may leave it running for ever
            if isinstance(error, asyncio.CancelledError) and self.runs[writer.state.id].driver.cancelling():
                raise
            log.error("Task %s failed:\n%s", writer.state.id, self._scrubber.trace(error))
            message = self._scrubber.text(f"{type(error).__name__}: {error}")
            await loop.end(TaskEnded("failed", code="internal_error", message=message))

    async def _let_go(
        self, task_id: str, writer: TaskWriter | None, queue: str | None = None, after_seconds: float = 0
    ) -> None:
        def release(tx: Transaction) -> list[late_results.Amended]:
            amended = late_results.hand_in(tx, writer) if writer else []
            task = journal.head(tx, task_id)
            run = self.runs.get(task_id)
            if task["owner"] == self.name and (run is None or run.writer is writer):
                journal.release(tx, task, queue, after_seconds)
            return amended

        try:
            with suppress(NotFound):  # never stored, or finished by others and pruned
                for amended in await self._store.db.write(release, task_id=task_id):
                    self._store.announce(*amended)
            self._dropped.pop(task_id, None)
        except StoreError:
            self.drop(task_id, writer)

    def _on_append_by_another(self, task_id: str) -> None:
        """A cancel must reach a task that is in the middle of a call."""
        if run := self.runs.get(task_id):
            run.writer.commit_soon()

    def _keep_watch(self) -> None:
        if not self.is_closing and (self._watch is None or self._watch.done()):
            self._watch = asyncio.create_task(self._watch_store())

    async def _watch_store(self) -> None:
        """For notifications that were lost."""
        owned = partial(listing.owned_tasks, app=self._app, owner=self.name)
        while self.runs or self._dropped:
            await asyncio.sleep(self._store.pubsub.poll_seconds)
            await asyncio.gather(*starmap(self._let_go, self._dropped.items()))
            with suppress(StoreError):
                for task in await self._store.db.read(owned):
                    if (run := self.runs.get(task["id"])) and task["seq"] > run.writer.state.seq:
                        run.writer.commit_soon()
