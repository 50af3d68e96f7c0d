"""Following a JMESPath into a stored table without loading all of its rows.

Most paths begin with an index, a slice, a filter or a projection. That step is taken on the rows as they are
read, and the rest of the path gets what it found.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any, Protocol, runtime_checkable

from jmespath.parser import ParsedResult

Node = Any  # of the tree that jmespath parses

_BATCH_ROWS = 2000
_SAME: Node = {"type": "identity", "children": []}
_ROW_BY_ROW = ("projection", "filter_projection")
_CHAINS = ("subexpression", "index_expression", "pipe", "flatten", "value_projection", *_ROW_BY_ROW)


@runtime_checkable
class StoredRows(Protocol):
    def rows(self, offset: int = 0) -> Iterator[dict[str, Any]]: ...
    def __len__(self) -> int: ...


def search(path: Node, table: StoredRows) -> Any:
    if (split := _first_step(path)) is None:
        return _visit(path, list(table.rows()))
    step, rest = split
    return _visit(rest, _take(step, table))


def _first_step(node: Node) -> tuple[Node, Node] | None:
    """The one step that looks at the table, and the path without it. None if there may be others."""
    if node["type"] not in _CHAINS:
        return None
    first, *others = node["children"]
    if first == _SAME and node["type"] == "index_expression":
        return others[0], node | {"children": [_SAME, *others[1:]]}
    if node["type"] in _ROW_BY_ROW and first in (_SAME, {"type": "flatten", "children": [_SAME]}):
        return node, _SAME
    split = _first_step(first)
    return split and (split[0], node | {"children": [split[1], *others]})


def _take(step: Node, table: StoredRows) -> Any:
    places = range(len(table))
    if step["type"] == "index":
        return next(table.rows(places[step["value"]])) if -len(table) <= step["value"] < len(table) else None
    if step["type"] == "slice":
        wanted = places[slice(*step["children"])]
        if wanted.step > 0:
            return _rows_at(wanted, table)
        return _rows_at(wanted[::-1], table)[::-1]
    rows = table.rows()
    found = []
    while batch := list(islice(rows, _BATCH_ROWS)):
        found += _visit(step, batch)
    return found


def _rows_at(places: range, table: StoredRows) -> list[dict[str, Any]]:
    return list(islice(table.rows(places[0]), 0, places[-1] - places[0] + 1, places.step)) if places else []


def _visit(node: Node, value: Any) -> Any:
    return ParsedResult("", node).search(value)
