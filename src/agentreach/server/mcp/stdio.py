"""The gateway on standard input and output."""

import asyncio
import os
import signal
import sys
from typing import TextIO

import anyio
from mcp.server.stdio import stdio_server

from agentreach.reach import Reach
from agentreach.server.mcp.caller import McpCaller
from agentreach.server.mcp.server import open_gateway


def take_standard_streams() -> tuple[TextIO, TextIO]:
    """For the protocol alone. From now on, whatever this process or its children print goes to stderr.

    The SDK does this only while it serves, and modules print on import and flush at exit.
    """
    incoming, outgoing = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return (
        os.fdopen(incoming, encoding="utf-8-sig", errors="replace", closefd=False),
        os.fdopen(outgoing, "w", encoding="utf-8", newline="\n", closefd=False),
    )


async def serve_stdio(reach: Reach, caller: McpCaller, incoming: TextIO, outgoing: TextIO) -> None:
    """Returns when the client hangs up or sends SIGTERM. Closing Reach then lets running writes finish."""
    loop = asyncio.get_running_loop()
    with anyio.CancelScope() as scope:
        signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(scope.cancel))
        async with (
            open_gateway(reach, lambda _: caller) as gateway,
            stdio_server(_Lines(incoming), anyio.wrap_file(outgoing)) as (requests, replies),
        ):
            await gateway.run(requests, replies, gateway.create_initialization_options())


class _Lines(anyio.AsyncFile[str]):
    async def readline(self) -> str:
        """Unlike the SDK's, it does not hold up a shutdown until the client's next line."""
        return await anyio.to_thread.run_sync(self.wrapped.readline, abandon_on_cancel=True)
