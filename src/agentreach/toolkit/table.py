"""Rows that travel from tool to tool without passing through the model."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from pydantic_core import CoreSchema, core_schema

from agentreach.core import frames
from agentreach.core.columns import distinct

_Parser = Callable[[str], Any]

_PARSERS: dict[str, _Parser] = {
    "decimal": Decimal,
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
    "time": time.fromisoformat,
}


class Table:
    """Rows as dicts.

    As an argument it takes a handle, can be iterated any number of times and is read as it goes.
    A column whose entry in `types` is `date`, `datetime`, `time` or `decimal` has values of that class.
    The other types, `text`, `integer`, `number`, `boolean`, `json`, `mixed` and `null`, are JSON values.

    As a result it names the columns, even if there are no rows. `rows` may be a generator.
    """

    def __init__(
        self,
        rows: Iterable[Mapping[str, Any]],
        columns: Sequence[str] = (),
        types: Mapping[str, str] | None = None,
        handle: str = "",
    ) -> None:
        self.handle = handle  # such as $r1, if these are all the rows of a stored result
        self._rows = rows
        self.columns = list(columns)
        self.types = dict(types or {})

    distinct = staticmethod(distinct)

    @staticmethod
    def from_frame(frame: Any) -> "Table":
        """The rows of a pandas or a Polars frame, to be read once."""
        columns, rows = frames.columns_and_rows(frame)
        return Table((dict(zip(columns, row, strict=True)) for row in rows), columns)

    def raw(self) -> "Table":
        """The same table with its values as they are stored, where decimals and times are text."""
        return _RawTable(self._rows, self.columns, self.types)

    def to_pandas(self) -> Any:
        import pandas

        return pandas.DataFrame(
            {name: _for_pandas(it, self.types.get(name)) for name, it in self._by_column()}
        )

    def to_polars(self) -> Any:
        import polars

        return polars.DataFrame(
            [_for_polars(name, it, self.types.get(name)) for name, it in self._by_column()]
        )

    def _by_column(self) -> Iterator[tuple[str, list[Any]]]:
        rows = list(self)
        for name in self.columns or dict.fromkeys(name for row in rows for name in row):
            values = [row.get(name) for row in rows]
            if self.types.get(name) == "number":  # where an infinity is stored as text
                values = [None if value is None else float(value) for value in values]
            yield name, values

    def __iter__(self) -> Iterator[dict[str, Any]]:
        types = self.types.items()
        parsers = [
            (name, _PARSERS[kind]) for name, kind in types if isinstance(kind, str) and kind in _PARSERS
        ]
        return (_typed(row, parsers) for row in self._rows) if parsers else iter(self.raw())

    def __len__(self) -> int:
        if not isinstance(self._rows, Sized):
            raise TypeError("the rows of this table have not been read yet")
        return len(self._rows)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> CoreSchema:
        return core_schema.is_instance_schema(cls)

    @classmethod
    def __get_pydantic_json_schema__(cls, *_: Any) -> dict[str, Any]:
        handle = {"type": "string", "description": "The handle of a table, such as $r1"}
        return {"anyOf": [handle, {"type": "array", "items": {"type": "object"}}]}


class _RawTable(Table):
    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (row if type(row) is dict else dict(row) for row in self._rows)


def _typed(row: Mapping[str, Any], parsers: list[tuple[str, _Parser]]) -> dict[str, Any]:
    typed = dict(row)
    for name, parse in parsers:
        if isinstance(text := typed.get(name), str):
            with suppress(ValueError, ArithmeticError):  # such as a masked value, or the date "infinity"
                typed[name] = parse(text)
    return typed


def _for_pandas(values: list[Any], kind: str | None) -> Any:
    import pandas

    if kind == "integer" and None in values:  # by itself, pandas would round a long id to a float
        fits = all(value is None or (isinstance(value, int) and abs(value) < 2**63) for value in values)
        return pandas.Series(values, dtype="Int64" if fits else object)
    if kind == "datetime" and len({it.utcoffset() for it in values if isinstance(it, datetime)}) > 1:
        with suppress(ValueError, TypeError):  # a column has one zone
            if all(it is None or getattr(it, "tzinfo", None) for it in values):
                return pandas.Series(pandas.to_datetime(values, utc=True))
    return pandas.Series(values, dtype=object if kind == "mixed" else None)


def _for_polars(name: str, values: list[Any], kind: str | None) -> Any:
    """Values that have no type in common stay Python objects, where Polars would change or drop some."""
    import polars

    dtype = None
    if kind == "decimal":
        values = [Decimal(it) if isinstance(it, int) else it for it in values]
        exponents = (it.as_tuple().exponent for it in values if isinstance(it, Decimal))
        dtype = polars.Decimal(38, max([0, *(-it for it in exponents if isinstance(it, int))]))
    if kind not in ("mixed", "json") or all(isinstance(it, list | None) for it in values):
        with suppress(TypeError, ValueError, ArithmeticError, RuntimeError, polars.exceptions.PolarsError):
            series = polars.Series(name, values, dtype)
            if series.null_count() == values.count(None) and (kind != "json" or series.to_list() == values):
                return series
    return polars.Series(name, values, polars.Object)
