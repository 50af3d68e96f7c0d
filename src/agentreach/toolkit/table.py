"""Rows that travel from tool to tool without passing through the model."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from itertools import count
from typing import Any

from pydantic_core import CoreSchema, core_schema


class Table:
    """Rows as dicts.

    As an argument it takes a handle, can be iterated any number of times and is read as it goes.
    Its values are JSON values; `types` tells which strings were a `date`, `datetime`, `time` or
    `decimal`. The other types are `text`, `integer`, `number`, `boolean`, `json`, `mixed` and `null`.

    As a result it names the columns, even if there are no rows. `rows` may be a generator.
    """

    def __init__(
        self,
        rows: Iterable[Mapping[str, Any]],
        columns: Sequence[str] = (),
        types: Mapping[str, str] | None = None,
    ) -> None:
        self._rows = rows
        self.columns = list(columns)
        self.types = dict(types or {})

    @staticmethod
    def distinct(names: Iterable[str]) -> list[str]:
        """`id, id` becomes `id, id_2`, so that no column hides another in a row."""
        given = list(names)
        taken = set(given)
        result = []
        suffixes: dict[str, Iterator[int]] = {}
        for name in given:
            if name in suffixes:
                name = next(it for number in suffixes[name] if (it := f"{name}_{number}") not in taken)
                taken.add(name)
            suffixes[name] = count(2)
            result.append(name)
        return result

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (row if type(row) is dict else dict(row) for row in self._rows)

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
