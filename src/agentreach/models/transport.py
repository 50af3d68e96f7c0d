"""One POST to a provider, read back as JSON documents: a whole body, or each event of a stream."""

import asyncio
import io
from collections.abc import Callable, Mapping

import aiohttp
from aiohttp.http_exceptions import HttpProcessingError
from yarl import URL

from agentreach.i18n import phrase
from agentreach.models.failures import Failure, http_failure
from agentreach.net.proxies import proxy_for
from agentreach.net.sessions import ProxyError, open_session

MAX_REPLY_BYTES = 8 * 2**20
MAX_STREAM_BYTES = 128 * 2**20  # a stream wraps each token in some hundred bytes
_CONNECT_SECONDS = 10
_LARGE_BODY_BYTES = 2**20  # above this, aiohttp wants a file, which it sends in pieces


class Transport:
    def __init__(self, url: URL, timeout_seconds: float) -> None:
        self.proxy = proxy_for(url)  # so that a wrong one shows at once, and its password is hidden
        self._timeout = aiohttp.ClientTimeout(total=timeout_seconds, sock_connect=_CONNECT_SECONDS)
        self._sessions: dict[asyncio.AbstractEventLoop, aiohttp.ClientSession] = {}

    async def post(
        self, url: URL, headers: Mapping[str, str], body: bytes, on_event: Callable[[bytes], None]
    ) -> bytes | None:
        """The server chooses the form. A stream goes to `on_event`; any other body is returned."""
        data = io.BytesIO(body) if len(body) > _LARGE_BODY_BYTES else body
        try:
            # A redirect would take the key and the conversation to an address that nobody configured.
            async with self._session().post(
                url, data=data, headers=headers, allow_redirects=False
            ) as response:
                if response.status >= 300:
                    raise http_failure(response.status, response.headers, await _whole(response))
                if "event-stream" not in response.headers.get("Content-Type", ""):
                    return await _whole(response)
                events = EventReader(on_event)
                await _read(response, MAX_STREAM_BYTES, events.feed)
                events.feed(b"\n\n")  # some servers leave the last event open
                return None
        except (aiohttp.ClientError, HttpProcessingError, TimeoutError) as error:
            raise self._failure(error) from None

    async def close(self) -> None:
        if session := self._sessions.pop(asyncio.get_running_loop(), None):
            await session.close()

    def _session(self) -> aiohttp.ClientSession:
        loop = asyncio.get_running_loop()
        if loop not in self._sessions:
            self._sessions[loop] = open_session(self._timeout, limit=0)  # whoever runs the tasks limits them
        return self._sessions[loop]

    def _failure(self, error: Exception) -> Failure:
        if isinstance(error, ProxyError):
            return Failure(str(error).removesuffix("."))
        if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
            suspect = "the proxy variables" if self.proxy else "the base URL, and that the server is running"
            return Failure(f"{error}. Check {suspect}")
        if isinstance(error, TimeoutError):
            return Failure(phrase("model.no_whole_reply", seconds=self._timeout.total))
        return Failure(phrase("model.connection_broke", problem=error or type(error).__name__))


async def _read(response: aiohttp.ClientResponse, limit_bytes: int, take: Callable[[bytes], None]) -> None:
    size = 0
    while chunk := await response.content.readany():
        size += len(chunk)
        refuse_above(limit_bytes, size)
        take(chunk)


def refuse_above(limit_bytes: int, size: int) -> None:
    if size > limit_bytes:
        raise Failure(phrase("model.reply_too_large", most=limit_bytes // 2**20), "rejected")


async def _whole(response: aiohttp.ClientResponse) -> bytes:
    chunks: list[bytes] = []
    await _read(response, MAX_REPLY_BYTES, chunks.append)
    return b"".join(chunks)


class EventReader:
    """Passes on the data of each server-sent event, wherever the bytes were split."""

    def __init__(self, on_event: Callable[[bytes], None]) -> None:
        self._on_event = on_event
        self._line = bytearray()
        self._data = bytearray()

    def feed(self, chunk: bytes) -> None:
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            line = (self._line + end).strip()
            self._line.clear()
            if line.startswith(b"data:"):
                self._data += line[5:] + b"\n"
            elif not line:
                if data := self._data.strip():
                    self._on_event(bytes(data))
                self._data.clear()
        self._line += rest
        refuse_above(MAX_REPLY_BYTES, len(self._line) + len(self._data))
