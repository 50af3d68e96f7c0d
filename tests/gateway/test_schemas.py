import copy

import jsonschema_rs
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from agentreach import tool
from agentreach.server.mcp.catalogue import with_handles

names = st.sampled_from(["a", "b", "type", "properties", "description"])
leaves = st.sampled_from(
    [
        True,
        {},
        {"type": "string"},
        {"type": "string", "maxLength": 2, "description": "短"},
        {"type": "integer", "default": 1},
        {"enum": ["x", 1]},
        {"type": ["integer", "null"]},
    ]
)


def objects(inner):
    return st.dictionaries(names, inner, max_size=3).map(lambda it: {"type": "object", "properties": it})


schemas = st.recursive(
    leaves,
    lambda inner: (
        objects(inner)
        | inner.map(lambda it: {"type": "array", "items": it})
        | st.lists(inner, min_size=1, max_size=2).map(lambda it: {"anyOf": it})
    ),
    max_leaves=6,
)
values = st.recursive(
    st.sampled_from([None, 1, "x", "long text"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names, inner, max_size=2),
    max_leaves=5,
)


@given(objects(schemas), st.dictionaries(names, values, max_size=3))
def test_a_listed_schema_takes_handles_and_otherwise_exactly_what_it_took(schema, arguments):
    before = copy.deepcopy(schema)
    listed = with_handles(schema)
    assert schema == before
    assert jsonschema_rs.is_valid(listed, dict.fromkeys(schema["properties"], "$r12.items[0]"))
    assert jsonschema_rs.is_valid(listed, arguments) == jsonschema_rs.is_valid(schema, arguments)


def test_a_list_inside_a_body_takes_a_handle_and_plain_text_stays_plain():
    class Order(BaseModel):
        items: list[int]

    @tool
    def place(order: Order, note: str) -> None: ...

    listed = with_handles(place.parameters)
    assert jsonschema_rs.is_valid(listed, {"order": {"items": "$r1"}, "note": ""})
    assert listed["properties"]["note"] == {"type": "string"}


def test_references_into_the_properties_keep_their_targets():
    properties = {"a": {"type": "array", "items": {"type": "integer"}}, "b": {"$ref": "#/properties/a/items"}}
    assert jsonschema_rs.is_valid(with_handles({"properties": properties}), {"b": 1})
