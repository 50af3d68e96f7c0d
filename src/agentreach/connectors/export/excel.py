"""Tables as the sheets of a workbook, written a row at a time."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count, islice
from pathlib import Path
from typing import IO, Any

from rich.cells import cell_len

from agentreach import Table, ToolError
from agentreach.connectors.export.cells import Cell, converters
from agentreach.connectors.export.excel_charts import NativeChart, add_charts
from agentreach.i18n import phrase

SHEET_ROWS = 1_048_575  # below the header
MAX_COLUMNS = 16_384
MAX_CELL_CHARACTERS = 32_767
MAX_NAME_CHARACTERS = 31
MAX_WIDTH = 60
MAX_CELLS_IN_MEMORY = 200_000
MARK = "Agent-Reach"  # tells a reader that each cell has its true type, and that every row is data

_BATCH_ROWS = 256
_MEASURED_ROWS = 1000  # after these, only the longest value of a batch is measured
_HEADER = {"bold": True, "bg_color": "#E8EDF4", "bottom": 1, "align": "center"}
_CONTROL = r"[\x00-\x08\x0b-\x1f\ufffe\uffff]"
# Excel reads _x0041_ as A. XlsxWriter guards against that, but not in these. Split into runs, they stay text.
_MISSED_ESCAPE = re.compile(rf"_x[0-9A-Fa-f]{{4}}(?:_x[0-9A-Fa-f]{{4}}_|{_CONTROL})")


@dataclass
class Sheet:
    name: str
    table: Table  # raw
    rows: Iterable[list[Any]]  # the table's, in the order of its columns
    charts: Sequence[NativeChart] = ()


def write_excel(target: Path | IO[bytes], sheets: Sequence[Sheet], scratch: Path) -> list[str]:
    """Returns the names that the sheets got. `scratch` is a folder that the caller removes."""
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    if any(len(sheet.table.columns) > MAX_COLUMNS for sheet in sheets):
        raise ToolError(phrase("export.too_wide", most=MAX_COLUMNS), code="too_large")
    # A previewer draws a chart from a copy of its cells, which XlsxWriter makes only if they are in memory.
    cells = sum(len(sheet.table) * len(sheet.table.columns) for sheet in sheets)
    is_streamed = cells > MAX_CELLS_IN_MEMORY or not any(sheet.charts for sheet in sheets)
    options = {"constant_memory": is_streamed, "tmpdir": str(scratch), "use_zip64": True}
    try:
        with Workbook(target, options) as book:
            return _fill(book, sheets)
    except FileCreateError as error:
        raise error.args[0] from None  # the OSError


def _fill(book: Any, sheets: Sequence[Sheet]) -> list[str]:
    book.set_properties({"comments": MARK})
    header = book.add_format(_HEADER)
    style = cache(lambda code: book.add_format({"num_format": code} if code else {}))
    names: list[str] = []
    for sheet in sheets:
        columns = sheet.table.columns
        convert = converters(sheet.table)
        rows = iter(sheet.rows)
        for done in range(0, max(len(sheet.table), 1), SHEET_ROWS):
            names.append(_free_name(sheet.name, names))
            page = _Page(book.add_worksheet(names[-1]), columns, style, done)
            page.write_header(header)
            for batch in _batches(islice(rows, SHEET_ROWS)):
                by_column = zip(convert, zip(*batch, strict=True), strict=True)
                page.write_rows([list(map(to_cell, values)) for to_cell, values in by_column])
            page.lay_out()
            add_charts(book, page.worksheet, sheet.table, sheet.charts)
    return names


class _Page:
    """One worksheet. `done` rows of its table are in the worksheets before it."""

    def __init__(self, worksheet: Any, columns: list[str], style: Callable[[str], Any], done: int) -> None:
        self.worksheet = worksheet
        self._columns = columns
        self._style = style
        self._done = done
        self._height = 0
        self._widths = [cell_len(name[:MAX_WIDTH]) + 4 for name in columns]  # with the filter's button

    def write_header(self, style: Any) -> None:
        for at, name in enumerate(self._columns):
            self._write_text(0, at, name, style)

    def write_rows(self, columns: list[list[Cell]]) -> None:
        write_number = self.worksheet.write_number
        for cells in zip(*columns, strict=True):
            self._height += 1
            for at, cell in enumerate(cells):
                if isinstance(cell, tuple):
                    write_number(self._height, at, cell[0], self._style(cell[1]) if cell[1] else None)
                elif isinstance(cell, str):
                    self._write_text(self._height, at, cell)
                elif cell is not None:
                    self.worksheet.write_boolean(self._height, at, cell)
        for at, column in enumerate(columns):
            self._widths[at] = max([self._widths[at], *map(_width, self._widest(column))])

    def lay_out(self) -> None:
        for at, width in enumerate(self._widths):
            self.worksheet.set_column(at, at, min(max(width + 2, 10), MAX_WIDTH))
        self.worksheet.freeze_panes(1, 0)
        self.worksheet.repeat_rows(0)
        self.worksheet.fit_to_pages(1, 0)
        if self._columns:
            self.worksheet.autofilter(0, 0, self._height, len(self._columns) - 1)

    def _widest(self, cells: list[Cell]) -> list[Cell]:
        if self._height <= _MEASURED_ROWS:
            return cells
        numbers = [cell for cell in cells if isinstance(cell, tuple)]
        texts = [cell for cell in cells if isinstance(cell, str)]
        return [min(numbers, default=None), max(numbers, default=None), max(texts, key=len, default=None)]

    def _write_text(self, row: int, at: int, text: str, style: Any = None) -> None:
        if len(text) > MAX_CELL_CHARACTERS // 2 and _excel_length(text) > MAX_CELL_CHARACTERS:
            fault = phrase("export.cell_too_long", most=MAX_CELL_CHARACTERS)
            raise self._refusal(row, at, fault, "too_large")
        if "_x" not in text or not _MISSED_ESCAPE.search(text):
            self.worksheet.write_string(row, at, text, style)
            return
        if re.search(_CONTROL, text):
            raise self._refusal(row, at, phrase("export.control_characters"), "param_error")
        font = style or self._style("")
        runs = re.split(r"(?<=_)(?=x)", text)
        self.worksheet.write_rich_string(row, at, *(it for run in runs for it in (font, run)), font)

    def _refusal(self, row: int, at: int, fault: str, code: str) -> ToolError:
        cell = phrase("export.cell", row=self._done + row, column=self._columns[at])
        place = cell if row else phrase("export.column_name", number=at + 1)
        advice = phrase("export.use_csv")
        return ToolError(phrase("export.cell_refused", place=place, fault=fault, advice=advice), code=code)


def _batches(rows: Iterator[list[Any]]) -> Iterator[list[list[Any]]]:
    return iter(lambda: list(islice(rows, _BATCH_ROWS)), [])


def _width(cell: Cell) -> int:
    """A number in too narrow a column shows as ####."""
    if not isinstance(cell, tuple):
        return cell_len(str(cell)[:MAX_WIDTH])
    number, code = cell
    if not code:
        return len(f"{number:.10g}")
    if code.startswith(("y", "h")):
        return len(code)
    return len(f"{int(number):,}.") + len(code.partition(".")[2])


def _free_name(wanted: str, taken: list[str]) -> str:
    """A name that Excel takes: short, without some signs, and unlike the others in any case."""
    stem = re.sub(r"[\x00-\x1f\ufffe\uffff\[\]:*?/\\]", "_", wanted).strip("' ")
    used = {name.lower() for name in taken} | {"history"}  # which Excel reserves

    def numbered(number: int) -> str:
        if not stem:
            return f"Sheet{number}"
        suffix = f" ({number})" if number > 1 else ""
        start = stem.encode("utf-16-le")[: 2 * (MAX_NAME_CHARACTERS - len(suffix))]
        return start.decode("utf-16-le", "ignore").rstrip("'") + suffix

    return next(name for name in map(numbered, count(1)) if name.lower() not in used)


def _excel_length(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2
