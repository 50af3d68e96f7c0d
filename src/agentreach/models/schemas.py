"""Tool schemas, reworded for providers that refuse parts of JSON Schema.

The model may see a looser schema than the tool's own. Arguments are still checked against the real one.
"""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any
from urllib.parse import unquote

from agentreach.core.codec import to_text
from agentreach.models.profiles import SchemaRule

Schema = dict[str, Any]

MAX_REFERENCE_DEPTH = 8
MAX_INLINED_REFERENCES = 500  # a few that refer to each other would else multiply without end

_UNIONS = ("allOf", "anyOf", "oneOf")
_DEFINITIONS = ("$defs", "definitions")
_NAMED_CHILDREN = ("properties", *_DEFINITIONS, "patternProperties")
_CHILDREN = (*_UNIONS, "items", "prefixItems", "additionalProperties")
_ANNOTATIONS = ("description", "title", "default")
_KEYWORD_TYPES = {
    "$ref": str,
    **dict.fromkeys(_NAMED_CHILDREN, dict),
    **dict.fromkeys((*_UNIONS, "prefixItems", "required", "enum"), list),
}
_JSON_TYPES = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    list: "array",
    dict: "object",
    type(None): "null",
}
_ANY_ITEM = {"anyOf": [{"type": name} for name in ("string", "number", "boolean", "object", "null")]}
_ANY_VALUE = {"anyOf": [*_ANY_ITEM["anyOf"], {"type": "array", "items": _ANY_ITEM}]}
_OPENAPI_KEYWORDS = {
    *_ANNOTATIONS,
    *("type", "nullable", "anyOf", "properties", "required", "additionalProperties", "items", "pattern"),
    *("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems"),
}


def fit_schema(schema: Schema, rules: Collection[SchemaRule]) -> Schema:
    # OpenAI and Gemini demand `items`, and it harms nobody.
    schema = everywhere(lambda node: _with_items(_well_formed(node)), schema)
    for rule, reword in _RULES.items():
        if rule in rules:
            schema = reword(schema)
    return {"type": "object", "properties": {}, **schema}


def everywhere(change: Callable[[Schema], Schema], node: Any) -> Any:
    """Change each schema in a schema, the inner ones first."""
    return change(_with_children(partial(everywhere, change), node)) if isinstance(node, dict) else node


def described(node: Schema, remark: str) -> Schema:
    return {**node, "description": f"{node.get('description', '')} {remark}".strip()}


def _with_children(change: Callable[[Any], Any], node: Schema) -> Schema:
    """A field that is merely named like a keyword is not taken for one."""
    changed = dict(node)
    for key, value in node.items():
        if key in _NAMED_CHILDREN and isinstance(value, dict):
            changed[key] = {name: change(child) for name, child in value.items()}
        elif key in _CHILDREN:
            changed[key] = list(map(change, value)) if isinstance(value, list) else change(value)
    return changed


def _without(node: Schema, *keys: str) -> Schema:
    return {key: value for key, value in node.items() if key not in keys}


def _merged(*nodes: Any) -> Schema:
    """All fields of all of them. Of any other keyword, the last one's value."""
    merged: Schema = {}
    for node in (node for node in nodes if isinstance(node, dict)):
        fields = dict(merged.get("properties", {}))
        for name, own in node.get("properties", {}).items():
            fields[name] = _merged(fields[name], own) if name in fields else own
        required = list(dict.fromkeys([*merged.get("required", ()), *node.get("required", ())]))
        merged |= (
            node | ({"properties": fields} if fields else {}) | ({"required": required} if required else {})
        )
    return merged


def _well_formed(node: Schema) -> Schema:
    """One tool's slip, such as `"required": true` on a field, must not cost the request its other tools."""
    node = {key: value for key, value in node.items() if isinstance(value, _KEYWORD_TYPES.get(key, object))}
    if "properties" in node:
        fields = node["properties"].items()
        node["properties"] = {
            name: own if isinstance(own, dict) else {} for name, own in fields if own is not False
        }
    return node


def _with_items(node: Schema) -> Schema:
    types = node.get("type")
    if not (types == "array" or (isinstance(types, list) and "array" in types)):
        return node
    items = node.get("items")
    if isinstance(items, dict):
        return node
    places = items if isinstance(items, list) else node.get("prefixItems", [])  # a tuple, in either spelling
    kinds = list({to_text(place): place for place in places if isinstance(place, dict)}.values())
    each = {"anyOf": kinds} if len(kinds) > 1 else _merged(*kinds)
    return {**node, **({"prefixItems": places} if places else {}), "items": each}


def _target(root: Schema, reference: str) -> Schema:
    node: Any = root
    try:
        for step in unquote(reference).split("/")[1:]:
            node = node[int(step) if isinstance(node, list) else step.replace("~1", "/").replace("~0", "~")]
    except (LookupError, TypeError, ValueError):
        return {}
    return node if isinstance(node, dict) and reference.partition("/")[0] == "#" else {}


def _inlined(schema: Schema) -> Schema:
    """No references. One that leads back to itself, or lies too deep, gives only its type."""
    depth = MAX_REFERENCE_DEPTH
    followed = 0

    def inline(node: Any, above: tuple[str, ...]) -> Any:
        nonlocal followed
        if not isinstance(node, dict):
            return node
        own = _with_children(partial(inline, above=above), _without(node, "$ref", *_DEFINITIONS))
        if not isinstance(reference := node.get("$ref"), str):
            return own
        target = _target(schema, reference)
        outline = {key: target[key] for key in ("type", "description") if key in target} | own
        if reference in above:
            return described(_with_items(outline), "It has the same form as the one that holds it.")
        followed += 1
        if len(above) >= depth or (above and followed > MAX_INLINED_REFERENCES):
            return _with_items(outline)
        return _merged(inline(target, (*above, reference)), own)

    whole: Schema = inline(schema, ())
    while followed > MAX_INLINED_REFERENCES and depth > 1:
        depth = depth - 1
        followed = 0
        whole = inline(schema, ())
    return whole


def _plain_root(schema: Schema) -> Schema:
    """No union at the top: the fields of its branches are offered side by side."""
    if not schema.keys() & {*_UNIONS, "$ref", "not", "enum"}:
        return schema
    return _flattened(_inlined(schema))


def _flattened(node: Schema) -> Schema:
    def branches(*unions: str) -> list[Schema]:
        return [_flattened(it) for union in unions for it in node.get(union, ()) if isinstance(it, dict)]

    flat = _merged(*branches("allOf"), _without(node, *_UNIONS, "not", "enum"))
    kinds: dict[str, dict[str, Any]] = {}
    for branch in (flat, *branches("anyOf", "oneOf")):
        for name, own in branch.get("properties", {}).items():
            kinds.setdefault(name, {})[to_text(own)] = own
    fields = {
        name: {"anyOf": list(own.values())} if len(own) > 1 else next(iter(own.values()))
        for name, own in kinds.items()
    }
    return {**flat, "type": "object", "properties": fields}


def _bare_unions(node: Schema) -> Schema:
    """`anyOf` is the only union, and each keyword stands either beside it or in its branches."""
    node = _merged(*node.get("allOf", ()), _without(node, "allOf"))
    if not (branches := node.get("anyOf") or node.get("oneOf")):
        return node
    notes = {key: node[key] for key in _ANNOTATIONS if key in node}
    shared = _without(node, *_UNIONS, *_ANNOTATIONS)
    whole = (_bare_unions(_without(_merged(shared, branch), *notes)) for branch in branches)
    return {**notes, "anyOf": [leaf for branch in whole for leaf in branch.get("anyOf", [branch])]}


def _typed(node: Schema) -> Schema:
    if node.keys() & {"type", "$ref", *_UNIONS}:
        return node
    if node.keys() & {"properties", "required", "additionalProperties"}:
        return {**node, "type": "object"}
    if node.keys() & {"items", "prefixItems"}:
        return {"items": _ANY_VALUE, **node, "type": "array"}
    values = [node["const"]] if "const" in node else node.get("enum")
    if not values:
        return {key: node[key] for key in _ANNOTATIONS if key in node} | _ANY_VALUE
    by_type: dict[str, list[Any]] = {}
    for value in values:
        by_type.setdefault(_JSON_TYPES.get(type(value), "string"), []).append(value)
    first, *others = ({"type": name, "enum": own} for name, own in by_type.items())
    return _without(node, "const", "enum") | ({"anyOf": [first, *others]} if others else first)


def _one_type(node: Schema) -> Schema:
    if not isinstance(types := node.get("type"), list):
        return node
    shared = _without(node, "type", *_ANNOTATIONS)
    branches = [{"type": name} if name == "null" else {**shared, "type": name} for name in types]
    return _bare_unions({key: node[key] for key in _ANNOTATIONS if key in node} | {"anyOf": branches})


def _openapi_only(node: Schema) -> Schema:
    """The keywords of OpenAPI 3.0 that Gemini knows. The model reads the others in the description."""
    if "const" in node:
        node = {**_without(node, "const"), "enum": [node["const"]]}
    known = set(_OPENAPI_KEYWORDS)
    if all(isinstance(value, str) and value for value in node.get("enum", ())):
        known.add("enum")
    if node.get("format") == "date-time":
        known.add("format")
    kept = {key: value for key, value in node.items() if key in known}
    if "required" in kept:
        kept["required"] = [name for name in kept["required"] if name in kept.get("properties", ())]
    others = {key: value for key, value in node.items() if key not in known and not key.startswith("$")}
    return described(kept, to_text(others)) if others else kept


def _strict(schema: Schema) -> Schema:
    schema = everywhere(_bare_unions, _plain_root(_inlined({"type": "object", **schema})))
    typed: Schema = everywhere(lambda node: _bare_unions(_typed(node)), schema)
    return typed


# In the order in which they are applied.
_RULES: dict[SchemaRule, Callable[[Schema], Schema]] = {
    "no_references": _inlined,
    "plain_root": _plain_root,
    "typed_nodes": _strict,
    "openapi_only": lambda schema: everywhere(_openapi_only, everywhere(_one_type, schema)),
}
