"""One session with a server, as one identity: its streams, and the tools that the server lists on it.

A task of its own enters and leaves the SDK's client. Were that left to the first caller, the session
would end with that caller's task.
"""

import asyncio
import contextvars
import math
import os
import shutil
import sys
import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
import httpx2
import mcp_types as types
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError
from mcp_types.methods import parse_server_result
from pydantic import ValidationError
from yarl import URL

from agentreach.connectors.common import MB, credential_header, excerpt
from agentreach.connectors.mcp.settings import ServerSettings
from agentreach.i18n import phrase
from agentreach.net.proxies import proxy_for

MAX_TOOLS = 10_000
MAX_PAGES = 1000

_LISTEN_AGAIN_SECONDS = 5
_REFUSALS = {401: "unauthorized", 403: "forbidden", 413: "too_large", 429: "rate_limited"}
_MAX_EVENT_BYTES = 64 * MB
# A dead server's children would keep its pipes open, and its calls waiting, so they end with it.
_WITH_ITS_GROUP = ["/bin/sh", "-c", '"$@"; kill -s TERM -- -$$ 2>/dev/null', "sh"]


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
        self._failure: BaseException = ConnectionError(phrase("mcp.closed"))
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
                _process_streams(settings, credential, self.last_words)
                if settings.command
                else _http_streams(settings, credential),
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


class Refused(httpx2.RequestError):
    """The SDK hides HTTP statuses, but hands on an error of this kind as the cause of its own."""

    def __init__(self, response: httpx2.Response) -> None:
        super().__init__(f"HTTP {response.status_code} {response.reason_phrase}")
        self.code = _REFUSALS[response.status_code]
        self.retry_after = response.headers.get("Retry-After")


@asynccontextmanager
async def _process_streams(
    settings: ServerSettings, credential: str | None, last_words: deque[str]
) -> AsyncIterator[Any]:
    """The SDK adds a few harmless variables, such as PATH and HOME, and no others."""
    env = settings.env | ({settings.credential_env or "": credential} if credential else {})
    command = [_program(settings), *settings.command[1:]]
    if os.name == "posix" and all(map(str.isidentifier, env)):  # a shell would drop other names
        command = _WITH_ITS_GROUP + command
    parameters = StdioServerParameters(command=command[0], args=command[1:], env=env, cwd=settings.cwd)
    reading, writing = os.pipe()
    reader = threading.Thread(target=_keep_end, args=(reading, last_words), daemon=True)
    reader.start()
    try:
        with os.fdopen(writing, "w") as errors:
            async with stdio_client(parameters, errors) as streams:
                yield streams
    finally:
        await asyncio.to_thread(reader.join, 0.5)


@asynccontextmanager
async def _http_streams(settings: ServerSettings, credential: str | None) -> AsyncIterator[Any]:
    headers = httpx2.Headers(settings.headers)
    headers.update(credential_header(settings.credential_header, credential))
    # The SDK waits for ever on a POST that fails in HTTP+SSE, so there the first GET has to tell.
    telling = "GET" if settings.is_sse else "POST"

    async def notice_refusal(response: httpx2.Response) -> None:
        if response.status_code in _REFUSALS and response.request.method == telling:
            raise Refused(response)

    proxy = proxy_for(URL(settings.url or ""))
    client = httpx2.AsyncClient(
        headers=headers,
        timeout=httpx2.Timeout(10, read=None, write=None),  # the tool's own timeout bounds a call
        limits=httpx2.Limits(max_connections=None),
        event_hooks={"response": [notice_refusal]},
        proxy=str(proxy) if proxy else None,
        trust_env=False,
    )
    if settings.is_sse:
        async with sse_client(
            settings.url, httpx_client_factory=lambda *_, **__: client, max_sse_event_size=_MAX_EVENT_BYTES
        ) as streams:
            yield streams
    else:
        transport = streamable_http_client(
            settings.url,
            http_client=client,
            max_sse_event_size=_MAX_EVENT_BYTES,
            keep_open_on_network_error=True,
        )
        async with client, transport as streams:
            yield streams


def _program(settings: ServerSettings) -> str:
    """Also found beside this Python, so that a server in the same virtual environment needs no path."""
    name = os.path.expanduser(settings.command[0])  # noqa: PTH111, which would drop a leading "./"
    folders = [settings.env.get("PATH", os.environ.get("PATH", "")), str(Path(sys.executable).parent)]
    is_path = Path(name).name != name
    if found := shutil.which(str(settings.cwd / name) if is_path else name, path=os.pathsep.join(folders)):
        return found
    raise FileNotFoundError(phrase("mcp.no_program"))


def _keep_end(descriptor: int, lines: deque[str]) -> None:
    with os.fdopen(descriptor, encoding="utf-8", errors="replace") as stream:
        while line := stream.readline(MB):
            if line.strip():
                lines.append(excerpt(line.strip(), 200))
