"""Reads one schema of any OpenAPI dialect as plain JSON Schema, leaving the schemas inside it for later.

A check that real documents often get wrong is loosened or put into words: the API has the last say, and
a call that it would take must not be refused here.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import jsonschema_rs
import msgspec

from agentreach.connectors.common import excerpt
from agentreach.connectors.openapi.document import Document, Node, Unusable, as_dict, as_list, as_text, is_set

_MAX_NESTED_PARTS = 50
_DESCRIPTION_CHARACTERS = 300
_VALUES_BYTES = 4000  # of an enum or a default
_TYPES = {name: name for name in ("string", "integer", "number", "boolean", "array", "object", "null")} | {
    "int": "integer",
    "long": "integer",
    "float": "number",
    "double": "number",
    "bool": "boolean",
    "file": "string",
}
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems")
_EXCLUSIVE = {
    "minimum": "exclusiveMinimum",
    "maximum": "exclusiveMaximum",
    "exclusiveMinimum": "exclusiveMinimum",
    "exclusiveMaximum": "exclusiveMaximum",
}
_PLAIN_FORMATS = ("", "int32", "int64", "float", "double", "string", "binary")


@dataclass(slots=True)
class Shape:
    keywords: Node = field(default_factory=dict)  # those that hold no schema
    properties: Node = field(default_factory=dict)
    inner: Node = field(default_factory=dict)  # items and additionalProperties
    choices: list[Any] = field(default_factory=list)
    required: list[str] = field(default_factory=list)
    name: str = ""
    format: str = ""
    nullable: bool = False
    read_only: bool = False
    structure: "Shape | None" = None  # the shape that this one merely annotates, as beside a `$ref`
    finished: Node = field(default_factory=dict)  # the keywords as a model sees them
    size: int = 0  # of those
    children: "Children | None" = None  # once they have been asked for

    @property
    def has_children(self) -> bool:
        return bool(self.properties or self.inner or self.choices)


@dataclass(slots=True)
class Children:
    """The schemas inside a shape, without the fields that only a reply has."""

    fields: dict[str, Shape]
    required: list[str]
    inner: dict[str, Shape]
    choices: list[Shape]
    size: int  # that they add when written out, without their own children


class Shapes:
    """Each schema of a document is read once, however often it is used."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._known: dict[int, tuple[Any, Shape]] = {}  # the schema is kept, so that its id stays its own

    def of(self, schema: Any, depth: int = 0) -> Shape:
        if id(schema) not in self._known:
            if depth > _MAX_NESTED_PARTS:
                return Shape()
            self._known[id(schema)] = schema, Shape()  # what a schema sees that is a part of itself
            self._known[id(schema)] = schema, self._read(as_dict(schema), depth)
        return self._known[id(schema)][1]

    def children(self, shape: Shape) -> Children:
        shape = shape.structure or shape
        if shape.children is None:
            every = {name: self.of(schema) for name, schema in shape.properties.items()}
            fields = {name: it for name, it in every.items() if not it.read_only}
            required = [name for name in dict.fromkeys(shape.required) if name in fields or name not in every]
            inner = {key: self.of(schema) for key, schema in shape.inner.items()}
            choices = [self.of(schema) for schema in shape.choices]
            size = 30 + sum(len(name.encode()) + 4 for name in [*fields, *required])
            size += sum(it.size + 1 for it in [*fields.values(), *inner.values(), *choices])
            shape.children = Children(fields, required, inner, choices, size)
        return shape.children

    def _read(self, schema: Node, depth: int) -> Shape:
        parts = [self.of(part, depth + 1) for part in as_list(schema.get("allOf"))]
        reference = as_text(schema.get("$ref"))
        if reference:
            try:
                parts.insert(0, self.of(self._document.target(reference), depth + 1))
            except Unusable as error:
                self._document.omit("a schema, where any value now passes", error)
        if len(parts) == 1 and schema.keys() <= {"$ref", "allOf"}:
            shape = parts[0]
        else:
            shape = _merged([*parts, _own(schema)], self._document) if parts else _own(schema)
            shape.finished = _finished(shape)
            shape.size = len(msgspec.json.encode(shape.finished))
        if reference and not shape.name:
            shape.name = re.sub(r"[^A-Za-z0-9_]+", "_", reference.rpartition("/")[2])[:40]
        return shape


def _own(schema: Node) -> Shape:
    shape = Shape(
        keywords=_keywords(schema),
        properties=as_dict(schema.get("properties")),
        inner={key: schema[key] for key in ("items", "additionalProperties") if as_dict(schema.get(key))},
        # In real documents the branches of a oneOf often overlap, and then no value could pass.
        choices=as_list(schema.get("oneOf")) or as_list(schema.get("anyOf")),
        required=[name for name in as_list(schema.get("required")) if isinstance(name, str)],
        format=as_text(schema.get("format")),
        nullable=is_set(schema.get("nullable") or schema.get("x-nullable")),
        read_only=is_set(schema.get("readOnly")),
    )
    if schema.get("type") == "file" or (schema.get("contentMediaType") and not schema.get("contentEncoding")):
        shape.format = "binary"
    if "prefixItems" in schema:
        shape.inner.pop("items", None)
    if "patternProperties" in schema:
        shape.inner.pop("additionalProperties", None)
    elif schema.get("additionalProperties") is False:
        shape.keywords["additionalProperties"] = False
    return shape


def _keywords(schema: Node) -> Node:
    found: Node = {}
    for key, value in schema.items():
        if key == "type":
            written = (as_text(name).lower() for name in as_list(value) or [value])
            if types := list(dict.fromkeys(_TYPES[name] for name in written if name in _TYPES)):
                found[key] = types[0] if len(types) == 1 else types
        elif key == "description" and (text := as_text(value)):
            found[key] = excerpt(text, _DESCRIPTION_CHARACTERS)
        elif key in ("enum", "const"):
            if (values := as_list(value) if key == "enum" else [value]) and _is_plain(values):
                found["enum"] = values
        elif key in _EXCLUSIVE and type(value) in (int, float):
            found[_EXCLUSIVE[key] if schema.get(_EXCLUSIVE[key]) is True else key] = value
        elif (
            (key in _COUNTS and type(value) is int and 0 <= value < 2**31)
            or (key == "default" and value is not None and _is_plain(as_list(value) or [value]))
            or (key == "pattern" and isinstance(value, str) and _is_usable(value))
        ):
            found[key] = value
    return found


def _is_plain(values: list[Any]) -> bool:
    if len(values) > _VALUES_BYTES or any(isinstance(value, dict | list) for value in values):
        return False
    characters = sum(len(value) for value in values if isinstance(value, str))  # cheaper than encoding them
    return characters <= _VALUES_BYTES and len(msgspec.json.encode(values)) <= _VALUES_BYTES


@lru_cache(maxsize=4096)
def _is_usable(pattern: str) -> bool:
    """Patterns of other languages, such as "/^a$/i" or with \\p{…}, are left to the API."""
    if len(pattern) <= 200 and not re.search(r"^/.*/[a-z]*$|\\[pP]", pattern):
        with suppress(ValueError):
            jsonschema_rs.validator_for({"pattern": pattern})
            return True
    return False


def _merged(parts: list[Shape], document: Document) -> Shape:
    """allOf as its authors mean it: one object with the fields of all, even if a part forbids others."""
    merged = Shape()
    for part in parts:
        merged.keywords |= part.keywords
        merged.choices = part.choices or merged.choices
        merged.format = part.format or merged.format
        merged.nullable |= part.nullable
        merged.read_only |= part.read_only
    structured = [part for part in parts if part.has_children or part.required]
    if len(structured) == 1:
        only = merged.structure = structured[0].structure or structured[0]
        merged.properties = only.properties
        merged.inner = only.inner
        merged.required = only.required
        return merged
    document.count(
        "fields", sum(len(it.properties) + len(it.required) + len(it.choices) for it in structured)
    )
    for part in structured:
        for own, theirs in ((merged.properties, part.properties), (merged.inner, part.inner)):
            for name, schema in theirs.items():
                own[name] = schema if own.get(name, schema) is schema else {"allOf": [own[name], schema]}
    merged.required = list(dict.fromkeys(name for part in structured for name in part.required))
    return merged


def _finished(shape: Shape) -> Node:
    keywords = dict(shape.keywords)
    declared = keywords.get("type", [])
    types = [declared] if isinstance(declared, str) else declared
    if not types and not shape.choices and (shape.properties or "items" in shape.inner):
        types = ["object" if shape.properties else "array"]
    if values := keywords.pop("enum", None):
        if types == ["string"]:  # YAML reads an unquoted 1 or true as no text
            values = [it if isinstance(it, str | None) else msgspec.json.encode(it).decode() for it in values]
        elif types and "string" not in types and any(isinstance(value, str) for value in values):
            values = []  # Swagger authors put the values of an array's items here, or quote numbers
        if values:
            keywords["enum"] = [*values, None] if shape.nullable and None not in values else values
    if types:
        types = [*types, "null"] if shape.nullable and "null" not in types else types
        keywords["type"] = types[0] if len(types) == 1 else types
    if "array" in types:
        keywords["items"] = {}  # some providers insist on it
    if shape.choices:
        keywords.pop("additionalProperties", None)
    if shape.format not in _PLAIN_FORMATS:
        keywords["description"] = f"{keywords.get('description', '')} Format: {shape.format[:40]}.".lstrip()
    return keywords
