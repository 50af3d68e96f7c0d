"""An app's triggers, and the loop that starts what is due while a worker runs."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Mapping
from datetime import datetime
from functools import partial
from typing import Any, Literal

from msgspec import Struct
from pydantic import BaseModel, ConfigDict

from agentreach.core.errors import Busy, ConfigError
from agentreach.core.principal import OPERATOR, TRIGGER, Principal
from agentreach.core.validation import validated
from agentreach.i18n import phrase
from agentreach.policy import access
from agentreach.policy.grants import Grants
from agentreach.policy.rights import Rights
from agentreach.store.pubsub import TRIGGERS
from agentreach.store.store import Store
from agentreach.triggers.definitions import EventTrigger, Timing, in_zone
from agentreach.triggers.event_triggers import EventListener, EventTriggers
from agentreach.triggers.launcher import Actor, Launcher
from agentreach.triggers.schedules import Schedules

log = logging.getLogger("agentreach")

_RETRY_SECONDS = 10


class Trigger(Struct, frozen=True):
    """`definition` has the keys of its table."""

    name: str
    kind: Literal["event", "schedule"]
    definition: dict[str, Any]
    principal: str
    next_run: datetime | None = None
    held: str | None = None  # why a schedule is not running as asked


class _Identity(BaseModel):
    """The keys that only the config may set."""

    model_config = ConfigDict(extra="allow")

    principal: str | None = None
    """The principal that the trigger's tasks run for. The default is `trigger:NAME`."""
    roles: list[str] = []
    """That principal's roles."""


def principals_of(tables: Mapping[str, Any]) -> dict[str, Principal]:
    """As whom each configured trigger's tasks run."""
    identities = {name: validated(_Identity, table, f"triggers.{name}") for name, table in tables.items()}
    return {
        name: Principal(identity.principal or f"trigger:{name}", tuple(identity.roles), TRIGGER)
        for name, identity in identities.items()
    }


class Triggers:
    def __init__(
        self,
        tables: Mapping[str, Any],
        store: Store,
        app: str,
        rights: Rights,
        grants: Grants,
        launcher: Launcher,
        timezone: str | None,
    ) -> None:
        event_triggers = {}
        timed = {}
        for name, principal in principals_of(tables).items():
            where = f"triggers.{name}"
            if "/" in name:
                raise ConfigError(
                    f"{where}: a name with a slash is for schedules made at run time. Rename it."
                )
            keys = {key: value for key, value in tables[name].items() if key not in _Identity.model_fields}
            actor = Actor(name, principal)
            if "event" in keys:
                trigger = validated(EventTrigger, keys, where)
                event_triggers[name] = EventListener(trigger, actor, store, app, launcher)
            elif keys.keys() <= Timing.model_fields.keys() - {"cron", "at"}:
                raise ConfigError(f"{where}: " + phrase("trigger.no_cause"))
            else:
                timed[name] = validated(Timing, in_zone(keys, timezone), where), actor
        self._pubsub = store.pubsub
        self.event_triggers = EventTriggers(event_triggers)
        self.schedules = Schedules(store, app, rights, grants, launcher, timed, timezone)
        self._not_before: dict[str, float] = {}
        self._running: asyncio.Task[None] | None = None

    def start(self) -> None:
        self._running = self._running or asyncio.create_task(self._run())

    def stop(self) -> None:
        if self._running:
            self._running.cancel()

    async def start_due(self) -> float:
        """Returns how long until there may be more."""
        held_for = await asyncio.gather(
            *[self._try(name, partial(self.schedules.start, name)) for name in await self.schedules.due()],
            *[self._try(name, observer.release) for name, observer in self.event_triggers.by_name.items()],
        )
        return min([self.schedules.due_in(skipping=self._not_before), *held_for])

    async def list(self, *, principal: Principal = OPERATOR) -> list[Trigger]:
        """Those whose tasks the principal may see."""
        own = access.only_own(principal)
        return [
            Trigger(name, "event", it.trigger.described(), it.actor.principal.id)
            for name, it in self.event_triggers.by_name.items()
            if own in (None, it.actor.principal.id)
        ] + [
            Trigger(it.name, "schedule", it.timing, it.principal, next(iter(it.next_runs), None), it.held)
            for it in await self.schedules.list(principal=principal)
        ]

    async def runs_as(self, name: str) -> Principal:
        """With the roles that it holds now."""
        listener = self.event_triggers.by_name.get(name)
        return listener.actor.principal if listener else await self.schedules.owner_of(name)

    async def _run(self) -> None:
        with self._pubsub.waiter(TRIGGERS) as waiter:
            while True:
                try:
                    await waiter.wait(await self.start_due())
                except Exception as error:
                    log.error("Triggers cannot run for now: %s", error)
                    await waiter.wait()

    async def _try(self, name: str, start: Callable[[], Awaitable[float | None]]) -> float:
        """One trigger's trouble must not hold up the others. What it could not start stays due."""
        if self._not_before.get(name, 0) <= time.monotonic():
            self._not_before.pop(name, None)
            try:
                return math.inf if (due_in := await start()) is None else due_in
            except Busy:
                self._not_before[name] = time.monotonic() + 1
            except Exception as error:
                log.error("Trigger %s cannot start its task: %s", name, error)
                self._not_before[name] = time.monotonic() + _RETRY_SECONDS
        return 1
