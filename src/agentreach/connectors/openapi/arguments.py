"""Makes the arguments of a tool from an operation's parameters and body."""

import re
from collections.abc import Collection
from typing import Any

from agentreach.connectors.openapi.document import Document, Node, Unusable, as_dict, as_list, as_text, is_set
from agentreach.connectors.openapi.operations import (
    FORM,
    JSON,
    MULTIPART,
    VARIABLE,
    Operation,
    Parameter,
    is_json,
)
from agentreach.connectors.openapi.shapes import Shapes

_LOCATIONS = ("path", "query", "header", "cookie")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
# The client's own business, or ways to make a request another one than the one that policy saw.
_RESERVED_HEADER = re.compile(
    r"accept|authorization|content-(type|length)|host|connection|transfer-encoding|x-(http-)?method(-override)?"
)
_SWAGGER_STYLES = {"ssv": "spaceDelimited", "pipes": "pipeDelimited", "tsv": "tabDelimited"}


class ArgumentsBuilder:
    """Gives operations their arguments, apart from those that the settings supply."""

    def __init__(self, document: Document, shapes: Shapes, supplied: Collection[tuple[str, str]]) -> None:
        self._document = document
        self._shapes = shapes
        self._supplied = supplied

    def add_to(self, operation: Operation) -> None:
        declared = self._declared(operation)
        in_path = dict.fromkeys(VARIABLE.findall(operation.path.partition("#")[0]))
        for name in in_path:
            declared.setdefault(("path", name), {"schema": {"type": "string"}})
        for (location, name), given in declared.items():
            if location in _LOCATIONS and self._is_argument(operation, location, name, in_path):
                self._add_parameter(operation, location, name, given)
        try:
            body = self._document.resolved(operation.given.get("requestBody"))
        except Unusable as error:
            self._document.omit(f"the schema of the body of {operation}", error)
            body = {"content": {JSON: {}}}
        self._add_body(operation, body or self._swagger_body(operation, declared))

    def _declared(self, operation: Operation) -> dict[tuple[str, str], Node]:
        declared = {}
        for entry in operation.given["parameters"]:
            try:
                given = self._document.resolved(entry)
                location = as_text(given.get("in")).lower()
                name = as_text(given.get("name"))
                if location not in (*_LOCATIONS, "formdata", "body") or not (name or location == "body"):
                    raise Unusable('it lacks a "name", or an "in" that is known')
                if location in ("header", "cookie") and not _HEADER_NAME.fullmatch(name):
                    raise Unusable(f"{name[:100]!r} cannot be the name of a {location}")
                declared[location, name] = given
            except Unusable as error:
                self._document.omit(f"a parameter of {operation}", error)
        return declared

    def _is_argument(self, operation: Operation, location: str, name: str, in_path: Collection[str]) -> bool:
        if location == "path" and name not in in_path:
            self._document.omit(f"the parameter {name} of {operation}", "the path has no place for it")
            return False
        if location == "header" and _RESERVED_HEADER.fullmatch(name.lower()):
            return False
        return (location, name.lower()) not in self._supplied

    def _add_parameter(self, operation: Operation, location: str, name: str, given: Node) -> None:
        schema = given.get("schema") or given  # in Swagger, a parameter is its own schema
        style, explode = self._style(given, "simple" if location in ("path", "header") else "form")
        for media_type, content in list(as_dict(given.get("content")).items())[:1]:
            schema = as_dict(content).get("schema")
            style = "json" if is_json(media_type) else style
        description = self._description(given, schema) or f"The {location} parameter {name}."
        required = location == "path" or is_set(given.get("required"))
        operation.add(Parameter(name, location, style, explode), schema, description, required)

    def _style(self, given: Node, usual: str) -> tuple[str, bool]:
        if self._document.is_swagger or "collectionFormat" in given:
            collection = as_text(given.get("collectionFormat"))
            return _SWAGGER_STYLES.get(collection, usual), collection == "multi"
        style = as_text(given.get("style")) or usual
        return style, is_set(given.get("explode", style == "form"))

    def _swagger_body(self, operation: Operation, declared: dict[tuple[str, str], Node]) -> Node:
        """As OpenAPI 3 would put it."""
        consumes = operation.given.get("consumes") or self._document.root.get("consumes")
        media_types = list(filter(None, map(as_text, as_list(consumes))))
        if fields := {name: given for (location, name), given in declared.items() if location == "formdata"}:
            properties = {name: given.get("schema") or given for name, given in fields.items()}
            required = [name for name, given in fields.items() if is_set(given.get("required"))]
            has_files = any(map(self._is_file, properties.values()))
            media_type = (
                MULTIPART if has_files or (MULTIPART in media_types and FORM not in media_types) else FORM
            )
            content = {"schema": {"properties": properties, "required": required}, "encoding": fields}
            return {"content": {media_type: content}, "required": bool(required)}
        if bodies := [given for (location, _), given in declared.items() if location == "body"]:
            return bodies[0] | {"content": dict.fromkeys(media_types or [JSON], bodies[0])}
        return {}

    def _add_body(self, operation: Operation, body: Node) -> None:
        offered = {
            name: as_dict(it) for name, it in as_dict(body.get("content")).items() if name.isprintable()
        }
        if not offered:
            return
        media_type = min(offered, key=_preference)
        content = offered[media_type]
        required = is_set(body.get("required"))
        schema = content.get("schema")
        kind = media_type.partition(";")[0].strip().lower()
        description = self._description(body, schema) or "The body of the request."
        takes_json = is_json(kind) or kind in ("*/*", "application/*") or "*+json" in kind
        is_text = bool(re.match(r"text/|.*(xml|yaml|ndjson|graphql|sql)$", kind))
        if kind in (FORM, MULTIPART):
            operation.media_type = kind
            self._add_form(operation, content, description, required)
        elif takes_json and not self._is_file(schema):
            operation.media_type = JSON if "*" in kind else media_type
            operation.add(Parameter("body", "body", "json"), schema, description, required)
        elif is_text and not self._is_file(schema):
            operation.media_type = "text/plain" if "*" in kind else media_type
            operation.add(Parameter("body", "body"), {"type": "string"}, f"{kind}: {description}", required)
        else:
            operation.media_type = media_type
            self._add_file(
                operation, Parameter("file", "file"), False, self._description(body, schema), required
            )

    def _add_form(self, operation: Operation, content: Node, description: str, required: bool) -> None:
        schema = content.get("schema")
        shape = self._shapes.of(schema)
        needed = set(shape.required)
        self._document.count(
            "fields", len(needed) + len(shape.properties) + len(as_dict(content.get("encoding")))
        )
        for name, given in as_dict(content.get("encoding")).items():
            media_type = as_text(as_dict(given).get("contentType"))
            style, explode = self._style(as_dict(given), "json" if is_json(media_type) else "form")
            is_exact = media_type.isprintable() and not re.search("[*,]", media_type)
            operation.fields[name] = Parameter(name, "field", style, explode, media_type if is_exact else "")
        is_multipart = operation.media_type == MULTIPART
        files = {name: it for name, it in shape.properties.items() if is_multipart and self._is_file(it)}
        for name, file in files.items():
            media_type = operation.fields[name].media_type if name in operation.fields else ""
            parameter = Parameter(name, "file", media_type=media_type)
            is_needed = name in needed
            self._add_file(operation, parameter, self._is_list(file), self._description({}, file), is_needed)
        if files:
            others = {name: it for name, it in shape.properties.items() if name not in files}
            schema = {"properties": others, "required": [name for name in shape.required if name in others]}
            required = required and bool(schema["required"])
        if not files or shape.properties.keys() - files:
            form = {"allOf": [schema], "type": "object"}
            operation.add(Parameter("body", "body"), form, description, required)

    def _add_file(
        self, operation: Operation, file: Parameter, many: bool, about: str, required: bool
    ) -> None:
        schema: Node = {"type": "string"}
        how = "A file's handle, such as $r2, or its path."
        if many:
            schema = {"type": "array", "items": schema}
            how = "Handles of files, such as $r2, or their paths."
        operation.add(file, schema, f"{how} {about}", required)

    def _is_file(self, schema: Any) -> bool:
        """Also a list of files, or an optional one."""
        return any(
            "binary" in (shape.format, self._shapes.of(shape.inner.get("items")).format)
            for shape in map(self._shapes.of, [schema, *self._shapes.of(schema).choices])
        )

    def _is_list(self, schema: Any) -> bool:
        return any("items" in self._shapes.of(it).inner for it in [schema, *self._shapes.of(schema).choices])

    def _description(self, given: Node, schema: Any) -> str:
        return as_text(given.get("description") or self._shapes.of(schema).keywords.get("description"))


def _preference(media_type: str) -> int:
    kind = media_type.partition(";")[0].strip().lower()
    ranks = [kind == JSON, is_json(kind), kind == MULTIPART, kind == FORM, kind == "*/*", True]
    return ranks.index(True)
