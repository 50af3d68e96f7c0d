"""What each provider refuses in a tool's schema, as its error messages and validators give it."""

import re

_UNIONS = {"anyOf", "oneOf", "allOf"}
_GEMINI_KEYWORDS = {
    *("type", "format", "title", "description", "nullable", "enum", "default", "anyOf", "pattern"),
    *("properties", "required", "additionalProperties", "items", "minItems", "maxItems"),
    *("minimum", "maximum", "minLength", "maxLength"),
}


def nodes(schema):
    yield schema
    named = [
        child for key in ("properties", "$defs", "definitions") for child in schema.get(key, {}).values()
    ]
    listed = [child for key in (*_UNIONS, "prefixItems") for child in schema.get(key, ())]
    for child in [*named, *listed, schema.get("items"), schema.get("additionalProperties")]:
        if isinstance(child, dict):
            yield from nodes(child)


def _openai(node):
    if "array" in node.get("type", ()) and not isinstance(node.get("items"), dict):
        yield "array schema missing items"


def _claude(node):
    if not all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name) for name in node.get("properties", ())):
        yield "Property keys should match pattern '^[a-zA-Z0-9_.-]{1,64}$'"


def _kimi(node):
    if not node.keys() & {"type", "anyOf", "$ref"}:
        yield "a schema node has no type"
    if "type" in node and node.keys() & {"anyOf", "$ref"}:
        yield "type should be defined in anyOf items, or in the referenced schema"
    if not node.get("$ref", "#/$defs/").startswith("#/$defs/"):
        yield "references must start with #/$defs/"
    if any(branch.keys() & node.keys() for branch in node.get("anyOf", ())):
        yield "conflicting keywords found in anyOf with parent"


def _gemini(node):
    yield from (f'Unknown name "{key}"' for key in node.keys() - _GEMINI_KEYWORDS)
    if not isinstance(node.get("type", ""), str):
        yield "Proto field is not repeating, cannot start list"
    if not all(isinstance(value, str) and value for value in node.get("enum", ())):
        yield "enum takes only strings that are not empty"
    if node.get("type") == "array" and not node.get("items"):
        yield "items: missing field"
    if not node.get("properties", {}).keys() >= set(node.get("required", ())):
        yield "required: property is not defined"


def _no_references(node):
    if "$ref" in node:
        yield "the model would write this argument as a string"


_RULES = {
    "openai": _openai,
    "azure": _openai,
    "anthropic": _claude,
    "openrouter": _claude,
    "kimi": _kimi,
    "gemini": _gemini,
    "glm": _no_references,
    "qwen": _no_references,
}


def complaints(provider, schema):
    if provider in ("openai", "azure", "anthropic", "openrouter") and schema.keys() & _UNIONS:
        yield "no union at the top of a schema"
    for node in nodes(schema) if provider in _RULES else ():
        yield from _RULES[provider](node)
