"""Reads a document as JSON values.

YAML is built here from the parser's events, by the rules of YAML 1.2. PyYAML's own loader would make
dates of `2024-01-01` and booleans of `on` and `NO`, takes four times as long, and has no limits.
"""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec
import yaml

from agentreach import ConfigError

MAX_DEPTH = 200
MAX_ALIASED_VALUES = 2_000_000  # counted as if each alias were written out

_CHARACTERS_IN_A_VALUE = 100  # a longer text counts as several
_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_WORDS = {"true": True, "false": False, "null": None}
_CONSTANTS = {"": None, "~": None} | {
    spelling: value for word, value in _WORDS.items() for spelling in (word, word.title(), word.upper())
}
_NUMBER = re.compile(r"[-+]?(?:0|[1-9][0-9]{0,39})(\.[0-9]+)?([eE][-+]?[0-9]{1,3})?")
# Real documents hold these in their descriptions, and the parser refuses them or takes them for line ends.
_STRAY = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]")
_BLANK_WITH_TAB = re.compile(r"\n *\t[ \t]*(?=\r?\n)")
_ESCAPED_PAIR = re.compile(r"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}")


@dataclass(slots=True)
class _Open:
    """A list or a mapping whose end has not come."""

    value: Any
    anchor: str | None
    count_before: int
    key: str | None = None


def parse(content: bytes, name: str) -> Any:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError(f"{name} is not UTF-8. Save it again with that encoding.") from None
    with suppress(ValueError, RecursionError):  # YAML then takes what is nearly JSON, or says where it fails
        return msgspec.json.decode(text)
    text = _BLANK_WITH_TAB.sub("\n", _STRAY.sub(" ", text))
    text = _ESCAPED_PAIR.sub(lambda pair: msgspec.json.decode(f'"{pair[0]}"', type=str), text)
    try:
        return _built(_Parser(text))
    except (yaml.YAMLError, ValueError) as error:
        problem = re.sub(r'\s+in "<unicode string>",', " at", str(error)).replace("\n", ", ")
        raise ConfigError(f"{name} cannot be read as JSON or YAML: {problem[:400]}. Correct it.") from None


def _built(parser: Any) -> Any:
    stack = [_Open([], None, 0)]
    anchors: dict[str, tuple[Any, int]] = {}
    count = aliased = 0
    while not stack[0].value and (event := parser.get_event()):
        kind = type(event)
        top = stack[-1]
        size = 1
        if kind is yaml.ScalarEvent:
            is_key = top.key is None and type(top.value) is dict
            is_text = is_key or event.style or (event.tag or "").endswith(":str")
            value = event.value if is_text else _plain(event.value)
            anchor = event.anchor
            size += len(event.value) // _CHARACTERS_IN_A_VALUE
            count += size
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            stack.append(_Open({} if kind is yaml.MappingStartEvent else [], event.anchor, count))
            count += 1
            if len(stack) > MAX_DEPTH:
                raise ValueError(f"it is nested over {MAX_DEPTH} deep at line {event.start_mark.line + 1}")
            continue
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            value = stack.pop().value
            anchor = top.anchor
            size = count - top.count_before
        elif kind is yaml.AliasEvent:
            if event.anchor not in anchors:
                raise ValueError(f"*{event.anchor} stands before the end of what it names; use $ref")
            (value, size) = anchors[event.anchor]
            anchor = None
            count += size
            aliased += size
            if aliased > MAX_ALIASED_VALUES:
                raise ValueError(f"its aliases stand for over {MAX_ALIASED_VALUES:,} values; use $ref")
        else:
            continue
        if anchor:
            anchors[anchor] = value, size
        _add(stack[-1], value)
    return next(iter(stack[0].value), None)


def _add(parent: _Open, value: Any) -> None:
    if type(parent.value) is list:
        parent.value.append(value)
    elif parent.key is None:
        parent.key = "?" if isinstance(value, dict | list) else str(value)
    elif parent.key == "<<":
        for merged in value if isinstance(value, list) else [value]:
            if isinstance(merged, dict):
                for key, item in merged.items():
                    parent.value.setdefault(key, item)
        parent.key = None
    else:
        parent.value[parent.key] = value
        parent.key = None


def _plain(text: str) -> Any:
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if not (number := _NUMBER.fullmatch(text)):
        return text
    if number.lastindex is None:
        return int(text)
    return float(text) if math.isfinite(float(text)) else text
