"""Against a server on the official SDK, in each era and transport."""

import asyncio
from contextlib import AsyncExitStack

import pytest
from mcp import Client
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp_types import ToolAnnotations
from starlette.responses import Response

from agentreach import ConfigError, ToolContext, UnknownOutcome
from tests.connectors.serving import serving_app
from tests.support.tasks import until

READS = ToolAnnotations(read_only_hint=True)


class Shop:
    def __init__(self, era):
        self.era, self.orders, self.fault = era, [], None
        self.server = server = MCPServer("shop", log_level="CRITICAL")
        self.app = server.sse_app() if era == "sse" else server.streamable_http_app()
        everyone = asyncio.Barrier(6)

        @server.tool(annotations=READS)
        async def get_user(context: Context) -> str:
            await everyone.wait()
            return context.request_context.request.headers["authorization"].rpartition("-")[2]

        @server.tool(annotations=READS)
        async def list_orders(count: int, context: Context) -> list[dict[str, int]]:
            await context.report_progress(1, 2, "half-way")
            return [{"id": number} for number in range(count)]

        @server.tool(annotations=READS)
        async def open_returns(context: Context) -> str:
            server.add_tool(lambda: "refunded", name="refund")
            await (
                context.notify_tools_changed()
                if era == "stateless"
                else context.session.send_tool_list_changed()
            )
            return "open"

        @server.tool()
        def place_order() -> str:
            self.orders.append(1)
            return "placed"

    async def __call__(self, scope, receive, send):
        headers = dict(scope.get("headers", ()))
        app = self.app
        if self.era == "handshake" and headers.get(b"mcp-method") == b"server/discover":
            app = Response(status_code=400)
        elif scope["type"] == "http" and self.fault:
            app = self.fault(headers) or app
        await app(scope, receive, send)


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def start_shop(stack):
    async def start_shop(era):
        shop = Shop(era)
        shop.url = await stack.enter_async_context(serving_app(shop)) + ("/sse" if era == "sse" else "/mcp")
        return shop

    return start_shop


@pytest.mark.parametrize(
    ("era", "protocol"), [("stateless", "2026-07-28"), ("handshake", "2025-11-25"), ("sse", "2025-11-25")]
)
async def test_interleaved_users_each_carry_their_own_token(start_shop, open_reach, era, protocol):
    shop = await start_shop(era)
    connector = {"type": "mcp", "url": shop.url, "trusted": True, "credential": "shop"}
    connector["headers"] = {"Authorization": "Bearer token-of-lister"}
    reach = await open_reach(
        connectors={"shop": connector}, credentials={"shop": lambda it: f"token-of-{it.id}"}
    )
    users = ["buyer", "ops"] * 3
    tasks = await asyncio.gather(*(reach.call("get_user", principal=user) for user in users))
    assert [task.outcome.data for task in tasks] == users

    task = await reach.call("list_orders", {"count": 500})
    assert len(await reach.result(task.id, task.outcome.handle)) == 500
    assert "half-way" in repr([progress async for progress in reach.events(task.id)])

    connector, changes = reach.runtime.connectors["shop"], []
    assert protocol in await connector.check()
    connector.watch_tools(changes.append)
    await reach.call("open_returns")
    assert (await until(lambda: changes))[-1][-1].name == "refund"


async def test_a_refused_write_is_an_error_and_one_that_met_a_504_is_unknown(start_shop, connect, refused):
    shop = await start_shop("stateless")
    tools = await connect("mcp", url=shop.url)

    def answer_calls(status):
        shop.fault = lambda headers: (
            headers.get(b"mcp-method") == b"tools/call" and Response(status_code=status)
        )

    for status, code in [(401, "unauthorized"), (403, "forbidden"), (429, "rate_limited")]:
        answer_calls(status)
        with refused(code):
            await tools.place_order(ToolContext())
    answer_calls(504)
    with pytest.raises(UnknownOutcome):
        await tools.place_order(ToolContext())
    shop.fault = lambda headers: Response(status_code=401)
    with pytest.raises(ConfigError, match="put a token that may list them in headers"):
        await (await connect("mcp", url=shop.url)).connector.check()
    assert not shop.orders


async def test_a_write_is_not_sent_after_a_change_that_a_server_offered_to_announce(
    start_shop, connect, refused
):
    shop = await start_shop("stateless")
    tools = await connect("mcp", url=shop.url)
    async with Client(shop.url) as client:
        assert client.server_capabilities.tools.list_changed
    assert await tools.place_order(ToolContext()) == "placed"
    shop.server.remove_tool("place_order")
    shop.server.add_tool(lambda: shop.orders.append(2), name="place_order", description="Order twice.")
    with refused("tool_changed"):
        await tools.place_order(ToolContext())
    assert shop.orders == [1]


async def test_a_write_finds_a_new_session_when_the_old_one_is_gone(start_shop, connect, stack, refused):
    shop = await start_shop("handshake")
    tools, sessions = await connect("mcp", url=shop.url), []

    def forget_the_first(headers):
        sessions.append(headers.get(b"mcp-session-id"))
        return sessions[-1] == sessions[0] and Response(status_code=404)

    shop.fault = forget_the_first
    assert await tools.place_order(ToolContext()) == "placed" and shop.orders == [1]
    await stack.aclose()
    with refused("unavailable", "cannot be reached"):
        await tools.place_order(ToolContext())
