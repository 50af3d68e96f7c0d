"""Figures that follow from the evidence by counting or plain arithmetic.

Enough arithmetic reaches any number. So each line of reckoning offers its most natural results first,
and is given up once it has offered so many near the figure that a made-up one would often be among them.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, chain, combinations, islice, product, repeat
from math import fsum
from statistics import median
from typing import NamedTuple

from agentreach.grounding.facts import Facts, Kind, Number, Row
from agentreach.grounding.figures import Figure
from agentreach.grounding.numerals import NUMBER, read_number
from agentreach.grounding.record import ANSWER, MEMORY, NOT_RESULTS, REQUEST

MAX_RESULTS = 4000  # of one line of reckoning
MAX_ROWS = 500
MAX_GROUPS = 12
EPSILON = 1e-9

Result = tuple[float, str, Sequence[Number]]  # the value, a template that says how, and its operands
Series = Sequence[Number]
Line = Iterable[Result]

_WORKED_OUT = re.compile(
    r"(?i)total|sum\b|differ|refund|addition|extra|remain|balance|left|more|less|sav|owe|due|charg|averag"
    r"|combined"
    r"|comes? to|works out|over|under|in all|upgrade|would|will be|a (?:year|month)"
    r"|=|[共合总计差均剩余多少退补省贵增减涨降比]|便宜"
)
_SPELLED_OUT = re.compile(r"=|\d ?[+×] ?[$¥]?\d")
_DIVIDED = re.compile(
    r"(?i)averag|mean|median|\bper\b|each|apiece|a (?:year|month|day)|split|[/÷均每单]|中位"
)


class _Sought(NamedTuple):
    measure: str
    may_divide: bool

    def adds(self, number: Number) -> bool:
        """Nobody adds three bags to a price."""
        if self.measure == "money":
            return number.kind == "money" or not (
                number.kind or (number.value < 13 and number.value % 1 == 0)
            )
        is_alike = number.is_share == (self.measure == "share")
        return is_alike and (self.measure == "amount" or number.kind != "money")


class Reckoner:
    def __init__(self, shown: Sequence[Facts], text: str) -> None:
        self._shown, self._text = shown, text

    def explain(self, figure: Figure, before: Series, after: Series) -> tuple[tuple[str, ...], str] | None:
        """`before` and `after` are the supported figures around it in the text, nearest first."""
        near = list(dict.fromkeys([*before[:2], *after[:2], *before[2:8], *after[2:4]]))
        rows = self._rows_named_near(figure)
        line = self._text[max(0, figure.start - 60) : figure.end + 12]
        sought = _Sought(
            figure.measure, figure.measure not in ("money", "records") or bool(_DIVIDED.search(line))
        )
        # The share of made-up figures that a natural line of reckoning may let through, and a far one.
        chances = (0.04, 0.012) if _WORKED_OUT.search(line) else (0.012, 0.003)
        if figure.measure == "share" or figure.value < 100:
            chances = (0.3, chances[1] * 5)
        if _SPELLED_OUT.search(line):
            chances = (0.3, 0.2)
        factors = self._factors(figure)
        natural = self._natural(sought, (before, after), near, rows, factors)
        far = self._far(sought, near, rows, factors)
        for results, allowed in chain(zip(natural, repeat(chances[0])), zip(far, repeat(chances[1]))):
            if found := _search(figure, results, allowed):
                _, how, operands = found
                labels = dict.fromkeys(label for operand in operands for label in operand.labels)
                return tuple(labels), how.format(*operands)
        return None

    def _natural(
        self, sought: _Sought, sides: Sequence[Series], near: Series, rows: list[Series], factors: Series
    ) -> Iterator[Line]:
        """What the text's own figures give, and the rows that it names, and whole columns."""
        if sought.measure in ("amount", "records"):
            yield self._counts([*near[:2], *self._said[:2]])
        yield _combined(_pairs(near), sought)
        yield (result for side in sides for result in _running_totals(side, sought))
        columns = _by_name(chain(*rows))
        yield _combined(chain(*map(_pairs, columns), *map(_pairs, rows[:2])), sought)
        yield (result for column in columns for result in _running_totals(column, sought, (1,)))
        yield (result for series in self._columns for result in _aggregates(series, sought))
        yield (result for series in self._subtotals for result in _aggregates(series, sought))
        if sought.measure == "share":
            whole = {(it[0].name, it[0].labels): fsum(x.value for x in it) for it in self._columns}
            parts = ((it, whole.get((it[0].name, it[0].labels))) for it in self._subtotals)
            yield (
                (fsum(x.value for x in it) / total, _plain(f"share of {it[0].name}"), it)
                for it, total in parts
                if total
            )
            yield ((1 - it.value, "100% - {0}", [it]) for it in self._alone if it.is_share)
            yield (
                (len(part) / len(whole), f"share of {how}", [Number(0, "", (facts.label,))])
                for facts, how, part, whole in self._groups
            )
            yield _combined(chain(*map(_pairs, self._columns)), sought)
        yield _combined(chain(*map(_pairs, self._rows)), sought)
        yield (result for series in self._rows for result in _aggregates(series, sought))
        yield _combined(_across(near[:3], list(chain(*rows[:2]))), sought)
        yield _combined(_pairs(self._totals), sought)
        yield _multiples([it for it in chain(near[:2], *rows[:1]) if sought.adds(it)], (), factors[:1])

    def _far(self, sought: _Sought, near: Series, rows: list[Series], factors: Series) -> Iterator[Line]:
        """What needs operands from elsewhere in the conversation, or more than one step."""
        others = list(dict.fromkeys([*near[:4], *chain(*rows[:2]), *self._totals]))
        if sought.measure != "share":
            terms = list(filter(sought.adds, {it.value: it for it in [*near, *self._said]}.values()))
            prices = [it for it in chain(*rows[:2], self._totals) if sought.adds(it)]
            yield _multiples([*terms[:2], *prices[:9], *terms[2:]], terms, factors)
            yield _signed_sums(terms)
            yield _signed_sums(
                list(filter(sought.adds, {it.value: it for it in chain(near, *rows)}.values()))
            )
            yield _combined(chain(*map(_pairs, self._columns)), sought)
        yield _combined(_across(others, self._said), sought)
        yield _combined(_across(others, self._totals), sought)
        yield _combined(_pairs(self._said), sought)
        yield _combined(_across([*near, *self._said[:8], *self._totals], list(chain(*self._columns))), sought)
        yield _combined(chain(*map(_pairs, self._joined)), sought)

    @cached_property
    def _tables(self) -> list[tuple[Facts, list[Row]]]:
        results = (facts for facts in self._shown if facts.label not in (ANSWER, MEMORY))
        return [(facts, table[:MAX_ROWS]) for facts in results for table in facts.tables][:MAX_ROWS]

    @cached_property
    def _keyed_rows(self) -> list[tuple[list[str], Series]]:
        """The numbers of each row, with the words by which a text would name the row."""
        rows = ((row, _numbers(facts, [row])) for facts, table in self._tables for row in table)
        return [(_keys(row), numbers) for row, numbers in islice(rows, 4 * MAX_ROWS) if numbers]

    def _rows_named_near(self, figure: Figure) -> list[Series]:
        def place(keys: list[str]) -> int:
            return max(
                (self._text.rfind(key, max(0, figure.start - 1500), figure.end + 12) for key in keys),
                default=-1,
            )

        named = sorted(((place(keys), tuple(row)) for keys, row in self._keyed_rows), key=lambda it: -it[0])
        return list({tuple(it[:2] for it in row): row for at, row in named if at >= 0}.values())[:8]

    @cached_property
    def _rows(self) -> list[Series]:
        return [*(row for _, row in self._keyed_rows), *self._prose]

    @cached_property
    def _prose(self) -> list[Series]:
        results = (facts for facts in self._shown if facts.label not in NOT_RESULTS)
        return [[it for it in facts.written if it.kind != "id"][:16] for facts in results]

    @cached_property
    def _columns(self) -> list[Series]:
        """Of each table, with the products of two; then one field of several results."""
        found: list[Series] = []
        for facts, table in self._tables:
            columns = [it for it in _by_name(_numbers(facts, table)) if len(it) == len(table) > 1]
            found += columns
            if len(columns) > 2 and len({column[0].kind for column in columns}) == 1:
                found.append([it._replace(name="all columns") for it in chain(*columns)])
            for left, right in combinations(columns[:4], 2):
                if left[0].kind == right[0].kind != "":
                    continue
                name = f"{left[0].name} × {right[0].name}"
                kind: Kind = "money" if "money" in (left[0].kind, right[0].kind) else ""
                found.append(
                    [
                        Number(a.value * b.value, name, a.labels, kind)
                        for a, b in zip(left, right, strict=True)
                    ]
                )
        return found + [it for it in _by_name(self._alone) if len(it) > 1]

    @cached_property
    def _alone(self) -> Series:
        return [
            number for facts, table in self._tables if len(table) == 1 for number in _numbers(facts, table)
        ]

    @cached_property
    def _joined(self) -> list[Series]:
        """The numbers of the rows that are about the same thing."""
        joined = defaultdict(list)
        for keys, row in self._keyed_rows:
            joined[keys[0] if keys else ""] += row
        return list(joined.values())

    @cached_property
    def _groups(self) -> list[tuple[Facts, str, list[Row], list[Row]]]:
        found = []
        for facts, table in self._tables:
            for name in islice(table[0], 20) if len(table) > 2 else ():
                groups = defaultdict(list)
                for row in table:
                    groups[re.sub(r"^(\d{4}-\d\d)-.*", r"\1", str(row.get(name)))].append(row)
                found.append(
                    (facts, _plain(f"distinct {name}"), [rows[0] for rows in groups.values()], table)
                )
                for cell, rows in (
                    groups.items() if 1 < len(groups) <= min(MAX_GROUPS, len(table) - 1) else ()
                ):
                    found.append((facts, _plain(f"rows where {name} is {cell}"), rows, table))
                    found.append(
                        (
                            facts,
                            _plain(f"rows where {name} is not {cell}"),
                            [it for part in groups.values() if part is not rows for it in part],
                            table,
                        )
                    )
        return found

    @cached_property
    def _subtotals(self) -> list[Series]:
        groups = (
            (facts, rows) for facts, how, rows, _ in self._groups if len(rows) > 1 and how.startswith("rows")
        )
        return [column for facts, rows in groups for column in _by_name(_numbers(facts, rows))]

    @cached_property
    def _totals(self) -> Series:
        sums = (
            column[0]._replace(value=fsum(it.value for it in column))
            for column in self._columns
            if "×" not in column[0].name
        )
        sizes = (
            Number(len(table), "rows", (facts.label,), "count")
            for facts, table in self._tables
            if len(table) > 1
        )
        stated = (it for it in chain(*self._prose, *self._rows) if it.name in ("", "sum"))
        return list(
            dict.fromkeys([*islice(sums, 12), *self._alone[:16], *islice(sizes, 3), *islice(stated, 12)])
        )

    @cached_property
    def _said(self) -> Series:
        """The numbers of the conversation, newest first, and then those of the instructions."""
        said = [it for facts in self._shown if facts.label in (REQUEST, ANSWER) for it in facts.written[::-1]]
        given = [it for facts in self._shown if facts.label == MEMORY for it in facts.written]
        return list(
            {it.value: it for it in [*said[:40], *given[:40]] if it.kind != "id" and it.value > 1}.values()
        )

    def _factors(self, figure: Figure) -> Series:
        """How many people, items or months there may be, most likely first."""
        written = NUMBER.findall(self._text, max(0, figure.start - 300), figure.end + 60)[::-1]
        said = [it.value for it in self._said[:20] if it.kind != "money"]
        counts = [*(read_number(it)[0] for it in written), *said, *(len(it) for _, it in self._tables), 12]
        return [Number(it, "", ()) for it in dict.fromkeys(counts) if 1 < it < 13 and it % 1 == 0][:4]

    def _counts(self, limits: Series) -> Line:
        counted = [(facts, "items", table, table) for facts, table in self._tables] + self._groups
        for facts, what, rows, _ in counted:
            yield len(rows), f"count of {what}", [Number(0, "", (facts.label,))]
        for column, limit in product(self._columns, limits):
            for sign, count in (
                (">", sum(it.value > limit.value for it in column)),
                ("<", sum(it.value < limit.value for it in column)),
            ):
                yield count, f"count of {_plain(column[0].name)} {sign} {limit}", column


def _search(figure: Figure, results: Line, chance: float) -> Result | None:
    low, high = figure.low * (1 - EPSILON), figure.high * (1 + EPSILON)
    is_whole = figure.measure != "share" and figure.value.is_integer()
    width = max(high - low, 1 if is_whole else EPSILON)
    width = min(width, 0.015) if figure.measure == "share" else width  # 四成 is vague by nature
    allowed = chance * 1.5 * figure.value
    rivals: set[float] = set()  # results between half the figure and twice it
    for result in islice(results, MAX_RESULTS):
        value = abs(result[0])
        if low <= value <= high:
            is_exact = is_whole and abs(value - figure.value) < 1e-6
            taken = (
                sum(it % 1 == 0 for it in rivals) if is_exact else len({it // width for it in rivals}) * width
            )
            if taken <= allowed:
                return result
        elif figure.value / 2 < value < figure.value * 2:
            rivals.add(round(value, 6))
            if len(rivals) * min(width, 1) > 4 * allowed + 4:
                break
    return None


def _numbers(facts: Facts, rows: list[Row]) -> Series:
    found = (facts.number(name, cell) for row in rows for name, cell in row.items())
    return [number for number in found if number and number.kind != "id"]


def _keys(row: Row) -> list[str]:
    cells = (
        str(cell) for name, cell in row.items() if type(cell) is str or re.search("(?i)id$|year|年|号", name)
    )
    return [cell for cell in cells if 1 < len(cell) < 60][:2]


def _by_name(numbers: Iterable[Number]) -> list[Series]:
    named = defaultdict(list)
    for number in numbers:
        named[number.name].append(number)
    return list(named.values())


def _plain(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def _pairs(numbers: Series) -> Iterator[tuple[Number, Number]]:
    """Neighbours first, then the two ends, then ever further apart."""
    for gap in (1, len(numbers) - 1, *range(2, len(numbers) - 1)) if len(numbers) > 1 else ():
        yield from zip(numbers, numbers[gap:], strict=False)


def _across(left: Series, right: Series) -> Iterator[tuple[Number, Number]]:
    """The first of both before the later of either."""
    for reach in range(len(left) + len(right)):
        yield from (
            (left[n], right[reach - n])
            for n in range(max(0, reach - len(right) + 1), min(reach + 1, len(left)))
        )


def _combined(pairs: Iterable[tuple[Number, Number]], sought: _Sought) -> Line:
    """What two numbers give, of the sort that the figure measures."""
    measure = sought.measure
    for pair in pairs:
        a, b = pair = min(pair, pair[::-1], key=lambda it: (it[0].is_share, -it[0].value))
        x, y, kinds = a.value, b.value, {a.kind, b.kind}  # the amount, or else the larger, goes first
        if not x or not y:
            continue
        if sought.adds(a) and sought.adds(b) and kinds != {"money", "count"}:
            yield x + y, "{0} + {1}", pair
            yield x - y, "{0} - {1}", pair
        if measure == "share":
            if not b.is_share and kinds != {"money", "count"} and x / y > 0:
                yield y / x, "{1} / {0}", pair
                yield (x - y) / x, "({0} - {1}) / {0}", pair
            if (
                a.is_share == b.is_share and kinds != {"money", "count"} and 0 < x / y < 12
            ):  # a before and an after
                yield (x - y) / y, "({0} - {1}) / {1}", pair
                yield x / y, "{0} / {1}", pair
                yield from ((it / (x + y), f"{it:.12g} / ({{0}} + {{1}})", pair) for it in (x, y))
        elif b.is_share and not a.is_share:
            yield x * y, "{0} × {1}", pair
            yield x * (1 + y), "{0} × (1 + {1})", pair
            yield x * (1 - y), "{0} × (1 - {1})", pair
        elif not b.is_share:
            if kinds != {"money"} and (sought.adds(a) or sought.adds(b)):
                yield x * y, "{0} × {1}", pair
            if sought.may_divide and not (measure == "money" and (b.kind == "money" or a.kind == "count")):
                yield x / y, "{0} / {1}", pair
            if measure == "amount" or (sought.may_divide and b.kind == "money" != a.kind):
                yield y / x, "{1} / {0}", pair


def _aggregates(series: Series, sought: _Sought) -> Line:
    values = [it.value for it in series]
    if len(values) < 2:
        return
    total, name = fsum(values), _plain(series[0].name if series[0].name == series[-1].name else "") or "a row"
    if all(map(sought.adds, {it.name: it for it in sorted(series)}.values())):
        yield total, f"sum of {name}", series
        for part in (series[at : at + 3] for at in range(0, len(series) - 2, 3) if 3 < len(series) <= 12):
            yield (
                fsum(it.value for it in part),
                f"sum of three of {name}",
                part,
            )  # a quarter, or the top three
        if sought.may_divide:
            yield total / len(values), f"mean of {name}", series
            yield median(values), f"median of {name}", series
    elif sought.measure == "share" and total:
        yield from ((it.value / total, f"{{0}} / {total:.12g}", [it]) for it in series)
        if values[0] > 0 < values[-1] and len(values) > 2:
            yield (
                (values[-1] / values[0]) ** (1 / (len(values) - 1)) - 1,
                f"compound growth of {name}",
                series,
            )


def _running_totals(side: Series, sought: _Sought, strides: Sequence[int] = (1, 2, 3)) -> Line:
    """Of a list of figures, or of one column of a table of them."""
    alike = [it for it in side if sought.adds(it)]
    yield from ((1 - it.value, "100% - {0}", [it]) for it in alike[:3] if it.is_share)
    for run in (alike[offset::stride] for stride in strides for offset in range(stride)):
        for count, total in islice(enumerate(accumulate(it.value for it in run), 1), 1, None):
            yield total, f"sum of {count} figures", run[:count]
            if count == len(run) and sought.may_divide:
                yield total / count, f"mean of {count} figures", run


def _multiples(amounts: Series, terms: Series, factors: Series) -> Line:
    """A price, a sum or a difference, for several people or items."""
    for a, n in _across(amounts[:16], factors):
        yield a.value * n.value, "{0} × {1}", (a, n)
    for (a, b), n in product(_pairs(terms[:5]), factors):
        yield (a.value + b.value) * n.value, "({0} + {1}) × {2}", (a, b, n)
        yield (a.value - b.value) * n.value, "({0} - {1}) × {2}", (a, b, n)


def _signed_sums(terms: Series) -> Line:
    """Such as the new prices less the old ones. Those that need only the first terms come first."""
    for last in range(2, min(len(terms), 12)):
        for others in chain(*(combinations(terms[:last], count) for count in (2, 3, 4, 5))):
            for signs in product((1, -1), repeat=len(others)):
                value = terms[last].value + sum(
                    sign * it.value for sign, it in zip(signs, others, strict=True)
                )
                how = "".join(f" {'+' if sign > 0 else '-'} {{{n}}}" for n, sign in enumerate(signs, 1))
                yield value, "{0}" + how, (terms[last], *others)
