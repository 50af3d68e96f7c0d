"""The type of each column. A column is converted whole, or else stays text, exactly as it was written."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from functools import cached_property
from typing import Any, get_args

from agentreach.connectors.common import excerpt
from agentreach.connectors.files.dates import DateOrder, date_of
from agentreach.connectors.files.numbers import DecimalMark, are_amounts, currency_of, number_of
from agentreach.i18n import joined, phrase, retold_as

Cell = str | int | float  # a number comes from a workbook, and is never in doubt
Number = int | Decimal
Reading = dict[str, Any]  # the value of each text in a column

_LONGEST_VALUE = 60
_SAMPLE_TEXTS = 200
_ONE_POINT = re.compile(r"-?\d{1,3}\.\d{3}")
_GROUPED_BY_POINTS = re.compile(r"\.\d{3}[.,]")
_TRUTH = {"true": True, "false": False}
# These mean "no value" only among numbers, dates or truth values.
_MISSING = {"n/a", "na", "nan", "null", "none", "-", "--", "–", "—", "/", "\\n"} | {
    f"#{error}" for error in ("n/a", "div/0!", "value!", "ref!", "name?", "num!", "null!")
}


@dataclass(frozen=True)
class Convention:
    """Something that a file does in one of a few ways, and the option that says which."""

    option: str
    ways: Sequence[str]
    read: Callable[[str, Any], Any]
    matters: re.Pattern[str]  # finds the texts that the ways may read differently


NUMBERS = Convention("decimal_mark", get_args(DecimalMark), number_of, re.compile("[.,]"))
DATES = Convention("date_order", get_args(DateOrder), date_of, re.compile(r"\A\d\d?[-/]\d"))


def value_of(cell: Cell) -> Any:
    """A number or a date, if the cell can be read as one in any way."""
    if not isinstance(cell, str):
        return cell
    text = _narrow(cell) if len(cell) <= _LONGEST_VALUE else ""
    values = (convention.read(text, way) for convention in (NUMBERS, DATES) for way in convention.ways)
    return next((value for value in values if value is not None), None)


def number_in(cell: Cell, mark: str = ".") -> Number | None:
    """With this decimal mark if that gives one, or else with the other."""
    if not isinstance(cell, str):
        return cell if isinstance(cell, int) else Decimal(str(cell))
    text = _narrow(cell) if len(cell) <= _LONGEST_VALUE else ""
    numbers = (NUMBERS.read(text, way) for way in (mark, "," if mark == "." else "."))
    return next((number for number in numbers if number is not None), None)


def is_missing(cell: Cell) -> bool:
    return isinstance(cell, str) and (not cell or cell.lower() in _MISSING)


def _read_all(texts: Iterable[str], convention: Convention, way: str) -> Reading | None:
    reading = {}
    for text in texts:
        if len(text) > _LONGEST_VALUE or (value := convention.read(_narrow(text), way)) is None:
            return None
        reading[text] = value
    return reading


def _narrow(text: str) -> str:
    """Full-width digits and no-break spaces become plain ones. 10² and ① are left to stay text."""
    if unicodedata.is_normalized("NFKC", text) or "No" in map(unicodedata.category, text):
        return text
    return unicodedata.normalize("NFKC", text)


class Column:
    def __init__(self, name: str, cells: list[Cell], *, as_text: bool) -> None:
        self.name = name
        self.cells = cells
        self.convention: Convention | None = None
        self.readings: dict[str, Reading] = {}  # for each way that can read every text
        self._texts = [
            cell for cell in dict.fromkeys(cells) if isinstance(cell, str) and not is_missing(cell)
        ]
        self._way = "."
        self._as_text = as_text
        has_numbers = bool(set(map(type, cells)) - {str})
        if as_text or not (self._texts or has_numbers):
            return
        if not has_numbers and all(text.lower() in _TRUTH for text in self._texts):
            self.readings = {"": {text: _TRUTH[text.lower()] for text in self._texts}}
        elif (readings := self._readings(NUMBERS)) and are_amounts(list(map(_narrow, self._texts))):
            self.convention = NUMBERS
            self.readings = readings
        elif not has_numbers and (readings := self._readings(DATES)):
            self.convention = DATES
            self.readings = readings

    def _readings(self, convention: Convention) -> dict[str, Reading]:
        if all(_read_all(self._texts[:1], convention, way) is None for way in convention.ways):
            return {}
        varying = dict.fromkeys(text for text in self._texts if convention.matters.search(_narrow(text)))
        certain = _read_all((it for it in self._texts if it not in varying), convention, convention.ways[0])
        if certain is None:
            return {}
        readings = {way: _read_all(varying, convention, way) for way in convention.ways}
        return {way: certain | reading for way, reading in readings.items() if reading is not None}

    def settle(self, ways: Iterable[str], place: Callable[[int], str]) -> str | None:
        """Keeps one reading. If the column allows several and `ways` does not decide, gives the doubt."""
        left = {way: self.readings[way] for way in ways if way in self.readings} or self.readings
        first, *others = left.values()
        self.readings = {"": first}
        self._way = next(iter(left))
        if not (other := next((it for it in others if it != first), None)):
            return None
        doubt = next(text for text in first if other[text] != first[text])
        assert self.convention
        meanings = joined(
            [phrase("table.way_for", way=way, reading=reading[doubt]) for way, reading in left.items()],
            phrase("table.or"),
        )
        return phrase(
            "table.two_readings",
            place=place(self.cells.index(doubt)),
            column=self.name,
            value=doubt,
            option=self.convention.option,
            meanings=meanings,
        )

    @cached_property
    def holds_numbers(self) -> bool:
        """Also where a few odd cells keep it text."""
        if self.readings or self._as_text:
            return self.convention is NUMBERS
        missing = set(filter(is_missing, set(self.cells)))
        filled = [cell for cell in self.cells if cell not in missing]
        sample = filled[:: len(filled) // _SAMPLE_TEXTS + 1]
        return 2 * sum(number_in(cell) is not None for cell in sample) >= len(sample) > 0

    def numbers(self, cells: Sequence[Cell]) -> list[Number]:
        """Of these cells, which may be more than its own. What is no number counts as 0."""
        known = self.readings.get("", {})
        return [known.get(cell) or number_in(cell, self._way) or 0 for cell in cells]  # type: ignore[arg-type]

    def oddity(self, place: Callable[[int], str]) -> str | None:
        """Why a column of numbers stays text."""
        if self.readings or not self.holds_numbers:
            return None
        odd = [text for text in self._texts if number_in(text) is None]
        why = phrase("table.why.no_number")
        if not odd:
            currencies = {currency_of(_narrow(text)): text for text in reversed(self._texts)}
            odd = sorted((text for it, text in currencies.items() if it), key=self._texts.index)[1:]
            why = phrase("table.why.currency")
        if not odd:
            first = next(filter(NUMBERS.matters.search, self._texts), "")
            mark = "." if NUMBERS.read(_narrow(first), ".") is not None else ","
            odd = [text for text in self._texts if NUMBERS.read(_narrow(text), mark) is None]
            why = phrase("table.why.decimal_mark")
        if not odd or all(map(str.isdecimal, odd)):  # codes, such as 007
            return None
        places = {it: place(self.cells.index(it)) for it in odd[:3]}
        named = joined(
            [f'"{excerpt(it, 30)}" (' + retold_as(at.lower(), at) + ")" for it, at in places.items()], ", "
        )
        more = phrase("table.and_more", number=len(odd) - 3) if odd[3:] else ""
        return phrase("table.stays_text", column=self.name, why=why, named=named, more=more)

    @property
    def has_three_places(self) -> bool:
        """Throughout, as coordinates and rates have them."""
        return len(self._texts) > 1 and all(map(_ONE_POINT.fullmatch, self._texts))

    @property
    def groups_by_points(self) -> bool:
        return any(map(_GROUPED_BY_POINTS.search, self._texts))

    def values(self) -> list[Any]:
        if not self.readings:
            return [str(cell) or None for cell in self.cells]
        (reading,) = self.readings.values()
        values = [reading.get(cell) if isinstance(cell, str) else cell for cell in self.cells]
        kinds = set(map(type, values))
        if kinds & {Decimal, float}:
            return [None if value is None else Decimal(str(value)) for value in values]
        if {date, datetime} <= kinds:
            return [datetime.combine(value, time()) if type(value) is date else value for value in values]
        return values


def settle(
    columns: Sequence[Column],
    convention: Convention,
    place: Callable[[int], str],
    given: str | None,
    usual: str | None = None,
) -> list[str]:
    """The caller's word comes first, then what the other columns show, then what is usual for the format.

    Gives the doubt that is left, if any.
    """
    own = [column for column in columns if column.convention is convention]
    shown = [way for way in convention.ways if all(way in column.readings for column in own)]
    ways = [given] if given else [usual] if usual in shown and usual else shown
    # Decimal commas elsewhere do not show that 48.137 is grouped: a program may have written that column.
    is_open = not given and ways == [","] and not any(column.groups_by_points for column in own)
    return one_doubt(
        {
            it.name: it.settle(convention.ways if is_open and it.has_three_places else ways, place)
            for it in own
        }
    )


def one_doubt(by_column: Mapping[str, str | None]) -> list[str]:
    """One option settles all these columns, so the first stands for the rest."""
    names = [name for name, doubt in by_column.items() if doubt]
    others = excerpt(", ".join(f'"{name}"' for name in names[1:]), 200)
    likewise = others and phrase("table.same_for", columns=others)
    return [joined([by_column[name], likewise]) for name in names[:1]]
