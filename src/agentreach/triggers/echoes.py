"""Telling whether a task caused an event, so that a trigger cannot feed itself for ever.

Where the event does not say, we guess from its timing, and a steady stream can look like a loop. But a
loop falls silent when its task is stopped. So if events keep coming at their pace, that task goes on.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from agentreach.agent.deciding import MOST_HOPS
from agentreach.builtins.waiting import read_input
from agentreach.core.errors import NotFound
from agentreach.core.events import WaitSettled
from agentreach.core.state import TaskState
from agentreach.dispatch.dispatcher import Dispatcher, current_task
from agentreach.store.store import Store
from agentreach.triggers.cloud_events import CloudEvent

_ECHO_SECONDS = 60


class Chain(NamedTuple):
    hops: int = 0  # how many tasks in a row led to the event
    is_guess: bool = False


@dataclass(slots=True)
class _Started:
    task_id: str
    subject: str | None
    at: float
    doubted_until: float  # if a guess has stopped it, an event before this time clears it
    has_echoed: bool = False


class Echoes:
    """Of one trigger."""

    def __init__(self, store: Store, dispatcher: Dispatcher) -> None:
        self._store, self._dispatcher = store, dispatcher
        self._latest: _Started | None = None

    def note_start(self, task_id: str, event: CloudEvent, chain: Chain) -> None:
        now, until = self._store.clock(), 0.0
        if self._latest and chain.is_guess and chain.hops % MOST_HOPS == 0:
            until = now + 2 * (now - self._latest.at) + 1
        self._latest = _Started(task_id, event.subject, now, until)

    async def chain_of(self, event: CloudEvent) -> Chain:
        with suppress(NotFound):
            if task_id := event.reachtask or current_task.get(None):
                return Chain((await self._store.load(task_id)).started.hops + 1)
            if (
                (latest := self._latest)
                and not latest.has_echoed
                and (cause := await self._guess(latest, event))
            ):
                latest.has_echoed = True  # or a whole batch would count as its echo
                return Chain(cause.started.hops + 1, is_guess=True)
        return Chain()

    def doubted(self) -> str | None:
        """The task that an event would clear if it came now, and were new and no echo."""
        latest = self._latest
        return latest.task_id if latest and self._store.clock() < latest.doubted_until else None

    async def clear(self, task_id: str) -> None:
        def go_on(state: TaskState) -> list[WaitSettled]:
            stops = (wait for wait in state.waits.values() if wait.rule == "trigger_loop")
            return [WaitSettled(wait.id, "continue", "runtime") for wait in stops]

        state = await self._store.load(task_id)
        if state.status == "running" and not state.settled:  # it has yet to ask
            await self._dispatcher.wait(task_id)
        if (await self._store.amend(task_id, go_on)).status == "running":
            await self._dispatcher.take(task_id)

    async def _guess(self, latest: _Started, event: CloudEvent) -> TaskState | None:
        run = self._dispatcher.runs.get(latest.task_id)
        has_subject = latest.subject and latest.subject == event.subject
        if not (run or has_subject or self._store.spans_machines):
            return None
        state = run.ledger.state if run else await self._store.load(latest.task_id)
        if any(it.running and it.tool != read_input.name for it in state.unfinished()):
            return state
        since = self._store.clock() - _ECHO_SECONDS
        has_written = any(call.writes and (call.started_at or 0) > since for call in state.calls.values())
        return state if has_subject and has_written else None
