"""Rows as a workbook. A value that Excel cannot hold exactly in its own type is written as text.

XlsxWriter makes the workbook, with its styles and empty sheets. Its methods for cells are slow,
so we make the rows' XML a batch at a time, in scratch files, and put it into those sheets.
"""

import io
import json
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime, time, timedelta
from decimal import Decimal
from functools import cache, lru_cache
from itertools import count, islice
from pathlib import Path
from typing import Any
from unicodedata import east_asian_width
from zipfile import ZIP64_LIMIT, ZIP_DEFLATED, ZipFile

from agentreach import Table, ToolError

SHEET_ROWS = 1_048_575  # below the header
MAX_COLUMNS = 16_384
MAX_CELL_CHARACTERS = 32_767
DIGITS = 15  # all that Excel keeps of a number
FIRST_DAY = 61  # 1 March 1900; Excel's calendar is wrong before this

_BATCH_ROWS = 256
_COMPRESSION_LEVEL = 3  # much quicker than the usual 6, for a file that is a little larger
_GENERAL_BELOW = 1e11  # the general format would show twelve digits or more as 1.23E+11
_DAY = timedelta(days=1)
_DAY_ZERO = datetime(1899, 12, 30)
_ISO_MOMENT = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d{1,6})?)?(Z|[+-]\d\d:\d\d)?)?", re.ASCII)
# What XML cannot hold as it is, and the start of a text that looks like Excel's escape for that.
_SPECIAL = re.compile(r"[&<>\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
# What follows a cell's address, as in <c r="A1".
_NUMBER = "><v>{}</v></c>"
_TEXT = ' t="inlineStr"><is><t xml:space="preserve">{}</t></is></c>'

# Reads a string as a number and its number format, or gives None to keep it as text.
CellParser = Callable[[str], tuple[float, str] | None]
_Cells = tuple[str, Sequence[Any]]  # a template for a column's cells, and what each puts in it


def write_excel(path: Path, table: Table, rows: Iterable[list[Any]]) -> dict[str, Any]:
    if len(table.columns) > MAX_COLUMNS:
        raise ToolError(f"Excel holds {MAX_COLUMNS:,} columns at most. Use export_to_csv.", code="too_large")
    book = _Book(table)
    remaining = iter(rows)
    for done in range(0, max(len(table), 1), SHEET_ROWS):
        book.add_sheet(path.with_name(f".rows-{done}"), islice(remaining, SHEET_ROWS), done)
    book.save(path)
    return {"sheets": len(book.sheets)}


class _Book:
    def __init__(self, table: Table) -> None:
        from xlsxwriter import Workbook
        from xlsxwriter.utility import xl_col_to_name

        self.table = table
        self.empty = io.BytesIO()
        self.workbook = Workbook(self.empty, {"in_memory": True})
        self.sheets: dict[str, tuple[Path, int]] = {}  # by the name of its part: its rows, and how many
        self.style = cache(
            lambda key, value: f' s="{self.workbook.add_format({key: value})._get_xf_index()}"'
        )
        self.letters = list(map(xl_col_to_name, range(len(table.columns))))
        types = table.types | dict.fromkeys(_dates_in_text(table), "date")
        remembering = {kind: self._typed(reader) for kind, reader in _PARSERS.items()}
        self.typed = [remembering.get(types.get(name, "")) for name in table.columns]

    def add_sheet(self, scratch: Path, rows: Iterator[list[Any]], done: int) -> None:
        """`done` rows are in the sheets before it."""
        header = self._header(self.workbook.add_worksheet())
        height = 1
        with scratch.open("wb") as file:
            file.write(self._rows(1, header))
            while batch := list(islice(rows, _BATCH_ROWS)):
                columns = [
                    self._column(at, it, done + height) for at, it in enumerate(zip(*batch, strict=True))
                ]
                file.write(self._rows(height + 1, columns))
                height += len(batch)
        self.sheets[f"xl/worksheets/sheet{len(self.sheets) + 1}.xml"] = scratch, height

    def save(self, path: Path) -> None:
        self.workbook.close()
        with ZipFile(self.empty) as empty, ZipFile(path, "w", ZIP_DEFLATED, True, _COMPRESSION_LEVEL) as book:
            for name in empty.namelist():
                if name not in self.sheets:
                    book.writestr(name, empty.read(name))
                    continue
                scratch, height = self.sheets[name]
                extent = f'<dimension ref="A1:{(self.letters or "A")[-1]}{height}"/>'.encode()
                before, after = re.sub(b"<dimension [^>]*>", extent, empty.read(name)).split(b"<sheetData/>")
                is_large = scratch.stat().st_size > ZIP64_LIMIT * 0.9
                with scratch.open("rb") as rows, book.open(name, "w", force_zip64=is_large) as part:
                    part.write(before + b"<sheetData>")
                    shutil.copyfileobj(rows, part)
                    part.write(b"</sheetData>" + after)

    def _header(self, sheet: Any) -> list[_Cells]:
        sample = list(islice(self.table, 100))
        for at, name in enumerate(self.table.columns):
            if _is_too_long(name):
                raise _too_long(f"The name of column {at + 1}")
            widest = max(map(_width, [name, *(row.get(name) for row in sample)]))
            sheet.set_column(at, at, max(widest + 2, 12))
        sheet.freeze_panes(1, 0)
        return [(self.style("bold", True) + _TEXT, [_escaped(name)]) for name in self.table.columns]

    def _rows(self, first: int, columns: list[_Cells]) -> bytes:
        cells = "".join(
            f'<c r="{letter}{{0}}"' + template.replace("{}", f"{{{at}}}")
            for at, (letter, (template, _)) in enumerate(zip(self.letters, columns, strict=True), 1)
        )
        row = f'<row r="{{0}}">{cells}</row>'
        numbers = map(str, count(first))
        return "".join(map(row.format, numbers, *(it for _, it in columns))).encode() if columns else b""

    def _column(self, at: int, values: Sequence[Any], first_row: int) -> _Cells:
        """Most columns need no work for each cell."""
        kinds = set(map(type, values))
        typed = self.typed[at]
        if kinds <= {int, float} and all(map(_GENERAL_BELOW.__gt__, map(abs, values))):
            return _NUMBER, values
        if (
            kinds == {str}
            and max(map(len, values)) < 1000
            and not (typed or _SPECIAL.search(" ".join(values)))
        ):
            return _TEXT, values
        cells = [typed(it) if typed and isinstance(it, str) else self._cell(it) for it in values]
        if None in cells:
            raise _too_long(f'Row {first_row + cells.index(None):,}, column "{self.table.columns[at]}",')
        return "{}", cells

    def _typed(self, read: CellParser) -> Callable[[str], str | None]:
        @lru_cache(4096)  # values repeat
        def cell(text: str) -> str | None:
            found = read(text)
            return (
                self.style("num_format", found[1]) + _NUMBER.format(found[0]) if found else self._cell(text)
            )

        return cell

    def _cell(self, value: Any) -> str | None:
        """None if no cell can hold it."""
        if value is None:
            return "/>"
        if isinstance(value, bool):
            return ' t="b"' + _NUMBER.format(int(value))
        if isinstance(value, float) and abs(value) < 1e308:
            return _NUMBER.format(value)
        if isinstance(value, int) and abs(value) < 10**DIGITS:
            return self.style("num_format", "0") * (abs(value) >= _GENERAL_BELOW) + _NUMBER.format(value)
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        return None if _is_too_long(text) else _TEXT.format(_escaped(text))


def _is_too_long(text: str) -> bool:
    return len(text) > MAX_CELL_CHARACTERS // 2 and len(text.encode("utf-16-le")) > 2 * MAX_CELL_CHARACTERS


def _escaped(text: str) -> str:
    return _SPECIAL.sub(lambda found: _ENTITIES.get(found[0]) or f"_x{ord(found[0]):04X}_", text)


def _dates_in_text(table: Table) -> list[str]:
    """Text columns that hold nothing but ISO dates, which is how SQLite and JSON carry them."""
    names = [name for name in table.columns if table.types.get(name) == "text"]
    rows = iter(table)
    while names and (batch := list(islice(rows, _BATCH_ROWS))):
        texts = {name: {row.get(name) for row in batch} for name in names}
        names = [name for name in names if all(map(_ISO_MOMENT.fullmatch, filter(None, texts[name])))]
    return names


def _moment(text: str) -> tuple[float, str] | None:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    if (days := _days(moment)) < FIRST_DAY:
        return None
    return days, "yyyy-mm-dd" if len(text) == len("2000-01-01") else "yyyy-mm-dd " + _clock_format(moment)


def _time(text: str) -> tuple[float, str]:
    clock = time.fromisoformat(text)
    return _days(datetime.combine(_DAY_ZERO, clock)), _clock_format(clock)


def _days(moment: datetime) -> float:
    """To Excel, a date is a number with a format."""
    return ((moment.replace(tzinfo=None) if moment.tzinfo else moment) - _DAY_ZERO) / _DAY


def _clock_format(clock: datetime | time) -> str:
    """Excel has no time zones, so the cell shows the offset after the local time."""
    return "hh:mm:ss" + (".000" if clock.microsecond else "") + (f' "{clock:%z}"' if clock.tzinfo else "")


def _decimal(text: str) -> tuple[float, str] | None:
    number = Decimal(text)
    _, digits, exponent = number.as_tuple()
    if isinstance(exponent, str) or exponent < -30 or number.adjusted() >= DIGITS or any(digits[DIGITS:]):
        return None
    return float(number), "0." + "0" * -exponent if exponent < 0 else "0"


_PARSERS: dict[str, CellParser] = {"date": _moment, "datetime": _moment, "time": _time, "decimal": _decimal}


def _width(value: Any) -> int:
    return sum(2 if east_asian_width(character) in "WF" else 1 for character in str(value)[:40])


def _too_long(place: str) -> ToolError:
    return ToolError(
        f"{place} is longer than the {MAX_CELL_CHARACTERS:,} characters that an Excel cell holds. "
        "Nothing was exported. Use export_to_csv, or leave that column out.",
        code="too_large",
    )
