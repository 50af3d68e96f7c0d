"""An outside system that is down, or one faulty tool of it, costs nothing else."""

import json
import sys

import pytest
from aiohttp import web

from agentreach import ConfigError, NotFound
from agentreach.connectors import openapi
from tests.connectors.serving import serving_handler
from tests.support.tasks import decide, recorder, until

SERVER = """
import json, sys
for line in sys.stdin:
    asked = json.loads(line)
    result = {
        "initialize": {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "s", "version": "1"},
        },
        "tools/list": {"tools": json.loads(sys.argv[1])},
        "tools/call": {"content": [{"type": "text", "text": "好"}]},
    }.get(asked["method"])
    body = {"result": result} if result else {"error": {"code": -32601, "message": "no"}}
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **body}), flush=True)
"""
OBJECT = {"type": "object"}


def document(**more):
    paths = {
        "/stock": {"get": {"operationId": "get_stock"}},
        "/price": {"get": {"operationId": "get_price", **more}},
    }
    return {"openapi": "3.0.0", "paths": paths}


async def test_malformed_mcp_tools_cost_only_themselves(open_reach, caplog):
    malformed = [
        {"name": "bare", "inputSchema": {}},
        {"name": "schemaless"},
        {"name": "listed", "inputSchema": {"type": "object", "properties": []}},
        {"name": "odd_result", "inputSchema": OBJECT, "outputSchema": "text"},
        {"name": "odd_hint", "inputSchema": OBJECT, "annotations": {"readOnlyHint": "perhaps"}},
        {"name": "dangling", "inputSchema": {"type": "object", "properties": {"a": {"$ref": "#/nothing"}}}},
    ]
    tools = [*malformed, None, {"inputSchema": OBJECT}, {"name": "good", "inputSchema": OBJECT}]
    command = [sys.executable, "-S", "-c", SERVER, json.dumps(tools)]
    reach = await open_reach(
        connectors={"m": {"type": "mcp", "command": command, "tools": {"good": {"risk": "L1"}}}}
    )
    assert [tool.name for tool in reach.tools()] == ["good"]
    assert (await reach.call("good")).result == "好"
    report = await reach.runtime.connectors["m"].check()
    assert all(f"skipped {it['name']}:" in report and it["name"] in caplog.text for it in malformed)


@pytest.mark.parametrize("down", [{"status": 503}, {"text": "<html>维护中</html>"}])
async def test_an_app_starts_without_an_openapi_document_and_gets_its_tools_later(
    open_reach, monkeypatch, caplog, down
):
    monkeypatch.setattr(openapi, "FIRST_RETRY_SECONDS", 0.02)
    is_up = False

    async def answer(request):
        return web.json_response(document()) if is_up else web.Response(**down)

    async with serving_handler(answer) as url:
        unfit = {"get_price": {"bounds": {"no": {"most": 1}}}}
        reach = await open_reach(
            tools=[recorder(requires=["get_stock"])[0]],
            connectors={"shop": {"type": "openapi", "spec": f"{url}/spec", "tools": unfit}},
        )
        assert "is unavailable" in caplog.text
        with pytest.raises(NotFound, match='connector "shop" is unavailable'):
            await reach.call("get_stock")
        with pytest.raises(ConfigError, match="spec"):
            await reach.runtime.connectors["shop"].check()
        is_up = True
        await until(lambda: len(reach.tools()) > 1)
        assert [tool.name for tool in reach.tools()] == ["send", "get_stock"]
        assert (await reach.call("get_stock")).status == "success"


async def test_an_operation_with_no_usable_address_costs_only_itself(open_reach):
    async def answer(request):
        return web.json_response(document(servers=[{"url": "https://{tenant}.shop.test"}]))

    async with serving_handler(answer) as url:
        reach = await open_reach(connectors={"shop": {"type": "openapi", "spec": f"{url}/spec"}})
        assert [tool.name for tool in reach.tools()] == ["get_stock"]
        assert "skipped GET /price" in await reach.runtime.connectors["shop"].check()


async def test_a_tool_keeps_its_name_and_roles_while_its_namesake_is_down(open_reach):
    async def answer(request):
        return web.json_response(document(), status=200 if request.path == "/up" else 503)

    async with serving_handler(answer) as url:
        connectors = {name: {"type": "openapi", "spec": f"{url}/{name}"} for name in ("up", "down")}
        reach = await open_reach(connectors=connectors, overrides={"up_get_price": {"roles": ["finance"]}})
        assert [tool.name for tool in reach.tools(principal="guest")] == ["up_get_stock"]


async def test_a_call_that_is_approved_while_its_connector_is_down_can_go_on_later(new_reach, monkeypatch):
    monkeypatch.setattr(openapi, "FIRST_RETRY_SECONDS", 0.02)
    status = 200

    async def answer(request):
        return web.json_response(document(), status=status)

    async with serving_handler(answer) as url:
        shop = {"type": "openapi", "spec": f"{url}/spec", "tools": {"get_stock": {"risk": "L2"}}}
        async with new_reach(connectors={"shop": shop}) as reach:
            task = await reach.call("get_stock")
        status = 503
        async with new_reach(connectors={"shop": shop}) as reach:
            task = await decide(reach, task, "approve")
            assert 'connector "shop" is unavailable' in task.waits[0].reason
            status = 200
            await until(reach.tools)
            task = await decide(reach, task, "continue")
            assert task.status == "success"
