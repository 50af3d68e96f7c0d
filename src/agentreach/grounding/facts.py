"""What one piece of evidence holds. Each view of it is built when a check first needs it."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from itertools import groupby, takewhile
from typing import Any, Literal, NamedTuple

from agentreach.core.codec import as_text
from agentreach.core.views import readable
from agentreach.grounding.figures import Figure
from agentreach.grounding.moments import Key, take_moments
from agentreach.grounding.numerals import NUMBER, narrow, read_number
from agentreach.grounding.record import Evidence, leaves

Row = dict[str, Any]
Kind = Literal["id", "money", "count", "share", ""]

MAX_DEPTH = 12
_SAMPLE = "first_rows"  # of a large table's summary: their total is not the table's
_KINDS: dict[Kind, re.Pattern[str]] = {
    "id": re.compile(r"(?i:(?:^|[_ .])(?:ids?|no|sku|code|year|zip|phone|four))$|Id$|号$|^年[份度]?$"),
    "share": re.compile("(?i)rate|ratio|percent|pct|discount|share|uptime|free$|率|占比|折扣"),
    "count": re.compile("(?i)qty|quantity|(?<!ac)count|seats|bag|stock|数$|库存|人数"),
    "money": re.compile("(?i)price|amount|cost|balance|fee|revenue|salary|[价费额薪]|营收|利润"),
}
_CELL = re.compile(r"(-?)[$€£¥￥]?(\d[\d,]{0,22}(?:\.\d{1,18})?[万亿]?) ?(%?)元?", re.ASCII)
_ENDS_A_CODE = re.compile(r"[A-Za-z][-_]?\Z")
_MONEY = re.compile(r"[$€£¥￥]\0|\0 ?(?:[元块]|dollars)")
_SIGNED = re.compile("(?i)change$|growth|delta|profit|balance|net|temp|增长|利润|余额|[同环]比")
_COUNTS_NOTHING = re.compile(r"(?i)(?:^|_)(?:qty|quantity|price|amount|stock)$|单价|金额|库存")
_NOT_WORD = re.compile("[^a-z0-9一-鿿]+")
_ONLY_WORDS = re.sub(b"[^a-z0-9]", b" ", bytes(range(256)))  # a table for `translate`


class Number(NamedTuple):
    value: float
    name: str
    labels: tuple[str, ...]
    kind: Kind = ""

    @property
    def is_share(self) -> bool:
        return self.kind == "share"

    def __str__(self) -> str:
        return f"{self.value * 100:.10g}%" if self.is_share else f"{self.value:.12g}"


class Facts:
    def __init__(self, evidence: Evidence) -> None:
        self.label = evidence.label
        self._value = readable(evidence.value)
        self._echo = None if evidence.echoes is None else Facts(Evidence("", evidence.echoes))

    @cached_property
    def _leaves(self) -> list[tuple[str, Any]]:
        return list(leaves(self._value))

    @cached_property
    def text(self) -> str:
        return narrow(str(self._value)).replace("\\n", "\n").lower()

    @cached_property
    def _words(self) -> str:
        return f" {b' '.join(self.text.encode('ascii', 'replace').translate(_ONLY_WORDS).split()).decode()} "

    @cached_property
    def _json(self) -> str:
        """It has the ids that `text` has, and takes a fifth of the time to make."""
        return narrow(as_text(self._value)).lower()

    def holds_id(self, needle: str) -> bool:
        """However it is punctuated: phone numbers, above all, are grouped at will."""
        parts = _NOT_WORD.sub(" ", needle).split()
        is_number = len(digits := "".join(parts)) > 9 and digits.isdigit()
        # JSON and Python differ in how they spell constants and exponents.
        if not (is_number or all(it in self._json for it in parts if len(it) > 2 and not it.isalpha())):
            return False
        if not parts or parts[-1][-2:] not in self.text or (self._echo and self._echo.holds_id(needle)):
            return False
        if is_number:
            return re.search(" ?".join(digits[-10:] if parts[1:] else digits), self._words) is not None
        spellings = (f"{lead}{gap.join(parts)} " for gap in (" ", "") for lead in (" ", " v"))
        return any(it in self._words for it in spellings) if needle.isascii() else needle in self.text

    def holds(self, figure: Figure) -> bool:
        first = bisect_left(self.numbers, figure.low * (1 - 1e-12), key=lambda it: abs(it.value))
        within = takewhile(lambda it: figure.covers(abs(it.value)), self.numbers[first : first + 50])
        return any(_fits(figure, number) for number in within)

    def number(self, name: str, cell: Any) -> Number | None:
        """A cell as a number. Decimals are stored as strings, so those count too."""
        found = _CELL.fullmatch(cell) if type(cell) is str else None
        if found:
            cell = read_number(found[2])[0] * (-1 if found[1] else 1) / (100 if found[3] else 1)
        if type(cell) not in (int, float) or not abs(cell) < 1e30 or abs(cell) in self._echoed:
            return None
        kind = "" if _kind_of(name) == "share" and abs(cell) > 1 else _kind_of(name)
        return Number(float(cell), name, (self.label,), "share" if found and found[3] else kind)

    @cached_property
    def _echoed(self) -> set[float]:
        """A result with figures of its own is the system's account of a record, and no mere echo of one."""
        if self._echo is None:
            return set()
        given = {abs(it.value) for it in self._echo.numbers}
        cells = (cell for name, cell in self._leaves if type(cell) in (int, float) and _kind_of(name) != "id")
        is_account = any(abs(it) not in {0, 1, 200, 201, *given} and abs(it) < 1e9 for it in cells)
        return {abs(it.value) for it in self._echo.written} if is_account else given

    @cached_property
    def _prose(self) -> tuple[str, list[Key]]:
        strings = (cell for _, cell in self._leaves if type(cell) is str and not _CELL.fullmatch(cell))
        keys = re.findall(r"'([^'\n]*\d[^'\n]*)': ", self.text) if type(self._value) is not str else []
        text, moments = take_moments(narrow("\n".join(dict.fromkeys([*strings, *keys]))))
        return text, [key for _, _, keys in moments for key in keys]

    @cached_property
    def written(self) -> list[Number]:
        """The numbers inside strings."""
        text, moments = self._prose
        found = [Number(year, "", (self.label,), "id") for kind, year, _, _ in moments if kind == "date"]
        for match in NUMBER.finditer(text):
            start, end = match.span()
            before, after = text[max(0, start - 2) : start], text[end : end + 8]
            kind: Kind = "money" if _MONEY.search(f"{before}\0{after}") else ""
            kind = "share" if after[:1] == "%" else "id" if _ENDS_A_CODE.search(before) else kind
            is_tenths = after[:1] == "折" and read_number(match[0])[0] < 100  # 八折, 九五折
            kind = "share" if is_tenths else kind
            is_list = "," in match[0] and before.endswith((",", "["))
            for part in [match[0], *(match[0].split(",") if is_list else ())]:
                value = read_number(part)[0] / (100 if kind == "share" else 1)
                value *= 10 if is_tenths and value < 0.1 else 1
                if value not in self._echoed and (value >= 100 or kind != "id"):
                    found.append(Number(-value if before.strip() == "-" else value, "", (self.label,), kind))
        return found

    @cached_property
    def numbers(self) -> list[Number]:
        stored = filter(None, (self.number(*leaf) for leaf in self._leaves))
        return sorted({*stored, *self.written}, key=lambda it: abs(it.value))

    @cached_property
    def moments(self) -> list[Key]:
        """Dates and times in the order written, then those kept as Unix time."""
        keys = [key for key in self._prose[1] if not (self._echo and key in self._echo.moments)]
        for _, cell in self._leaves:
            if type(cell) in (int, float) and (1e9 < cell < 4e9 or 1e12 < cell < 4e12):
                at = datetime.fromtimestamp(cell / 1000 if cell > 1e12 else cell, UTC)
                keys += [("date", at.year, at.month, at.day), ("time", at.hour, at.minute, 0)]
        return keys

    @cached_property
    def tables(self) -> list[list[Row]]:
        """Every list, map and text table. A record that stands alone is a table of one row."""
        return [table for table in _tables("", self._value, MAX_DEPTH) if table]


def _fits(figure: Figure, number: Number) -> bool:
    if figure.is_negative and number.value > 0 and _SIGNED.search(number.name):
        return False
    if figure.measure == "records" and number.value < 100 and _COUNTS_NOTHING.search(number.name):
        return False
    return number.kind != "id" or (figure.value == number.value and figure.measure not in ("share", "money"))


@lru_cache(maxsize=4096)
def _kind_of(name: str) -> Kind:
    return next((kind for kind, pattern in _KINDS.items() if pattern.search(name)), "")


def _tables(name: str, value: Any, depth: int) -> Iterator[list[Row]]:
    if isinstance(value, str) and "\n" in value:
        yield from _text_tables(value)
    if not depth or name == _SAMPLE or not isinstance(value, dict | list):
        return
    if isinstance(value, list):
        rows = [_row(name, item) for item in value]
    elif len(value) > 1 and (kinds := set(map(type, value.values()))) and kinds in ({dict}, {list}):
        rows = [{"": key} | _row(name, item) for key, item in value.items()]
    else:
        rows = [value]
    yield rows
    for row in rows:
        for key, cell in row.items():
            yield from _tables(key, cell, depth - 1)


def _row(name: str, item: Any) -> Row:
    """With the fields of its own objects as further columns."""
    if isinstance(item, list) and not any(isinstance(cell, dict | list) for cell in item):
        return {f"column {place}": cell for place, cell in enumerate(item, 1)}
    row: Row = {}
    for key, cell in (item if isinstance(item, dict) else {name: item}).items():
        is_plain = isinstance(cell, dict) and not any(isinstance(part, dict) for part in cell.values())
        row |= {f"{key}.{inner}": part for inner, part in cell.items()} if is_plain else {key: cell}
    return row


def _text_tables(text: str) -> Iterator[list[Row]]:
    """The lines, which may be JSON, and the CSV and Markdown tables."""
    lines = [line for line in text.splitlines() if line.strip("|-: ")]
    yield [_row("line", readable(line) if line[0] == "{" else line) for line in lines]
    for separator in ",|\t":
        for width, run in groupby((line.split(separator) for line in lines if line[0] != "{"), len):
            header, *rows = ([cell.strip(' "') for cell in line] for line in run)
            if width > 1 and len(rows) > 1:
                yield [dict(zip(header, row, strict=True)) for row in rows]
