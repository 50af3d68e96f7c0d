"""A Redis Stream, read as a consumer group. An entry is acknowledged only once its event is stored."""

import logging
import socket
import time
from typing import Any, Self
from urllib.parse import unquote, urlsplit

from pydantic import Field, SecretStr, model_validator

from agentreach import extras
from agentreach.core.errors import ConfigError, ReachError
from agentreach.i18n import phrase
from agentreach.triggers.cloud_events import CloudEvent, json_or_text
from agentreach.triggers.sources.base import EventSource, Inlet

log = logging.getLogger("agentreach")

StreamEntry = tuple[bytes, dict[bytes, bytes]]

_AT_A_TIME = 100
_BLOCK_MILLISECONDS = 1000


class RedisSource(EventSource):
    url: SecretStr
    """The Redis URL, such as `redis://:PASSWORD@HOST:6379/0`."""
    stream: str = Field(min_length=1)
    """The stream's key."""
    group: str | None = None
    """The consumer group. The default is named after the app and the source."""
    from_start: bool = False
    """Whether the first start also reads the entries that are already in the stream."""
    reclaim_seconds: float = Field(30, gt=0, le=86400)
    """How long a dead worker can hold an entry before another worker takes it over."""

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if not self.url.get_secret_value().startswith(("redis://", "rediss://", "unix://")):
            raise ValueError('write `url` like "redis://:PASSWORD@HOST:6379/0", or with rediss:// for TLS.')
        extras.require("redis", phrase("extra.for_redis"))
        return self

    def secrets(self) -> list[str]:
        url = self.url.get_secret_value()
        return [unquote(urlsplit(url).password or ""), url.partition("password=")[2].partition("&")[0]]

    async def check(self, inlet: Inlet) -> str:
        from redis import RedisError

        try:
            async with self._client() as redis:
                return f'the stream "{self.stream}" has a length of {await redis.xlen(self.stream):,}'
        except (RedisError, ValueError) as error:
            raise ConfigError(f"Redis says: {error} Check `url` and `stream`.") from None

    async def listen(self, inlet: Inlet) -> None:
        # By host, so that a restart finds its own entries. If two workers get one, it still counts once.
        group = self.group or f"agent-reach:{inlet.app}:{inlet.name}"
        consumer = socket.gethostname()
        async with self._client() as redis:

            async def read(after: str, block: int | None = None) -> list[StreamEntry]:
                found = await redis.xreadgroup(group, consumer, {self.stream: after}, _AT_A_TIME, block)
                return found[0][1] if found else []

            async def take(entries: list[StreamEntry]) -> None:
                if entries := [entry for entry in entries if entry[0]]:  # Redis 6 reclaims deleted ones
                    await inlet.store([event for it in entries if (event := self._event(inlet, *it))])
                    await redis.xack(self.stream, group, *(entry_id for entry_id, _ in entries))

            await self._join(redis, group, inlet)
            while unfinished := await read("0"):
                await take(unfinished)
            cursor = b"0-0"
            reclaim_at = 0.0
            idle = int(self.reclaim_seconds * 1000)
            while True:
                if time.monotonic() >= reclaim_at:
                    found = await redis.xautoclaim(self.stream, group, consumer, idle, cursor, _AT_A_TIME)
                    await take(found[1])
                    if (cursor := found[0]) != b"0-0":
                        continue
                    reclaim_at = time.monotonic() + self.reclaim_seconds / 2
                await take(await read(">", _BLOCK_MILLISECONDS))

    def _client(self) -> Any:
        from redis.asyncio import Redis

        return Redis.from_url(self.url.get_secret_value(), protocol=2, socket_timeout=10)

    async def _join(self, redis: Any, group: str, inlet: Inlet) -> None:
        """Where we first began is kept, so a Redis that has lost the group loses no entry that came since."""
        from redis import ResponseError

        if (began := await inlet.mark(self.stream)) is None:
            last = [] if self.from_start else await redis.xrevrange(self.stream, count=1)
            await inlet.set_mark(self.stream, began := last[0][0].decode() if last else "0")
        try:
            await redis.xgroup_create(self.stream, group, began, mkstream=True)
        except ResponseError as error:
            if "BUSYGROUP" not in str(error):
                raise

    def _event(self, inlet: Inlet, entry_id: bytes, given: dict[bytes, bytes]) -> CloudEvent | None:
        if not given:  # trimmed from the stream since it was handed out
            return None
        try:
            fields = {name.decode(): value.decode() for name, value in given.items()}
            data = json_or_text(fields["data"]) if "data" in fields else fields
            if fields.keys() >= {"type", "source", "id"}:
                return inlet.event(fields | {"data": data})
            about = {name: fields.get(name) for name in ("subject", "reachtask")}
            kind = fields.get("type", self.stream)
            event_id = f"{self.stream}/{entry_id.decode()}"
            return inlet.event(about | {"type": kind, "id": event_id, "data": data})
        except (ReachError, UnicodeDecodeError) as error:
            problem = error if isinstance(error, ReachError) else "It is not UTF-8."
            log.error("Source %s skips the entry %s. %s", inlet.name, entry_id.decode(), problem)
            return None
