"""Writes values in OpenAPI's parameter styles. Only the separators are left unescaped."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from urllib.parse import quote

import msgspec

from agentreach.connectors.openapi.operations import Parameter

Escape = Callable[[str], str]

_SEPARATORS = {"spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}

escaped: Escape = partial(quote, safe="")


def text_of(value: Any) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:  # it passes as an integer
        value = int(value)
    return value if isinstance(value, str) else "" if value is None else msgspec.json.encode(value).decode()


def joined(parameter: Parameter, value: Any, escape: Escape) -> str:
    """As one text, for a path or a header."""
    style = parameter.style
    explode = parameter.explode
    if style == "json":
        return escape(msgspec.json.encode(value).decode())
    if style == "matrix":
        return "".join(f";{name}={text}" for name, text in pairs(parameter, value, escape))
    if isinstance(value, dict):
        between = "=" if explode else ","
        items = [escape(key) + between + escape(text_of(item)) for key, item in value.items()]
    else:
        items = [escape(text_of(item)) for item in (value if isinstance(value, list) else [value])]
    if style == "label":
        return "." + ("." if explode else ",").join(items)
    return (escape(_SEPARATORS[style]) if style in _SEPARATORS else ",").join(items)


def pairs(parameter: Parameter, value: Any, escape: Escape) -> list[tuple[str, str]]:
    """As names and values, for a query, a cookie or a form."""
    name = parameter.name
    style = parameter.style
    if style == "deepObject":
        return [(escape(key), escape(text)) for key, text in _deep(name, value)]
    if style == "json" or not (parameter.explode and isinstance(value, dict | list)):
        whole = Parameter(name, parameter.location, "form" if style == "matrix" else style, explode=False)
        return [(escape(name), joined(whole, value, escape))]
    found = []
    for key, item in value.items() if isinstance(value, dict) else [(name, value)]:
        many = item if isinstance(item, list) else [item]
        found += [(escape(key), escape(text_of(each))) for each in many if each is not None]
    return found


def _deep(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _deep(f"{name}[{key}]", item)
    elif value is not None:
        yield name, text_of(value)
