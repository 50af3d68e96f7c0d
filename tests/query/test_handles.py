"""Which words of a query are tables, and what a model is told when it errs."""

import json

from hypothesis import given
from hypothesis import strategies as st

from agentreach import Table, tool
from agentreach.results import query_names
from agentreach.testing import call
from tests.support.tasks import offered, told

ORDERS = [{"id": n, "区域": "华东" if n % 4 else "华北", "amount": n} for n in range(20_000)]


async def test_a_model_totals_rows_that_it_never_sees_and_passes_the_result_on(open_reach):
    archived = []

    @tool(risk="L0")
    def orders() -> list[dict]:
        return ORDERS

    @tool(risk="L1")
    def archive(rows: list[dict]) -> str:
        archived.extend(rows)
        return "ok"

    sql = "SELECT 区域, sum(amount) AS total FROM $r1 GROUP BY 1 ORDER BY 2"
    script = [call("orders"), call("query_result", sql=sql), call("archive", rows="$r2"), "华北: 49,990,000"]
    reach = await open_reach(script, [orders, archive])
    task = await reach.run("Total the orders by region")
    assert (task.status, task.unverified) == ("success", [])
    assert archived == [{"区域": "华北", "total": 49_990_000}, {"区域": "华东", "total": 150_000_000}]
    assert told(reach)[1]["handle"] == "$r2"
    assert "query_result" in offered(reach, 0) and offered(reach, 0) == offered(reach, 1)
    spec = next(spec for spec in reach.runtime.model().requests[1].tools if spec.name == "query_result")
    assert len(spec.description + json.dumps(spec.parameters)) < 140


async def test_handles_are_tables_however_written_but_never_inside_text(desk):
    await desk.store([{"id": 1, "r9": "$r2"}], [{"id": 1, "team": "ops"}])
    sql = """SELECT $r1.r9, R2.team, 'it''s $r1' AS a, $$ $r2 $$ AS b, e'\\' $r1' AS c -- the model's $r7
             FROM "$r1" JOIN r2 USING (id) JOIN $r2 r8 USING (id) /* $r5 */ WHERE r9 = '$r2';"""
    assert await desk.rows(sql) == [{"r9": "$r2", "team": "ops", "a": "it's $r1", "b": " $r2 ", "c": "' $r1"}]


async def test_a_sequence_queries_the_step_before(desk):
    await desk.store([{"n": 1}, {"n": 2}])
    steps = [("give", {}), ("query_result", {"sql": "SELECT sum(n) AS total FROM $REF_TO_PREV"})]
    task = await desk.reach.run_sequence(
        [{"action": "call_tool", "tool_name": name, "parameters": given} for name, given in steps]
    )
    assert task.result == [{"total": 3}]


async def test_a_saved_task_queries_the_same_results_when_it_runs_again(open_reach):
    @tool(risk="L0")
    def sales(year: int) -> list[dict]:
        return [{"year": year, "note": "r2"}]

    sql = "SELECT r2.year FROM r2 WHERE note = 'r2'"
    script = [*(call("sales", year=year) for year in (2025, 2026)), call("query_result", sql=sql), "Done."]
    reach = await open_reach(script, [sales])
    await reach.call("sales", {"year": 2024}, session="desk")  # which takes $r1
    await reach.save_sequence((await reach.run("Which year?", session="desk")).id, "year")
    assert told(reach)[-1]["data"] == [{"year": 2025}]
    assert (await reach.run_sequence("year")).result == [{"year": 2025}]


async def test_a_path_into_a_json_result_is_a_table(desk):
    orders = [{"id": 2**63, "lines": [{"qty": 2}, {"qty": 3}]}, {"id": 1, "lines": [{"qty": 4}]}]
    await desk.store({"status": 200, "body": {"订单": orders}})
    sql = "SELECT max($r1.body.订单.id) a, (SELECT sum(qty) FROM r1.body.订单[].lines[]) b FROM $r1.body.订单"
    assert await desk.rows(sql) == [{"a": 2**63, "b": 9}]
    for table in ("r1", "r1.items"):
        assert "Use r1.body.订单." in await desk.refusal(f"FROM {table}", "unknown_handle")


async def test_what_is_no_table_is_named_with_the_next_move(desk):
    await desk.store("a long text")
    assert "fetch_more" in await desk.refusal("FROM r1", "unknown_handle")
    assert '"$r7"' in await desk.refusal("FROM $r7", "unknown_handle")
    assert "FROM r1" in await desk.refusal("FROM orders", "unknown_handle")


async def test_the_results_of_another_session_or_user_are_out_of_reach(desk):
    await desk.store([{"salary": 1}])
    await desk.refusal("FROM r1", "unknown_handle", session="other")
    await desk.refusal("FROM r1", "unknown_handle", principal="buyer")


async def test_an_error_lists_the_columns(desk):
    await desk.store([{"区域": "华东", "unit price": 1.5, "order": 1}])
    for sql in ("SELECT price FROM r1", "SELECT order FROM r1", "SELECT 区域::INT FROM r1"):
        assert 'r1(区域 VARCHAR, "unit price" DOUBLE, order BIGINT)' in await desk.refusal(sql, "bad_query")


async def test_an_error_on_a_wide_table_lists_the_nearest_columns_first(desk):
    await desk.store([{f"field_{n}": "x" for n in range(1000)} | {"revenue": 1}])
    message = await desk.refusal("SELECT revenu FROM r1", "bad_query")
    assert "r1(revenue BIGINT, field_0" in message and message.endswith("DESCRIBE r1 lists all.")
    assert len(await desk.rows("DESCRIBE r1")) == 1001


PIECES = st.lists(
    st.sampled_from(["r1", "$r2", " ", "'", '"', "--", "/*", "*/", "$$", "\n", ".", "e", "\\", "订"])
)


@given(PIECES)
def test_a_string_literal_is_never_rewritten(pieces):
    literal = "'" + "".join(pieces).replace("'", "''") + "'"
    rewritten = query_names.with_tables(f"SELECT {literal} FROM $r3", {})
    assert query_names.with_aliases(rewritten, {"r1": "x", "": "y"}) == f'SELECT {literal} FROM "r3"'


@given(st.lists(st.sampled_from(["a", "A", "a_2", "a_3", "a_2_2", ""])))
def test_output_names_are_distinct_and_the_first_of_each_is_kept(names):
    made = Table.distinct(names)
    assert len(set(made)) == len(names)
    assert all(made[names.index(name)] == name for name in names)
