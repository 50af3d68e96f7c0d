"""What a table's columns hold, gathered batch by batch as its rows go to the store."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from types import NoneType
from typing import Any

from agentreach.core import codec, frames

_TYPE_NAMES: dict[type, str] = {
    str: "text",
    int: "integer",
    float: "number",
    bool: "boolean",
    Decimal: "decimal",
    date: "date",
    datetime: "datetime",
    time: "time",
    dict: "json",
    list: "json",
    tuple: "json",
}
_MAX_CATEGORIES = 12
# An amount in a text column. One with a leading zero is a code, which ranks well by its letters.
_AMOUNT = re.compile(r"[^\w]{0,3}(?:[A-Z]{2,3}[ $])?(?!0\d)\d[\d.,]*[^\da-zA-Z]{0,3}")


class Column:
    def __init__(self) -> None:
        self._types: set[str] = set()
        self._count = 0
        self._extremes: list[Any] = []
        self._has_amounts_as_text = False  # by its letters, $9.00 would be the largest beside $100.00
        self._sums: list[Any] = []
        self._categories: Counter[Any] | None = Counter()

    @property
    def type(self) -> str:
        if self._types == {"integer", "number"}:
            return "number"
        if self._types == {"integer", "decimal"}:
            return "decimal"
        return "mixed" if len(self._types) > 1 else next(iter(self._types), "null")

    def add(self, values: Sequence[Any], measure: bool) -> None:
        types = set(map(type, values))
        if types - _TYPE_NAMES.keys() - {NoneType}:  # such as enums and NumPy's numbers: go by what is stored
            values = list(map(frames.standard, values))
            values = [it if type(it) in _TYPE_NAMES else codec.decode(codec.encode(it)) for it in values]
            types = set(map(type, values))
        self._types.update(_TYPE_NAMES[kind] for kind in types if kind is not NoneType)
        if not measure:
            return
        if NoneType in types or float in types or Decimal in types:
            values = [value for value in values if value is not None and value == value]  # NaN is not
        self._count += len(values)
        if not values or self.type in ("json", "mixed"):
            return
        if self.type in ("integer", "number", "decimal"):
            self._sums.append(sum(values))
        elif not types <= {str, bool, NoneType}:
            values = list(map(str, values))  # times with and without a zone do not compare
        self._extremes += (min(values), max(values))
        if self.type == "text" and any(map(_AMOUNT.fullmatch, self._extremes[-2:])):
            are_codes = set(map(len, values)) == {len(self._extremes[0])} and "".join(values).isdecimal()
            self._has_amounts_as_text |= not are_codes
        if self._categories is not None and self.type in ("text", "boolean"):
            self._categories.update(values)
            if len(self._categories) > _MAX_CATEGORIES:
                self._categories = None

    def describe(self, name: str, rows: int) -> dict[str, Any]:
        facts: dict[str, Any] = {"type": self.type}
        if self._extremes and self.type not in ("json", "mixed"):
            if self._categories and len(self._categories) < self._count:
                facts["counts"] = {str(value): count for value, count in self._categories.most_common()}
            elif not self._has_amounts_as_text:
                facts |= {"min": min(self._extremes), "max": max(self._extremes)}
            if self._sums and not (name.lower() == "id" or name.endswith(("_id", "Id", "ID", "号"))):
                total = sum(self._sums)
                facts |= {"sum": _tidy(total, 13), "mean": _tidy(float(Decimal(total) / self._count), 6)}
        if self._count < rows:
            facts["nulls"] = rows - self._count
        return facts


class Statistics:
    def __init__(self, declared: Iterable[str] = ()) -> None:
        self.rows = 0
        self.columns: dict[str, Column] = defaultdict(Column, {name: Column() for name in declared})

    def add(self, batch: Sequence[dict[Any, Any]], measure: bool = True) -> None:
        """Without `measure`, only the types are noted."""
        self.rows += len(batch)
        for name, values in _by_column(batch):
            self.columns[str(name)].add(values, measure)


def _by_column(batch: Sequence[dict[Any, Any]]) -> Iterable[tuple[Any, Sequence[Any]]]:
    if len(set(map(tuple, batch))) == 1:
        return zip(batch[0], zip(*map(dict.values, batch), strict=True), strict=True)
    columns = defaultdict(list)
    for row in batch:
        for name, value in row.items():
            columns[name].append(value)
    return columns.items()


def _tidy(number: Any, digits: int) -> Any:
    """Drops the noise that adding floats leaves in the last digits."""
    if isinstance(number, float) and math.isfinite(number):
        return round(number, 2) if abs(number) >= 10 ** (digits - 2) else float(f"{number:.{digits}g}")
    return number
