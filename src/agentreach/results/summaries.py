"""Bounded descriptions of results. Each tries its richest form first and takes the first that fits."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from agentreach.core import codec
from agentreach.core.codec import clip
from agentreach.results.statistics import Statistics

WHOLE_BYTES = 4096  # a smaller result is shown whole
# These leave room for the fields around a summary within the promised 4 KB and 16 KB.
TABLE_BYTES = 3300
MAX_BYTES = 15_400
SAMPLE_ROWS = 5


def fits(value: Any, size_bytes: int) -> bool:
    return len(codec.encode(value)) <= size_bytes


def fitting(text: str, size_bytes: int) -> str:
    while not fits(text, size_bytes):
        text = text[: len(text) * 9 // 10]
    return text


def of_table(statistics: Statistics, sample: Sequence[dict[str, Any]]) -> dict[str, Any]:
    return next(form for form in _table_forms(statistics, sample) if fits(form, TABLE_BYTES))


def _table_forms(statistics: Statistics, sample: Sequence[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    rows = statistics.rows
    columns = statistics.columns
    measured = {name: column.describe(name, rows) for name, column in islice(columns.items(), 200)}
    facts = codec.as_json(codec.with_infinity_as_text(measured))
    types = {name: described["type"] for name, described in facts.items()}
    for described, characters, shown in (
        (facts, 120, SAMPLE_ROWS),
        (facts, 40, SAMPLE_ROWS),
        (facts, 24, 3),
        (types, 24, SAMPLE_ROWS),
        (types, 16, 1),
    ):
        if len(columns) == len(described):
            yield {
                "rows": rows,
                "columns": {name: outline(about, characters, 20, 2) for name, about in described.items()},
                "first_rows": [
                    [outline(row.get(name), characters, 3, 2) for name in columns] for row in sample[:shown]
                ],
            }
    for shown in (200, 100, 50, 20, 5):
        names = [clip(name, 60) for name in islice(columns, shown)]
        yield {"rows": rows, "columns": names, "more_columns": len(columns) - len(names)}


def of_text(text: str, characters: int) -> dict[str, Any]:
    start = fitting(text[: min(characters, MAX_BYTES)], MAX_BYTES - 100)
    return {"characters": len(text), "lines": text.count("\n") + (not text.endswith("\n")), "start": start}


def of_json(value: Any, characters: int) -> Any:
    """The value's own shape, with long strings, lists and objects cut short."""
    shapes = [
        (characters, 5, 6),
        (characters // 4, 3, 5),
        (200, 3, 5),
        (80, 2, 4),
        (60, 2, 3),
        (40, 1, 2),
        (40, 1, 1),
    ]
    for shape in shapes:
        form = outline(value, *shape)
        text = codec.to_text(form)
        if len(text) <= characters + 600 and len(text.encode()) <= MAX_BYTES:
            return form
    return outline(value, 40, 0, 0)


def outline(value: Any, characters: int, items: int, depth: int) -> Any:
    if isinstance(value, str):
        return value if len(value) <= characters else f"{value[:characters]}…(+{len(value) - characters})"
    if isinstance(value, list):
        if not depth:
            return f"[{len(value)} items]"
        shown = [outline(item, characters, items, depth - 1) for item in value[:items]]
        return shown + [f"…({len(value)} items in all)"] * (len(value) > items)
    if isinstance(value, dict):
        if not depth:
            return f"{{{len(value)} fields}}"
        fields = {
            clip(k, 80): outline(v, characters, items, depth - 1)
            for k, v in islice(value.items(), items * 10)
        }
        return fields | ({"…": f"{len(value)} fields in all"} if len(value) > len(fields) else {})
    return value
