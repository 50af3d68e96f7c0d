import dataclasses
import datetime
import enum
import json
import sqlite3
import threading
from collections import namedtuple
from collections.abc import Iterator
from contextlib import closing
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from agentreach import (
    File,
    Table,
    Tool,
    ToolError,
    tool,
)
from agentreach.core import codec
from agentreach.core.masking import Scrubber
from agentreach.results.capture import Capture
from agentreach.results.reading import StoredResult
from agentreach.results.spool import Spool
from agentreach.store.files import Files
from agentreach.testing import call
from tests.support.tasks import offered, told


def giving(value, **contract):
    return Tool(name="get", handler=value if callable(value) else lambda: value, **{"risk": "L0"} | contract)


def orders(count):
    return ({"id": 10**20 + n, "区域": "华东华北"[n % 2 * 2 :][:2], "amount": n / 4} for n in range(count))


async def test_200000_rows_cost_the_model_4_kb_and_arrive_whole(open_reach):
    @tool(risk="L0", timeout=100)
    def get() -> Iterator[dict]:
        return orders(200_000)

    @tool(risk="L1")
    def compare(rows: Table) -> bool:
        return len(rows) == 200_000 and all(a == b for a, b in zip(rows, orders(200_000), strict=True))

    reach = await open_reach([call("get"), call("compare", rows="$r1"), "Done."], [get, compare])
    task = await reach.run("Go.")
    assert len(reach.runtime.model().requests[1].messages[-1].content.encode()) <= 4096
    assert "区域: 华东×100000,华北×100000" in told(reach)[0]["summary"]["columns"]
    summary = (await reach.runtime.store.load(task.id)).calls["c1"].outcome.summary
    assert (summary["rows"], len(summary["first_rows"])) == (200_000, 5)
    assert summary["columns"]["区域"]["counts"] == {"华东": 100_000, "华北": 100_000}
    assert summary["columns"]["amount"]["sum"] == sum(row["amount"] for row in orders(200_000))
    assert told(reach)[1]["data"] is True
    assert "fetch_more" in offered(reach, 0) and offered(reach, 0) == offered(reach, 1)


async def test_rows_may_come_from_an_async_generator_as_models_or_dataclasses(open_reach):
    class Model(BaseModel):
        n: int

    Plain = dataclasses.make_dataclass("Plain", ["n"])

    async def rows():
        for n in range(4500):
            yield Model(n=n) if n % 2 else Plain(n)

    reach = await open_reach(tools=[giving(rows)])
    result = await reach.result((await reach.call("get")).id, "$r1")
    assert result.value() == [{"n": n} for n in range(4500)]


async def test_long_integers_decimals_and_time_zones_are_kept_exactly(open_reach):
    zone = datetime.timezone(datetime.timedelta(hours=8))
    row = {"id": 2**70 + 1, "price": Decimal("0.10"), "at": datetime.datetime(2027, 1, 1, 9, tzinfo=zone)}
    reach = await open_reach(tools=[giving([row])])
    table = (await reach.result((await reach.call("get")).id, "$r1")).table()
    assert list(table) == [row]
    assert list(table.raw()) == [{"id": 2**70 + 1, "price": "0.10", "at": "2027-01-01T09:00:00+08:00"}]
    assert table.types == {"id": "integer", "price": "decimal", "at": "datetime"}


async def test_database_rows_and_named_tuples_keep_their_column_names(open_reach):
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.row_factory = sqlite3.Row
        rows = [*connection.execute("SELECT 1 AS n"), namedtuple("Line", "n")(2)]

    async def get():
        return rows

    assert (await (await open_reach(tools=[giving(get)])).call("get")).result == [{"n": 1}, {"n": 2}]


async def test_an_empty_table_keeps_its_columns(open_reach):
    reach = await open_reach(tools=[giving(Table([], ["a", "b"]))])
    task = await reach.call("get")
    assert (task.result, (await reach.result(task.id, "$r1")).table().columns) == ([], ["a", "b"])


async def test_a_generator_that_fails_half_way_leaves_no_result(open_reach):
    def rows():
        yield from orders(9000)
        raise ToolError("The cursor was closed.")

    reach = await open_reach(tools=[giving(rows)])
    task = await reach.call("get")
    assert (task.outcome.status, task.outcome.handle) == ("error", None)
    assert list(reach.runtime.store.results_folder(task.id).iterdir()) == []


async def test_long_text_shows_its_start_and_can_be_read_on_and_searched(open_reach):
    text = "日志\n" * 50_000 + "ERROR disk full\n" + "日志\n" * 10
    script = [call("get"), call("fetch_more", handle="$r1", offset=150_000, limit=5)]
    reach = await open_reach(
        [*script, call("fetch_more", handle="$r1", find="error"), "Done."], [giving(text)]
    )
    await reach.run("Go.")
    first, page, found = told(reach)
    assert first["summary"] == {"characters": len(text), "lines": 50_011, "start": text[:5000]}
    assert (page["data"]["text"], page["data"]["next_offset"]) == ("ERROR", 150_005)
    assert [(match["line"], match["offset"]) for match in found["data"]["matches"]] == [(50_001, 150_000)]


async def test_paging_reaches_every_row_once_within_the_bound(open_reach):
    reach = await open_reach(tools=[giving(list(orders(700)))])
    await reach.call("get", session="s")
    rows, offset = [], 0
    while offset is not None:
        page = (await reach.call("fetch_more", {"handle": "$r1", "offset": offset}, session="s")).result
        assert len(codec.encode(page)) < 4096
        rows, offset = rows + page["rows"], page["next_offset"]
    assert rows == list(orders(700))


async def test_a_page_is_never_taken_for_the_previous_result(open_reach):
    @tool(risk="L0")
    def count(rows: Table) -> int:
        return len(rows)

    script = [call("get"), call("fetch_more", handle="$r1"), call("count", rows="$REF_TO_PREV"), "Done."]
    reach = await open_reach(script, [giving(list(orders(700))), count])
    await reach.run("Go.")
    assert told(reach)[2]["data"] == 700


async def test_nested_json_keeps_its_shape_in_the_summary(open_reach):
    reach = await open_reach(tools=[giving({"next": "p2", "data": {"items": list(orders(900))}})])
    summary = (await reach.call("get")).outcome.summary
    assert summary["next"] == "p2"
    assert summary["data"]["items"] == [*orders(5), "…(900 items in all)"]


@pytest.mark.parametrize(
    ("contract", "rows", "has_data", "summary_keys"),
    [
        ({}, 3, True, None),
        ({"result_policy": "decision"}, 150, True, {"rows", "columns", "first_rows"}),
        ({"result_policy": "decision"}, 900, False, {"rows", "columns", "first_rows"}),
        ({"result_policy": "process"}, 3, False, {"rows", "columns", "first_rows"}),
        ({"result_policy": "large"}, 3, False, {"kind", "bytes", "rows", "columns"}),
        ({"summarise": lambda result: {"count": len(result)}}, 3, False, {"count"}),
    ],
)
async def test_the_result_policy_decides_what_is_shown_and_all_stays_reachable(
    open_reach, contract, rows, has_data, summary_keys
):
    reach = await open_reach(tools=[giving(list(orders(rows)), **contract)])
    task = await reach.call("get")
    assert (task.outcome.data is not None, task.outcome.summary and set(task.outcome.summary)) == (
        has_data,
        summary_keys,
    )
    assert (await reach.result(task.id, "$r1")).value() == list(orders(rows))


async def test_a_file_is_kept_as_it_was_and_goes_to_the_next_tool_by_handle(open_reach, tmp_path):
    report = tmp_path / "报表.png"
    report.write_bytes(b"\x89PNG first")

    @tool(risk="L0")
    def attach(files: list[File]) -> list[str]:
        return [f"{file.name} {file.read_bytes()[5:].decode()}" for file in files]

    reach = await open_reach(tools=[giving(File(report, facts={"pages": 1})), attach])
    about = (await reach.call("get", session="s")).result
    report.write_bytes(b"\x89PNG other")
    assert (about["file"], about["type"], about["bytes"], about["pages"]) == ("报表.png", "image/png", 10, 1)
    assert (await reach.call("attach", {"files": ["$r1"]}, session="s")).result == ["报表.png first"]
    assert (await reach.call("attach", {"files": [str(report)]})).outcome.code == "path_denied"


@pytest.mark.parametrize(
    "value", [{"n": "one"}, [{"n": 1}] * 3000 + [{"n": "x"}], object()], ids=["field", "row", "object"]
)
@pytest.mark.parametrize(("risk", "status"), [("L0", "error"), ("L1", "success")])
async def test_a_result_that_breaks_its_schema_fails_a_read_but_never_hides_a_write(
    open_reach, value, risk, status
):
    row = {"properties": {"n": {"type": "integer"}}}
    reach = await open_reach(tools=[giving(value, risk=risk, returns=row | {"items": row})])
    outcome = (await reach.call("get")).outcome
    assert outcome.status == status
    assert outcome.code in ("invalid_result", "result_lost")


scalars = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
)
texts = st.builds(str.__mul__, st.text(min_size=1, max_size=4), st.sampled_from([1, 300, 9000]))
values = st.recursive(
    scalars | texts, lambda inner: st.lists(inner) | st.dictionaries(texts, inner), max_leaves=12
)
rows = st.dictionaries(texts, values, max_size=4) | st.builds(
    lambda v: {f"c{n}": v for n in range(150)}, scalars
)
tables = st.builds(list.__mul__, st.lists(rows, min_size=1, max_size=3), st.sampled_from([1, 20]))


@given(values | tables, st.sampled_from(["auto", "decision", "process", "large"]))
def test_any_result_is_stored_whole_and_shown_within_the_bounds(tmp_path_factory, value, policy):
    folder = tmp_path_factory.getbasetemp() / "results"
    spool = Spool(Files(folder.parent), folder.name, "c1")
    kept = Capture(giving(None, result_policy=policy), Scrubber(), spool, threading.Event()).take(value)
    path = folder / kept.stored.file if kept.stored.file else None
    assert StoredResult("$r1", kept.stored, kept.data, kept.body, path).value() == json.loads(
        json.dumps(value)
    )
    assert len(codec.encode([kept.data, kept.summary])) < 15_600
    if kept.stored.kind == "table":
        assert len(codec.encode(kept.summary)) <= 3300
    if path:
        path.unlink()


async def test_a_summary_describes_the_values_as_they_are_stored(open_reach):
    import numpy

    paid = enum.Enum("Status", {"PAID": "paid"}).PAID
    rows = [{"status": paid, "units": numpy.int64(units)} for units in range(9, 1009)]
    task = await (await open_reach(tools=[Tool(name="rows", handler=lambda: rows, risk="L0")])).call("rows")
    status, units = task.outcome.summary["columns"].values()
    assert (status["counts"], units["type"], units["min"], units["max"]) == (
        {"paid": 1000},
        "integer",
        9,
        1008,
    )


async def test_a_summary_of_a_table_keeps_each_value_and_its_type(open_reach):
    rows = [
        {"电话": f"138{n:08}", "code": "12"[n % 2], "备注": ["", "a,b"][n % 2], "either": [7, "7"][n % 2]}
        for n in range(1000)
    ]
    reach = await open_reach([call("get"), "Done."], [giving(rows)])
    await reach.run("Go.")
    summary = told(reach)[0]["summary"]
    assert summary["columns"] == [
        "电话: text,13800000000 to 13800000999",
        "code: text,1×500,2×500",
        '备注: ""×500,"a,b"×500',
        "either: mixed",
    ]
    assert summary["first_rows"][:2] == ["13800000000|1||7", '13800000001|2|a,b|"7"']


@pytest.mark.parametrize(("path", "table"), [("$r1.订单[1].id", "r1.订单"), ("$r1[1].id", "r1")])
async def test_json_that_a_tool_returns_as_text_can_be_referred_to_and_queried(open_reach, path, table):
    @tool(risk="L0")
    def echo(id: int) -> int:
        return id

    rows = [{"id": 4}, {"id": 5}]
    text = json.dumps(rows if table == "r1" else {"订单": rows})
    total = call("query_result", sql=f"SELECT sum(id) AS total FROM {table}")
    reach = await open_reach([call("get"), call("echo", id=path), total, "Done."], [giving(text), echo])
    await reach.run("Go.")
    assert [result["data"] for result in told(reach)] == [text, 5, [{"total": 9}]]


@pytest.mark.parametrize("step", [call("wait", seconds=0.01), call("get", unknown=1), call("no_such_tool")])
async def test_an_answer_is_checked_beside_a_message_of_the_runtime(open_reach, step):
    reach = await open_reach([step, call("get"), "共有 5,812 件。"], [giving({"count": 5812})])
    task = await reach.run("有多少？")
    assert (task.status, task.result, task.error) == ("success", "共有 5,812 件。", None)


async def test_a_search_of_a_list_does_not_give_its_length_as_the_number_of_matches(open_reach):
    rows = [{"id": number, "city": "成都" if number == 7 else "上海"} for number in range(5000)]
    script = [call("get"), call("fetch_more", handle="$r1", find="成都"), "Done."]
    reach = await open_reach(script, [giving(rows)])
    await reach.run("Go.")
    page = told(reach)[-1]["data"]
    assert (page["searched"], len(page["rows"]), "total" in page) == (5000, 1, False)
