"""/mcp. The MCP SDK is slow to import and large, so the gateway opens at its first request."""

import asyncio
from importlib import import_module
from typing import TYPE_CHECKING

from starlette.types import Receive, Scope, Send

from agentreach.reach import Reach
from agentreach.server.auth import caller_of, require_scope

if TYPE_CHECKING:
    from agentreach.server.mcp.http import HttpGateway


class McpRoute:
    def __init__(self, reach: Reach) -> None:
        self._reach = reach
        self._reset()

    def _reset(self) -> None:
        self._gateway: HttpGateway | None = None
        self._holder: asyncio.Task[None] | None = None
        self._tried = asyncio.Event()
        self._closing = asyncio.Event()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        require_scope(caller_of(scope), "run")
        self._holder = self._holder or asyncio.create_task(self._hold_open())
        await self._tried.wait()
        if self._gateway is None:
            await self._holder  # raises what kept it from opening
        else:
            await self._gateway(scope, receive, send)

    def end_subscriptions(self) -> None:
        if self._gateway:
            self._gateway.end_subscriptions()

    async def close(self) -> None:
        self._closing.set()
        if self._holder:
            await self._holder
        self._reset()

    async def _hold_open(self) -> None:
        """The SDK's task groups must be left in the task that entered them, which no request's can be."""
        try:
            module = await asyncio.to_thread(import_module, "agentreach.server.mcp.http")
            async with module.http_gateway(self._reach) as self._gateway:
                self._tried.set()
                await self._closing.wait()
        finally:
            self._tried.set()
