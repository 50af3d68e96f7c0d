"""No tool's schema makes a provider refuse the request, or keeps the model from a valid call."""

import json
from datetime import date
from decimal import Decimal
from typing import Annotated, Any, Literal

import jsonschema_rs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from agentreach import tool
from agentreach.models.aliases import renamed
from agentreach.models.base import ToolSpec
from agentreach.models.profiles import PROFILES
from agentreach.models.schemas import fit_schema
from agentreach.models.scripted import call
from tests.models.providers import KINDS, Provider
from tests.models.schema_rules import complaints
from tests.models.talk import Talk

STRICT = ["openai", "kimi", "gemini", "glm"]


class Line(BaseModel):
    数量: Annotated[int, Field(gt=0, multiple_of=2)]
    parts: list["Line"] = []


class Order(BaseModel):
    days: tuple[date, date]
    lines: list[Line]
    priority: Literal[1, 2] | None = None
    anything: Any = None
    tags: set[str] = set()


ODD = {
    "type": "object",
    "properties": {
        "untyped": {"type": "array"},
        "pair": {"type": "array", "items": [{"type": "string"}, {"type": "integer"}]},
        "maybe": {"type": ["array", "null"], "description": "Or nothing."},
        "ship to": {"type": "object", "properties": {"city": {"type": "string", "enum": ["", "a"]}}},
        "bill_to": {"$ref": "#/properties/ship%20to"},
        "code": {"type": "string", "$ref": "#/definitions/Code"},
        "body": {
            "type": "object",
            "description": "One of two.",
            "properties": {"note": {"type": "string"}},
            "anyOf": [{"required": ["note"], "description": "A."}, {"allOf": [{"$ref": "#/$defs/Card"}]}],
        },
    },
    "anyOf": [{"required": ["code"]}, {"required": ["body"]}],
    "definitions": {"Code": {"type": "string", "minLength": 2}},
    "$defs": {"Card": {"properties": {"last_digits": {"type": "integer"}}}},
}
VALID = [
    (Order.model_json_schema(), {"days": ["2027-01-01"] * 2, "lines": [{"数量": 2, "parts": [{"数量": 4}]}]}),
    (ODD, {"untyped": [1, "a", {}], "pair": ["a", 1], "maybe": None, "bill_to": {"city": ""}, "code": "AB"}),
    (ODD, {"body": {"last_digits": 7}, "maybe": [1]}),
]


@pytest.mark.parametrize("kind", KINDS)
async def test_every_provider_takes_ordinary_and_odd_schemas_and_sees_their_fields(kind, load):
    tools = [ToolSpec("order", "", Order.model_json_schema()), ToolSpec("odd", "", ODD)]
    with Provider(kind, "OK") as provider:
        await Talk(load(provider.settings()), tools=tools).turn()
    sent = json.dumps(provider.requests, ensure_ascii=False)
    assert all(word in sent for word in ("数量", "multipleOf", "city", "last_digits", "minLength", "note"))


@pytest.mark.parametrize("provider", STRICT)
@pytest.mark.parametrize(("schema", "arguments"), VALID)
def test_a_valid_call_fits_the_reworded_schema(provider, schema, arguments):
    jsonschema_rs.validate(fit_schema(schema, PROFILES[provider].schema_rules), arguments)


def _with_parts(part):
    keywords = {
        "type": st.sampled_from(["object", "array", "string", ["array", "null"]]),
        "properties": st.dictionaries(st.sampled_from(["a", "b", "items"]), part, max_size=2),
        "required": st.just(["a"]),
        "items": part,
        "description": st.just("About it."),
        **dict.fromkeys(("anyOf", "oneOf", "allOf", "prefixItems"), st.lists(part, min_size=1, max_size=2)),
    }
    return st.sets(st.sampled_from(sorted(keywords)), max_size=3).flatmap(
        lambda names: st.fixed_dictionaries({name: keywords[name] for name in sorted(names)})
    )


_LEAVES = [{}, {"const": 1}, {"enum": ["a", 2]}, {"type": "integer"}, {"$ref": "#"}, {"$ref": "#/$defs/A"}]
SCHEMAS = st.recursive(st.sampled_from(_LEAVES), _with_parts, max_leaves=6)


@given(SCHEMAS, SCHEMAS)
def test_any_schema_is_reworded_to_keep_each_providers_rules(field, defined):
    schema = {"type": "object", "properties": {"x": field}, "$defs": {"A": defined}}
    for provider in STRICT:
        assert list(complaints(provider, fit_schema(schema, PROFILES[provider].schema_rules))) == []


@pytest.mark.parametrize("kind", ["anthropic", "gemini", "qwen", "compatible"])
async def test_a_malformed_schema_does_not_cost_the_request(kind, load):
    fields = {"a": {"type": "string", "required": True}, "名": True, "c": {"type": "array", "prefixItems": 1}}
    schema = {"properties": fields | {"d": {"$ref": "#/properties/a", "anyOf": {}, "properties": []}}}
    with Provider(kind, "OK") as provider:
        assert (
            await Talk(load(provider.settings()), tools=[ToolSpec("odd", "", schema)]).turn()
        ).text == "OK"


def test_definitions_that_all_refer_to_each_other_stay_small():
    fields = {f"f{number}": {"$ref": f"#/$defs/D{number}"} for number in range(12)}
    defined = {f"D{number}": {"type": "object", "properties": fields} for number in range(12)}
    fitted = fit_schema({"properties": fields, "$defs": defined}, ["no_references"])
    assert len(json.dumps(fitted)) < 20_000
    assert all(field["properties"].keys() == fields.keys() for field in fitted["properties"].values())


@pytest.mark.parametrize("kind", ["anthropic", "openrouter"])
async def test_claude_calls_a_tool_with_chinese_parameters_by_aliases_that_nobody_else_sees(kind, open_reach):
    got = []

    @tool(risk="L1")
    def pay(金额: Decimal, lines: list[Line]) -> str:
        """付款"""
        got.append((金额, lines[0].数量))
        return "paid"

    def write_call(body):
        [spec] = [it for it in (it.get("function", it) for it in body["tools"]) if it["name"] == "pay"]
        schema = spec.get("input_schema") or spec["parameters"]
        amount, count = next(iter(schema["properties"])), next(iter(schema["$defs"]["Line"]["properties"]))
        assert "金额" in schema["properties"][amount]["description"]
        return call("pay", **{amount: "0.10", "lines": [{count: 2}]})

    with Provider(kind, write_call, "Finished.") as provider:
        task = await (await open_reach(provider.settings(), [pay])).run("付款")
    assert (task.status, got) == ("success", [(Decimal("0.10"), 2)])
    assert task.receipt[0].arguments.keys() == {"金额", "lines"}
    [said] = [message for message in provider.requests[-1]["messages"] if message["role"] == "assistant"]
    assert "金额" not in json.dumps(said, ensure_ascii=False)


@given(st.dictionaries(st.text('a城"\\:', max_size=3), st.text('a城"\\: ,', max_size=6)), st.booleans())
def test_only_keys_are_renamed(arguments, escaped):
    text = renamed(json.dumps([arguments], ensure_ascii=escaped), {"城": "city"})
    assert json.loads(text) == [{"city" if key == "城" else key: it for key, it in arguments.items()}]
