"""Hashes that tell whether two calls would do the same, however their arguments are spelt."""

import dataclasses
import re
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

from pydantic import BaseModel

from agentreach.core import codec
from agentreach.execution.invocation import Invocation
from agentreach.policy.proposal import Effect
from agentreach.toolkit.files import File
from agentreach.toolkit.table import Table
from agentreach.toolkit.tools import Tool

MAX_COMPARED_ROWS = 1000  # in one argument. Beyond that, its tables are compared by their stored hashes

_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.Z+-]{0,20}")
_EPOCH = datetime.fromtimestamp(0, UTC)
_EXACT = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)
_OTHER_POSITION = {"on": "off", "off": "on", "开": "关", "关": "开"}


def as_written(invocation: Invocation, tool: Tool) -> str:
    """Approvals are bound to this hash, so the way it is made is stored data."""
    return _hash(invocation, tool, _whole_numbers(tool.defaults | invocation.arguments.content))


def effects_of(invocation: Invocation, written: str) -> list[Effect]:
    """First the call's own. The others are of the same call to each fallback, which does the same job.

    Each is also given as `written`, since a fallback, or an older release, may read the arguments otherwise.
    """
    arguments = invocation.arguments
    values = arguments.values
    for name in invocation.tool.signature.table_lists & values.keys():
        if _rows_in_all(values[name]) > MAX_COMPARED_ROWS:
            values = values | {name: arguments.content[name]}
    received = _fields(values, arguments.content, invocation.tool.defaults)
    effects: list[Effect] = []
    tool: Tool | None = invocation.tool
    while tool:
        whole = _fields(tool.defaults, tool.defaults, ()) | received
        opposites = [_hash(invocation, tool, it) for it in switched(tool, whole)]
        written = written if tool is invocation.tool else as_written(invocation, tool)
        for digest in dict.fromkeys([_hash(invocation, tool, whole), written]):
            effects.append(Effect(tool.name, digest, opposites))
        tool = invocation.services.registry.get(tool.fallback, invocation.state) if tool.fallback else None
    return effects


def switched(tool: Tool, arguments: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """The arguments with one switch thrown. An optional flag, such as `dry_run`, reverses nothing."""
    for name in tool.parameters.get("required", ()):
        if isinstance(value := arguments.get(name), bool):
            yield {**arguments, name: not value}
        elif isinstance(value, str) and value in _OTHER_POSITION:
            yield {**arguments, name: _OTHER_POSITION[value]}


def _hash(invocation: Invocation, tool: Tool, arguments: Any) -> str:
    """A parameter that the tool has gained since a release counts only where a call uses it."""
    if earlier := tool.hashed_parameters:
        unused = {name: it for name, it in tool.defaults.items() if name not in earlier["properties"]}
        arguments = {name: it for name, it in arguments.items() if (name, it) not in unused.items()}
    return codec.digest([tool.name, invocation.call.call.undoes, arguments])


def _rows_in_all(tables: Any) -> int:
    listed = tables.values() if isinstance(tables, dict) else tables or ()
    return sum(len(it) for it in listed if isinstance(it, Table))


def _whole_numbers(value: Any) -> Any:
    """5.0 and 5 are the same argument."""
    if isinstance(value, dict):
        return {key: _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _canonical(value: Any, written: Any) -> Any:
    """One JSON form for all values that are equal. `written` is the JSON that this one was made from."""
    match value:
        case Enum():
            return _canonical(value.value, written)
        case str():
            return _time_in(value) or str(value)
        case None | int() | float():
            return _whole_numbers(value)
        case Decimal() if value.is_finite():
            is_float = Decimal(str(float(value))) == value
            return _whole_numbers(float(value)) if is_float else str(value.normalize(_EXACT))
        case datetime() if value.utcoffset() is not None:
            return f"{value - _EPOCH} after 1970"
        case date() | time():
            return value.isoformat()
        case timedelta() | UUID() | PurePath():
            return str(value)
        case Table() if len(value) <= MAX_COMPARED_ROWS:
            return [_canonical(row, row) for row in value.raw()]
        case File():
            return written
        case list() | tuple() if isinstance(written, list) and len(written) == len(value):
            return list(map(_canonical, value, written))
        case set() | frozenset() if all(isinstance(item, str | int | float | Enum) for item in value):
            return sorted((_canonical(item, _json_of(item)) for item in value), key=codec.digest)
        case dict() if isinstance(written, dict) and value.keys() == written.keys():
            return {key: _canonical(item, written[key]) for key, item in value.items()}
        case BaseModel() if isinstance(written, dict):
            fields = type(value).model_fields
            names = {key: it.alias or key for key, it in fields.items()}
            fixed = [names[key] for key, it in fields.items() if not it.default_factory]
            return _fields({names.get(key, key): item for key, item in value}, written, fixed)
        case _ if dataclasses.is_dataclass(value) and isinstance(written, dict):
            declared = [it for it in dataclasses.fields(value) if it.init]
            fixed = [it.name for it in declared if it.default_factory is dataclasses.MISSING]
            return _fields({it.name: getattr(value, it.name) for it in declared}, written, fixed)
    return _whole_numbers(written)


def _fields(values: Mapping[str, Any], written: Mapping[str, Any], fixed: Container[str]) -> dict[str, Any]:
    """With the `fixed` defaults, but not what a factory made, which may be a new id or time for each call."""
    return {
        name: _canonical(value, written[name] if name in written else _json_of(value))
        for name, value in values.items()
        if name in written or name in fixed or (isinstance(value, list | dict) and not value)
    }


def _json_of(default: Any) -> Any:
    try:
        return codec.decode(codec.encode(default))
    except (TypeError, ValueError):  # such as a client or a sentinel, which is the same for every call
        return None


def _time_in(text: str) -> Any:
    if _TIME.fullmatch(text):
        with suppress(ValueError):
            return _canonical(datetime.fromisoformat(text), text)
    return None
