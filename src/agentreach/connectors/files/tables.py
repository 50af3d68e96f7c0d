"""CSV files, sheets and Word tables as typed rows. Each doubt is told with the option that settles it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice, zip_longest
from typing import Any, Literal, NamedTuple

from agentreach import File, Table, ToolContext, ToolError
from agentreach.connectors.common import excerpt
from agentreach.connectors.files import delimited, layout
from agentreach.connectors.files.columns import DATES, NUMBERS, Column, number_in, one_doubt, settle
from agentreach.connectors.files.dates import DateOrder, are_day_numbers, date_of_number
from agentreach.connectors.files.documents import (
    MAX_DOCUMENT_BYTES,
    Doubt,
    check_running,
    kind_of,
    not_readable,
    parsed,
    plain_text,
)
from agentreach.connectors.files.layout import Row
from agentreach.connectors.files.numbers import DecimalMark, shows_decimal_point
from agentreach.connectors.files.totals import Verdict, find_totals, labels_of
from agentreach.i18n import joined, phrase, translated
from agentreach.isolated.common import MAX_CELLS, Grid

MAX_COLUMNS = 16_384
MAX_DOUBT_CHARACTERS = 1400  # an error's message is cut a little beyond this
# Before a sheet is chosen, each is read for its doubts, which must not take long.
MAX_SHEETS_LOOKED_INTO = 12
MAX_BYTES_LOOKED_INTO = 1024**2
MAX_AMOUNTS_LOOKED_AT = 200  # in each column, for their currency

Totals = Literal["drop", "keep"]

_BLANK = {"", "–", "—", *("-" * length for length in range(1, 100))}  # a row of dashes is a ruled line


class _Source(NamedTuple):
    rows: list[Row]
    separator: str = ""  # if the file is text
    texts: Collection[int] | None = None  # if we exported it, and so know: the columns that hold text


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
        together = joined([phrase("table.doubts", number=len(doubts)), *doubts], "\n- ")
        raise Doubt(doubts[0] if len(doubts) == 1 else excerpt(together, MAX_DOUBT_CHARACTERS))

    def _read_noting(self, doubts: list[str]) -> Table | None:
        """Past a doubt it goes on with the likeliest answer, to find the doubts behind it."""
        try:
            source = self._source()
        except Doubt as doubt:
            if (first := self._first_sheet(doubt)) is not None:
                return first
            doubts.append(str(doubt))
            doubts += self._doubts_of_sheets(doubt.choices)
            return None
        if isinstance(source, Table):
            return source
        if not source.rows:
            raise ToolError(phrase("table.empty", file=self.file.name), code="bad_file")
        header, body = self._split(source, doubts)
        if source.separator and header and (doubt_of_width := _doubt_of_width(header[-1], body)):
            doubts.append(doubt_of_width)
            return None
        return self._table(header, body, source, doubts)

    @property
    def _is_for_a_model(self) -> bool:
        """A question costs a model a turn, and it reads the remark on a guess. A program does not."""
        return self.context.can_show

    def _first_sheet(self, several: Doubt) -> Table | None:
        if not self._is_for_a_model or len(several.choices) > MAX_SHEETS_LOOKED_INTO:
            return None
        first = several.choices[0]
        self.context.remark(joined([phrase("table.only_first", sheet=first), str(several)]))
        with suppress(ToolError):  # then all doubts are told together
            return replace(self, sheet=first).read()
        return None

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
        return [
            phrase("table.with_sheet", sheets=" or ".join(named), doubt=doubt)
            for doubt, named in sheets.items()
        ]

    def _table(self, header: list[Row], body: list[Row], source: _Source, doubts: list[str]) -> Table:
        def typed(data: list[Row]) -> tuple[dict[int, Column], list[str]]:
            columns = self._columns(header, data, source.texts or (), is_guess=bool(doubts))
            usual_mark = _usual_mark(source.separator, columns.values())
            found = settle([*columns.values()], NUMBERS, _places(data), self.decimal_mark, usual_mark)
            return columns, found + settle([*columns.values()], DATES, _places(data), self.date_order)

        keeps_all = self.totals == "keep" or (source.texts is not None and not self.totals)
        labels = {} if keeps_all else labels_of(body, (str(it) for row in header for it in row.cells))
        data = _without(body, labels)  # a label among numbers would make their column text
        columns, doubts_of_values = typed(data)
        verdicts = {} if keeps_all else find_totals(body, labels, columns)
        left_out = {index for index, verdict in verdicts.items() if verdict is not Verdict.SUSPECT}
        if left_out != labels.keys():
            data = _without(body, left_out)
            columns.clear()
            columns, doubts_of_values = typed(data)
        doubts += doubts_of_values
        place = _places(data)
        values = {at: column.values() for at, column in columns.items()}
        days = {at: column.name for at, column in columns.items() if are_day_numbers(column.name, values[at])}
        if self.date_order or self._is_for_a_model:
            values |= {at: [value and date_of_number(value) for value in values[at]] for at in days}
            if days and not self.date_order:
                self.context.remark(phrase("table.read_as_days", columns=", ".join(days.values())))
        else:
            doubts += one_doubt({name: _doubt_of_days(name, values[at], place) for at, name in days.items()})
        # A sum of values that are in doubt proves nothing.
        likely = [body[at] for at in sorted(left_out) if doubts_of_values or verdicts[at] is Verdict.LIKELY]
        if likely and not self.totals:
            doubts.append(_doubt_of_totals(likely))
        self._remark_on(
            phrase("table.left_totals"), [body[at] for at in sorted(left_out)], phrase("table.keep_totals")
        )
        suspects = [body[index] for index in verdicts if index not in left_out]
        self._remark_on(phrase("table.kept_totals"), suspects, phrase("table.do_not_sum"))
        for oddity in filter(None, (column.oddity(place) for column in columns.values())):
            self.context.remark(oddity)
        names = [column.name for column in columns.values()]
        return Table(
            (dict(zip(names, row, strict=True)) for row in zip(*values.values(), strict=True)), names
        )

    def _remark_on(self, what: str, rows: Sequence[Row], advice: str = "") -> None:
        if rows:
            named = joined(map(str, rows[:3]), ", ")
            more = phrase("table.and_more", number=len(rows) - 3) if rows[3:] else ""
            self.context.remark(phrase("table.remark", what=what, rows=joined([named + more, advice], "; ")))

    def _source(self) -> _Source | Table:
        """JSON needs no cleaning, and comes as a table."""
        kind = kind_of(self.file)
        if kind == "image":
            raise not_readable(self.file)
        if kind == "pdf":
            raise ToolError(phrase("table.is_pdf", file=self.file.name), code="not_table")
        if kind == "text":
            text = plain_text(self.file, self.encoding, self.context.remark, MAX_DOCUMENT_BYTES)
            if (records := delimited.json_rows(text)) is not None:
                return Table(records)
            text, separator = delimited.separated(text, self.header_lines)
            return _Source(_bounded(delimited.csv_rows(text, separator, self.context.remark)), separator)
        grid = Grid(*parsed(self.file, f"{kind}.rows", self.context.stopped, self.sheet.replace("\0", "")))
        for english, chinese in grid.notes:
            self.context.remark(translated(english, zh=chinese))
        rows = [Row(*numbered) for numbered in enumerate(grid.rows, 1)]
        self._remark_on(phrase("table.merged_number"), _unmerge(rows, grid.merged))
        return _Source(_bounded(rows, keeps_blank=grid.texts is not None), texts=grid.texts)

    def _split(self, source: _Source, doubts: list[str]) -> tuple[list[Row], list[Row]]:
        rows = source.rows
        if self.header_lines is None and source.texts is not None:
            return rows[:1], rows[1:]
        if self.header_lines is None:
            try:
                header = [layout.find_header(rows, is_delimited=source.separator not in ("", "\t"))]
            except Doubt as doubt:
                doubts.append(str(doubt))
                header = [row for row in rows if row.line in doubt.choices[0]]
        else:
            wanted = set(self.header_lines)
            header = [row for row in rows if row.line in wanted]
            if absent := wanted - {row.line for row in header}:
                message = phrase("table.header_line_empty", line=min(absent), row=rows[0])
                raise ToolError(message, code="param_error")
        body = [row for row in rows if not header or row.line > header[-1].line]
        if header and len(header[-1].cells) > 1:
            comments = {
                at: row
                for at, row in enumerate(body)
                if len(row.cells) == 1 and layout.COMMENT.match(str(row.cells[0]))
            }
            self._remark_on(phrase("table.left_comments"), [*comments.values()])
            body = _without(body, comments)
            if (
                source.texts is None
                and self.totals != "keep"
                and (notes := layout.notes_under(header[-1], body))
            ):
                self._remark_on(phrase("table.left_notes"), notes)
                body = body[: -len(notes)]
        if header and self.header_lines is None:
            self._remark_on(phrase("table.left_above"), rows[: rows.index(header[0])])
        return header, body

    def _columns(
        self, header: list[Row], data: list[Row], texts: Collection[int], *, is_guess: bool
    ) -> dict[int, Column]:
        """By their place in the file, without those that have neither a name nor a value."""
        width = max(len(row.cells) for row in header + data or [Row(0, [])])
        named = layout.column_names(header, width)
        padded = zip_longest(range(width), *(row.cells for row in data), fillvalue="")
        cells: dict[Any, list[Any]] = {at: column for at, *column in padded}
        kept = [at for at in cells if at in named or cells[at].count("") < len(data)]
        names = Table.distinct([named.get(at, f"column_{at + 1}") for at in kept])
        if not is_guess and (unknown := set(self.text_columns) - set(names)):
            message = phrase("table.no_text_column", column=min(unknown), columns=", ".join(names))
            raise ToolError(message, code="param_error")
        columns = {}
        for at, name in zip(kept, names, strict=True):
            check_running(self.context.stopped)
            columns[at] = Column(name, cells[at], as_text=name in self.text_columns or at in texts)
        return columns


def _usual_mark(separator: str, columns: Collection[Column]) -> DecimalMark | None:
    """It is the point where the comma separates fields, or where names or currencies show it."""
    amounts = (islice(column.readings.get(".", ()), MAX_AMOUNTS_LOOKED_AT) for column in columns)
    texts = chain((column.name for column in columns), *amounts)
    return "." if separator == "," or shows_decimal_point(texts) else None


def _bounded(found: Iterable[Row], *, keeps_blank: bool = False) -> list[Row]:
    rows = []
    width = 0
    for row in found:
        if keeps_blank or not _BLANK.issuperset(row.cells):
            rows.append(row)
            width = max(width, len(row.cells))
            if width > MAX_COLUMNS or len(rows) * width > MAX_CELLS:
                message = phrase("table.too_large", cells=MAX_CELLS, columns=MAX_COLUMNS)
                raise ToolError(message, code="too_large")
    return rows


def _unmerge(rows: list[Row], merged: Iterable[Sequence[int]]) -> list[Row]:
    """A merged label holds for each of its rows, but an amount would be counted again.

    Gives the rows where a number spans those below.
    """
    spanning = {}
    for top, left, bottom, right in merged:
        if top >= len(rows) or left >= len(rows[top].cells):
            continue
        value = rows[top].cells[left]
        is_number = number_in(value) is not None
        for row in rows[top : bottom + 1]:
            covered = len(row.cells[left : right + 1])  # LibreOffice keeps values under a merged cell
            first = "" if is_number and row is not rows[top] else value
            row.cells[left : right + 1] = [first, *[""] * (covered - 1)][:covered]
        if is_number and bottom > top:
            spanning[top] = rows[top]
    return [spanning[top] for top in sorted(spanning)]


def _without(rows: list[Row], indexes: Collection[int]) -> list[Row]:
    return [row for index, row in enumerate(rows) if index not in indexes] if indexes else rows


def _places(rows: Sequence[Row]) -> Callable[[int], str]:
    return lambda index: phrase("table.line", line=rows[index].line)


def _doubt_of_width(header: Row, body: list[Row]) -> str | None:
    """A separator in a value that has no quotes would move the rest into the wrong columns."""
    width = len(header.cells)
    trailing = all(len(row.cells) > width for row in body)
    for row in body:
        if len(row.cells) > width and (max(row.filled) >= width or not trailing):
            return phrase("table.ragged", header=header, width=width, row=row, cells=len(row.cells))
    return None


def _doubt_of_days(name: str, values: list[Any], place: Callable[[int], str]) -> str:
    at = next(at for at, value in enumerate(values) if value)
    return phrase(
        "table.maybe_a_day", place=place(at), column=name, value=values[at], day=date_of_number(values[at])
    )


def _doubt_of_totals(totals: list[Row]) -> str:
    others = phrase("table.more_like_it", number=len(totals) - 1, row=totals[-1]) if totals[1:] else ""
    advice = phrase("table.pass_totals")
    return phrase("table.maybe_a_total", row=totals[0], others=others, advice=advice)
