"""What jsonschema and Pydantic find wrong with a value: in their English, and our words for others."""

from collections.abc import Mapping
from typing import Any

import jsonschema_rs

from agentreach.i18n import joined, phrase, retold_as

# Pydantic's error types, and the keys of an error's context, in the words of JSON Schema.
_TYPES = {
    "int": "integer",
    "float": "number",
    "decimal": "number",
    "string": "string",
    "bool": "boolean",
    "list": "array",
    "tuple": "array",
    "set": "array",
    "dict": "object",
    "model": "object",
}
_FORMATS = ("url", "date", "datetime", "time", "uuid", "json")
_BOUNDS = {"ge": "minimum", "le": "maximum", "gt": "exclusiveMinimum", "lt": "exclusiveMaximum"}
_BOUNDS |= {"multiple_of": "multipleOf", "pattern": "pattern"}
_TEXT_BOUNDS = _BOUNDS | {"min_length": "minLength", "max_length": "maxLength"}
_LIST_BOUNDS = _BOUNDS | {"min_length": "minItems", "max_length": "maxItems"}
_KEYWORDS = {*_TEXT_BOUNDS.values(), *_LIST_BOUNDS.values(), "format", "const"}


def schema_problem(error: jsonschema_rs.ValidationError, english: str) -> str:
    keyword, details = error.kind.name, error.kind.as_dict()
    if keyword == "type":
        ours = _wrong_type(details["types"])
    elif keyword in _KEYWORDS:
        ours = _beyond(keyword, next(iter(details.values())))
    else:
        ours = phrase("problem.other", problem=english)
    return retold_as(english, ours)


def model_problem(problem: Mapping[str, Any], english: str) -> str:
    """For one of a ValidationError's `errors()`."""
    kind, context = problem["type"], problem.get("ctx", {})
    family = kind.partition("_")[0]
    bounds = _TEXT_BOUNDS if family == "string" else _LIST_BOUNDS
    if bound := next((name for name in context if name in bounds), None):
        ours = _beyond(bounds[bound], context[bound])
    elif kind in ("value_error", "assertion_error") and "error" in context:  # a validator's own words
        ours = phrase("problem.other", problem=context["error"])
    elif kind in ("literal_error", "enum"):
        ours = phrase("problem.one_of", options=str(context.get("expected")).replace(" or ", ", "))
    elif kind == "missing":
        ours = phrase("problem.missing")
    elif family in _TYPES:
        ours = _wrong_type([_TYPES[family]])
    elif family in _FORMATS:
        ours = _beyond("format", family)
    else:
        ours = phrase("problem.other", problem=english)
    return retold_as(english, ours)


def _wrong_type(names: list[str]) -> str:
    return phrase("problem.type", types=joined([phrase(f"problem.a.{name}") for name in names], " / "))


def _beyond(keyword: str, limit: Any) -> str:
    return phrase(f"problem.keyword.{keyword}", limit=str(limit))
