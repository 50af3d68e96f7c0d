import asyncio
import base64
import json

import jsonschema_rs
import mcp_types as types
import pytest
from mcp import MCPError

from agentreach import Table, Tool, ToolContext, ToolError, tool
from agentreach.server.mcp import files
from agentreach.toolkit.files import File
from tests.gateway.serving import LEGACY, call
from tests.support.tasks import recorder, until


@tool(risk="L0")
def orders(count: int = 3) -> list[dict]:
    """List orders."""
    return [{"id": number, "区域": "华东"} for number in range(count)]


@tool(risk="L0")
def measure(rows: Table, ids: list[int], first: int) -> list[int]:
    """Count what is given."""
    return [len(rows), len(ids), first]


def many(count):
    return [
        Tool(name=f"tool_{n:03}", description=f"Reads topic{n}.", handler=lambda n=n: n, risk="L0")
        for n in range(count)
    ]


async def listed(client):
    page = await client.list_tools()
    tools = list(page.tools)
    while page.next_cursor is not None:
        page = await client.list_tools(cursor=page.next_cursor)
        tools += page.tools
    return {item.name: item for item in tools}


async def test_a_call_is_journalled_as_its_principals(gateway):
    async with gateway(orders) as served, served.client("buyer") as client:
        result = await client.call_tool("orders", {"count": 1})
        (entry,) = [entry async for entry in served.reach.audit()]
    assert not result.is_error
    assert json.loads(result.content[0].text) == result.structured_content
    assert result.structured_content["data"] == [{"id": 0, "区域": "华东"}]
    assert (entry.tool, entry.asked_by, entry.status) == ("orders", "buyer", "success")


async def test_a_client_that_sends_its_arguments_as_strings_is_understood(gateway):
    async with gateway(measure) as served, served.client() as client:
        assert (await call(client, "measure", rows="[{}]", ids="[1,2]", first="5"))["data"] == [1, 2, 5]


async def test_a_large_result_is_a_summary_whose_handle_passes_the_listed_schema_and_works(gateway):
    async with gateway(orders, measure) as served, served.client() as client:
        result = await client.call_tool("orders", {"count": 20_000})
        assert len(result.content[0].text.encode()) < 4500
        assert result.structured_content["handle"] == "$r1"
        arguments = {"rows": "$r1", "ids": "$r1[*].id", "first": "$r1[7].id"}
        schema = (await listed(client))["measure"].input_schema
        assert jsonschema_rs.is_valid(schema, arguments)
        assert not jsonschema_rs.is_valid(schema, arguments | {"first": "seven"})
        assert (await call(client, "measure", **arguments))["data"] == [20_000, 20_000, 7]
        page = await call(client, "fetch_more", handle="$r1", offset=19_999)
        assert page["data"]["rows"] == [{"id": 19_999, "区域": "华东"}]
        assert (await call(client, "query_result", sql="SELECT max(id) AS n FROM $r1"))["data"] == [
            {"n": 19_999}
        ]


async def test_handles_outlive_a_connection_and_stay_with_their_principal_and_session(gateway):
    async with gateway(orders, principals={"ops": ["admin"]}) as served:
        async with served.client("buyer") as client:
            task_id = (await call(client, "orders"))["task_id"]
        async with served.client("buyer") as client:
            assert (await call(client, "fetch_more", handle="$r1"))["status"] == "success"
        for who, query in [("ops", ""), ("buyer", "?session=另一个")]:
            async with served.client(who, query=query) as client:
                assert (await call(client, "fetch_more", handle="$r1"))["code"] == "unknown_handle"
                assert (await call(client, "reach_get_result", task_id=task_id))["code"] == "not_found"


async def test_prerequisites_and_the_outside_text_mark_carry_from_call_to_call(gateway):
    browse, _ = recorder("browse", "L0", outside_text=True)
    send, sent = recorder(requires=["orders"])
    async with gateway(orders, browse, send) as served, served.client() as client:
        assert (await call(client, "send", to="a"))["code"] == "prerequisite_missing"
        await call(client, "orders")
        assert (await call(client, "send", to="a"))["status"] == "success"
        await call(client, "browse")
        told = await call(client, "send", to="b")
    assert (told["status"], told["code"]) == ("waiting", "outside_text")
    assert sent == [{"to": "a"}]


async def test_only_what_the_principal_may_use_is_listed_or_known(gateway):
    pay, paid = recorder("pay", roles=["finance"])
    off, _ = recorder("off", enabled=False)
    async with gateway(orders, pay, off, principals={"clerk": ["finance"]}) as served:
        async with served.client("buyer") as client:
            assert (await listed(client)).keys() == {
                "query_result",
                "orders",
                "fetch_more",
                "reach_get_result",
            }
            for name in ("pay", "off", "remember", "request_access", "nothing"):
                with pytest.raises(MCPError, match=f'No tool named "{name}"'):
                    await client.call_tool(name)
            assert (await call(client, "reach_call_tool", name="pay", arguments={}))["code"] == "not_found"
        async with served.client("clerk") as client:
            assert {"pay", "reach_get_result", "reach_repeat_call"} < (await listed(client)).keys()
    assert paid == []


async def test_annotations_follow_the_contract_and_any_name_can_be_called(gateway):
    tools = [orders, recorder("发邮件")[0], recorder("put", idempotent=True)[0], recorder("drop", "L2")[0]]
    async with gateway(*tools) as served, served.client() as client:
        found = {item.title or item.name: item for item in (await listed(client)).values()}
        assert (await call(client, found["发邮件"].name))["status"] == "success"
    hints = {
        name: (it.read_only_hint, it.destructive_hint, it.idempotent_hint)
        for name in ("orders", "发邮件", "put", "drop")
        if (it := found[name].annotations)
    }
    assert found["发邮件"].name.isascii()
    assert hints == {
        "orders": (True, False, True),
        "发邮件": (False, False, False),
        "put": (False, False, True),
        "drop": (False, True, False),
    }


async def test_very_many_tools_are_searched_or_listed_page_by_page(gateway):
    async with gateway(*many(450)) as served:
        async with served.client() as client:
            assert (await listed(client)).keys() == {
                "query_result",
                "find_tools",
                "reach_call_tool",
                "reach_get_result",
                "fetch_more",
            }
            name = next(iter((await call(client, "find_tools", query="topic321"))["data"]))
            assert (await call(client, "reach_call_tool", name=name, arguments="{}"))["data"] == 321
        async with served.client(query="?tools=all") as client:
            assert len((await client.list_tools()).tools) < 450
            names = list(await listed(client))
            assert [name for name in names if name.startswith("tool_")] == [item.name for item in many(450)]
            assert "find_tools" in names
            with pytest.raises(MCPError, match="cursor"):
                await client.list_tools(cursor="17")


async def test_a_client_hears_that_the_tools_have_changed(gateway, era):
    heard = []

    async def on_message(message):
        heard.append(message)

    async def change_until_heard(manager):
        while True:  # a handshake client opens its stream in its own time
            await manager.enable("orders")
            await manager.disable("orders")
            await asyncio.sleep(0.1)

    async with gateway(orders) as served, served.client(message_handler=on_message) as client:
        changing = asyncio.create_task(change_until_heard(served.reach.registry))
        if era == LEGACY:
            assert client.server_capabilities.tools.list_changed
            await until(lambda: any(isinstance(m, types.ToolListChangedNotification) for m in heard))
        else:
            async with client.listen(tools_list_changed=True) as changes:
                assert type(await anext(changes)).__name__ == "ToolsListChanged"
        changing.cancel()
        await served.reach.registry.disable("orders")
        assert "orders" not in await listed(client)


async def test_failures_are_results_that_name_the_cause(gateway):
    @tool(risk="L0")
    def stock() -> int:
        raise ToolError("仓库已关闭", code="closed")

    async with gateway(orders, stock) as served, served.client() as client:
        failed, wrong = await client.call_tool("stock"), await client.call_tool("orders", {"count": "many"})
        own = await call(client, "reach_get_result", task="x")
    assert failed.is_error
    assert (failed.structured_content["code"], failed.structured_content["message"]) == (
        "closed",
        "仓库已关闭",
    )
    assert wrong.is_error
    assert "count" in wrong.structured_content["message"]
    assert own["code"] == "param_error"


async def test_progress_arrives_in_order_while_the_call_runs(gateway):
    heard, has_heard = [], asyncio.Event()

    @tool(risk="L0")
    async def export(context: ToolContext) -> str:
        context.progress("一半")
        await has_heard.wait()
        context.progress("完成")
        await asyncio.sleep(0)
        return "ok"

    async def on_progress(progress, total, message):
        heard.append((progress, message))
        has_heard.set()

    async with gateway(export) as served, served.client() as client:
        assert not (await client.call_tool("export", progress_callback=on_progress)).is_error
        await until(lambda: len(heard) == 2)
    assert [message for _, message in sorted(heard)] == ["一半", "完成"]


async def test_an_image_that_is_read_comes_as_an_image(gateway, tmp_path):
    png = b"\x89PNG\r\n\x1a\n"
    (tmp_path / "photo.png").write_bytes(png)
    connectors = {"docs": {"type": "files", "folders": [tmp_path]}}
    async with gateway(connectors=connectors) as served, served.client() as client:
        image = (await client.call_tool("read_file", {"path": "photo.png"})).content[1]
        assert (image.type, base64.b64decode(image.data)) == ("image", png)


async def test_files_come_as_content_or_as_links_that_only_their_session_reads(
    gateway, tmp_path, monkeypatch
):
    contents = {"说明.txt": "你好".encode(), "chart.png": b"\x89PNG", "订单 1.xlsx": bytes(range(256)) * 400}

    @tool(risk="L0")
    def make(name: str) -> File:
        (tmp_path / name).write_bytes(contents[name])
        return File(tmp_path / name)

    async with gateway(make) as served, served.client() as client:
        note, chart, book = [(await client.call_tool("make", {"name": name})).content for name in contents]
        assert note[1].resource.text == "你好"
        assert (chart[1].type, base64.b64decode(chart[1].data)) == ("image", b"\x89PNG")
        (link,) = book[1:]
        assert (link.type, link.name) == ("resource_link", "订单 1.xlsx")
        (read,) = (await client.read_resource(link.uri)).contents
        assert base64.b64decode(read.blob) == contents["订单 1.xlsx"]
        async with served.client("ops") as other:
            for uri in (link.uri, "file:///reach.toml"):
                with pytest.raises(MCPError):
                    await other.read_resource(uri)
        monkeypatch.setattr(files, "MAX_READ_BYTES", 1000)
        with pytest.raises(MCPError, match=r"Pass \$r3 to a tool"):
            await client.read_resource(link.uri)
