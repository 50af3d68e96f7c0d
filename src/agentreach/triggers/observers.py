"""Events start tasks. An event is stored, as a task or as held, before `emit` returns."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from msgspec import Struct

from agentreach.core.codec import digest
from agentreach.core.errors import NotFound
from agentreach.core.state import TaskState
from agentreach.dispatch.dispatcher import Dispatcher, current_task
from agentreach.dispatch.intake import Accepted
from agentreach.execution.limiting import Rate
from agentreach.store.store import Store
from agentreach.toolkit.tools import parse_rate
from agentreach.triggers.cloud_events import CloudEvent
from agentreach.triggers.definitions import EventTrigger
from agentreach.triggers.holding import Held, Holding
from agentreach.triggers.launching import Actor, Launcher

log = logging.getLogger("agentreach")

_ECHO_SECONDS = 60
_RELEASED_AT_A_TIME = 100


class Emitted(Struct):
    """What an event led to. All is empty if no trigger wanted it."""

    task_ids: list[str] = []
    held_by: list[str] = []  # triggers that will start their task later
    duplicate: bool = False


@dataclass(slots=True)
class Observer:
    trigger: EventTrigger
    actor: Actor
    rate: Rate | None = field(init=False)
    latest: tuple[str, str | None] | None = None  # its last task, and the subject of that task's event

    def __post_init__(self) -> None:
        rate = parse_rate(self.trigger.rate or "")
        self.rate = rate and Rate(*rate)

    def wants(self, event: CloudEvent) -> bool:
        trigger = self.trigger
        if not (fnmatchcase(event.type, trigger.event) and fnmatchcase(event.source, trigger.source)):
            return False
        return not trigger.filter or bool(self.search(trigger.filter, event))

    def search(self, expression: str, event: CloudEvent) -> Any:
        import jmespath

        try:
            return jmespath.search(expression, event.data)
        except (ValueError, TypeError) as error:  # one odd event must not stop its sender's queue
            log.warning(
                "Trigger %s cannot apply %s: %s", self.actor.trigger, expression, type(error).__name__
            )
            return None


class Observers:
    def __init__(
        self,
        store: Store,
        app: str,
        launcher: Launcher,
        dispatcher: Dispatcher,
        observers: Mapping[str, Observer],
    ) -> None:
        self._store, self._launcher, self._dispatcher = store, launcher, dispatcher
        self.by_name, self._holding = observers, Holding(app)

    async def emit(self, event: CloudEvent) -> Emitted:
        emitted, were_new = Emitted(), []
        for name, observer in self.by_name.items():
            if not observer.wants(event):
                continue
            trigger, now = observer.trigger, self._store.clock()
            group = digest(observer.search(trigger.debounce_by, event)) if trigger.debounce_by else ""
            held = Held(group, event, await self._hops(observer, event), now, now)
            if trigger.debounce_seconds or observer.rate:
                add = partial(
                    self._holding.add, trigger=name, held=held, quiet_seconds=trigger.debounce_seconds
                )
                were_new.append(await self._store.db.write(add))
                emitted.held_by.append(name)
            else:
                accepted = await self._launch(observer, held)
                were_new.append(accepted.is_new)
                emitted.task_ids.append(accepted.task_id)
        emitted.duplicate = bool(were_new) and not any(were_new)
        return emitted

    async def release(self, name: str) -> None:
        """Start the tasks of a trigger's held events, as far as their time has come."""
        observer, db, holding, now = self.by_name[name], self._store.db, self._holding, self._store.clock()
        if await db.read(partial(holding.quiet, trigger=name, now=now)):
            await db.write(partial(holding.release_quiet, trigger=name, now=now))
        if observer.rate and observer.rate.delay():
            return
        for held in await db.read(partial(holding.ready, trigger=name, most=_RELEASED_AT_A_TIME)):
            if observer.rate:
                if observer.rate.delay():
                    return
                observer.rate.reserve(0)
            await self._launch(observer, held)
            await db.write(partial(holding.done, trigger=name, held=held))

    async def _launch(self, observer: Observer, held: Held) -> Accepted:
        event = held.event
        about = {"type": event.type, "source": event.source, "subject": event.subject, "time": event.time}
        about |= {"data_base64": event.data_base64}
        data = {key: value for key, value in about.items() if value} | {"data": event.data}
        if held.count > 1:
            data["latest_of"] = held.count
        accepted = await self._launcher.launch(
            observer.trigger, observer.actor, [event.source, event.id], data=data, hops=held.hops
        )
        if accepted.is_new:
            observer.latest = accepted.task_id, event.subject
        return accepted

    async def _hops(self, observer: Observer, event: CloudEvent) -> int:
        with suppress(NotFound):
            if cause := await self._cause(observer, event):
                return cause.started.hops + 1
        return 0

    async def _cause(self, observer: Observer, event: CloudEvent) -> TaskState | None:
        """The task that the event names or comes from, or the trigger's last one if this seems its echo."""
        if task_id := event.reachtask or current_task.get(None):
            return await self._store.load(task_id)
        if observer.latest is None:
            return None
        task_id, subject = observer.latest
        run = self._dispatcher.runs.get(task_id)
        if run and any(call.running for call in run.ledger.state.unfinished()):
            return run.ledger.state
        if subject and subject == event.subject:
            state, since = await self._store.load(task_id), self._store.clock() - _ECHO_SECONDS
            if any(call.writes and (call.started_at or 0) > since for call in state.calls.values()):
                return state
        return None
