"""Advancing tasks in this process. One worker owns a task at a time; a waiting task has none."""

import asyncio
import logging
import secrets
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass

from agentreach.agent.answering import OutputCheck
from agentreach.agent.loop import Loop
from agentreach.core.errors import ReachError
from agentreach.core.events import Event, TaskEnded
from agentreach.core.masking import Scrubber
from agentreach.core.state import TaskState
from agentreach.execution.threads import cancels_us
from agentreach.store import journal, listing
from agentreach.store.database import StoreError, Transaction
from agentreach.store.ledger import Ledger, OwnershipLost
from agentreach.store.store import Store

log = logging.getLogger("agentreach")

POLL_SECONDS = 0.2  # how soon we notice what another process has done

current_task: ContextVar[str] = ContextVar("current_task")  # for code that a handler calls

MakeLoop = Callable[[Ledger, OutputCheck | None], Loop]


@dataclass(slots=True)
class Run:
    ledger: Ledger
    driver: "asyncio.Task[None]"
    error: Exception | None = None


class Dispatcher:
    def __init__(self, store: Store, app: str, make_loop: MakeLoop, scrubber: Scrubber) -> None:
        self._store, self._app, self._make_loop, self._scrubber = store, app, make_loop, scrubber
        self.name = secrets.token_hex(8)
        self._presence = store.locks.hold(self.name)
        self.runs: dict[str, Run] = {}
        self.output_checks: dict[str, OutputCheck] = {}  # of the callers now waiting, by task
        self.on_free: Callable[[str, Exception | None], None] = lambda task_id, error: None
        self._claiming: set[str] = set()
        self._dropped: set[str] = set()  # ours in the store, which was failing when we let them go
        self.is_closing = False
        self._watch: asyncio.Task[None] | None = None
        store.watchers.append(self._on_commit)

    def drive(self, state: TaskState, epoch: int, output_check: OutputCheck | None = None) -> Run:
        """Advance, in the background, a task that we own."""
        ledger = Ledger(self._store, state, epoch)
        if self.is_closing or state.cancelling:
            ledger.stop()
        run = self.runs[state.id] = Run(ledger, asyncio.create_task(self._drive(ledger, output_check)))
        self._store.db.running_tasks = len(self.runs)
        if self._watch is None or self._watch.done():
            self._watch = asyncio.create_task(self._watch_others())
        return run

    async def take(self, task_id: str) -> Run | None:
        """Our run of the task, which we claim if it can run and has no living owner."""
        if task_id in self.runs or task_id in self._claiming or self.is_closing:
            return self.runs.get(task_id)
        # Shielded: a task that is claimed but not driven would be stuck for as long as we live.
        self._claiming.add(task_id)
        return await asyncio.shield(self._claim(task_id))

    async def wait(self, task_id: str) -> TaskState:
        """The task's state once it has ended or waits, whoever gets it there."""
        run = None
        while True:
            if run := run or self.runs.get(task_id):  # one that we took may be over already
                await asyncio.shield(run.driver)
                if run.error:
                    raise run.error
                if not run.ledger.state.is_open:
                    return run.ledger.state
            task = await self._store.db.read(lambda tx: journal.head(tx, task_id))
            if task["status"] != "running" or self.is_closing:
                return await self._store.load(task_id)
            run = await self.take(task_id) if self.is_free(task["owner"], task_id) else None
            if run is None:
                await asyncio.sleep(POLL_SECONDS / 4)

    def is_free(self, owner: str | None, task_id: str) -> bool:
        return (
            owner is None
            or (owner != self.name and not self._store.locks.is_held(owner))
            or task_id in self._dropped
        )

    async def close(self) -> None:
        """Writes in flight finish; everything else stops where it is, for the next worker to resume."""
        self.is_closing = True
        while self.runs or self._claiming:
            for run in self.runs.values():
                run.ledger.stop()
            await asyncio.wait(
                [run.driver for run in self.runs.values()] or [asyncio.create_task(asyncio.sleep(0.01))]
            )
        if self._watch:
            self._watch.cancel()
        self._presence.release()

    async def _claim(self, task_id: str) -> Run | None:
        def claim(tx: Transaction) -> tuple[TaskState, int] | None:
            task = journal.head(tx, task_id)
            if (
                task["app"] != self._app
                or task["status"] != "running"
                or not self.is_free(task["owner"], task_id)
            ):
                return None
            return journal.load(tx, task_id), journal.set_owner(tx, task, self.name)

        try:
            claimed = await self._store.db.write(claim)
            self._dropped.discard(task_id)
            return claimed and self.drive(*claimed)
        finally:
            self._claiming.discard(task_id)

    async def _drive(self, ledger: Ledger, output_check: OutputCheck | None) -> None:
        current_task.set(task_id := ledger.state.id)

        def check_of_caller(value: object) -> object:  # who may come after the worker that woke the task
            check = self.output_checks.get(task_id)
            return check(value) if check else None

        loop = self._make_loop(ledger, output_check or check_of_caller)
        try:
            try:
                await loop.run()
            except (ReachError, OwnershipLost):
                raise
            except (Exception, asyncio.CancelledError) as error:  # no fault may leave it running for ever
                if cancels_us(error):
                    raise
                log.error("Task %s failed:\n%s", task_id, self._scrubber.trace(error))
                message = self._scrubber.text(f"{type(error).__name__}: {error}")
                await loop.end(TaskEnded("failed", code="internal_error", message=message))
        except OwnershipLost:
            log.info("Task %s has moved to another worker.", task_id)
        except Exception as error:
            self.runs[task_id].error = error
            await self._let_go(task_id)
        finally:
            self.on_free(task_id, self.runs.pop(task_id).error)
            self._store.db.running_tasks = len(self.runs)
        if not ledger.state.is_open and (scratch := self._store.scratch_folder(task_id)).exists():
            shutil.rmtree(scratch, ignore_errors=True)

    async def _let_go(self, task_id: str) -> None:
        def release(tx: Transaction) -> None:
            if (task := journal.head(tx, task_id))["owner"] == self.name:
                journal.set_owner(tx, task, None)

        try:
            await self._store.db.write(release)
        except StoreError:
            self._dropped.add(task_id)

    def _on_commit(self, state: TaskState, new: Sequence[Event]) -> None:
        run = self.runs.get(state.id)
        if run and state.seq > run.ledger.committed_seq and state is not run.ledger.state:
            run.ledger.commit_soon()

    async def _watch_others(self) -> None:
        """A cancel from another process must reach a task that is in the middle of a call."""
        while self.runs:
            await asyncio.sleep(POLL_SECONDS)
            with suppress(StoreError):
                for task in await self._store.db.read(
                    lambda tx: listing.owned_tasks(tx, self._app, self.name)
                ):
                    run = self.runs.get(task["id"])
                    if run and task["seq"] > run.ledger.state.seq:
                        run.ledger.commit_soon()
