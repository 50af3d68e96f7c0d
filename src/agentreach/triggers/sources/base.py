"""What every source is, and what it is given."""

import asyncio
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict

from agentreach.core.errors import Busy
from agentreach.store.documents import Documents, Kind
from agentreach.store.store import Store
from agentreach.toolkit.connector import Connector
from agentreach.triggers.cloud_events import CloudEvent, parse_event
from agentreach.triggers.event_triggers import EventTriggers

_BUSY_SECONDS = 0.5


@dataclass(eq=False, repr=False)
class Inlet:
    """A source's way in, and its place in what it reads."""

    name: str
    app: str
    _store: Store
    event_triggers: EventTriggers
    _plain: Callable[[Any], Any]
    connectors: Mapping[str, Connector]

    def __post_init__(self) -> None:
        self._marks = Documents(self.app, Kind.SOURCE_MARK, str)

    def event(self, attributes: Mapping[str, Any]) -> CloudEvent:
        """Raises ReachError for one that can never be stored."""
        return parse_event(self._plain({"source": self.name, **attributes}))

    async def store(self, events: Sequence[CloudEvent]) -> None:
        """Waits for as long as the queue is full."""
        while True:
            try:
                await self.event_triggers.emit_all(events)
                return
            except Busy:
                await asyncio.sleep(_BUSY_SECONDS)

    async def mark(self, place: str) -> str | None:
        return await self._store.db.read(lambda tx: self._marks.get(tx, place, self.name))

    async def set_mark(self, place: str, mark: str) -> None:
        await self._store.db.write(lambda tx: self._marks.put(tx, place, mark, self.name))


class EventSource(BaseModel):
    """The fields are the keys of its table."""

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    def secrets(self) -> list[str]:
        return []

    def check_fit(self, inlet: Inlet) -> None:
        """At every start: raise ConfigError if the rest of the config lacks what this needs."""

    @abstractmethod
    async def check(self, inlet: Inlet) -> str:
        """For `reach doctor`: say what was found, or raise ConfigError with the fix. It takes no event."""

    async def listen(self, inlet: Inlet) -> None:
        """Fetch events until cancelled. After an error it is called again."""
