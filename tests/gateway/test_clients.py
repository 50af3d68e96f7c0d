"""The recipes of docs/guides/mcp-clients.md, and what real clients need of a result."""

import ast
import base64
import json
import re
import sys
from pathlib import Path

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from pydantic_ai import Agent, BinaryContent
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from agentreach import Reach, Tool
from tests.gateway.serving import LEGACY, call, serving

PAGE = (Path(__file__).parents[2] / "docs/guides/mcp-clients.md").read_text("utf-8")
CLAUDE_CODE, OVER_HTTP, CURSOR = (
    json.loads(block)["mcpServers"]["reach"] for block in re.findall(r"```json\n(.*?)```", PAGE, re.S)
)
AGENT_SDK = ast.literal_eval(re.search(r"mcp_servers=(\{.*?\n    \})", PAGE, re.S)[1])["reach"]
TOOLS = """
from pathlib import Path
from agentreach import File, tool

@tool(risk="L0")
def chart() -> File:
    path = Path(__file__).with_name("chart.png")
    path.write_bytes(b"picture")
    return File(path)

@tool
def refund(order: int) -> str:
    with Path(__file__).with_name("refunds").open("a") as file:
        file.write(str(order))
    return "refunded"
"""


@pytest.fixture
def shop(tmp_path):
    (tmp_path / "recipe_tools.py").write_text(TOOLS)
    (tmp_path / "reach.toml").write_text('modules = ["recipe_tools"]')
    yield tmp_path
    sys.modules.pop("recipe_tools", None)


async def use(client, reach, shop):
    picture = await client.call_tool("chart")
    assert picture.structured_content is None
    assert [base64.b64decode(it.data) for it in picture.content if it.type == "image"] == [b"picture"]
    first = await client.call_tool("refund", {"order": "7"})
    told = first.structured_content
    poll = await client.call_tool("reach_get_result", {"task_id": told["task_id"], "wait_seconds": 0})
    for result in (first, poll):
        assert not result.is_error
        assert result.structured_content.items() >= {"status": "waiting", "done": False}.items()
        assert "data" not in result.structured_content
    assert not (shop / "refunds").exists()
    await reach.settle(told["wait_id"], "approve")
    assert (await call(client, "reach_get_result", task_id=told["task_id"]))["data"] == "refunded"
    assert (shop / "refunds").read_text() == "7"


@pytest.mark.parametrize("recipe", [CLAUDE_CODE, CURSOR, AGENT_SDK], ids=["claude-code", "cursor", "sdk"])
@pytest.mark.sqlite
async def test_a_recipe_starts_a_server_that_works(recipe, shop):
    server = StdioServerParameters(
        command=recipe["command"].replace("/srv/shop/.venv/bin", str(Path(sys.executable).parent)),
        args=[it.replace("/srv/shop", str(shop)) for it in recipe["args"]],
        env={"PYTHONPATH": str(Path(sys.modules["agentreach"].__file__).parents[1])},
    )
    async with Reach.from_config(shop / "reach.toml") as reach, Client(server, mode=LEGACY) as client:
        await use(client, reach, shop)


async def test_the_recipe_for_http_works(shop):
    async with serving(Reach.from_config(shop / "reach.toml")) as served:
        key = await served.token()
        headers = {name: it.replace("${REACH_KEY}", key) for name, it in OVER_HTTP["headers"].items()}
        url = OVER_HTTP["url"].replace("http://127.0.0.1:8080/mcp", served.url)
        async with (
            httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False) as http,
            Client(streamable_http_client(url, http_client=http), mode=LEGACY) as client,
        ):
            await use(client, served.reach, shop)


async def test_a_default_pydantic_ai_agent_polls_a_waiting_call_and_sees_an_image(shop):
    results = []

    async def model(messages, _):
        results.extend(part.content for part in messages[-1].parts if part.part_kind == "tool-return")
        if not results:
            return ModelResponse([ToolCallPart("refund", {"order": 7})])
        if len(results) == 5:
            await served.reach.settle(results[0]["wait_id"], "approve")
        if len(results) <= 5:
            polling = {"task_id": results[0]["task_id"], "wait_seconds": 0}
            return ModelResponse([ToolCallPart("reach_get_result", polling)])
        return ModelResponse([ToolCallPart("chart", {}) if len(results) == 6 else TextPart("Done.")])

    async with serving(Reach.from_config(shop / "reach.toml")) as served:
        toolset = MCPToolset(served.url, auth=await served.token())
        assert (await Agent(FunctionModel(model), toolsets=[toolset]).run("Refund 7")).output == "Done."
    assert [it["status"] for it in results[:6]] == ["waiting"] * 5 + ["success"]
    assert b"picture" in [it.data for it in results[6] if isinstance(it, BinaryContent)]
    assert (shop / "refunds").read_text() == "7"


async def test_long_names_are_listed_short_and_distinct_and_either_name_calls_the_tool(gateway):
    names = ["x" * 60 + "_a", "x" * 60 + "_b"]
    tools = [
        Tool(name=names[0], handler=lambda: 0, risk="L0"),
        Tool(name=names[1], handler=lambda: 1, risk="L0"),
    ]
    async with gateway(*tools) as served, served.client() as client:
        listed = {it.title: it.name for it in (await client.list_tools()).tools}
        for number, name in enumerate(names):
            assert len("agent-reach" + listed[name]) < 60
            assert (await call(client, listed[name]))["data"] == (await call(client, name))["data"] == number


async def test_an_unknown_outcome_is_an_error_once_and_not_at_each_poll(gateway):
    def send():
        raise ConnectionResetError

    async with gateway(Tool(name="send", handler=send, risk="L1")) as served, served.client() as client:
        first = await client.call_tool("send")
        polling = {"task_id": first.structured_content["task_id"], "wait_seconds": 0}
        poll = await client.call_tool("reach_get_result", polling)
    assert (first.is_error, poll.is_error, poll.structured_content["status"]) == (True, False, "unknown")
