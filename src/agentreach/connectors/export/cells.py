"""What a value becomes in a sheet. A value that Excel cannot hold exactly in its own type is text."""

import json
import re
from collections.abc import Callable
from datetime import datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache, partial
from itertools import islice
from typing import Any

from agentreach import Table

DIGITS = 15  # all that Excel keeps of a number
FIRST_DAY = 61  # 1 March 1900; Excel's calendar is wrong before this
DATE_FORMAT = "yyyy-mm-dd"

_SAMPLE_ROWS = 1000
_GENERAL_BELOW = 1e11  # the general format would show twelve digits or more as 1.23E+11
_DAY = timedelta(days=1)
_DAY_ZERO = datetime(1899, 12, 30)
# Excel has no time zones, and nothing finer than a millisecond.
_CLOCK = r"\d\d:\d\d(:\d\d(\.\d{1,3}0{0,3})?)?"
_EXACT_TIME = re.compile(_CLOCK, re.ASCII)
_EXACT_MOMENT = re.compile(rf"\d{{4}}-\d\d-\d\d([ T]{_CLOCK})?", re.ASCII)
_EXACT = {"text": _EXACT_MOMENT, "datetime": _EXACT_MOMENT, "time": _EXACT_TIME}

Number = tuple[float, str]  # with its format, where "" is the general one
Cell = Number | str | bool | None
Converter = Callable[[Any], Cell]


class _AllDigits(float):
    """XlsxWriter formats a number with 16 digits, and a float may need 17 to read back equal."""

    def __format__(self, _: str) -> str:
        return repr(self)


def converters(table: Table) -> list[Converter]:
    """One for each column of a raw table."""
    sample = list(islice(table, _SAMPLE_ROWS))
    exact = _columns_of_exact_times(table)

    def converter(name: str) -> Converter:
        kind = table.types.get(name)
        if kind == "decimal":
            return _parsing(_decimal)
        if kind == "date" or name in exact:
            return _parsing(_time if kind == "time" else _moment)
        return _amount if _are_amounts([row.get(name) for row in sample]) else _plain

    return list(map(converter, table.columns))


def _columns_of_exact_times(table: Table) -> list[str]:
    """Decided for a whole column, so that it sorts. SQLite and JSON carry their dates as text."""
    patterns = {name: _EXACT[kind] for name in table.columns if (kind := table.types.get(name)) in _EXACT}
    rows = iter(table)
    while patterns and (batch := list(islice(rows, _SAMPLE_ROWS))):
        patterns = {
            name: pattern
            for name, pattern in patterns.items()
            if all(pattern.fullmatch(str(value)) for row in batch if (value := row.get(name)))
        }
    return list(patterns)


def _are_amounts(values: list[Any]) -> bool:
    floats = [value for value in values if isinstance(value, float)]
    return all(_has_places(it, 2) for it in floats) and not all(_has_places(it, 1) for it in floats)


def _has_places(number: float, places: int) -> bool:
    """Apart from the noise that adding floats leaves."""
    return abs(round(number, places) - number) <= abs(number) * 1e-12


def _plain(value: Any) -> Cell:
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, float) and abs(value) < 1e308:
        return _AllDigits(value), "#,##0.00" if _GENERAL_BELOW <= abs(value) < 10**DIGITS else ""
    if isinstance(value, int) and abs(value) < 10**DIGITS:
        return value, "0" if abs(value) >= _GENERAL_BELOW else ""
    return json.dumps(value, ensure_ascii=False)


def _amount(value: Any) -> Cell:
    cell = _plain(value)
    return (cell[0], "#,##0.00") if isinstance(cell, tuple) and _has_places(value, 2) else cell


def _parsing(parse: Callable[[str], Number | None]) -> Converter:
    return partial(_parsed, lru_cache(1024)(parse))  # values repeat


def _parsed(parse: Callable[[str], Number | None], value: Any) -> Cell:
    if not isinstance(value, str):
        return _plain(value)
    try:
        return parse(value) or value
    except (ValueError, ArithmeticError):  # such as a masked value, or the date "infinity"
        return value


def _moment(text: str) -> Number | None:
    moment = datetime.fromisoformat(text)
    if moment.tzinfo or (days := _days(moment)) < FIRST_DAY:
        return None
    return days, DATE_FORMAT if len(text) == len(DATE_FORMAT) else f"{DATE_FORMAT} {_clock_format(moment)}"


def _time(text: str) -> Number:
    clock = time.fromisoformat(text)
    return _days(datetime.combine(_DAY_ZERO, clock)), _clock_format(clock)


def _days(moment: datetime) -> float:
    """To Excel, a date is a number with a format."""
    return (moment - _DAY_ZERO) / _DAY


def _clock_format(clock: datetime | time) -> str:
    return "hh:mm:ss.000" if clock.microsecond else "hh:mm:ss"


def _decimal(text: str) -> Number | None:
    number = Decimal(text)
    _, digits, exponent = number.as_tuple()
    if isinstance(exponent, str) or exponent < -30 or number.adjusted() >= DIGITS or any(digits[DIGITS:]):
        return None
    if exponent >= 0:  # may be an id, which takes no separators
        return float(number), "0"
    return float(number), ("#,##0." if abs(number) >= 1000 else "0.") + "0" * -exponent
