"""CSV files, sheets and Word tables as typed rows. Each doubt is told with the option that settles it."""

import csv
import io
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, zip_longest
from typing import Any, Literal

from agentreach import File, Table, ToolContext, ToolError
from agentreach.connectors.common import excerpt
from agentreach.connectors.files import layout
from agentreach.connectors.files.columns import DATES, NUMBERS, Cell, Column, one_doubt, settle
from agentreach.connectors.files.dates import DateOrder, are_day_numbers, date_of_number
from agentreach.connectors.files.documents import (
    MAX_DOCUMENT_BYTES,
    Doubt,
    check_running,
    kind_of,
    parsed,
    plain_text,
)
from agentreach.connectors.files.layout import Row
from agentreach.connectors.files.numbers import DecimalMark
from agentreach.connectors.files.parsers import MAX_CELLS

MAX_COLUMNS = 16_384
MAX_DOUBT_CHARACTERS = 1400  # an error's message is cut a little beyond this
# Before a sheet is chosen, each is read for its doubts, which must not take long.
MAX_SHEETS_LOOKED_INTO = 12
MAX_BYTES_LOOKED_INTO = 1024**2

Totals = Literal["drop", "keep"]

_SEPARATORS = "\t;,|"  # in a tie the comma loses, since it also occurs in numbers and names
_BLANK = {"", "–", "—", *("-" * length for length in range(1, 100))}  # a row of dashes is a ruled line
_SEPARATOR_LINE = re.compile(r'"?sep=([,;:|\t])"?(?=[\r\n])')
_CODE_FENCE = re.compile(r"\A\s*```\w*(?=[\r\n])|(?<=[\r\n])```\s*\Z")
_WEB_PAGE = re.compile(r"\s*<(!doctype|html|table|meta|\?xml)\b", re.IGNORECASE)

csv.field_size_limit(MAX_DOCUMENT_BYTES)  # by default, a cell over 128 KB would make its file invalid


@dataclass(frozen=True)
class TableReader:
    file: File
    context: ToolContext
    sheet: str = ""
    header_lines: Sequence[int] | None = None
    text_columns: Sequence[str] = ()
    date_order: DateOrder | None = None
    decimal_mark: DecimalMark | None = None
    totals: Totals | None = None
    encoding: str | None = None

    def read(self) -> Table:
        """All doubts go into one error, so that one more call can settle them."""
        doubts: list[str] = []
        table = self._read_noting(doubts)
        if table is not None and not doubts:
            return table
        together = "\n- ".join([f"Settle these {len(doubts)} doubts in one call.", *doubts])
        raise Doubt(doubts[0] if len(doubts) == 1 else excerpt(together, MAX_DOUBT_CHARACTERS))

    def _read_noting(self, doubts: list[str]) -> Table | None:
        """Past a doubt it goes on with the likeliest answer, to find the doubts behind it."""
        try:
            rows, separator = self._rows()
        except Doubt as doubt:
            doubts.append(str(doubt))
            doubts += self._doubts_of_sheets(doubt.choices)
            return None
        if not rows:
            raise ToolError(f'"{self.file.name}" is empty. Get it again.', code="bad_file")
        header, body = self._split(rows, doubts)
        if separator and header and (doubt_of_width := _doubt_of_width(header[-1], body)):
            doubts.append(doubt_of_width)
            return None
        return self._table(header, body, separator, doubts)

    def _doubts(self) -> list[str]:
        doubts: list[str] = []
        with suppress(ToolError):  # it may come of the guess alone
            self._read_noting(doubts)
        return doubts

    def _doubts_of_sheets(self, names: Sequence[str]) -> list[str]:
        """Sheets that are laid out alike share a line."""
        if self.file.path.stat().st_size > MAX_BYTES_LOOKED_INTO:
            return []
        sheets = defaultdict(list)
        for name in names[:MAX_SHEETS_LOOKED_INTO]:
            for doubt in replace(self, sheet=name)._doubts():
                sheets[doubt].append(f'"{name}"')
        return [f"With sheet {' or '.join(named)}: {doubt}" for doubt, named in sheets.items()]

    def _table(self, header: list[Row], body: list[Row], separator: str, doubts: list[str]) -> Table:
        totals = [] if self.totals == "keep" else list(filter(layout.is_total, body))
        left_out = {row.line for row in totals}
        data = [row for row in body if row.line not in left_out]
        columns = self._columns(header, data, is_guess=bool(doubts))

        def place(index: int) -> str:
            return f"Line {data[index].line}"

        # Where the comma separates fields, the decimal mark is the point.
        usual_mark = "." if separator == "," else None
        doubts_of_numbers = settle([*columns.values()], NUMBERS, place, self.decimal_mark, usual_mark)
        doubts += doubts_of_numbers + settle([*columns.values()], DATES, place, self.date_order)
        values = {at: column.values() for at, column in columns.items()}
        days = {at: column.name for at, column in columns.items() if are_day_numbers(column.name, values[at])}
        if self.date_order:
            values |= {at: [value and date_of_number(value) for value in values[at]] for at in days}
        else:
            doubts += one_doubt({name: _doubt_of_days(name, values[at], place) for at, name in days.items()})
        # A row is left out unasked only where it is last, and provably the sum of the others.
        is_proven = totals == body[-1:] and not doubts_of_numbers
        if totals and not self.totals and not (is_proven and layout.adds_up(totals[0], values)):
            doubts.append(_doubt_of_totals(totals))
        names = [column.name for column in columns.values()]
        return Table(
            (dict(zip(names, row, strict=True)) for row in zip(*values.values(), strict=True)), names
        )

    def _rows(self) -> tuple[list[Row], str]:
        """Those that are not empty, and the separator if the file is text."""
        kind = kind_of(self.file)
        if kind == "pdf":
            raise ToolError(
                f'"{self.file.name}" is a PDF, which has no cells. Use read_file.', code="not_table"
            )
        if kind == "text":
            text, separator = _separated(
                plain_text(self.file, self.encoding, self.context.remark, MAX_DOCUMENT_BYTES)
            )
            found = _csv_rows(text, separator)
        else:
            cells = parsed(self.file, f"{kind}_rows", self.context.stopped, self.sheet.replace("\0", ""))
            found = (Row(*numbered) for numbered in enumerate(cells, 1))
            separator = ""
        rows = []
        width = 0
        for row in found:
            if not _BLANK.issuperset(row.cells):
                rows.append(row)
                width = max(width, len(row.cells))
                if width > MAX_COLUMNS or len(rows) * width > MAX_CELLS:
                    message = f"The table is over {MAX_CELLS:,} cells or {MAX_COLUMNS:,} columns. Split it."
                    raise ToolError(message, code="too_large")
        return rows, separator

    def _split(self, rows: list[Row], doubts: list[str]) -> tuple[list[Row], list[Row]]:
        if self.header_lines is None:
            try:
                header = [layout.find_header(rows)]
            except Doubt as doubt:
                doubts.append(str(doubt))
                header = [row for row in rows if row.line in doubt.choices[0]]
        else:
            wanted = set(self.header_lines)
            header = [row for row in rows if row.line in wanted]
            if absent := wanted - {row.line for row in header}:
                message = f"header_lines: line {min(absent)} is empty. The file starts at {rows[0]}."
                raise ToolError(message, code="param_error")
        return header, [row for row in rows if not header or row.line > header[-1].line]

    def _columns(self, header: list[Row], data: list[Row], *, is_guess: bool) -> dict[int, Column]:
        """By their place in the file, without those that have neither a name nor a value."""
        width = max(len(row.cells) for row in header + data or [Row(0, [])])
        named = layout.column_names(header, width)
        padded = zip_longest(range(width), *(row.cells for row in data), fillvalue="")
        cells: dict[Any, list[Any]] = {at: column for at, *column in padded}
        kept = [at for at in cells if at in named or cells[at].count("") < len(data)]
        names = Table.distinct([named.get(at, f"column_{at + 1}") for at in kept])
        if not is_guess and (unknown := set(self.text_columns) - set(names)):
            message = f'text_columns: there is no "{min(unknown)}". The columns are: {", ".join(names)}.'
            raise ToolError(message, code="param_error")
        columns = {}
        for at, name in zip(kept, names, strict=True):
            check_running(self.context.stopped)
            columns[at] = Column(name, cells[at], as_text=name in self.text_columns)
        return columns


def _separated(text: str) -> tuple[str, str]:
    """The text with its line numbers unchanged, and the separator that splits most lines alike."""
    if _WEB_PAGE.match(text):
        raise ToolError("The file is HTML or XML. Open it in Excel, and save it as xlsx.", code="not_table")
    if text.lstrip().startswith("```"):
        text = _CODE_FENCE.sub("", text)
    if declared := _SEPARATOR_LINE.match(text):
        return text[declared.end() :], declared[1]

    def lines_alike(separator: str) -> int:
        rows = csv.reader(io.StringIO(text[:100_000], newline=""), delimiter=separator, skipinitialspace=True)
        # A tab beside a comma is padding, with which exports keep Excel from rounding an id.
        padded = re.compile(r"^,|,$" if separator == "\t" else "(?!)")
        widths = Counter(len(row) for row in islice(rows, 200) if not any(map(padded.search, row)))
        return max((lines for width, lines in widths.items() if width > 1), default=0)

    best = max(_SEPARATORS, key=lines_alike)
    return text, best if lines_alike(best) else ","


def _csv_rows(text: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True
    )
    line = 1
    clean = _field if "\0" in text or '="' in text else str.strip
    try:
        for fields in reader:
            yield Row(line, list(map(clean, fields)))
            line = reader.line_num + 1
    except csv.Error as error:
        raise ToolError(
            f'Line {line} is not valid CSV ({error}). Close its quotes, and double each " inside a value.',
            code="bad_file",
        ) from None


def _field(text: str) -> Cell:
    text = text.strip().strip("\0")
    return text[2:-1] if text.startswith('="') and text.endswith('"') else text  # ="007" keeps Excel's zeros


def _doubt_of_width(header: Row, body: list[Row]) -> str | None:
    """A separator in a value that has no quotes would move the rest into the wrong columns."""
    width = len(header.cells)
    trailing = all(len(row.cells) > width for row in body)
    for row in body:
        if len(row.cells) > width and (max(row.filled) >= width or not trailing):
            return (
                f"The header, {header}, has {width} fields, and {row} has {len(row.cells)}. Put quotes "
                "around a value that holds the separator, or pass header_lines if the header is elsewhere."
            )
    return None


def _doubt_of_days(name: str, values: list[Any], place: Callable[[int], str]) -> str:
    at = next(at for at, value in enumerate(values) if value)
    return (
        f'{place(at)}, column "{name}": {values[at]} may be Excel\'s number for '
        f'{date_of_number(values[at])}. Pass any date_order if so, such as "YMD", or list it in text_columns.'
    )


def _doubt_of_totals(totals: list[Row]) -> str:
    others = f" {len(totals) - 1} more rows are like it, up to {totals[-1]}." if totals[1:] else ""
    return f'It is unclear whether {totals[0]} is data.{others} Pass totals "drop" or "keep" for such rows.'
