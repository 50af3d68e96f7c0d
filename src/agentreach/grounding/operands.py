"""The numbers that the evidence offers for arithmetic, in series that belong together."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, combinations, islice, product
from math import fsum

from agentreach.grounding.facts import Facts, Kind, Number, Row
from agentreach.grounding.record import ANSWER, MEMORY, NOT_RESULTS, REQUEST

MAX_ROWS = 1000
MAX_GROUPS = 12
MAX_RUN_ROWS = 62  # two months of days

Series = Sequence[Number]

_MONTH = re.compile(r"^(\d{4}-\d\d)-.*")
_YEAR_AND_MONTH = re.compile(r"(\d{4}) ?[-/年] ?(\d\d?)(?!\d)|()(\d\d?) ?月份?$")
_TELLING = re.compile("(?![a-z]{2,3}$).{2,60}")  # "sea" would be found in "seats"
_BALANCE = re.compile("(?i)balance|余额")
_NAMES_A_ROW = re.compile("(?i)id$|year|年|号")


class Operands:
    def __init__(self, shown: Sequence[Facts]) -> None:
        self.rows: list[tuple[list[str], Series]] = []  # each with the words by which a text would name it
        self.columns: list[Series] = []
        self.groups: list[Series] = []  # a count or a sum for each group of a table's rows
        self.sizes: list[Number] = []
        self._alone: list[Number] = []
        self._tables: list[tuple[list[Row], list[Series]]] = []  # each with its columns
        alike = defaultdict(list)
        for facts in (it for it in shown if it.label not in NOT_RESULTS):
            for table in facts.tables:
                self._read(facts, table[: max(0, MAX_ROWS - len(self.rows))])
                alike[tuple(table[0])[:3]].append(Number(len(table), "rows", (facts.label,), "count"))
            self.rows.append(([], _amounts(facts.written)[:16]))
        self.columns += by_name(self._alone)  # one field of several results, such as a call for each region
        self.sizes += (total(it) for it in alike.values() if total(it).value > len(it) > 1)  # of all orders
        sums = (total(it) for it in self.columns if "×" not in it[0].name)
        loose = (it for _, row in self.rows for it in row if it.name in ("", "sum"))
        self.totals = distinct([*islice(sums, 12), *self._alone[:16], *self.sizes[:3], *islice(loose, 12)])
        self.history = [n for it in shown if it.label in (REQUEST, ANSWER) for n in it.written[::-1]]
        given = [it for facts in shown if facts.label == MEMORY for it in facts.written]
        self.said = distinct(_amounts([*self.history[:40], *given[:40]]))  # newest first
        self.balances = distinct(it for _, row in self.rows for it in row if _BALANCE.search(it.name))[:4]

    @cached_property
    def swaps(self) -> Series:
        """What it costs to swap up to three items, each for another from a list that holds its price."""
        lists = [it for it in self.columns if it[0].kind == "money" and it[0].labels == it[-1].labels]
        held = {(it.value, it.labels) for _, row in self.rows for it in row if it.kind == "money"}
        times = Counter(value for value, _ in held)
        items = [(old, options) for options in lists[:8] for old in options if times[old.value] > 1][:8]
        costs = [[it._replace(value=it.value - old.value) for it in new if it != old] for old, new in items]
        choices = (it for n in (1, 2, 3) for some in combinations(costs, n) for it in product(*some))
        return [total(it, " difference") for it in islice(choices, MAX_ROWS)]

    def runs(self) -> Iterator[Series]:
        """Neighbouring cells of a column, such as some months: those from either end first."""
        columns = [it for _, columns in self._parts for it in columns if 2 < len(it) <= MAX_RUN_ROWS]
        for column in columns:
            yield from (run for n in range(2, len(column)) for run in (column[:n], column[-n:]))
        for column in columns:
            yield from (column[a:b] for a, b in combinations(range(1, len(column)), 2) if b - a > 1)

    def periods(self, months: int) -> Iterator[Series]:
        """The cells of a column that fall in one quarter, half or whole of a year."""
        for table, columns in self._parts:
            for name in islice(table[0], 20):
                places = defaultdict(list)
                for place, row in enumerate(table):
                    if date := _YEAR_AND_MONTH.match(str(row.get(name))):
                        places[date[1], (int(date[2] or date[4]) - 1) // months].append(place)
                yield from ([it[n] for n in period] for it in columns for period in places.values())

    @cached_property
    def _parts(self) -> list[tuple[list[Row], list[Series]]]:
        """The tables, then their rows for each value of a column, such as one customer's months."""
        parts = list(self._tables)
        for table, columns in self._tables:
            for _, groups in islice(_groupings(table), 3):
                for group in (it for it in groups if len(it) > 3 and len(groups) <= MAX_GROUPS):
                    parts.append(([table[n] for n in group], [[it[n] for n in group] for it in columns]))
        return parts

    def named_before(self, text: str, end: int) -> Sequence[Series]:
        """The rows that the text names, nearest first."""
        text = text[max(0, end - 1500) : end].lower()
        places = {tuple(row): max(map(text.rfind, keys)) for keys, row in self.rows if keys and row}
        named = sorted((row for row in places if places[row] >= 0), key=lambda row: -places[row])
        if len(filled := [row for _, row in self.rows if row]) == 1:
            return filled  # there is nothing else that it could speak of
        return [*{tuple(it.value for it in row): row for row in named}.values()][:12]

    def _read(self, facts: Facts, table: list[Row]) -> None:
        rows = [_amounts(facts.number(name, cell) for name, cell in row.items()) for row in table]
        self.rows += zip(map(_keys, table), rows, strict=True)
        if len(table) < 2:
            self._alone += chain(*rows)
            return
        count = Number(1, "rows", (facts.label,), "count")
        self.sizes.append(count._replace(value=len(table)))
        columns = [it for it in by_name(chain(*rows)) if len(it) == len(table)]
        if len(columns) > 2 and len({it[0].kind for it in columns}) == 1:
            self.columns.append([it._replace(name="all columns") for it in chain(*columns)])
        self.columns += [*columns, *_products(columns)]
        self._tables.append((table, [*columns, [count] * len(table)]))
        for key, groups in _groupings(table):
            self.sizes.append(count._replace(value=len(groups), name=f"distinct {key}"))
            for column in [[count] * len(table), *columns] if len(groups) <= MAX_GROUPS else ():
                sums = [total([column[place] for place in group], f" by {key}") for group in groups]
                self.groups.append(sums)


def total(series: Series, detail: str = "") -> Number:
    return series[0]._replace(value=fsum(it.value for it in series), name=series[0].name + detail)


def distinct(numbers: Iterable[Number]) -> Series:
    return list({it.value: it for it in numbers}.values())


def by_name(numbers: Iterable[Number]) -> list[Series]:
    named = defaultdict(list)
    for number in numbers:
        named[number.name].append(number)
    return [series for series in named.values() if len(series) > 1]


def _amounts(numbers: Iterable[Number | None]) -> Series:
    return [it for it in numbers if it and it.kind != "id"]


def _keys(row: Row) -> list[str]:
    """Chinese shortens a name to either end: 萧山 for 萧山店, and 耳机 for 头戴耳机."""
    cells = (str(it).lower() for name, it in row.items() if type(it) is str or _NAMES_A_ROW.search(name))
    keys = [cell for cell in cells if _TELLING.fullmatch(cell)][:3]
    return keys + [part for it in keys[:2] if re.fullmatch("[一-鿿]{3,8}", it) for part in (it[:2], it[-2:])]


def _products(columns: list[Series]) -> Iterator[Series]:
    for left, right in combinations(columns[:4], 2):
        name, kinds = f"{left[0].name} × {right[0].name}", {left[0].kind, right[0].kind}
        kind: Kind = "money" if "money" in kinds else ""
        if kinds not in ({"money"}, {"count"}):
            yield [Number(a.value * b.value, name, a.labels, kind) for a, b in zip(left, right, strict=True)]


def _groupings(table: list[Row]) -> Iterator[tuple[str, list[list[int]]]]:
    """The places of the rows, by the value in one column, and in threes: quarters, or the top three."""
    for name in islice(table[0], 20):
        groups = defaultdict(list)
        for place, row in enumerate(table):
            groups[_MONTH.sub(r"\1", str(row.get(name)))].append(place)
        if 1 < len(groups) < len(table):
            yield name, list(groups.values())
    if 3 < len(table) <= MAX_GROUPS:
        yield "threes", [list(range(len(table))[at : at + 3]) for at in range(0, len(table), 3)]
