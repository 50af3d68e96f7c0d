"""A page of a table's rows, in their own order or in that of one column.

The query engine sorts, and gives back only the numbers of the page's rows. So memory here does not grow
with the table, and each value is shown as it was stored.
"""

import asyncio
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from agentreach.core import codec
from agentreach.core.errors import ReachError, ToolError
from agentreach.core.outcome import Stored
from agentreach.i18n import phrase
from agentreach.results.query_process import Engines
from agentreach.results.reading import StoredResult
from agentreach.toolkit.table import Table

NumberedRows = dict[int, dict[str, Any]]  # by their places in the table, from 0

MAX_SECONDS = 60

_sorters = ThreadPoolExecutor(2, "reach-sort")  # each may keep an engine of two gigabytes busy

# Empty cells go last. In a column of text, the amounts come before the words, and Chinese goes by pinyin.
_PLACES = r"""
    SELECT place FROM (
        SELECT place, value, nullif(left(trim(value::VARCHAR), 100), '') AS text,
            CASE WHEN typeof(value) = 'VARCHAR' THEN text END AS words,
            TRY_CAST(regexp_replace(words, '[$¥￥€£元,%\s]', '', 'g') AS DOUBLE) AS amount
        FROM (SELECT row_number() OVER () - 1 AS place, #{column} AS value FROM r1)
    )
    ORDER BY text IS NULL, CASE WHEN words IS NULL AND text IS NOT NULL THEN value END {direction},
        CASE WHEN isfinite(amount) THEN amount END {direction} NULLS LAST, words COLLATE zh {direction}, place
    LIMIT {limit} OFFSET {offset}"""


@dataclass(frozen=True)
class Window:
    offset: int
    limit: int
    sort: str | None = None  # a column's name
    descending: bool = False


async def rows_in(engines: Engines, table: StoredResult | Table, window: Window) -> NumberedRows:
    if window.sort is None:
        return await asyncio.to_thread(_in_own_order, table, window)
    stopped = threading.Event()
    try:
        async with asyncio.timeout(MAX_SECONDS):
            return await asyncio.wrap_future(_sorters.submit(_sorted, engines, table, window, stopped))
    except (ToolError, TimeoutError) as error:
        raise ReachError(phrase("table.not_sorted", reason=str(error))) from None
    finally:
        stopped.set()


def _in_own_order(table: StoredResult | Table, window: Window) -> NumberedRows:
    offset = window.offset
    rows = table.rows(offset) if isinstance(table, StoredResult) else islice(table.raw(), offset, None)
    return dict(enumerate(islice(rows, window.limit), offset))


def _sorted(
    engines: Engines, table: StoredResult | Table, window: Window, stopped: threading.Event
) -> NumberedRows:
    from agentreach.results.query import run_query

    columns = list(table.stored.columns) if isinstance(table, StoredResult) else table.columns
    if window.sort not in columns:
        raise ReachError(phrase("table.no_column", name=codec.clip(str(window.sort), 80)))
    with tempfile.TemporaryDirectory() as folder:
        result = table if isinstance(table, StoredResult) else _spooled(table, window.sort, Path(folder))
        sql = _PLACES.format(
            column=list(result.stored.columns).index(window.sort) + 1,
            direction="DESC" if window.descending else "ASC",
            limit=window.limit,
            offset=window.offset,
        )
        places = [row["place"] for row in run_query(engines, sql, {"$r1": result}, "UTC", stopped)]
        return _picked(result, places)


def _spooled(table: Table, column: str, folder: Path) -> StoredResult:
    """As a result of which the engine sees one column."""
    path = folder / "rows.jsonl"
    with path.open("wb") as file:
        file.writelines(codec.encode(row) + b"\n" for row in table.raw())
    stored = Stored("table", path.stat().st_size, "", columns={column: table.types.get(column, "mixed")})
    return StoredResult("$r1", stored, path=path)


def _picked(result: StoredResult, places: list[int]) -> NumberedRows:
    found = {}
    left = sorted(places, reverse=True)
    start = 0
    for chunk in result.chunks():
        end = start + chunk.count(b"\n")
        lines = chunk.split(b"\n") if left and left[-1] < end else []
        while left and left[-1] < end:
            place = left.pop()
            found[place] = codec.decode(lines[place - start])
        start = end
    return {place: found[place] for place in places}
