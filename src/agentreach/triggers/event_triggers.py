"""Events start tasks. An event is stored, as a task or as held, before `emit` returns.

Held events wait in a queue for each trigger. An entry never changes under its key, so a crash between
starting its task and removing it loses nothing.
"""

import asyncio
import logging
import math
from collections.abc import Awaitable, Iterable, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from agentreach.core.clock import seconds_left
from agentreach.core.codec import digest
from agentreach.core.errors import ConfigError, NotFound
from agentreach.dispatch.dispatcher import current_task
from agentreach.dispatch.intake import Accepted
from agentreach.store.database import Transaction
from agentreach.store.documents import Documents, Kind
from agentreach.store.leases import Slot
from agentreach.store.pubsub import TRIGGERS
from agentreach.store.store import Store
from agentreach.toolkit.tools import parse_rate
from agentreach.triggers.cloud_events import CloudEvent
from agentreach.triggers.definitions import EventTrigger
from agentreach.triggers.launcher import Actor, Launcher

log = logging.getLogger("agentreach")

T = TypeVar("T")

_RELEASED_AT_A_TIME = 100
_LONGEST_DEBOUNCE = 10  # times the quiet period, so that a storm that never ends still starts a task


class HeldEvent(Struct, frozen=True):
    """The latest of `count` events of one group."""

    group: str
    event: CloudEvent
    first_at: float
    due_at: float
    count: int = 1
    hops: int = 0  # how many tasks in a row led to it

    @property
    def key(self) -> str:
        return f"{self.due_at:020.6f} {digest(self.event.identity)}"


class EventQueue:
    def __init__(self, app: str, trigger: str) -> None:
        self._trigger = trigger
        self._seen = Documents(app, Kind.SEEN_EVENT, float)  # `reach prune` drops the old ones
        self._queue = Documents(app, Kind.HELD_EVENT, HeldEvent)
        self._latest_keys = Documents(app, Kind.GATHERING_EVENTS, str)  # by group

    def add(self, tx: Transaction, held: HeldEvent, quiet_seconds: float) -> bool:
        """False for an event that came before."""
        identity = digest(held.event.identity)
        if self._seen.get(tx, identity, self._trigger) is not None:
            return False
        self._seen.put(tx, identity, held.first_at, self._trigger)
        if quiet_seconds:
            held = self._gathered(tx, held, quiet_seconds)
            self._latest_keys.put(tx, held.group, held.key, self._trigger)
        self._queue.put(tx, held.key, held, self._trigger)
        tx.publish(TRIGGERS)
        return True

    def first(self, tx: Transaction, most: int) -> list[HeldEvent]:
        """By the time that they are due."""
        return self._queue.of(tx, self._trigger, most)

    def remove(self, tx: Transaction, started: Iterable[HeldEvent]) -> None:
        for held in started:
            self._queue.delete(tx, held.key, self._trigger)
            if self._latest_keys.get(tx, held.group, self._trigger) == held.key:
                self._latest_keys.delete(tx, held.group, self._trigger)

    def _gathered(self, tx: Transaction, held: HeldEvent, quiet_seconds: float) -> HeldEvent:
        now = held.first_at
        key = self._latest_keys.get(tx, held.group, self._trigger)
        earlier = self._queue.get(tx, key, self._trigger) if key else None
        if earlier and earlier.due_at > now:
            self._queue.delete(tx, earlier.key, self._trigger)
            hops = max(held.hops, earlier.hops)
            held = replace(held, hops=hops, first_at=earlier.first_at, count=earlier.count + 1)
        longest = held.first_at + quiet_seconds * _LONGEST_DEBOUNCE
        return replace(held, due_at=min(now + quiet_seconds, longest))


class Emitted(Struct):
    """What an event led to. All is empty if no trigger wanted it."""

    task_ids: list[str] = []
    held_by: list[str] = []  # triggers that will start their task later
    duplicate: bool = False


class EventListener:
    def __init__(
        self, trigger: EventTrigger, actor: Actor, store: Store, app: str, launcher: Launcher
    ) -> None:
        self.trigger = trigger
        self.actor = actor
        self._store = store
        self._launcher = launcher
        self._holding = EventQueue(app, actor.trigger)
        self._rate = parse_rate(trigger.rate or "")
        self._turns = f"trigger {app} {actor.trigger}"

    @property
    def starts_at_once(self) -> bool:
        return not (self.trigger.debounce_seconds or self._rate)

    def wants(self, event: CloudEvent) -> bool:
        trigger = self.trigger
        if not (fnmatchcase(event.type, trigger.event) and fnmatchcase(event.source, trigger.source)):
            return False
        return not trigger.filter or bool(self._search(trigger.filter, event))

    async def take(self, event: CloudEvent) -> tuple[str | None, bool]:
        """The event's task, unless it is held; and whether the event is new."""
        trigger = self.trigger
        now = self._store.clock()
        group = digest(self._search(trigger.debounce_by, event)) if trigger.debounce_by else ""
        held = HeldEvent(group, event, now, now, hops=await self._hops_to(event))
        if self.starts_at_once:
            try:
                accepted = await self._launch(held)
                return accepted.task_id, accepted.is_new
            except (ConfigError, NotFound) as error:  # our own fault, for which the sender would give up
                log.error("Trigger %s keeps its event until this is mended: %s", self.actor.trigger, error)
        add = partial(self._holding.add, held=held, quiet_seconds=trigger.debounce_seconds)
        return None, await self._store.db.write(add)

    async def release(self) -> float:
        """Start the tasks of the held events whose time has come. Returns how long until the next's."""
        db = self._store.db
        if not (first := await db.read(partial(self._holding.first, most=1))):
            return math.inf
        if due_in := self._due_in(first[0]):
            return due_in
        due = []
        delay = 0.0
        for held in await db.read(partial(self._holding.first, most=_RELEASED_AT_A_TIME)):
            if self._due_in(held) or (delay := await self._delay_of(held)):
                break
            due.append(held)
        if due:
            await _together(map(self._launch, due))
            await db.write(partial(self._holding.remove, started=due))
        return delay

    def _due_in(self, held: HeldEvent) -> float:
        return seconds_left(held.due_at, self._store.clock(), self.trigger.debounce_seconds)

    async def _hops_to(self, event: CloudEvent) -> int:
        """How many tasks in a row led to the event, so that a trigger cannot feed itself for ever."""
        with suppress(NotFound):
            if task_id := event.reachtask or current_task.get(None):
                return (await self._store.load(task_id)).started.hops + 1
        return 0

    async def _delay_of(self, held: HeldEvent) -> float:
        """By the event's key, so that two nodes which release the same one use a single turn."""
        slot = self._rate and Slot(self._turns, *self._rate, key=held.key)
        return await self._store.holds.try_to_take(slot) if slot else 0

    async def _launch(self, held: HeldEvent) -> Accepted:
        event = held.event
        about = ("type", "source", "subject", "time", "data_base64")
        data = {name: value for name in about if (value := getattr(event, name))} | {"data": event.data}
        if held.count > 1:
            data["latest_of"] = held.count
        return await self._launcher.launch(self.trigger, self.actor, event.identity, data, held.hops)

    def _search(self, expression: str, event: CloudEvent) -> Any:
        import jmespath

        try:
            return jmespath.search(expression, event.data)
        except (ValueError, TypeError) as error:  # one odd event must not stop its sender's queue
            log.warning(
                "Trigger %s cannot apply %s: %s", self.actor.trigger, expression, type(error).__name__
            )
            return None


class EventTriggers:
    def __init__(self, by_name: Mapping[str, EventListener]) -> None:
        self.by_name = by_name

    async def emit(self, event: CloudEvent) -> Emitted:
        emitted = Emitted()
        were_new = []
        for name, observer in self.by_name.items():
            if observer.wants(event):
                task_id, is_new = await observer.take(event)
                were_new.append(is_new)
                if task_id:
                    emitted.task_ids.append(task_id)
                else:
                    emitted.held_by.append(name)
        emitted.duplicate = bool(were_new) and not any(were_new)
        return emitted

    async def emit_all(self, events: Sequence[CloudEvent]) -> list[Emitted]:
        """If this raises, some may be stored. Sent again, those count as duplicates."""
        return await _together(map(self.emit, events))


async def _together(steps: Iterable[Awaitable[T]]) -> list[T]:
    """So that they share their commits. An error is raised once all have ended."""
    tasks = [asyncio.ensure_future(step) for step in steps]
    await asyncio.gather(*tasks, return_exceptions=True)
    return [task.result() for task in tasks]
