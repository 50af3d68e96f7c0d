"""Values of the wrong JSON type, converted where the schema leaves one reading.

The validator's own errors say what is wanted where, so `$ref`, `allOf` and the like need no code here.
A valid value is never touched, which keeps the hash that an approval is bound to.
"""

import re
from collections.abc import Collection, Iterable
from copy import copy
from decimal import Decimal
from functools import reduce
from itertools import pairwise, takewhile
from operator import getitem
from typing import Any

import msgspec
from jsonschema_rs import ValidationError, Validator

from agentreach.core.codec import decode

MAX_PASSES = 8  # JSON text inside JSON text takes one for each level

Edits = dict[tuple[str | int, ...], Any]

_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,400})(\.[0-9]{1,400})?([eE][-+]?[0-9]{1,3})?")
_WORDS = {"true": True, "false": False, "null": None}
_TYPES = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
    type(None): "null",
}
_UNIONS = ("anyOf", "oneOf")
_NO_READING: Any = object()
_LEFT_OUT: Any = object()


def convert(validator: Validator, value: Any, *, written: bool) -> Any:
    """`written` is a value as its caller wrote it. Otherwise its references have been resolved."""
    for _ in range(MAX_PASSES):
        try:
            errors = () if validator.is_valid(value) else validator.iter_errors(value)
        except ValueError:  # nested too deep to read, for which it is refused later
            break
        edits: Edits = {}
        for error in errors:
            edits |= _edits_for(error, value, written) or {}
        if not edits:
            break
        value = _edited(value, edits)
    return value


def _edits_for(error: ValidationError, root: Any, written: bool) -> Edits | None:
    """What would mend the error, or None if no conversion does."""
    path = tuple(error.instance_path)
    value = reduce(getitem, path, root)
    if not path and error.kind.name not in _UNIONS:
        return None
    if written and isinstance(value, str) and value.startswith("$"):
        return {}  # a reference, which may turn out to fit
    if (value is None or (written and value == "" and _takes_no_free_text(error))) and _is_field(error):
        return {path: _LEFT_OUT}
    details = error.kind.as_dict()
    if error.kind.name in _UNIONS:
        return _only_reading(_edits_for_all(branch, root, written) for branch in details["context"])
    if error.kind.name == "type":
        reading = _reading(value, details["types"], written)
        return None if reading is _NO_READING else {path: reading}
    if error.kind.name in ("enum", "const"):
        options = details["options"] if error.kind.name == "enum" else [details["expected_value"]]
        reading = _reading(value, {_TYPES[type(option)] for option in options}, written)
        return {path: reading} if reading in options else None
    return None


def _edits_for_all(errors: Iterable[ValidationError], root: Any, written: bool) -> Edits | None:
    edits: Edits = {}
    for error in errors:
        if (more := _edits_for(error, root, written)) is None:
            return None
        edits |= more
    return edits


def _only_reading(branches: Iterable[Edits | None]) -> Edits | None:
    readings = [edits for edits in branches if edits is not None]
    return readings[0] if readings and all(edits == readings[0] for edits in readings) else None


def _takes_no_free_text(error: ValidationError) -> bool:
    """Empty text where text is taken, only not this little, may be meant: to clear a field, say."""
    if error.kind.name in _UNIONS:
        return all(_takes_no_free_text(it) for branch in error.kind.as_dict()["context"] for it in branch)
    return error.kind.name in ("type", "enum", "const", "format")


def _is_field(error: ValidationError) -> bool:
    """A declared field can be left out. An item of a list or an entry of a map is data."""
    steps = map(str, reversed(error.evaluation_path))
    innermost = takewhile(lambda step: step not in ("additionalProperties", "patternProperties"), steps)
    return any((str(name), "properties") in pairwise(innermost) for name in error.instance_path[-1:])


def _reading(value: Any, types: Collection[str], written: bool) -> Any:
    if not isinstance(value, str):
        # A written fraction has lost its spelling by now: the version 1.10 would become "1.1".
        is_exact = type(value) is int or (type(value) is float and not written)
        return format(Decimal(repr(value)), "f") if is_exact and "string" in types else _NO_READING
    text = value.strip()
    if _NUMBER.fullmatch(text):
        return _number(text, types)
    try:
        parsed = decode(text) if text.startswith(("[", "{")) else _WORDS[text.lower()]
    except (KeyError, msgspec.DecodeError, RecursionError):
        return _NO_READING
    return parsed if _TYPES[type(parsed)] in types else _NO_READING


def _number(text: str, types: Collection[str]) -> Any:
    exact = Decimal(text)
    is_whole = exact == exact.to_integral_value()
    if is_whole and "integer" in types:
        return int(exact)
    if "number" in types and Decimal(repr(float(exact))) == exact:
        return int(exact) if text.lstrip("-").isdigit() else float(exact)
    return _NO_READING


def _edited(root: Any, edits: Edits) -> Any:
    """A copy that shares every part without an edit, since the original is in the journal's state."""
    copies: Edits = {(): copy(root)}
    for path, value in edits.items():
        for end in range(1, len(path)):
            if path[:end] not in copies:
                outer = copies[path[: end - 1]]
                step = path[end - 1]
                outer[step] = copies[path[:end]] = copy(outer[step])
        if value is _LEFT_OUT:
            del copies[path[:-1]][path[-1]]
        else:
            copies[path[:-1]][path[-1]] = value
    return copies[()]
