"""Checking values against JSON Schemas, with messages that name the field."""

import re
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

import jsonschema_rs

from agentreach.core.codec import clip, to_text
from agentreach.core.conversion import convert
from agentreach.core.errors import ConfigError
from agentreach.core.problems import schema_problem
from agentreach.i18n import phrase

_TIME = re.compile(r"(?:(.{10})[Tt ])?(\d\d:\d\d)(:[\d.]+)?([Zz+-].*)?")


def _with_optional_offset(name: str) -> Callable[[str], bool]:
    """RFC 3339 demands seconds and an offset, which the local times of most systems lack."""
    strict = jsonschema_rs.validator_for({"format": name}, validate_formats=True)

    def is_valid(text: str) -> bool:
        if not (match := _TIME.fullmatch(text)):
            return False
        day, minute, seconds, offset = match.groups()
        return strict.is_valid(f"{day + 'T' if day else ''}{minute}{seconds or ':00'}{offset or 'Z'}")

    return is_valid


_FORMATS = {name: _with_optional_offset(name) for name in ("date-time", "time")}


class Schema:
    def __init__(self, schema: dict[str, Any], subject: str) -> None:
        self._schema = schema
        try:
            # Offline: a $ref in someone else's schema must not make us fetch anything.
            self._validator = jsonschema_rs.validator_for(
                schema, formats=_FORMATS, validate_formats=True, offline=True
            )
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise ConfigError(
                phrase("schema.invalid", subject=subject, problem=str(error).splitlines()[0])
            ) from None

    def converted(self, value: Any, *, written: bool = True) -> Any:
        """The value itself, unless parts of it have the wrong type and one reading, such as "10"."""
        return convert(self._validator, value, written=written)

    def problems(self, value: Any) -> list[str]:
        """Up to five, each as `field: reason`."""
        if self._validator.is_valid(value):
            return []
        return [self._describe(error) for error in islice(self._validator.iter_errors(value), 5)]

    def _describe(self, error: jsonschema_rs.ValidationError) -> str:
        path = list(error.instance_path)
        details = error.kind.as_dict()
        if error.kind.name == "anyOf":  # as for every optional field; the likeliest branch says more
            branches = [branch[0] for branch in details["context"] if branch]
            return self._describe(max(branches, key=lambda e: (len(e.instance_path), e.kind.name != "type")))
        if error.kind.name == "required":
            return phrase("field.required", field=field_path([*path, details["property"]]))
        if error.kind.name == "additionalProperties":
            field = clip(field_path([*path, details["unexpected"][0]]), 100)
            if path:
                return phrase("field.unknown", field=field)
            return unknown_field(field, self._schema.get("properties", {}))
        if error.kind.name == "enum":
            return phrase(
                "field.not_an_option",
                field=field_path(path) or "value",
                options=clip(to_text(details["options"]), 400),
            )
        reason = error.message
        reason = reason if len(reason) < 240 else f"{reason[:100]}…{reason[-120:]}"
        return at_field(path, schema_problem(error, reason))


def schema_of(given: Any, subject: str) -> dict[str, Any] | None:
    """The JSON Schema of a Pydantic model class, or a JSON Schema as it is."""
    if given is None:
        return None
    schema = given.model_json_schema() if hasattr(given, "model_json_schema") else given
    if not isinstance(schema, dict):
        raise ConfigError(f"{subject} takes a Pydantic model class or a JSON Schema.")
    Schema(schema, subject)
    return schema


def unknown_field(field: str, known: Iterable[str]) -> str:
    return phrase("field.unknown_among", field=field, known=", ".join(known) or phrase("field.none"))


def field_path(path: list[str | int]) -> str:
    joined = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return joined.removeprefix(".")


def at_field(path: list[str | int], problem: str) -> str:
    """A problem of the whole value names no field."""
    return f"{field_path(path)}: " + problem if path else problem
