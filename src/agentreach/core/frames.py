"""The rows of pandas and Polars frames. Neither library is imported: whoever has a frame has done that."""

from collections.abc import Iterator, Sequence
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from typing import Any

from agentreach.core.columns import distinct

_CLASSES = ("DataFrame", "LazyFrame", "Series")
_BATCH_ROWS = 2000


@lru_cache(maxsize=1024)
def frame_kind(kind: type) -> str | None:
    """Such as `pandas.DataFrame`, which a subclass is too."""
    for base in kind.__mro__:
        library = base.__module__.partition(".")[0]
        if library in ("pandas", "polars") and base.__name__ in _CLASSES:
            return f"{library}.{base.__name__}"
    return None


def is_frame(value: Any) -> bool:
    """A series counts if it has labels, as the result of a `groupby` does. Any other is a list."""
    kind = frame_kind(value.__class__)
    if kind == "pandas.Series":
        return _has_labels(value)
    return kind not in (None, "polars.Series")


def columns_and_rows(frame: Any) -> tuple[list[str], Iterator[Sequence[Any]]]:
    kind = frame_kind(frame.__class__)
    if kind in ("polars.DataFrame", "polars.LazyFrame"):
        frame = frame.collect() if kind == "polars.LazyFrame" else frame
        return frame.columns, frame.iter_rows()
    if kind == "pandas.Series":
        frame = frame.to_frame("value" if frame.name is None else frame.name)
    if _has_labels(frame):
        frame = frame.reset_index(allow_duplicates=True)
    return distinct(map(_column_name, frame.columns)), _pandas_rows(frame)


def standard(value: Any) -> Any:
    """A value of pandas, or a time of any library, in the standard library's type. Others stay."""
    is_of_pandas = type(value).__module__.startswith("pandas")
    if is_of_pandas and type(value).__name__ in ("NAType", "NaTType"):
        return None
    if is_of_pandas and type(value).__name__ in ("Period", "Interval"):
        return str(value)
    if type(value) in (datetime, date, time, timedelta):
        return value
    if isinstance(value, datetime):
        return datetime.combine(datetime.date(value), datetime.timetz(value))
    if isinstance(value, date):
        return date(value.year, value.month, value.day)
    if isinstance(value, time):
        return time(value.hour, value.minute, value.second, value.microsecond, value.tzinfo)
    if isinstance(value, timedelta):
        return timedelta(value.days, value.seconds, value.microseconds)
    return value


def _has_labels(frame: Any) -> bool:
    """An index of unnamed integers is taken for row numbers."""
    index = frame.index
    return any(name is not None for name in index.names) or (len(index) > 0 and index.dtype.kind not in "iu")


def _column_name(label: Any) -> str:
    return "_".join(filter(None, map(str, label))) if isinstance(label, tuple) else str(label)


def _pandas_rows(frame: Any) -> Iterator[Sequence[Any]]:
    """Column by column, since a row of pandas makes floats of its integers."""
    for start in range(0, len(frame), _BATCH_ROWS):
        batch = frame.iloc[start : start + _BATCH_ROWS]
        yield from zip(*(_values(column) for _, column in batch.items()), strict=True)


def _values(column: Any) -> list[Any]:
    values = column.tolist() if column.dtype.kind in "biuf" else map(standard, column.tolist())
    return [None if is_missing else it for it, is_missing in zip(values, column.isna().tolist(), strict=True)]
