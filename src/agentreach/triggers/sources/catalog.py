"""An app's sources."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from agentreach.core.errors import ConfigError, NotFound, did_you_mean
from agentreach.core.masking import Scrubber
from agentreach.core.validation import validated
from agentreach.dispatch.background import BackgroundJob
from agentreach.triggers.event_triggers import Emitted
from agentreach.triggers.sources.base import EventSource, Inlet
from agentreach.triggers.sources.mail import MailSource
from agentreach.triggers.sources.redis_stream import RedisSource
from agentreach.triggers.sources.webhook import WebhookSource

_TYPES: dict[str, type[EventSource]] = {"webhook": WebhookSource, "redis": RedisSource, "mail": MailSource}


class EventSources:
    def __init__(
        self, tables: Mapping[str, Mapping[str, Any]], inlet_for: Callable[[str], Inlet], scrubber: Scrubber
    ) -> None:
        self._scrubber = scrubber
        self._all = {name: (_source(name, table), inlet_for(name)) for name, table in tables.items()}
        for source, inlet in self._all.values():
            source.check_fit(inlet)
            for secret in source.secrets():
                scrubber.learn(secret)

    def jobs(self) -> dict[str, BackgroundJob]:
        return {f"sources.{name}": partial(it.listen, inlet) for name, (it, inlet) in self._all.items()}

    async def check(self, name: str) -> str:
        source, inlet = self._all[name]
        try:
            return await source.check(inlet)
        except ConfigError as error:
            raise ConfigError(self._scrubber.text(str(error))) from None

    async def receive(self, name: str, headers: Mapping[str, str], body: bytes) -> Emitted:
        """A webhook's request. The headers' names are in lower case."""
        source, inlet = self._all.get(name, (None, None))
        if not (isinstance(source, WebhookSource) and inlet):
            raise NotFound('There is no such webhook. Add a table under [sources] with type = "webhook".')
        return await inlet.event_triggers.emit(source.event_of(inlet, headers, body))


def sources_secrets(tables: Mapping[str, Mapping[str, Any]]) -> list[str]:
    return [secret for name, table in tables.items() for secret in _source(name, table).secrets()]


def _source(name: str, table: Mapping[str, Any]) -> EventSource:
    keys = dict(table)
    if (kind := str(keys.pop("type", ""))) not in _TYPES:
        raise ConfigError(f'sources.{name}.type: "{kind}" is no type of source. {did_you_mean(kind, _TYPES)}')
    return validated(_TYPES[kind], keys, f"sources.{name}")
