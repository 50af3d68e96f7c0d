"""Where the table is among a file's rows: under titles or comments, with a header."""

import re
from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

from agentreach.connectors.common import excerpt
from agentreach.connectors.files.columns import Cell, is_missing, value_of
from agentreach.connectors.files.documents import Doubt
from agentreach.i18n import phrase

SAMPLE_ROWS = 60
MAX_NOTE_ROWS = 20

COMMENT = re.compile(r"#+\s(?!of\b)\s*\w|##|//|--\s\w")
_NOTE = re.compile(
    r"(?:[备附]?注|说明|数据来源|(?:制表|填表|制单|审核|复核|经办|负责|打印|导出)(?:人|时间|日期)?"
    r"|notes?|source|(?:prepared|checked|approved|printed|exported|generated)(?: by| on| at)?) ?[:：]"
    r"|共 ?\d+ ?[笔条]|总交易单数",
    re.IGNORECASE,
)


class Row(NamedTuple):
    line: int
    cells: list[Cell]

    @property
    def filled(self) -> set[int]:
        return {at for at, cell in enumerate(self.cells) if cell != ""}

    @property
    def values(self) -> set[int]:
        """Where it holds a number or a date."""
        return {at for at, cell in enumerate(self.cells) if value_of(cell) is not None}

    def cell(self, at: int) -> Cell:
        return self.cells[at] if at < len(self.cells) else ""

    def __str__(self) -> str:
        text = " | ".join(str(cell) for cell in self.cells if cell != "")
        return phrase("table.row", line=self.line, text=excerpt(text, 100))


def find_header(rows: Sequence[Row], *, is_delimited: bool) -> Row:
    """The first row that is about as wide as the table, unless something speaks against it."""
    comments = next((at for at, row in enumerate(rows) if not _is_comment(row, rows[at + 1 : at + 3])), 0)
    sample = rows[comments : comments + SAMPLE_ROWS]
    widest = max(len(row.filled) for row in sample)
    wide = [at for at, row in enumerate(sample) if len(row.filled) * 2 > widest]
    at = next((at for at in wide if not str(sample[at].cells[0]).endswith((":", "："))), wide[0])
    above = sample[:at]
    header = sample[at]
    below = sample[at + 1 :]
    if not _holds_names(header):
        raise _unclear(phrase("table.header_has_values", row=header), [])
    if is_delimited and _may_be_one_column(above, header, below):
        raise Doubt(
            phrase("table.title_or_column", row=above[0], title=header.line, column=above[0].line),
            [[header.line]],
        )
    if below and _is_prose_above_names(header, below[0], below[1:]):
        raise Doubt(
            phrase("table.comment_or_header", row=header, below=below[0], yes=below[0].line, no=header.line),
            [[below[0].line]],
        )
    for row in above:
        if len(row.filled) > 1 and not row.values and _lacks_names(header, row):
            raise _unclear(phrase("table.two_headers", first=row, second=header), [row.line, header.line])
    for row in below[:10]:
        is_next = row is below[0]
        if (is_next and _holds_units(row, header, below[1:])) or _names_more(row, header, is_next):
            raise _unclear(phrase("table.two_headers", first=header, second=row), [header.line, row.line])
    return header


def notes_under(header: Row, body: Sequence[Row]) -> Sequence[Row]:
    """Signatures and remarks. From the first of them on, no row may have a value where the table has one."""
    for at in range(max(len(body) - MAX_NOTE_ROWS, 1), len(body)):
        if _NOTE.match(str(body[at].cell(min(body[at].filled)))) and (valued := body[at - 1].values):
            width = len(body[at - 1].cells)
            if all(
                len(row.filled) < len(header.filled) and (len(row.cells) < width or not row.values & valued)
                for row in body[at:]
            ):
                return body[at:]
    return []


def _is_comment(row: Row, following: Sequence[Row]) -> bool:
    """A header may start with # too, as in `#,name` or `#id,name`, but then values follow it."""
    first = str(row.cells[0])
    if not following or not first.startswith(("#", "//", "-- ")):
        return False
    if str(following[0].cells[0]).startswith(first[0]):
        return bool(COMMENT.match(first)) or not following[0].values
    is_above_names = _holds_names(following[0])
    if COMMENT.match(first) or len(row.filled) == 1 < len(following[0].filled):
        return is_above_names or len(row.filled) != len(following[0].filled)
    return first != "#" and is_above_names and any(it.values for it in following[1:])


def _is_prose_above_names(header: Row, row: Row, rest: Sequence[Row]) -> bool:
    """A sentence with a comma is as wide as a narrow table."""
    is_prose = len(str(header.cells[0]).split()) > 2 and len(row.filled) >= len(header.filled)
    if not (is_prose and rest) or row.values:
        return False
    return any(not is_missing(row.cell(at)) for at in set.intersection(*(it.values for it in rest)))


def _may_be_one_column(above: Sequence[Row], header: Row, below: Sequence[Row]) -> bool:
    """A name above values such as `red|big` looks like a title above a table of words."""
    if len(above) != 1 or len(above[0].cells) > 1 or above[0].line + 1 != header.line:
        return False
    return not any(row.values or any(str(it).isdecimal() for it in row.cells) for row in below)


def _holds_names(row: Row) -> bool:
    """A report may have years or dates for names, after a first column of labels."""
    values = [value_of(row.cells[at]) for at in row.values]
    periods = all(isinstance(it, date) or (isinstance(it, int) and 1990 <= it <= 2100) for it in values)
    return not values or (periods and len(values) > 1 and 0 not in row.values)


def _lacks_names(header: Row, above: Row) -> bool:
    """Whether some columns could be told apart only with the row above."""
    names = [header.cells[at] for at in header.filled]
    return len(set(names)) < len(names) or bool(above.filled - header.filled)


def _names_more(row: Row, header: Row, is_next: bool) -> bool:
    unnamed = row.filled - header.filled - {0}  # a corner is often left empty
    return bool(unnamed) and (is_next or len(row.filled) > len(header.filled)) and not row.values


def _holds_units(row: Row, header: Row, rest: Sequence[Row]) -> bool:
    """Words alone, above columns that hold only values."""
    if row.values or len(rest) < 2:
        return False
    words = [at for at in row.filled if not is_missing(row.cells[at])]
    above_values = [at for at in words if all(value_of(other.cell(at)) is not None for other in rest)]
    return len(above_values) > (len(row.filled) >= len(header.filled))


def _unclear(problem: str, lines: list[int]) -> Doubt:
    choice = phrase("table.both_lines", lines=lines) if lines else phrase("table.no_header")
    message = phrase("table.header_unclear", problem=problem, choice=choice)
    return Doubt(message, [lines])


def column_names(header: Sequence[Row], width: int) -> dict[int, str]:
    """Of the columns that have one. In an upper row, a name spans the empty cells to its right."""
    names = {}
    spanning = [""] * len(header)
    for at in range(width):
        own = [" ".join(str(row.cell(at)).split()) for row in header]
        first = next((level for level, name in enumerate(own) if name), None)
        if first is not None:
            spanning[first:] = own[first:]
            names[at] = " ".join(dict.fromkeys(filter(None, spanning)))
    return names
