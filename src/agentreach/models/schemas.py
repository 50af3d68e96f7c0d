"""Tool schemas, reworded for providers that refuse parts of JSON Schema.

The model may see a looser schema than the tool's own. Arguments are still checked against the real one.
"""

from collections.abc import Callable, Iterable
from typing import Any

from agentreach.models.profiles import SchemaRule

Schema = dict[str, Any]

_UNIONS = ("allOf", "anyOf", "oneOf")
_NAMED_CHILDREN = ("properties", "$defs", "definitions", "patternProperties")
_CHILDREN = (*_UNIONS, "items", "prefixItems", "additionalProperties")
_JSON_TYPES = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    list: "array",
    dict: "object",
    type(None): "null",
}


def fit_schema(schema: Schema, rules: Iterable[SchemaRule]) -> Schema:
    schema = {"type": "object", "properties": {}, **schema}
    for rule in rules:
        schema = _RULES[rule](schema)
    return schema


def _plain_root(schema: Schema) -> Schema:
    """No union at the top: the fields of its branches are offered side by side."""
    root = {key: value for key, value in schema.items() if key not in (*_UNIONS, "not", "enum")}
    for union in _UNIONS:
        for branch in schema.get(union, ()):
            if not isinstance(branch, dict):
                continue
            group, _, name = branch.get("$ref", "").removeprefix("#/").partition("/")
            branch = schema.get(group, {}).get(name, branch) if group in _NAMED_CHILDREN else branch
            fields = dict(root["properties"])
            for field, own in branch.get("properties", {}).items():
                fields[field] = own if fields.get(field, own) == own else {"anyOf": [fields[field], own]}
            root["properties"] = fields
            if union == "allOf" and "required" in branch:
                root["required"] = list(dict.fromkeys([*root.get("required", ()), *branch["required"]]))
    return root


def _typed(node: Schema) -> Schema:
    if node.keys() & {"type", "$ref", *_UNIONS}:
        return node
    if node.keys() & {"properties", "required", "additionalProperties"}:
        return {**node, "type": "object"}
    if node.keys() & {"items", "prefixItems"}:
        return {**node, "type": "array"}
    values = [node["const"]] if "const" in node else node.get("enum")
    types = [_JSON_TYPES.get(type(value), "string") for value in values] if values else _JSON_TYPES.values()
    first, *others = dict.fromkeys(types)
    return (
        {**node, "anyOf": [{"type": name} for name in (first, *others)]}
        if others
        else {**node, "type": first}
    )


def _without_const(node: Schema) -> Schema:
    kept = {key: value for key, value in node.items() if key not in ("const", "$schema")}
    return {**kept, "enum": [node["const"]]} if "const" in node else kept


def _everywhere(change: Callable[[Schema], Schema], node: Any) -> Any:
    """Change each schema in a schema, but not a field that is merely named like a keyword."""
    if isinstance(node, list):
        return [_everywhere(change, item) for item in node]
    if not isinstance(node, dict):
        return node
    changed = dict(node)
    for key, value in node.items():
        if key in _NAMED_CHILDREN:
            changed[key] = {name: _everywhere(change, child) for name, child in value.items()}
        elif key in _CHILDREN:
            changed[key] = _everywhere(change, value)
    return change(changed)


_RULES: dict[SchemaRule, Callable[[Schema], Schema]] = {
    "plain_root": _plain_root,
    "typed_nodes": lambda schema: _everywhere(_typed, schema),
    "no_const": lambda schema: _everywhere(_without_const, schema),
}
