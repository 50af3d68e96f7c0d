"""An app's triggers, and the loop that starts what is due while a worker runs."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict

from agentreach.core.errors import ConfigError, ReachError
from agentreach.core.principal import Principal
from agentreach.core.validation import validated
from agentreach.dispatch.dispatcher import POLL_SECONDS, Dispatcher
from agentreach.store.store import Store
from agentreach.triggers.definitions import EventTrigger, Timing
from agentreach.triggers.launching import Actor, Launcher
from agentreach.triggers.observers import Observer, Observers
from agentreach.triggers.schedules import Schedules

log = logging.getLogger("agentreach")

_RETRY_SECONDS = 10


class _Identity(BaseModel):
    """The keys that only the config may set."""

    model_config = ConfigDict(extra="allow")

    principal: str | None = None
    roles: list[str] = []


class Triggers:
    def __init__(
        self, tables: Mapping[str, Any], store: Store, app: str, launcher: Launcher, dispatcher: Dispatcher
    ) -> None:
        observers, timed = {}, {}
        for name, table in tables.items():
            where = f"triggers.{name}"
            if "/" in name:
                raise ConfigError(
                    f"{where}: a name with a slash is for schedules made at run time. Rename it."
                )
            identity = validated(_Identity, table, where)
            actor = Actor(name, Principal(identity.principal or f"trigger:{name}", tuple(identity.roles)))
            if "event" in table:
                observers[name] = Observer(validated(EventTrigger, identity.model_extra, where), actor)
            else:
                timed[name] = validated(Timing, identity.model_extra, where), actor
        self.observers = Observers(store, app, launcher, dispatcher, observers)
        self.schedules = Schedules(store, app, launcher, timed)
        self._not_before: dict[str, float] = {}
        self._running: asyncio.Task[None] | None = None

    def start(self) -> None:
        self._running = self._running or asyncio.create_task(self._run())

    def stop(self) -> None:
        if self._running:
            self._running.cancel()

    async def start_due(self) -> float:
        """Returns how long until there may be more."""
        for name in self.observers.by_name:
            await self._try(name, self.observers.release)
        for name in await self.schedules.due():
            await self._try(name, self.schedules.start)
        return self.schedules.due_in(skipping=self._not_before)

    async def _run(self) -> None:
        while True:
            try:
                due_in = await self.start_due()
            except ReachError as error:
                log.error("Triggers cannot run for now: %s", error)
                due_in = _RETRY_SECONDS
            await asyncio.sleep(max(0.001, min(due_in, POLL_SECONDS)))

    async def _try(self, name: str, start: Callable[[str], Awaitable[None]]) -> None:
        """One trigger's trouble must not hold up the others. What it could not start stays due."""
        if self._not_before.get(name, 0) <= time.monotonic():
            self._not_before.pop(name, None)
            try:
                await start(name)
            except ReachError as error:
                log.error("Trigger %s cannot start its task: %s", name, error)
                self._not_before[name] = time.monotonic() + _RETRY_SECONDS
