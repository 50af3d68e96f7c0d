"""A task in the hands of its owner: the live state, and the only way for the owner to change it.

Every commit is fenced by the epoch. Others may append as well (a settle, a cancel, a late result);
the next commit finds that out and folds the journal again. So look a call up anew after each await.
"""

import asyncio
from collections.abc import Callable, Coroutine, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from agentreach.core.events import CallFinished, Event, TaskEnded, TaskPaused
from agentreach.core.state import TaskState, fold
from agentreach.store import journal
from agentreach.store.database import Transaction
from agentreach.store.store import Store

T = TypeVar("T")
Bodies = dict[str, bytes]  # results, by call id
Decider = Callable[[Transaction, TaskState], Sequence[Event]]

_FLUSH_SECONDS = 0.02


class OwnershipLost(Exception):
    """Another worker has the task now."""


class Interrupted(Exception):
    """The task is being cancelled, or its worker is shutting down."""


class TaskWriter:
    def __init__(self, store: Store, state: TaskState, epoch: int) -> None:
        self.store = store
        self.state = state
        self._epoch = epoch
        self._committed_seq = state.seq
        self._loop = asyncio.get_running_loop()
        self.is_stopped = False
        self._interrupts: set[Callable[[], None]] = set()
        self._unsaved: list[Event] = []
        self._encoded: list[bytes] = []  # their JSON
        self._bodies: Bodies = {}
        self._is_saving_bodies = False
        self._committing = asyncio.Lock()
        self._timer: asyncio.TimerHandle | None = None
        self._flushes: set[asyncio.Task[None]] = set()
        self._broken: Exception | None = None

    @property
    def is_saved(self) -> bool:
        return not self._unsaved

    @property
    def has_unsaved_results(self) -> bool:
        """Whether the state names a result that cannot be read from the store yet."""
        return bool(self._bodies) or self._is_saving_bodies

    def record(self, event: Event, bodies: Mapping[str, bytes] | None = None) -> None:
        """Apply an event now. It is saved with the next commit, which comes within moments."""
        event, encoded = self.store.stamped(event)
        self.state.apply(event)
        self._unsaved.append(event)
        self._encoded.append(encoded)
        self._bodies.update(bodies or {})
        self._timer = self._timer or self._loop.call_later(_FLUSH_SECONDS, self._on_timer)

    async def commit(self, decide: Decider | None = None, *, synced: bool = True) -> Sequence[Event]:
        """Save what is recorded, then the events that `decide` gives, and return those.

        `decide` runs inside the transaction and sees the task as it is there.
        """
        async with self._committing:
            if self._broken:
                raise self._broken
            saving = self._unsaved
            bodies = self._bodies
            save = partial(self._save, saving, self._encoded, bodies, decide)
            self._unsaved = []
            self._encoded = []
            self._bodies = {}
            self._is_saving_bodies = bool(bodies)
            try:
                refolded, decided = await self.store.db.write(save, task_id=self.state.id, synced=synced)
            except Exception as error:
                self._broken = error  # the state is ahead of the journal now, so nothing may build on it
                self._unsaved = saving + self._unsaved
                self._bodies = bodies | self._bodies
                self.stop()
                raise
            self._is_saving_bodies = False
            self._catch_up(refolded, decided)
            self.store.announce(self.state, [*saving, *decided])
            return decided

    async def flush(self) -> None:
        """Returns once all that is recorded is on disk."""
        if self._unsaved or self._committing.locked() or self._broken:
            await self.commit()

    def unsaved_endings(self) -> list[tuple[CallFinished, bytes | None]]:
        """What only we know, once a commit has failed: how calls ended, each with its result."""
        return [(it, self._bodies.get(it.call_id)) for it in self._unsaved if isinstance(it, CallFinished)]

    def commit_soon(self) -> None:
        """Commit in the background, which also brings in what others have appended."""
        flush = self._loop.create_task(self._commit_quietly())
        self._flushes.add(flush)
        flush.add_done_callback(self._flushes.discard)

    def stop(self) -> None:
        self.is_stopped = True
        for interrupt in list(self._interrupts):
            interrupt()

    async def unless_stopped(self, work: Coroutine[Any, Any, T]) -> T:
        if self.is_stopped:
            work.close()
            raise Interrupted
        try:
            async with asyncio.timeout(None) as scope:

                def interrupt() -> None:
                    if not scope.expired():
                        scope.reschedule(0)

                self._interrupts.add(interrupt)
                try:
                    return await work
                finally:
                    self._interrupts.remove(interrupt)
        except TimeoutError:
            if scope.expired():
                raise Interrupted from None
            raise

    async def wait_for(self, work: "asyncio.Future[Any]", seconds: float) -> None:
        """Returns when the work is done, the time is up or the task is stopped. The work goes on."""
        woken: asyncio.Future[None] = self._loop.create_future()

        def wake(*_: object) -> None:
            if not woken.done():
                woken.set_result(None)

        work.add_done_callback(wake)
        timer = self._loop.call_later(0 if self.is_stopped else seconds, wake)
        self._interrupts.add(wake)
        try:
            await woken
        finally:
            timer.cancel()
            self._interrupts.remove(wake)

    def _save(
        self, saving: list[Event], jsons: list[bytes], bodies: Bodies, decide: Decider | None, tx: Transaction
    ) -> tuple[TaskState | None, Sequence[Event]]:
        task = journal.head(tx, self.state.id)
        if task["epoch"] != self._epoch:
            raise OwnershipLost(self.state.id)
        moved = task["seq"] != self._committed_seq
        refolded = fold(self.state.id, [*journal.read(tx, self.state.id), *saving]) if moved else None
        state = refolded or self.state
        stamped = list(map(self.store.stamped, decide(tx, state) if decide else ()))
        decided = [event for event, _ in stamped]
        encoded = jsons + [json for _, json in stamped]
        halt = decided[0] if len(decided) == 1 else None
        folded = state.after(halt) if isinstance(halt, (TaskEnded, TaskPaused)) else None
        journal.append(tx, task, saving + decided, bodies, folded, by_owner=True, encoded=encoded)
        return refolded, decided

    def _catch_up(self, refolded: TaskState | None, decided: Sequence[Event]) -> None:
        self.state = refolded or self.state
        for event in (*decided, *self._unsaved) if refolded else decided:
            self.state.apply(event)
        self._committed_seq = self.state.seq - len(self._unsaved)
        if self.state.cancelling:
            self.stop()

    def _on_timer(self) -> None:
        self._timer = None
        if self._unsaved:
            self.commit_soon()

    async def _commit_quietly(self) -> None:
        try:
            await self.commit()
        except Exception:  # kept in `_broken`, for the loop to meet
            return
