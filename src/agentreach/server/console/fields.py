"""A form made from a tool's schema, and the arguments that come back from it."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from agentreach.core import codec
from agentreach.core.codec import nesting
from agentreach.core.errors import ReachError
from agentreach.i18n import phrase
from agentreach.server.limits import MAX_NESTING

Kind = Literal["text", "number", "choice", "lines", "json"]


@dataclass(frozen=True)
class Field:
    name: str
    kind: Kind
    required: bool
    help: str
    default: str
    choices: list[Any]
    value: str  # what the control starts with

    @property
    def key(self) -> str:
        return f"argument.{self.name}"


def fields_of(parameters: Mapping[str, Any], values: Mapping[str, Any]) -> list[Field]:
    """One for each parameter, and for each of `values` that the schema does not name."""
    declared = parameters.get("properties", {})
    fields = []
    for name in {**declared, **values}:
        schema = _plain(declared.get(name), parameters)
        choices = [True, False] if schema.get("type") == "boolean" else list(schema.get("enum", ()))
        kind = "choice" if choices else _kind(schema)
        if name in values and not _can_show(kind, choices, values[name]):
            kind = "json"
        fields.append(
            Field(
                name,
                kind,
                name in parameters.get("required", ()),
                str(schema.get("description", "")),
                _written(kind, schema["default"]) if schema.get("default") not in (None, []) else "",
                [(codec.to_text(choice), choice) for choice in choices],
                _written(kind, values[name]) if name in values else "",
            )
        )
    return fields


def arguments_from(form: Mapping[str, str], fields: list[Field], values: Mapping[str, Any]) -> dict[str, Any]:
    """A field that was left alone keeps its exact value. One that is empty is left out."""
    arguments = {}
    for field in fields:
        typed = form.get(field.key, field.value)
        if field.name in values and _as_sent(typed) == _as_sent(field.value):
            arguments[field.name] = values[field.name]
        elif typed.strip():
            arguments[field.name] = _read(field, typed)
    return arguments


def read_json(text: str, subject: str) -> Any:
    if nesting(text.encode()) > MAX_NESTING:
        raise ReachError(phrase("form.too_deep", field=subject, limit=MAX_NESTING))
    try:
        return codec.decode(text)
    except msgspec.DecodeError as error:
        raise ReachError(phrase("form.not_json", field=subject, error=error)) from None


def read_object(text: str, subject: str) -> dict[str, Any]:
    value = read_json(text or "{}", subject)
    if not isinstance(value, dict):
        raise ReachError(phrase("form.not_an_object", field=subject))
    return value


def read_number(text: str, subject: str) -> float:
    try:  # a Chinese keyboard may give full-width digits
        number: float = msgspec.json.decode(unicodedata.normalize("NFKC", text), type=int | float)
    except msgspec.DecodeError:
        raise ReachError(phrase("form.not_a_number", field=subject)) from None
    return number


def _plain(schema: Any, root: Mapping[str, Any]) -> dict[str, Any]:
    """Through a reference, and through a choice between null and one other type."""
    if not isinstance(schema, dict):
        return {}
    others = [it for it in schema.get("anyOf", ()) if isinstance(it, dict) and it.get("type") != "null"]
    schema = others[0] | schema if len(others) == 1 else schema
    named = root.get("$defs", {}).get(str(schema.get("$ref")).removeprefix("#/$defs/"))
    return named | schema if isinstance(named, dict) else dict(schema)


def _kind(schema: Mapping[str, Any]) -> Kind:
    match schema:
        case {"type": "string"}:
            return "text"
        case {"type": "integer" | "number"}:
            return "number"
        case {"type": "array", "items": {"type": "string"}}:
            return "lines"
    return "json"


def _can_show(kind: Kind, choices: list[Any], value: Any) -> bool:
    if kind == "choice":
        return codec.to_text(value) in map(codec.to_text, choices)
    if kind == "lines":
        return isinstance(value, list) and all(isinstance(it, str) and read_lines(it) == [it] for it in value)
    return isinstance(value, str if kind == "text" else int | float)


def _written(kind: Kind, value: Any) -> str:
    if kind == "text":
        return str(value)
    if kind == "lines" and isinstance(value, list):
        return "\n".join(map(str, value))
    return msgspec.json.format(codec.to_text(value), indent=2 if kind == "json" else -1)


def _read(field: Field, typed: str) -> Any:
    if field.kind == "text":
        return typed
    if field.kind == "number":
        return read_number(typed, field.name)
    if typed.lstrip()[0] in '[{"' or field.kind == "choice":
        return read_json(typed, field.name)
    if field.kind == "lines":
        return read_lines(typed)
    try:
        return codec.decode(typed)
    except msgspec.DecodeError:
        return typed.strip()  # a handle, a path or a word


def read_lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]


def _as_sent(text: str) -> str:
    """What a browser makes of a text area's content."""
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "\ufffd")
