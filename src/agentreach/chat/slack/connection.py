"""One Socket Mode connection of `slack-sdk`, which ends when it fails.

Left alone, the SDK would try a spent ticket for ever, log it, and connect past our proxy rule.
"""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from slack_sdk.socket_mode.aiohttp import SocketModeClient
from slack_sdk.web.async_client import AsyncWebClient

from agentreach.chat.slack.blocks import Json
from agentreach.chat.slack.client import TIMEOUT
from agentreach.net.sessions import open_session

_Arrivals = asyncio.Queue[Json | BaseException | None]


class _Failures(logging.Handler):
    """The SDK tells of a failure only by logging it."""

    def __init__(self, arrivals: _Arrivals) -> None:
        super().__init__()
        self._arrivals = arrivals

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info:
            self._arrivals.put_nowait(record.exc_info[1])


class Connection(SocketModeClient):
    def __init__(self, web: AsyncWebClient) -> None:
        self._arrivals: _Arrivals = asyncio.Queue()
        logger = logging.Logger("slack_sdk", logging.ERROR)
        logger.addHandler(_Failures(self._arrivals))
        super().__init__("", logger, web)
        self.proxy = None

    async def envelopes(self) -> AsyncIterator[Json]:
        while (arrival := await self._arrivals.get()) is not None:
            if isinstance(arrival, BaseException):
                raise arrival
            yield arrival

    def end(self) -> None:
        self._arrivals.put_nowait(None)

    async def run_message_listeners(self, message: Json, raw_message: str) -> None:
        self._arrivals.put_nowait(message)

    async def connect_to_new_endpoint(self, force: bool = False) -> None:
        """The SDK calls this when the connection is closed or silent."""
        self.end()


@asynccontextmanager
async def connected(web: AsyncWebClient, url: str) -> AsyncIterator[Connection]:
    connection = Connection(web)
    connection.wss_uri = url
    unused = connection.aiohttp_client_session
    connection.aiohttp_client_session = open_session(TIMEOUT)
    connecting = asyncio.create_task(connection.connect())  # type: ignore[no-untyped-call]
    try:
        await unused.close()
        yield connection
    finally:
        connecting.cancel()
        await connection.close()  # type: ignore[no-untyped-call]
