"""Argument schemas as they are listed: a client that validates must let a handle through."""

from typing import Any

from agentreach.core.codec import to_text

_HANDLE = {"type": "string", "pattern": r"^\$r[0-9]"}
_NOTES = ("title", "description", "default", "examples", "deprecated")


def with_handles(parameters: dict[str, Any]) -> dict[str, Any]:
    """Each argument also takes a handle, and so does each list further in."""
    if '"#/properties/' in to_text(parameters):  # such a $ref would lose its target
        return parameters
    widened: dict[str, Any] = _inside(parameters)
    if "properties" in parameters:
        widened["properties"] = {
            name: _inside(it) if _takes_any_text(it) else _or_handle(it)
            for name, it in parameters["properties"].items()
        }
    return widened


def _inside(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    widened = dict(schema)
    if isinstance(schema.get("properties"), dict):
        widened["properties"] = {
            name: _or_handle(it) if _is_list(it) else _inside(it) for name, it in schema["properties"].items()
        }
    if isinstance(schema.get("$defs"), dict):
        widened["$defs"] = {name: _inside(it) for name, it in schema["$defs"].items()}
    return widened


def _or_handle(schema: Any) -> Any:
    if not isinstance(schema, dict) or "x-mcp-header" in to_text(schema):  # a header needs its plain type
        return schema
    rules = {key: value for key, value in _inside(schema).items() if key not in _NOTES}
    choices = rules["anyOf"] if rules.keys() == {"anyOf"} else [rules]
    return {"anyOf": [*choices, _HANDLE]} | {key: schema[key] for key in _NOTES if key in schema}


def _takes_any_text(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return schema is True
    rules = {key: value for key, value in schema.items() if key not in _NOTES}
    if rules.keys() == {"anyOf"}:
        return any(map(_takes_any_text, rules["anyOf"]))
    return rules in ({}, {"type": "string"}, {"type": "string", "minLength": 1})


def _is_list(schema: Any) -> bool:
    return isinstance(schema, dict) and (
        schema.get("type") == "array" or any(map(_is_list, schema.get("anyOf", ())))
    )
