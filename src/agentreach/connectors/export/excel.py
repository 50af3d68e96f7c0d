"""Rows as a workbook. A value that Excel cannot hold exactly in its own type is written as text."""

import json
import re
from collections.abc import Callable, Iterable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache, lru_cache
from itertools import islice
from pathlib import Path
from typing import Any
from unicodedata import east_asian_width

from agentreach import Table, ToolError

SHEET_ROWS = 1_048_575  # below the header
MAX_COLUMNS = 16_384
MAX_CELL_CHARACTERS = 32_767
DIGITS = 15  # all that Excel keeps of a number
FIRST_DAY = date(1900, 3, 1)  # Excel's calendar is wrong before this

_DAY = timedelta(days=1)
_DAY_ZERO = datetime(1899, 12, 30)
_ISO_MOMENT = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d{1,6})?)?(Z|[+-]\d\d:\d\d)?)?", re.ASCII)

# Reads a string as a number and its number format, or gives None to keep it as text.
Reader = Callable[[str], tuple[float, str] | None]


def write_excel(path: Path, table: Table, rows: Iterable[list[Any]]) -> dict[str, Any]:
    from xlsxwriter.exceptions import FileCreateError

    if len(table.columns) > MAX_COLUMNS:
        raise ToolError(f"Excel holds {MAX_COLUMNS:,} columns at most. Use export_to_csv.", code="too_large")
    book = _Book(path, table)
    try:
        book.fill(rows)
        book.workbook.close()
    except FileCreateError as error:
        raise error.args[0] from None
    finally:
        book.release()
    return {"sheets": len(book.workbook.worksheets())}


class _Book:
    def __init__(self, path: Path, table: Table) -> None:
        from xlsxwriter import Workbook

        self.table = table
        self.workbook = Workbook(path, {"constant_memory": True, "tmpdir": path.parent, "use_zip64": True})
        self.style = cache(lambda number_format: self.workbook.add_format({"num_format": number_format}))
        self.readers = _readers(table)

    def fill(self, rows: Iterable[list[Any]]) -> None:
        sheet = self._add_sheet()
        for index, values in enumerate(rows):
            row = index % SHEET_ROWS + 1
            if row == 1 and index:
                sheet = self._add_sheet()
            for column, value in enumerate(values):
                if value is not None and self._write(sheet, row, column, value):
                    raise _too_long(f'Row {index + 1:,}, column "{self.table.columns[column]}",')

    def release(self) -> None:
        """XlsxWriter closes its scratch files only when all went well."""
        for sheet in self.workbook.worksheets():
            sheet.row_data_fh.close()

    def _add_sheet(self) -> Any:
        sheet = self.workbook.add_worksheet()
        bold = self.workbook.add_format({"bold": True})
        sample = list(islice(self.table, 100))
        for column, name in enumerate(self.table.columns):
            widest = max(map(_width, [name, *(row.get(name) for row in sample)]))
            sheet.set_column(column, column, max(widest + 2, 12))
            if sheet.write_string(0, column, name, bold):
                raise _too_long(f"The name of column {column + 1}")
        sheet.freeze_panes(1, 0)
        return sheet

    def _write(self, sheet: Any, row: int, column: int, value: Any) -> Any:
        """Gives XlsxWriter's status, which is its only sign that a text was cut."""
        if isinstance(value, str):
            reader = self.readers[column]
            if not (reader and (typed := reader(value))):
                return sheet.write_string(row, column, value)
            return sheet.write_number(row, column, typed[0], self.style(typed[1]))
        if isinstance(value, bool):
            return sheet.write_boolean(row, column, value)
        if isinstance(value, float) and abs(value) < 1e308:
            return sheet.write_number(row, column, value)
        if isinstance(value, int) and abs(value) < 10**DIGITS:
            # The general format would show twelve digits or more as 1.23E+11.
            return sheet.write_number(row, column, value, self.style("0") if abs(value) >= 10**11 else None)
        return sheet.write_string(row, column, json.dumps(value, ensure_ascii=False))


def _readers(table: Table) -> list[Reader | None]:
    by_type: dict[str, Reader] = {"date": _moment, "datetime": _moment, "time": _time, "decimal": _decimal}
    types = table.types | dict.fromkeys(_dates_in_text(table), "date")
    remembering = {kind: lru_cache(4096)(reader) for kind, reader in by_type.items()}  # values repeat
    return [remembering.get(types.get(name, "")) for name in table.columns]


def _dates_in_text(table: Table) -> list[str]:
    """Text columns that hold nothing but ISO dates, which is how SQLite and JSON carry them."""
    names = [name for name in table.columns if table.types.get(name) == "text"]
    for row in table:
        names = [name for name in names if not row.get(name) or _ISO_MOMENT.fullmatch(row[name])]
        if not names:
            break
    return names


def _moment(text: str) -> tuple[float, str] | None:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    if moment.date() < FIRST_DAY:
        return None
    shown = "yyyy-mm-dd" if len(text) == len("2000-01-01") else "yyyy-mm-dd " + _clock_format(moment)
    return _days(moment), shown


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


def _width(value: Any) -> int:
    return sum(2 if east_asian_width(character) in "WF" else 1 for character in str(value)[:40])


def _too_long(place: str) -> ToolError:
    return ToolError(
        f"{place} is longer than the {MAX_CELL_CHARACTERS:,} characters that an Excel cell holds. "
        "Nothing was exported. Use export_to_csv, or leave that column out.",
        code="too_large",
    )
