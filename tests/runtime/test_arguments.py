import datetime
import enum
from typing import Annotated, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import AfterValidator, BaseModel, Field

from agentreach import (
    ConfigError,
    Table,
    Tool,
    ToolContext,
    ToolError,
    tool,
)
from agentreach.core.messages import RawCall, Reply
from agentreach.results import references
from agentreach.testing import call
from tests.support.tasks import recorder, told


class Line(BaseModel):
    sku: str
    quantity: int = Field(gt=0)


class Speed(enum.Enum):
    FAST = "fast"


@tool(risk="L0")
def quote(
    lines: list[Line],
    context: ToolContext,
    json: Literal["a", "b"] = "a",
    day: datetime.date | None = None,
    speed: Speed = Speed.FAST,
    discount: Annotated[float, Field(le=0.5)] = 0,
) -> str:
    """Price an order.

    Args:
        lines: 订单行
    """
    return repr((lines[0].quantity, day, speed))


def test_the_schema_comes_from_hints_and_docstring_without_the_context():
    assert quote.description == "Price an order."
    assert list(quote.parameters["properties"]) == ["lines", "json", "day", "speed", "discount"]
    assert quote.parameters["properties"]["lines"]["description"] == "订单行"
    assert (quote.parameters["required"], quote.returns) == (["lines"], {"type": "string"})


def test_a_tool_with_no_declared_risk_is_sensitive():
    assert tool(lambda: None, name="x").risk == Tool(name="y", handler=print).risk == "L2"


@pytest.mark.parametrize(
    ("contract", "message"),
    [
        ({"risk": "low"}, '"L0"'),
        ({"timout": 3}, 'Did you mean "timeout"'),
        ({"rate": "fast"}, "10/s"),
        ({"roles": "finance"}, "lists"),
        ({"cache_seconds": 5}, "only reads"),
        ({"bounds": {"amont": {"max": 1}}}, 'Did you mean "amount"'),
        ({"bounds": {"amount": {"most": 1}}}, "min, max and allow"),
    ],
)
def test_a_wrong_contract_says_how_to_fix_it(contract, message):
    def pay(amount: int): ...

    with pytest.raises(ConfigError, match=message):
        tool(pay, **contract)


async def test_the_handler_gets_the_types_that_it_names(open_reach):
    reach = await open_reach(tools=[quote])
    task = await reach.call("quote", {"lines": [{"sku": "a", "quantity": 2}], "day": "2027-01-02"})
    assert task.result == repr((2, datetime.date(2027, 1, 2), Speed.FAST))


LINES = '"lines": [{"sku": "a", "quantity": 1}]'


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("", "lines: is required"),
        (
            '{"lines": [{"sku": "a", "quantity": 0}]}',
            "lines[0].quantity: 0 is less than or equal to the minimum",
        ),
        ('{"lines": [{"sku": "a", "quantity": "两"}]}', 'lines[0].quantity: "两" is not of type "integer"'),
        (f'{{{LINES}, "json": "c"}}', 'json: must be one of ["a","b"]'),
        (f'{{{LINES}, "day": "2027-02-30"}}', 'day: "2027-02-30" is not a "date"'),
        (f'{{{LINES}, "context": 1}}', "context: is not a known field; the fields are lines, json"),
        ('{"lines": [{"sku', "not valid JSON"),
        ("[1]", "must be a JSON object"),
        ('{"lines": ' + "[" * 100 + "]" * 100 + "}", "nested more than 64 deep"),
        pytest.param("[" * 100_000, "not valid JSON", id="very deep"),
    ],
)
async def test_bad_arguments_never_reach_the_handler(open_reach, arguments, reason):
    reach = await open_reach([RawCall("1", "quote", arguments), "I cannot."], [quote])
    task = await reach.run("Go.")
    assert (task.receipt[0].code, task.receipt[0].attempts) == ("param_error", 0)
    assert reason in told(reach)[0]["message"]


async def test_an_argument_that_a_loose_schema_lets_through_is_not_silently_dropped(open_reach):
    schema = {"type": "object", "properties": {"host": {"type": "string"}}}
    ping = Tool(name="ping", parameters=schema, handler=lambda host: host, risk="L0")
    reach = await open_reach(tools=[ping])
    assert (await reach.call("ping", {"host": "a"})).result == "a"
    assert (
        "dry: is not a known field" in (await reach.call("ping", {"host": "a", "dry": True})).outcome.message
    )


async def test_a_schema_that_refers_to_the_network_is_refused(open_reach):
    schema = {"type": "object", "properties": {"a": {"$ref": "http://127.0.0.1:9/a.json"}}}
    remote, runs = recorder(risk="L0", parameters=schema)
    outcome = (await (await open_reach(tools=[remote])).call("send", {"a": 1})).outcome
    assert (outcome.code, runs) == ("setup_error", [])


@tool(risk="L0")
def find() -> dict:
    return {"items": [{"id": 10**30, "note": "$r1"}], "订单": {"编号": "A1"}}


async def test_references_carry_data_from_tool_to_tool(open_reach):
    send, runs = recorder()
    arguments = {
        "id": "$r1.items[0].id",
        "deep": [{"no": "$REF_TO_PREV.订单.编号"}],
        "text": "$$r1",
        "price": "$5",
    }
    await (await open_reach([call("find"), call("send", **arguments), "Done."], [find, send])).run("Go.")
    assert runs == [{"id": 10**30, "deep": [{"no": "A1"}], "text": "$r1", "price": "$5"}]


async def test_data_that_looks_like_a_reference_stays_data(open_reach):
    send, runs = recorder()
    await (await open_reach([call("find"), call("send", items="$r1.items"), "Done."], [find, send])).run(
        "Go."
    )
    assert runs[0]["items"][0]["note"] == "$r1"


@pytest.mark.parametrize(
    ("reference", "reason"),
    [("$r7", "Recent ones are $r1"), ("$r1.item", "has the fields items, 订单"), ("$r1[", "is not a path")],
)
async def test_a_wrong_reference_says_what_there_is(open_reach, reference, reason):
    send, runs = recorder()
    reach = await open_reach([call("find"), call("send", to=reference), "I cannot."], [find, send])
    await reach.run("Go.")
    assert reason in told(reach)[1]["message"]
    assert runs == []


async def test_the_previous_result_is_never_an_older_one_when_the_call_before_failed(open_reach):
    send, runs = recorder()
    script = [call("find"), [call("find", wrong=1), call("send", rows="$REF_TO_PREV")], "I cannot."]
    task = await (await open_reach(script, [find, send])).run("Go.")
    assert (task.receipt[2].code, runs) == ("unknown_handle", [])


async def test_a_read_waits_for_the_read_of_its_turn_that_it_refers_to(open_reach):
    echo, runs = recorder("echo", "L0")
    await (await open_reach([[call("find"), call("echo", it="$r1.订单.编号")], "Done."], [find, echo])).run(
        "Go."
    )
    assert runs == [{"it": "A1"}]


async def test_a_table_argument_takes_a_handle_a_path_or_rows(open_reach):
    @tool(risk="L0")
    def count(rows: Table) -> list:
        return [len(rows), rows.columns]

    reach = await open_reach(tools=[find, count])
    await reach.call("find", session="s")
    assert (await reach.call("count", {"rows": "$r1.items"}, session="s")).result == [1, ["id", "note"]]
    assert (await reach.call("count", {"rows": [{"a": 1}, {"b": 2}]})).result == [2, ["a", "b"]]
    assert "is not a table" in (await reach.call("count", {"rows": "$r1"}, session="s")).outcome.message


async def test_a_handle_belongs_to_its_session_and_principal(open_reach):
    echo, _ = recorder("echo", "L0")
    reach = await open_reach(tools=[find, echo])
    await reach.call("find", session="s", principal="buyer")
    for who, found in [
        ({"session": "s", "principal": "buyer"}, True),
        ({"session": "s"}, False),
        ({"principal": "buyer"}, False),
    ]:
        assert (await reach.call("echo", {"it": "$r1"}, **who)).outcome.succeeded is found


async def test_a_tool_called_before_its_prerequisite_says_what_to_call_first(open_reach):
    adjust, runs = recorder("adjust_ads", requires=["find"])
    reach = await open_reach([call("adjust_ads"), call("find"), call("adjust_ads"), "Done."], [find, adjust])
    await reach.run("Go.")
    assert told(reach)[0]["message"].startswith("Call find first")
    assert runs == [{}]


@given(st.text(alphabet="$r1REF_TO_PV.[]0a订 \n", max_size=16) | st.text())
def test_any_text_can_be_passed_as_itself(text):
    escaped = references.escape(text)
    assert references.parse(escaped) is None
    assert references.unescape(escaped) == text


@given(st.text(alphabet=".[]*|:?@&!()`'\"{},-=<0a订 ", max_size=20))
def test_any_path_gives_a_value_or_a_coded_error(path):
    try:
        assert references.follow(references.Reference("$r1", path), {"a": [{"订": 1}, 2]}) is not None
    except ToolError as error:
        assert error.code == "param_error"


async def test_a_hook_or_handler_that_changes_its_arguments_changes_only_its_own_copy(open_reach):
    seen = []

    async def ship(order):
        seen.append(order.pop("id"))
        if len(seen) == 1:
            raise ConnectionResetError

    shipping = Tool(
        name="ship", handler=ship, risk="L1", idempotent=True, affects=lambda order: order.pop("count")
    )
    task = await (await open_reach(tools=[shipping])).call("ship", {"order": {"id": 7, "count": 1}})
    assert (task.status, seen, task.receipt[0].arguments) == (
        "success",
        [7, 7],
        {"order": {"id": 7, "count": 1}},
    )


async def test_a_validator_that_raises_anything_refuses_the_call_and_the_task_goes_on(open_reach):
    @tool(risk="L0")
    def stock(region: Annotated[str, AfterValidator(lambda name: {"east": "E"}[name])]) -> str:
        return region

    reach = await open_reach([call("stock", region="mars"), "No such region."], [stock])
    task = await reach.run("Go.")
    assert (task.status, told(reach)[0]["code"]) == ("success", "param_error")


@pytest.mark.parametrize("written", ["", "{}"])
async def test_a_call_cut_off_before_its_arguments_does_not_run_on_defaults(open_reach, written):
    send, runs = recorder()
    cut = Reply(calls=(call("send", to="ops"), RawCall("", "send", written)), stop="length")
    reach = await open_reach([cut, "Finished."], [send])
    await reach.run("Go.")
    assert (runs, told(reach)[1]["code"]) == ([{"to": "ops"}], "param_error")


async def test_a_list_of_tables_takes_a_handle_for_each(open_reach):
    @tool(risk="L0")
    def sizes(sheets: list[Table]) -> list[int]:
        return [len(sheet) for sheet in sheets]

    rows = Tool(name="rows", handler=lambda: [{"id": 1}, {"id": 2}], risk="L0")
    reach = await open_reach(
        [call("rows"), call("sizes", sheets=["$r1", [{"id": 3}]]), "Finished."], [rows, sizes]
    )
    await reach.run("Go.")
    assert told(reach)[1].get("data") == [2, 1]
