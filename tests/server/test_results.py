import io
import json
from urllib.parse import unquote

import openpyxl
import pytest

from agentreach import File, Tool


def rows_of(count):
    return [{"id": 2**70 + number, "区域": f'华东\n"{number}"' + "x" * 50} for number in range(count)]


async def stored(serve, value, **options):
    api = await serve(tools=[Tool(name="give", handler=lambda: value, risk="L0")], **options)
    outcome = await api.admin.call("give")
    return api.admin, f"/agent/task/{outcome['task_id']}/results/{outcome['handle']}"


async def test_a_table_comes_as_a_workbook(serve):
    client, path = await stored(serve, [{"id": 2**70, "区域": "=1+1"}])
    reply = await client.get(path, params={"format": "xlsx"})
    assert reply.headers["content-disposition"] == 'attachment; filename="r1.xlsx"'
    sheet = openpyxl.load_workbook(io.BytesIO(reply.content)).active
    assert list(sheet.values) == [("id", "区域"), (str(2**70), "=1+1")]


@pytest.mark.parametrize("count", [1, 300, 25_000])  # in the event, in a row, in a file of several chunks
async def test_a_table_comes_whole_as_json_as_lines_and_in_pages(serve, count):
    rows = rows_of(count)
    client, path = await stored(serve, rows)
    assert await client.fetch(path) == rows
    lines = await client.get(path, params={"format": "jsonl"})
    assert list(map(json.loads, lines.text.splitlines())) == rows
    paged, offset = [], 0
    while offset is not None:
        page = await client.fetch(f"{path}/rows", offset=offset, limit=count // 3 + 1)
        paged, offset = paged + page["rows"], page["next"]
    assert (paged, page["total"], list(page["columns"])) == (rows, count, ["id", "区域"])


@pytest.mark.parametrize(
    "value", [[], None, "<script>alert(1)</script>" * 9000, {"a": [1, {"b": None}]}], ids=type
)
async def test_other_results_come_as_json_attachments(serve, value):
    client, path = await stored(serve, value)
    response = await client.get(path.replace("$", ""))
    assert response.json() == value
    assert response.headers["content-disposition"] == 'attachment; filename="r1.json"'


async def test_only_a_table_has_rows(serve):
    client, path = await stored(serve, "text")
    assert "has no rows" in (await client.get(f"{path}/rows")).json()["message"]
    assert (await client.get(path + "9")).status_code == 404


@pytest.mark.parametrize("name", ["华东 订单.html", 'a"b;c.svg'])
async def test_a_file_keeps_its_name_and_is_never_shown_inline(serve, tmp_path, name):
    (source := tmp_path / "made").write_bytes(content := b"<script>alert(1)</script>" * 10_000)
    client, path = await stored(serve, File(source, name))
    response = await client.get(path)
    assert response.content == content
    assert unquote(response.headers["content-disposition"]) == f"attachment; filename*=utf-8''{name}"
    assert response.headers["content-type"] == "application/octet-stream"
    assert response.headers["x-content-type-options"] == "nosniff"
    assert (await client.get(path, headers={"Range": "bytes=1-6"})).content == b"script"


async def test_a_session_shares_its_handles_between_calls(serve):
    give = Tool(name="give", handler=lambda: [1, 2, 3], risk="L0")
    api = await serve(tools=[give, Tool(name="total", handler=lambda of: sum(of), risk="L0")])
    handle = (await api.admin.call("give", session="会话"))["handle"]
    second = await api.admin.call("total", {"of": handle}, session="会话")
    assert second["data"] == 6
    assert await api.admin.fetch(f"/agent/task/{second['task_id']}/results/{handle}") == [1, 2, 3]
