"""What one piece of evidence holds. Each view of it is built when a figure first needs it."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cached_property
from itertools import groupby
from typing import Any

from msgspec import DecodeError

from agentreach.agent.grounding.moments import Key, implied, take_moments
from agentreach.agent.grounding.numerals import NUMBER, narrow, read_number
from agentreach.agent.grounding.vocabulary import ascii_words
from agentreach.core.codec import decode

Table = dict[str, list[Any]]
Field = tuple[float, str]  # a number and the name it is stored under

_DECIMAL = re.compile(r"-?\d{1,18}(?:\.\d{1,18})?", re.ASCII)
_HAS_NUMERAL = re.compile("[0-9二两三四五六七八九十百千万 ]")
_LIMIT = 1e30
_SAMPLE = "first_rows"  # of a large table's summary: their total is not the table's


def as_number(value: Any) -> float | None:
    """Decimals are stored as strings, so those count too."""
    if type(value) is int or type(value) is float:
        return float(value) if -_LIMIT < value < _LIMIT else None
    return float(value) if type(value) is str and _DECIMAL.fullmatch(value) else None


class Facts:
    def __init__(self, label: str, chunks: list[str]) -> None:
        self.label = label
        self.tables: list[Table] = []
        self.scalars: list[Field] = []
        self.sizes: list[int] = []
        self.lengths: list[int] = []  # of lists alone
        self._cells: list[Field] = []
        self._strings: list[str] = []
        self._raw = "\n".join(chunks)
        pending = [("", value) for chunk in chunks for value in _values(chunk)]
        for name, value in pending:  # grows as it is read, so deep nesting needs no recursion
            pending += self._read(name, value)

    def _read(self, name: str, value: Any) -> list[tuple[str, Any]]:
        if isinstance(value, dict):
            self._strings += value
            if len(value) > 1 and len({type(item) for item in value.values()}) == 1:
                return self._read_mapping(name, value)
            return list(value.items())
        if isinstance(value, list):
            self.sizes.append(len(value))
            self.lengths.append(len(value))
            table = _columns(name, value)
            if name != _SAMPLE:
                self.tables.append(table)
            return self._read_cells(table)
        if (number := as_number(value)) is not None:
            self.scalars.append((number, name))
        elif isinstance(value, str):
            self._strings.append(value)
            if "\n" in value:
                self.sizes.append(len(value.splitlines()))
                return [(name, rows) for rows in _delimited(value)]
        return []

    def _read_mapping(self, name: str, mapping: dict[str, Any]) -> list[tuple[str, Any]]:
        """{"east": 10, "west": 20} is a table too."""
        self.sizes.append(len(mapping))
        self.tables.append({"": list(mapping), **_columns(name, list(mapping.values()))})
        return list(mapping.items())

    def _read_cells(self, table: Table) -> list[tuple[str, Any]]:
        self._strings += table
        nested = []
        for name, cells in table.items():
            for cell in cells:
                if (number := as_number(cell)) is not None:
                    self._cells.append((number, name))
                elif type(cell) is str and "\n" not in cell:
                    self._strings.append(cell)
                elif cell is not None:
                    nested.append((name, cell))
        return nested

    @cached_property
    def stored(self) -> list[Field]:
        return self.scalars + self._cells

    @cached_property
    def _prose(self) -> tuple[str, list[Key]]:
        strings = filter(_HAS_NUMERAL.search, dict.fromkeys(map(narrow, self._strings)))
        text, moments = take_moments("\n".join(strings))
        return text, [key for _, _, keys in moments for key in keys]

    @cached_property
    def written(self) -> list[Field]:
        """The numbers inside strings. Those that are part of an id are named "id", percentages "percent"."""
        text, moments = self._prose
        fields = [(float(year), "year") for kind, year, _, _ in moments if kind == "date" and year]
        for found in NUMBER.finditer(text):
            value, before = read_number(found[0])[0], text[max(0, found.start() - 2) : found.start()]
            if not re.search("[A-Za-z][-_]?$", before):
                name = "percent" if text.startswith("%", found.end()) else ""
                fields.append((-value if before.strip() == "-" else value, name))
            elif value >= 100:
                fields.append((value, "id"))
            if "," in found[0] and text[found.start() - 1 : found.start()] in (",", "["):
                fields += [(read_number(part)[0], "") for part in found[0].split(",")]
        return fields

    @cached_property
    def instants(self) -> list[Key]:
        """Dates and times in the order written, then those kept as Unix time."""
        keys = list(self._prose[1])
        for value, _ in self.stored:
            if 1e9 < (seconds := value / 1000 if value > 1e12 else value) < 4e9:
                at = datetime.fromtimestamp(seconds, UTC)
                keys += [("date", at.year, at.month, at.day), ("time", at.hour, at.minute, 0)]
        return keys

    @cached_property
    def moments(self) -> set[Key]:
        return {key for instant in self.instants for key in implied(instant)}

    @cached_property
    def text(self) -> str:
        return narrow("\n".join([self._raw, *self._strings]) if "\\" in self._raw else self._raw).lower()

    @cached_property
    def words(self) -> bytes:
        return b" %s " % b" ".join(ascii_words(self.text))

    @cached_property
    def squeezed(self) -> bytes:
        """The words run together, for phone numbers, which everyone groups differently."""
        return self.words.replace(b" ", b"")


def _values(chunk: str) -> list[Any]:
    """A chunk is one JSON value, or lines of which some may be JSON."""
    whole = _decoded(chunk)
    if whole is not chunk:
        return [whole]
    values: list[Any] = []
    for is_text, run in groupby(map(_decoded, chunk.splitlines()), lambda value: isinstance(value, str)):
        lines = list(run)
        values.append("\n".join(lines) if is_text else lines)
    return values


def _decoded(text: str) -> Any:
    try:
        return decode(text)
    except (DecodeError, RecursionError, UnicodeError):
        return text


def _columns(name: str, rows: list[Any]) -> Table:
    if all(isinstance(row, dict) for row in rows):
        names = dict.fromkeys(key for row in rows for key in row)
        if len(names) * len(rows) <= 4 * sum(map(len, rows)):
            return {key: [row.get(key) for row in rows] for key in names}
    elif all(isinstance(row, list) and len(row) == len(rows[0]) for row in rows):
        return {f"column {n}": list(cells) for n, cells in enumerate(zip(*rows, strict=True), 1)}
    return {name: rows}


def _delimited(text: str) -> Iterator[list[dict[str, str]]]:
    """The CSV and Markdown tables in a text."""
    for separator in ",|\t":
        lines = (line.split(separator) for line in text.splitlines() if line.strip("|-: "))
        for width, run in groupby(lines, len):
            header, *rows = ([cell.strip(' "') for cell in line] for line in run)
            if width > 1 and len(rows) > 1:
                yield [dict(zip(header, row, strict=True)) for row in rows]
