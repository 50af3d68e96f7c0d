"""The MCP server that both transports run."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from typing import Any

import mcp_types as types
from mcp import MCPError
from mcp.server import NotificationOptions, Server, ServerRequestContext
from mcp.server.models import InitializationOptions
from mcp.server.request_state import RequestStateBoundary, RequestStateSecurity
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged

from agentreach import api
from agentreach.core.codec import to_text
from agentreach.core.errors import NotFound, ReachError
from agentreach.reach import Reach
from agentreach.server.mcp import files
from agentreach.server.mcp.caller import McpCaller
from agentreach.server.mcp.calls import Exchange, Reply
from agentreach.server.mcp.catalogue import Catalogue

NAME = "agent-reach"
REFRESH_SECONDS = 0.5  # how soon a client hears that the tools have changed

_INSTRUCTIONS = """\
Each result has a handle, such as $r1. A large result comes as a summary. To give a whole result to a tool, \
pass its handle, or a path such as $r1.items[0].id, as the argument; never copy its rows. fetch_more reads \
on in a result. If a call's status is "waiting", "running" or "unknown", do not send it again, and do \
not report it as done: tell the user, and call reach_get_result later."""

Context = ServerRequestContext[Any]


class Gateway(Server[Any]):
    def __init__(self, reach: Reach, caller_of: Callable[[Context], McpCaller], state_key: str) -> None:
        self._reach = reach
        self._caller_of = caller_of
        self._tools = api.tools.Toolset(reach)
        self._catalogue = Catalogue(self._tools)
        self._changes = InMemorySubscriptionBus()
        self.listening = ListenHandler(self._changes)
        super().__init__(
            NAME,
            version=version("agent-reach-runtime"),
            instructions=_INSTRUCTIONS,
            get_tool_input_schema=self._tools.parameters,  # or the SDK lists every tool for each call
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_list_resources=self._list_resources,
            on_list_resource_templates=self._list_templates,
            on_read_resource=self._read_resource,
            on_subscriptions_listen=self.listening,
        )
        self.add_notification_handler(
            "notifications/initialized", types.NotificationParams, self._keep_posted
        )
        security = RequestStateSecurity(
            keys=[state_key], ttl=reach.settings.policy.approval_seconds, bind_principal=self._identity
        )
        self.middleware.append(RequestStateBoundary(security, default_audience=NAME))

    def create_initialization_options(self, *_: Any, **__: Any) -> InitializationOptions:
        return super().create_initialization_options(NotificationOptions(tools_changed=True))

    async def announce_changes(self) -> None:
        announced = self._tools.revision
        while True:
            await asyncio.sleep(REFRESH_SECONDS)
            with suppress(ReachError):  # a failing store shows in the calls' own errors
                await self._tools.refresh()
            if announced != self._tools.revision:
                announced = self._tools.revision
                await self._changes.publish(ToolsListChanged())

    async def _keep_posted(self, context: Context, _: object) -> None:
        """A client of the handshake era hears of changes unasked, until its connection ends this."""
        changed = asyncio.Event()
        unsubscribe = self._changes.subscribe(lambda _: changed.set())
        try:
            while await changed.wait():
                changed.clear()
                await context.session.send_tool_list_changed()
        finally:
            unsubscribe()

    async def _list_tools(
        self, context: Context, params: types.PaginatedRequestParams | None
    ) -> types.ListToolsResult:
        await self._tools.refresh()
        return self._catalogue.page(self._caller_of(context), params.cursor if params else None)

    async def _call_tool(self, context: Context, params: types.CallToolRequestParams) -> Reply:
        return await Exchange(self._reach, self._catalogue, self._caller_of(context), context).answer(params)

    async def _list_resources(self, *_: object) -> types.ListResourcesResult:
        return types.ListResourcesResult(resources=[])  # each is known by the link in its call's result

    async def _list_templates(self, *_: object) -> types.ListResourceTemplatesResult:
        return types.ListResourceTemplatesResult(resource_templates=[])

    async def _read_resource(
        self, context: Context, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult:
        try:
            task_id, call_id = files.place_of(params.uri)
            task = await self._caller_of(context).own_task(self._reach, task_id)
            call = task.calls.get(call_id)
            if not (call and call.stored and call.stored.kind == "file"):
                raise NotFound("That call gave no file.")
            result = await api.results.of_call(self._reach, task, call)
            return types.ReadResourceResult(contents=[await files.contents(result, params.uri)])
        except ReachError as error:
            raise MCPError(types.INVALID_PARAMS, str(error), {"uri": params.uri}) from None

    def _identity(self, context: Context) -> str:
        caller = self._caller_of(context)
        return to_text([*caller.principal.namespace, caller.session])


@asynccontextmanager
async def open_gateway(reach: Reach, caller_of: Callable[[Context], McpCaller]) -> AsyncIterator[Gateway]:
    gateway = Gateway(reach, caller_of, await api.operations.mcp_state_key(reach))
    announcing = asyncio.create_task(gateway.announce_changes())
    try:
        yield gateway
    finally:
        announcing.cancel()
