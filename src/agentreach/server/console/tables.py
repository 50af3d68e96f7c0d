"""The page of a table that a request asks for. templates/table.html draws it."""

from dataclasses import dataclass

from agentreach import api
from agentreach.api.types import NumberedRows, StoredResult, Window
from agentreach.core.masking import mask
from agentreach.server.console.request import ROWS_ON_A_PAGE, PageRequest
from agentreach.toolkit.table import Table

PAGE_SIZES = (ROWS_ON_A_PAGE, 100, 200, 500)
MAX_COLUMNS = 100


@dataclass(frozen=True)
class TablePage:
    columns: list[str]
    has_more_columns: bool
    rows: NumberedRows
    total: int
    window: Window
    marked: int | None  # the place of the row that a link has pointed at
    sizes: tuple[int, ...] = PAGE_SIZES


async def table_page(page: PageRequest, table: StoredResult | Table) -> TablePage:
    columns = list(table.stored.columns) if isinstance(table, StoredResult) else table.columns
    marked = page.number("row") if page.given("row") else None
    size = page.number("size") if page.number("size") in PAGE_SIZES else ROWS_ON_A_PAGE
    if marked is None:
        offset = page.offset(size, len(table))
        window = Window(offset, size, page.values.get("sort") or None, page.given("order") == "desc")
    else:
        window = Window(max(0, min(marked, len(table) - 1)) // size * size, size)
    rows = await api.results.rows(page.reach, table, window)
    masked = {place: mask(row) for place, row in rows.items()}
    return TablePage(columns[:MAX_COLUMNS], len(columns) > MAX_COLUMNS, masked, len(table), window, marked)
