"""A tool as a document to search."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from agentreach.routing.index import Document
from agentreach.routing.text import name_words
from agentreach.toolkit.tools import Tool

MAX_DESCRIPTION = 4000
MAX_SCHEMAS = 200  # of one tool's parameters, at any depth

# "Not for stock levels" would draw exactly the requests that it warns off.
_WHEN_NOT = re.compile(
    r"(?:^|(?<=[.;。；，\n])) {0,8}"
    r"(?:(?:do not|don't|never) (?:use|call)|not for|when not to use|不要用|不用于|不适用|不适合|请?勿用)"
    r"[^.。\n]*[.。]?",
    re.IGNORECASE,
)


def as_document(tool: Tool) -> Document:
    names: list[str] = []
    details = [tool.category]
    for name, schema in islice(_schemas(tool.parameters), MAX_SCHEMAS):
        if name:
            names.append(name_words(name))
        details.append(str(schema.get("description", ""))[:MAX_DESCRIPTION])
        if isinstance(values := schema.get("enum"), list):
            details += map(str, values[:50])
    description = _WHEN_NOT.sub("", tool.description[:MAX_DESCRIPTION])
    return Document(name_words(tool.name), f"{description} {', '.join(names)}".strip(), " ".join(details))


def _schemas(root: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each schema within, the outer ones first, with its name if it is a property."""
    found = [("", root)]
    for name, schema in found:
        yield name, schema
        for key, value in schema.items():
            if key in ("properties", "$defs") and isinstance(value, dict):
                inner = [(str(name) if key == "properties" else "", each) for name, each in value.items()]
            elif key in ("items", "anyOf", "oneOf", "allOf"):
                inner = [("", each) for each in (value if isinstance(value, list) else [value])]
            else:
                continue
            found += [pair for pair in inner if isinstance(pair[1], dict)]
