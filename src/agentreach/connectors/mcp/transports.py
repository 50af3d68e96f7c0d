"""Opens the SDK's streams to a process or a URL, as one identity."""

import asyncio
import os
import shutil
import sys
import threading
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import httpx2
from mcp import StdioServerParameters
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from yarl import URL

from agentreach.connectors.common import MB, credential_header, excerpt
from agentreach.connectors.mcp.settings import ServerSettings
from agentreach.net.proxies import proxy_for

REFUSALS = {401: "unauthorized", 403: "forbidden", 413: "too_large", 429: "rate_limited"}

_MAX_EVENT_BYTES = 64 * MB
# A dead server's children would keep its pipes open, and its calls waiting, so they end with it.
_WITH_ITS_GROUP = ["/bin/sh", "-c", '"$@"; kill -s TERM -- -$$ 2>/dev/null', "sh"]


class Refused(httpx2.RequestError):
    """The SDK hides HTTP statuses, but hands on an error of this kind as the cause of its own."""

    def __init__(self, response: httpx2.Response) -> None:
        super().__init__(f"HTTP {response.status_code} {response.reason_phrase}")
        self.code = REFUSALS[response.status_code]
        pause = response.headers.get("Retry-After", "")
        self.retry_after_seconds = float(pause) if pause.isdecimal() else None


@asynccontextmanager
async def process_streams(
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
async def http_streams(settings: ServerSettings, credential: str | None) -> AsyncIterator[Any]:
    headers = httpx2.Headers(settings.headers)
    headers.update(credential_header(settings.credential_header, credential))
    # The SDK waits for ever on a POST that fails in HTTP+SSE, so there the first GET has to tell.
    telling = "GET" if settings.is_sse else "POST"

    async def notice_refusal(response: httpx2.Response) -> None:
        if response.status_code in REFUSALS and response.request.method == telling:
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
    raise FileNotFoundError("there is no such program. Install it, or give its path, with arguments apart")


def _keep_end(descriptor: int, lines: deque[str]) -> None:
    with os.fdopen(descriptor, encoding="utf-8", errors="replace") as stream:
        while line := stream.readline(MB):
            if line.strip():
                lines.append(excerpt(line.strip(), 200))
