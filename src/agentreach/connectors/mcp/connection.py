"""One session with a server, as one identity, and the tools that the server lists on it.

A task of its own enters and leaves the SDK's client. Were that left to the first caller, the session
would end with that caller's task.
"""

import asyncio
import contextvars
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import anyio
import mcp_types as types
from mcp import Client, MCPError
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError
from mcp_types.methods import parse_server_result
from pydantic import ValidationError

from agentreach.connectors.common import excerpt
from agentreach.connectors.mcp.settings import ServerSettings
from agentreach.connectors.mcp.transports import http_streams, process_streams

MAX_TOOLS = 10_000
MAX_PAGES = 1000

_LISTEN_AGAIN_SECONDS = 5


class Connection:
    def __init__(
        self, settings: ServerSettings, credential: str | None, on_notice: Callable[[], None]
    ) -> None:
        self.tools: dict[str, types.Tool] = {}
        self.malformed: dict[str, str] = {}  # tools that break the protocol, with the reason
        self.last_words: deque[str] = deque(maxlen=6)  # of a process, on stderr
        self.users = 0
        self._settings = settings
        self._on_notice = on_notice
        self._listed_at = -math.inf  # when the last listing began
        self._doubted_at = -math.inf
        self._listing = asyncio.Lock()
        self._sifts = False
        self._client: Client | None = None
        self._failure: BaseException = ConnectionError("the connection was closed")
        self._settled = asyncio.Event()  # it has opened, or failed to
        self._scope = anyio.CancelScope()
        self.task = asyncio.create_task(self._run(credential), context=contextvars.Context())

    @property
    def client(self) -> Client:
        if self._client is None:
            raise self._failure
        return self._client

    @property
    def has_worked(self) -> bool:
        return self._listed_at > -math.inf

    def stop(self) -> None:
        self._scope.cancel()

    def doubt(self) -> None:
        """The next user lists the tools again, which also shows whether the server still answers."""
        self._doubted_at = time.monotonic()

    async def refresh(self, most_age_seconds: float) -> None:
        """Callers that arrive together share one listing."""
        fresh_after = max(time.monotonic() - most_age_seconds, self._doubted_at)
        await self._settled.wait()
        async with self._listing:
            client = self.client
            if self._listed_at <= fresh_after:
                began = time.monotonic()
                self.tools = await self._list(client)
                self._listed_at = began

    async def _list(self, client: Client) -> dict[str, types.Tool]:
        """The SDK refuses a whole list for one tool. Only then is it worth checking them one by one."""
        self.malformed = {}
        try:
            return await _all_tools(client)
        except ValidationError:
            if self._sifts:
                raise
        self._sifts = True
        return await _all_tools(client)

    async def _sift(self, message: Any, send: Callable[[Any], Awaitable[dict[str, Any]]]) -> dict[str, Any]:
        page = await send(message)
        if not (self._sifts and message.method == "tools/list" and isinstance(page.get("tools"), list)):
            return page
        kept = []
        for tool in page["tools"]:
            try:
                parse_server_result("tools/list", self.client.protocol_version, page | {"tools": [tool]})
                kept.append(tool)
            except ValidationError as error:
                problem = error.errors()[0]
                name = excerpt(str(tool.get("name") if isinstance(tool, dict) else tool), 100)
                place = ".".join(map(str, problem["loc"][2:]))
                self.malformed[name] = f"it breaks the protocol ({excerpt(place, 100)}: {problem['msg']})"
        return page | {"tools": kept}

    async def _run(self, credential: str | None) -> None:
        settings = self._settings
        try:
            client = Client(
                process_streams(settings, credential, self.last_words)
                if settings.command
                else http_streams(settings, credential),
                mode="legacy" if settings.is_sse else "auto",
                client_info=types.Implementation(name="agent-reach", version="1"),
                message_handler=self._on_message,
                validate_tool_results=False,  # a write has happened, whatever its result looks like
                cache=None,
                middleware=[self._sift],
            )
            with self._scope:
                async with client:
                    self._client = client
                    self._settled.set()
                    await self._listen(client)
                    await anyio.sleep_forever()
        except Exception as error:
            self._failure = error
        finally:
            self._client = None
            self._settled.set()

    async def _listen(self, client: Client) -> None:
        """Servers of the handshake era need no asking: their notices come to `_on_message`."""
        offered = client.server_capabilities.tools
        with suppress(ListenNotSupportedError, MCPError):
            while offered and offered.list_changed:
                with suppress(SubscriptionLost, ConnectionClosedError):
                    async with client.listen(tools_list_changed=True) as notices:
                        self._notice()  # nothing that came before is replayed
                        async for _ in notices:
                            self._notice()
                await asyncio.sleep(_LISTEN_AGAIN_SECONDS)

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._notice()

    def _notice(self) -> None:
        self.doubt()
        self._on_notice()


async def _all_tools(client: Client) -> dict[str, types.Tool]:
    tools: dict[str, types.Tool] = {}
    cursor = None
    for _ in range(MAX_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools |= {tool.name: tool for tool in page.tools}
        if len(tools) > MAX_TOOLS:
            break
        # An empty cursor is a cursor too, but some servers end with one and then start over.
        if page.next_cursor is None or page.next_cursor == "" == cursor:
            return tools
        cursor = page.next_cursor
    raise ValueError(f"its list goes on past {MAX_TOOLS:,} tools or {MAX_PAGES:,} pages")
