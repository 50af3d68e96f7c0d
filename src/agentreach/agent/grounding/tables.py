"""The counts, totals and operands that the evidence shown to the model offers for arithmetic."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date
from functools import cached_property
from itertools import chain, combinations, islice, pairwise, product
from math import fsum, inf
from typing import Any

from agentreach.agent.grounding.arithmetic import Operand, Pool, Result, combine, named
from agentreach.agent.grounding.facts import Facts, Table, as_number
from agentreach.agent.grounding.figures import Measure
from agentreach.agent.grounding.verdict import NOT_RESULTS, REQUEST

IS_ID = re.compile(r"(?i:(?:^|[_ ])(?:id|no|sku|code|year|zip|phone))$|Id$|号$")
_IS_RATE = re.compile("(?i)rate|ratio|percent|pct|discount|share|率|占比|折扣")
_IS_OUTCOME = re.compile("(?i)(?:ed|sent|ok|success|errors)$|成功|失败|跳过|^已")
_MAX_PAIRS = 2000
_MAX_WIDTH = 8
_MAX_GROUPS = 12

Pair = tuple[Operand, Operand]


class Sheet:
    """One table, split into columns of numbers and columns that sort the rows into groups."""

    def __init__(self, table: Table, label: str, answer: str) -> None:
        self.labels = (label,)
        self.size = len(next(iter(table.values()), ()))
        self.numbers: dict[str, list[float]] = {}
        self.groups: dict[str, list[int]] = {}
        self.distinct: dict[str, int] = {}
        self._named_rows: set[int] = set()
        self._answer = answer
        self.keys: dict[str, int] = {}  # the row of each text that occurs once in its column
        for name, cells in islice(table.items(), 40):
            numbers = [as_number(cell) for cell in cells if cell is not None]
            if numbers and None not in numbers and not IS_ID.search(name):
                self.numbers[name] = [as_number(cell) or 0.0 for cell in cells]
            if not self.numbers.get(name) or len(set(numbers)) <= 3 < self.size:
                self._group(name, cells, answer)

    def _group(self, name: str, cells: list[Any], answer: str) -> None:
        rows = defaultdict(list)
        for row, cell in enumerate(cells):
            if not isinstance(cell, dict | list):
                rows[cell].append(row)
        self.distinct[name] = len(rows)
        if len(rows) == self.size:
            self.keys |= {str(cell): members[0] for cell, members in rows.items()}
        if len(rows) <= _MAX_GROUPS and len(rows) < self.size:
            self.groups |= {f"{name} is {cell}": members for cell, members in rows.items()}
        mentioned = [
            rows[cell] for cell in islice(rows, 100) if len(str(cell)) > 1 and str(cell).lower() in answer
        ]
        self._named_rows.update(members[0] for members in mentioned if len(members) == 1)
        if 1 < len(mentioned) < len(rows):
            self.groups[f"the answer names the {name}"] = [row for members in mentioned for row in members]

    def counts(self, thresholds: Sequence[float]) -> Iterator[Result]:
        for name, count in self.distinct.items():
            yield named(count, f"count of distinct {name}", self.labels)
        for group, rows in self.groups.items():
            yield named(len(rows), f"count of rows where {group}", self.labels)
            yield named(self.size - len(rows), f"count of rows except where {group}", self.labels)
        for (name, cells), limit in product(self.numbers.items(), thresholds):
            if min(cells) <= limit <= max(cells):
                sides = Counter((cell > limit) - (cell < limit) for cell in cells)
                for sign, count in ((">", sides[1]), ("<", sides[-1])):
                    yield named(count, f"count of rows where {name} {sign} {limit:g}", self.labels)
                    yield named(
                        count + sides[0], f"count of rows where {name} {sign}= {limit:g}", self.labels
                    )
        for (a, left), (b, right) in self._column_pairs():
            if count := sum(x < y for x, y in zip(left, right, strict=True)):
                yield named(count, f"count of rows where {a} < {b}", self.labels)

    @cached_property
    def totals(self) -> list[Result]:
        sums = {f"sum of {name}": fsum(cells) for name, cells in self.numbers.items()}
        if len(sums) > 2:
            sums["sum of all columns"] = fsum(sums.values())
        return [named(total, how, self.labels) for how, total in sums.items()]

    def aggregates(self) -> Iterator[Result]:
        columns = dict(self.numbers)
        for (a, left), (b, right) in self._column_pairs():
            columns[f"{a} × {b}"] = [x * y for x, y in zip(left, right, strict=True)]
        yield from self.totals
        for name, cells in columns.items():
            ordered = sorted(cells)
            yield named(fsum(cells), f"sum of {name}", self.labels)
            yield named(fsum(cells) / self.size, f"mean of {name}", self.labels)
            middle = (ordered[self.size // 2] + ordered[~(self.size // 2)]) / 2
            yield named(middle, f"median of {name}", self.labels)

    def sums(self) -> Iterator[Result]:
        """The totals that may count records."""
        return (result for result in chain(self.totals, self.subtotals()) if result[1].startswith("sum"))

    def subtotals(self) -> Iterator[Result]:
        for (group, rows), (name, cells) in product(self.groups.items(), self.numbers.items()):
            total = fsum(cells[row] for row in rows)
            yield named(total, f"sum of {name} where {group}", self.labels)
            yield named(fsum(cells) - total, f"sum of {name} except where {group}", self.labels)
            yield named(total / len(rows), f"mean of {name} where {group}", self.labels)
        if len(self.numbers) > 2:
            for row in zip(*self.numbers.values(), strict=True):
                yield named(fsum(row), "sum of a row", self.labels)

    def shares(self) -> Iterator[Result]:
        for group, rows in self.groups.items():
            yield named(len(rows) / self.size, f"share of rows where {group}", self.labels)
            yield named(1 - len(rows) / self.size, f"share of rows except where {group}", self.labels)
        for name, cells in self.numbers.items():
            if _IS_RATE.search(name):
                mean = fsum(cells) / self.size
                yield named(mean / 100 if mean > 1 else mean, f"mean of {name}", self.labels)
            elif total := fsum(cells):
                yield named(1, f"all of {name}", self.labels)
                parts = [*cells, *(fsum(cells[row] for row in rows) for rows in self.groups.values())]
                whole = Operand(total, self.labels)
                yield from (
                    (abs(part / total), "{0} / {1}", Operand(part, self.labels), whole) for part in parts
                )

    def operands(self) -> list[list[Operand]]:
        columns = islice(self.numbers.items(), _MAX_WIDTH)
        return [[_operand(cell, name, self.labels) for cell in cells] for name, cells in columns]

    def named_pairs(self) -> Iterator[Pair]:
        """Pairs from the columns and rows that the answer mentions."""
        columns, rows = self.operands(), sorted(self._named_rows)[:4]
        for name, column in zip(self.numbers, columns, strict=False):
            if name.lower().replace("_", " ") in self._answer:
                yield from [(column[0], column[-1]), *pairwise(column[-3:])]
            yield from combinations((column[row] for row in rows), 2)

    def ratios(self, measure: Measure) -> Iterator[Result]:
        """One column over another, such as sales per visit."""
        for row in zip(*self.operands(), strict=True):
            for part, whole in map(sorted, combinations(row, 2)):
                if whole.value:
                    yield abs(part.value / whole.value), "{0} / {1}", part, whole
                if part.value and measure != "share":
                    yield abs(whole.value / part.value), "{1} / {0}", part, whole

    def _column_pairs(self) -> Iterator[tuple[tuple[str, list[float]], ...]]:
        return combinations(islice(self.numbers.items(), _MAX_WIDTH), 2)


class Workbook:
    """The pools of all shown evidence, most telling first. Each is built when a figure first needs it."""

    def __init__(self, shown: Sequence[Facts], answer: str, thresholds: Sequence[float]) -> None:
        self._shown = shown
        self._thresholds = thresholds
        answer = answer[:10_000].lower()
        self._sheets = [Sheet(table, facts.label, answer) for facts in shown for table in facts.tables]
        self._pools: dict[tuple[str, Measure], Pool] = {}

    def pool(self, name: str, measure: Measure) -> Pool:
        if (name, measure) not in self._pools:
            # The more natural the arithmetic, the more luck is put up with.
            results, chance = {
                "sizes": (self._sizes, inf),
                "counts": (self._counts, inf),
                "aggregates": (self._aggregates, 0.25),
                "subtotals": (self._subtotals, 0.2),
                "shares": (self._shares, 0.4),
                "sums": (lambda: (total for sheet in self._sheets for total in sheet.sums()), 0.25),
                "ratios": (
                    lambda: (ratio for sheet in self._sheets for ratio in sheet.ratios(measure)),
                    0.35,
                ),
                "named": (
                    lambda: combine((p for sheet in self._sheets for p in sheet.named_pairs()), measure),
                    0.3,
                ),
                "kindred": (lambda: combine(islice(self._kindred_pairs(), _MAX_PAIRS), measure), 0.35),
                "scalars": (lambda: combine(combinations(self._scalars, 2), measure), 0.2),
                "prose": (lambda: combine(combinations(self._scalars[-8:] + self._prose, 2), measure), 0.2),
                "rows": (lambda: combine(islice(self._row_pairs(), _MAX_PAIRS), measure), 0.2),
                "columns": (lambda: combine(islice(self._column_pairs(), _MAX_PAIRS), measure), 0.2),
                "joined": (lambda: combine(islice(self._joined_pairs(), _MAX_PAIRS), measure), 0.2),
                "requested": (lambda: combine(islice(self._requested_pairs(), _MAX_PAIRS), measure), 0.1),
                "beside": (lambda: combine(islice(self._beside_pairs(), _MAX_PAIRS), measure), 0.2),
                "parts": (self._parts, 0.25),
                "intervals": (self._intervals, 0.3),
            }[name]
            self._pools[name, measure] = Pool(results(), chance)
        return self._pools[name, measure]

    def _sizes(self) -> Iterator[Result]:
        for facts in self._shown:
            yield from (named(size, "count of items", (facts.label,)) for size in set(facts.sizes))
            if 1 < len(outcomes := _outcomes(facts)) <= 3 and facts.label not in NOT_RESULTS:
                yield named(sum(outcomes), "count of all outcomes", (facts.label,))
        labels = tuple(dict.fromkeys(facts.label for facts in self._shown if facts.label not in NOT_RESULTS))
        if len(labels) > 1:
            yield named(len(labels), "count of results", labels)
            yield named(sum(sheet.size for sheet in self._sheets), "count of all rows", labels)

    def _counts(self) -> Iterator[Result]:
        return (result for sheet in self._sheets for result in sheet.counts(self._thresholds))

    def _aggregates(self) -> Iterator[Result]:
        yield from (result for sheet in self._sheets for result in sheet.aggregates())
        alike = defaultdict(list)  # one field of several results: a call per region, say
        for facts in self._shown:
            for value, name in facts.scalars:
                alike[name].append((value, facts.label))
        for name, found in alike.items():
            if len(found) > 1:
                total, labels = fsum(value for value, _ in found), tuple(dict.fromkeys(x for _, x in found))
                yield named(total, f"sum of {name or 'results'}", labels)
                yield named(total / len(found), f"mean of {name or 'results'}", labels)

    def _subtotals(self) -> Iterator[Result]:
        return (result for sheet in self._sheets for result in sheet.subtotals())

    def _shares(self) -> Iterator[Result]:
        yield from (result for sheet in self._sheets for result in sheet.shares())
        for rate in self._scalars:
            if 0 < rate.value < 1:
                yield 1 - rate.value, "1 - {0}", rate, rate

    def _parts(self) -> Iterator[Result]:
        """The numbers of a text as shares of the largest."""
        amounts = [operand for operand in self._prose if not operand.is_share]
        whole = max(amounts, default=None)
        return ((part.value / whole.value, "{0} / {1}", part, whole) for part in amounts if whole)

    def around(self, stated: Sequence[Operand], measure: Measure) -> Pool:
        """A figure of the answer with one that it leaves unsaid."""
        return Pool(combine(product(stated, self._scalars), measure), chance=0.15)

    def _intervals(self) -> Iterator[Result]:
        days, minutes = {}, {}
        for facts in self._shown:
            for kind, a, b, c in facts.instants:
                if kind == "time":
                    minutes[a * 60 + b] = facts.label
                else:
                    with suppress(ValueError):
                        days[date(a, b, c).toordinal()] = facts.label
        for unit, points in (("days", days), ("minutes", minutes)):
            for a, b in combinations(islice(points, 20), 2):
                yield named(a - b, f"{unit} between two moments", (points[a], points[b]))

    @cached_property
    def _scalars(self) -> list[Operand]:
        found = [
            _operand(value, name, (facts.label,))
            for facts in self._shown
            for value, name in facts.scalars + (facts.written[:4] if facts.label == REQUEST else [])
            if not IS_ID.search(name)
        ]
        found += [total[2] for sheet in self._sheets for total in sheet.totals]
        return list(dict.fromkeys(found))[-24:]

    @cached_property
    def _prose(self) -> list[Operand]:
        found = (
            _operand(value, name, (f.label,))
            for f in self._shown
            for value, name in f.written
            if name == "percent" or (value > 1 and not name)
        )
        return list(dict.fromkeys(found))[-16:]

    def _kindred_pairs(self) -> Iterator[Pair]:
        """Fields whose names share a word, such as revenue and previous_revenue."""
        kin = defaultdict(list)
        for facts in self._shown:
            for value, name in facts.scalars:
                for word in {*re.findall("[a-z]{3,}|[一-鿿]{2}$", name.lower())}:
                    kin[word].append(_operand(value, name, (facts.label,)))
        return (pair for word in sorted(kin) for pair in combinations(kin[word][-6:], 2))

    def _row_pairs(self) -> Iterator[Pair]:
        for sheet in self._sheets:
            for row in zip(*sheet.operands(), strict=True):
                yield from combinations(row, 2)

    def _column_pairs(self) -> Iterator[Pair]:
        for sheet in self._sheets:
            for column in sheet.operands():
                yield from combinations(column, 2) if sheet.size <= 4 else pairwise(column[-3:])
                yield from ((column[0], column[-1]), (min(column), max(column)))

    def _joined_pairs(self) -> Iterator[Pair]:
        """Cells of two tables, from the rows that are about the same thing."""
        for left, right in combinations([sheet for sheet in self._sheets if sheet.numbers][:6], 2):
            columns = list(product(left.operands(), right.operands()))
            for key in filter(right.keys.__contains__, left.keys):
                yield from ((a[left.keys[key]], b[right.keys[key]]) for a, b in columns)

    def _beside_pairs(self) -> Iterator[Pair]:
        """A cell and a number that stands beside its table, such as a capacity or a budget."""
        beside = {
            f.label: [value for value, name in f.scalars if not IS_ID.search(name)][:4] for f in self._shown
        }
        for sheet in self._sheets:
            for cell, value in product(chain(*sheet.operands()), beside[sheet.labels[0]]):
                if value and 0.2 < cell.value / value < 5:
                    yield cell, Operand(value, sheet.labels)

    def _requested_pairs(self) -> Iterator[Pair]:
        asked = [
            _operand(*field, (REQUEST,)) for f in self._shown if f.label == REQUEST for field in f.written
        ]
        for sheet in self._sheets:
            for column in sheet.operands():
                yield from product(column, asked[:4])


def _outcomes(facts: Facts) -> list[float]:
    """How many of a batch went each way, whether they are listed or counted."""
    return [*facts.lengths, *(value for value, name in facts.scalars if _IS_OUTCOME.search(name))]


def _operand(value: float, name: str, labels: tuple[str, ...]) -> Operand:
    if name == "percent":
        return Operand(value / 100, labels, is_share=True)
    if _IS_RATE.search(name) and abs(value) < 1:
        return Operand(value, labels, is_share=True)
    return Operand(value, labels)
