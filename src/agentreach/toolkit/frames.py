"""Parameters that are pandas or Polars frames. Such a parameter is a `Table` until its function is called."""

from collections import abc
from collections.abc import Callable
from functools import reduce
from operator import or_
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from agentreach.core.frames import frame_kind
from agentreach.toolkit.table import Table

_MAKERS: dict[str, Callable[[Table], Any]] = {
    "pandas.DataFrame": Table.to_pandas,
    "polars.DataFrame": Table.to_polars,
    "polars.LazyFrame": lambda table: table.to_polars().lazy(),
}
_HOLDERS = (Annotated, Union, UnionType, list, tuple, abc.Sequence, dict, abc.Mapping)


def frame_in(hint: Any) -> str | None:
    """The kind of frame that a type hint names, alone or in a list or a dict."""
    if get_origin(hint) in _HOLDERS:
        return next(filter(None, map(frame_in, get_args(hint))), None)
    kind = frame_kind(hint) if isinstance(hint, type) else None
    return kind if kind in _MAKERS else None


def with_tables(hint: Any) -> Any:
    """The hint with `Table` in the place of each frame."""
    if not frame_in(hint):
        return hint
    if (origin := get_origin(hint)) is None:
        return Table
    parts = tuple(map(with_tables, get_args(hint)))
    return reduce(or_, parts) if origin in (Union, UnionType) else origin[parts]


def with_frames(value: Any, kind: str) -> Any:
    """The argument with a new frame in the place of each `Table`."""
    if isinstance(value, dict):
        return {key: with_frames(item, kind) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(with_frames(item, kind) for item in value)
    return _MAKERS[kind](value) if isinstance(value, Table) else value
