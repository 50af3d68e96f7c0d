"""Fitting a given value to its column, so that the approval shows what the database will hold."""

import base64
import json
import math
from datetime import date, datetime, time
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Any

import msgspec

from agentreach.connectors.sql.layout import Column
from agentreach.i18n import phrase

MAX_DIGITS = 1000

_EXACT = Context(prec=3 * MAX_DIGITS, rounding=ROUND_HALF_UP)
_TRUTH = {"true": True, "t": True, "1": True, "yes": True, "是": True}
_TRUTH |= {"false": False, "f": False, "0": False, "no": False, "否": False}
_ENDLESS = ("infinity", "-infinity")


class Misfit(Exception):
    """Says what the column takes."""


def fit(value: Any, column: Column) -> Any:
    """As null, a boolean, an integer, a float, text or bytes."""
    if value is None:
        return None
    match column.kind:
        case "integer":
            return _integer(value)
        case "decimal":
            return _decimal(value, column.sizes)
        case "float":
            return _float(value, column.sizes)
        case "boolean":
            return _boolean(value)
        case "text":
            return _sized(_text(value), column)
        case "json":
            return _json(value)
        case "binary":
            return _binary(value)
        case "date" | "datetime":
            return _moment(value, column)
        case "array" if isinstance(value, list):
            return _array(value)
    return value if isinstance(value, int | float) else _text(value)


def is_same(column: Column, one: Any, other: Any) -> bool:
    if column.kind == "json" and isinstance(one, str) and isinstance(other, str) and one != other:
        try:
            return _normal_json(one) == _normal_json(other)
        except ValueError:
            return False
    return bool(one == other)


def _normal_json(text: str) -> str:
    return json.dumps(json.loads(text, parse_float=lambda digits: [digits]), sort_keys=True)


def _number(value: Any) -> Decimal:
    try:
        number = Decimal(int(value) if isinstance(value, bool) else str(value))
    except ArithmeticError:
        raise Misfit(phrase("sql.takes.number")) from None
    if not number.is_finite() or abs(number.adjusted()) > MAX_DIGITS:
        raise Misfit(phrase("sql.takes.number"))
    return number


def _integer(value: Any) -> int:
    if type(value) is int:
        return value
    number = _number(value)
    if number != number.to_integral_value():
        raise Misfit(phrase("sql.takes.whole_number"))
    return int(number)


def _decimal(value: Any, sizes: tuple[int, ...]) -> str:
    number = _number(value)
    if sizes:
        digits, scale = (*sizes, 0)[:2]
        number = _EXACT.quantize(number, Decimal(1).scaleb(-scale))
        if number and number.adjusted() >= digits - scale:
            raise Misfit(phrase("sql.takes.digits", most=digits - scale))
    return format(number if number else abs(number), "f")


def _float(value: Any, sizes: tuple[int, ...]) -> float:
    number = float(_number(value))
    if math.isinf(number):
        raise Misfit(phrase("sql.takes.number"))
    return round(number, sizes[1]) if len(sizes) == 2 else number


def _boolean(value: Any) -> bool:
    if (truth := _TRUTH.get(str(value).strip().lower())) is None:
        raise Misfit(phrase("sql.takes.boolean"))
    return truth


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool | dict | list):
        return _as_json(value)
    return format(value, "f") if isinstance(value, Decimal) else str(value)


def _sized(text: str, column: Column) -> str:
    if column.sizes and column.declared.startswith(("char(", "character(")):
        text = text.rstrip(" ")  # as it is read back
    if column.sizes and len(text) > column.sizes[0]:
        raise Misfit(phrase("sql.takes.characters", most=column.sizes[0]))
    return text


def _json(value: Any) -> str:
    """Text that is JSON already stays as it is."""
    if isinstance(value, str):
        try:
            msgspec.json.decode(value)
        except msgspec.DecodeError:
            return _as_json(value)
        return value
    return _text(value) if isinstance(value, Decimal) else _as_json(value)


def _as_json(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def _binary(value: Any) -> bytes:
    try:
        return value if isinstance(value, bytes) else base64.b64decode(value, validate=True)
    except (TypeError, ValueError):
        raise Misfit(phrase("sql.takes.base64")) from None


def _moment(value: Any, column: Column) -> str:
    """Only ISO 8601, since a server would guess at 03/04/2026, and would drop an offset in silence."""
    if value in _ENDLESS:
        return str(value)
    try:
        moment = datetime.fromisoformat(value.isoformat() if isinstance(value, date) else value.strip())
    except (AttributeError, ValueError):
        raise Misfit(phrase("sql.takes.date")) from None
    if moment.tzinfo and "with time zone" not in column.declared:
        raise Misfit(phrase("sql.takes.no_offset"))
    if column.kind == "datetime":
        return moment.isoformat(" ", "microseconds")
    if moment.time() != time():
        raise Misfit(phrase("sql.takes.no_time"))
    return moment.date().isoformat()


def _array(items: list[Any]) -> str:
    def element(item: Any) -> str:
        if isinstance(item, list):
            return _array(item)
        return "NULL" if item is None else '"' + _text(item).replace("\\", "\\\\").replace('"', '\\"') + '"'

    return "{" + ",".join(map(element, items)) + "}"
