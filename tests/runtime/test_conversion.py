"""Arguments of the right value in the wrong JSON type."""

import json
from dataclasses import dataclass
from datetime import datetime, time
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentreach import Table, Tool, tool
from agentreach.core.schemas import Schema
from agentreach.testing import call
from tests.support.tasks import recorder

INTEGER, NUMBER, TEXT, TRUTH, NULL = (
    {"type": it} for it in ["integer", "number", "string", "boolean", "null"]
)
LINE = {"$ref": "#/$defs/Line"}
LONG_ID = 1234567890123456789


def record(**fields):
    return {"type": "object", "properties": fields}


def listed(items):
    return {"type": "array", "items": items}


def schema_for(parameter):
    return Schema(record(x=parameter) | {"$defs": {"Line": record(数量=INTEGER, gift=TRUTH)}}, "it")


def kind(name, value):
    return record(kind={"const": name}, value=value)


@pytest.mark.parametrize(
    ("parameter", "written", "meant"),
    [
        (INTEGER, " -10 ", -10),
        (INTEGER, "10.00", 10),
        (INTEGER, str(LONG_ID), LONG_ID),
        (NUMBER, "19.90", 19.9),
        (TRUTH, "False", False),
        (TEXT, LONG_ID, str(LONG_ID)),
        ({"enum": [1, 2]}, "2", 2),
        ({"type": ["integer", "null"]}, "null", None),
        (listed(TEXT), '["茶", 7]', ["茶", "7"]),
        (listed(LINE), ['{"数量": "2", "gift": null}'], [{"数量": 2}]),
        ({"anyOf": [LINE, NULL]}, '{"gift": "true"}', {"gift": True}),
        ({"allOf": [LINE, {"required": ["数量"]}]}, {"数量": "2"}, {"数量": 2}),
        ({"anyOf": [INTEGER, TEXT]}, "10", "10"),
        ({"prefixItems": [TEXT, INTEGER]}, ["1", "2"], ["1", 2]),
        ({"additionalProperties": INTEGER}, {"7": "1"}, {"7": 1}),
        (
            {"oneOf": [kind("a", INTEGER), kind("b", TEXT)]},
            {"kind": "a", "value": "1"},
            {"kind": "a", "value": 1},
        ),
    ],
)
def test_a_value_with_one_reading_is_converted(parameter, written, meant):
    assert repr(schema_for(parameter).converted({"x": written})) == repr({"x": meant})


@pytest.mark.parametrize(
    ("parameter", "written"),
    [
        *[(INTEGER, it) for it in ("007", "1.5", "1,000", "1_000", "ten", "true", "1e99999", True)],
        *[(NUMBER, it) for it in ("0.12345678901234567891", str(LONG_ID), "NaN", "1e999")],
        *[(TRUTH, it) for it in ("1", "yes", 1)],
        *[(TEXT, it) for it in (1.10, True, ["a"])],
        *[(listed(TEXT), it) for it in ("A", "A,B", '["A"', [None], "[" * 100_000)],
        ({"type": "string", "minLength": 1}, ""),
        ({"additionalProperties": INTEGER}, {"x": None}),
        ({"anyOf": [record(a=INTEGER, b=TEXT), record(a=TEXT, b=INTEGER)]}, {"a": "1", "b": "2"}),
    ],
    ids=lambda it: repr(it)[:30],
)
def test_a_value_with_no_sure_reading_is_left_to_be_refused(parameter, written):
    schema = schema_for(parameter)
    assert schema.converted({"x": written}) == {"x": written} and schema.problems({"x": written})


def _spelt(schema, values):
    return values.flatmap(lambda it: st.sampled_from([(schema, it, it), (schema, it, json.dumps(it))]))


def _nested(inner):
    def of_list(part):
        return listed(part[0]), [part[1]] * 2, [part[2], part[1]]

    def of_record(fields):
        schemas, meant, written = ({name: it[form] for name, it in fields.items()} for form in range(3))
        return {"anyOf": [record(**schemas), NULL]}, meant, written

    plain = inner.map(of_list) | st.dictionaries(st.text(max_size=3), inner, max_size=3).map(of_record)
    return plain | plain.map(lambda it: (it[0], it[1], json.dumps(it[2])))


CASES = st.recursive(
    _spelt(INTEGER, st.integers())
    | _spelt(NUMBER, st.floats(allow_nan=False, allow_infinity=False))
    | _spelt(TRUTH, st.booleans())
    | st.text().map(lambda it: (TEXT, it, it)),
    _nested,
    max_leaves=6,
)


@given(CASES)
def test_any_part_may_come_as_its_json_text_and_nothing_else_changes(case):
    parameter, meant, written = case
    schema, valid, given = schema_for(parameter), {"x": meant}, {"x": written}
    before = json.dumps(given)
    assert schema.converted(given) == valid and json.dumps(given) == before
    assert schema.converted(valid) is valid  # so an approval of valid arguments keeps its hash


async def test_policy_the_approval_the_audit_and_the_handler_see_the_converted_value(open_reach):
    parameters = record(skus=listed(TEXT), to=INTEGER, loud=TRUTH | {"default": False})
    set_stock, runs = recorder("set_stock", "L2", parameters=parameters, bounds={"to": {"max": 99}})
    reach = await open_reach(tools=[set_stock])
    assert "above the maximum" in (await reach.call("set_stock", {"to": "100"})).outcome.message
    task = await reach.call("set_stock", {"skus": '["A"]', "to": "10", "loud": None})
    await reach.settle(task.waits[0].id, "approve")
    (entry,) = (await reach.wait(task.id)).receipt
    assert task.waits[0].arguments == entry.arguments == runs[0] == {"skus": ["A"], "to": 10}


async def test_an_approval_is_bound_to_the_same_hash_however_the_value_is_spelt(open_reach):
    reach = await open_reach(tools=[recorder("pay", "L2", parameters=record(to=INTEGER))[0]])
    tasks = [await reach.call("pay", {"to": to}) for to in (10, "10")]
    assert tasks[0].waits[0].binding == tasks[1].waits[0].binding


async def test_what_a_reference_brings_takes_the_parameters_type(open_reach):
    found = {"total": Decimal("19.90"), "id": LONG_ID, "rate": 0.5, "many": [str(n) for n in range(5000)]}
    parameters = record(
        amount=NUMBER, ids=listed(TEXT), rate=TEXT, more=record(n=INTEGER, all=listed(INTEGER))
    )
    refund, runs = recorder("refund", "L2", parameters=parameters)
    more = {"n": "1", "all": "$r1.many"}
    script = [
        call("get"),
        call("refund", amount="$r1.total", ids='["$r1.id"]', rate="$r1.rate", more=more),
        ".",
    ]
    reach = await open_reach(script, [refund, Tool(name="get", handler=lambda: found, risk="L0")])
    task = await reach.run("Go.")
    shown, plain = task.waits[0].arguments, {"amount": 19.9, "ids": [str(LONG_ID)], "rate": "0.5"}
    assert shown.items() > plain.items() and (shown["more"]["n"], shown["more"]["all"]["items"]) == (1, 5000)
    await reach.settle(task.waits[0].id, "approve")
    await reach.wait(task.id)
    assert runs == [plain | {"more": {"n": 1, "all": list(range(5000))}}]


async def test_an_empty_cell_that_a_reference_brings_does_not_drop_a_filter(open_reach):
    delete, runs = recorder("delete", "L1", parameters=record(customer=INTEGER))
    get = Tool(name="get", handler=lambda: {"customer": ""}, risk="L0")
    reach = await open_reach([call("get"), call("delete", customer="$r1.customer"), "No."], [get, delete])
    assert (await reach.run("Go.")).receipt[1].code == "param_error" and not runs


@pytest.mark.parametrize("ids", ['["a", "b", "c"]', "$r1.ids"])
async def test_a_batch_that_came_as_text_is_split_by_its_items(open_reach, ids):
    close, runs = recorder("close", "L2", parameters=record(ids=listed(TEXT)))
    get = Tool(name="get", handler=lambda: {"ids": '["a", "b", "c"]'}, risk="L0")
    reach = await open_reach([call("get"), call("close", ids=ids)], [get, close])
    task = await reach.run("Go.")
    await reach.settle(task.waits[0].id, "approve_part", 2)
    assert (await reach.wait(task.id)).waits[0].arguments == {"ids": ["c"]}
    assert runs == [{"ids": ["a", "b"]}]


async def test_rows_may_come_as_text(open_reach):
    @tool(risk="L0")
    def count(rows: Table) -> int:
        return len(list(rows))

    reach = await open_reach(tools=[count])
    assert (await reach.call("count", {"rows": '[{"a": 1}, {"a": 2}]'})).outcome.data == 2


@dataclass
class Slot:
    day: datetime
    at: time


@pytest.mark.parametrize(
    ("day", "at", "expected"),
    [
        ("2026-03-01T09:00:00", "09:30:00", {"day": "2026-03-01T09:00:00", "at": "09:30:00"}),
        ("2026-03-01 09:00", "09:30", {"day": "2026-03-01T09:00:00", "at": "09:30:00"}),
        ("2026-03-01T09:00:00+08:00", "09:30:00Z", {"day": "2026-03-01T09:00:00+08:00", "at": "09:30:00Z"}),
        ("2026-02-30T09:00:00", "09:30", None),
        ("2026-03-01T09:00:00", "25:00", None),
        ("09:00:00", "09:30", None),
    ],
)
async def test_a_time_needs_no_offset_as_an_argument_or_in_a_result(open_reach, day, at, expected):
    @tool(risk="L0")
    def slot(day: datetime, at: time) -> Slot:
        return Slot(day, at)

    outcome = (await (await open_reach(tools=[slot])).call("slot", {"day": day, "at": at})).outcome
    assert outcome.data == expected if expected else outcome.code == "param_error"


@pytest.mark.parametrize(("amount", "status"), [("99.99", "success"), ("99.990000000000000001", "denied")])
async def test_a_decimal_that_comes_as_text_is_held_to_its_bounds_exactly(open_reach, amount, status):
    @tool(risk="L1", bounds={"amount": {"max": 99.99}})
    def refund(amount: Decimal) -> None: ...

    reach = await open_reach(tools=[refund])
    assert (await reach.call("refund", {"amount": amount})).outcome.status == status
