"""Figures that follow from the evidence by counting or plain arithmetic.

Enough arithmetic reaches any number. So each line of reckoning offers its most natural results first,
and is given up once it has offered so many near the figure that a made-up one would often be among them.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, combinations, islice, product
from statistics import median

from agentreach.grounding.facts import Number
from agentreach.grounding.figures import Figure
from agentreach.grounding.numerals import NUMBER, read_number
from agentreach.grounding.operands import Operands, Series, by_name, distinct, total
from agentreach.grounding.record import MEMORY

MAX_RESULTS = 4000  # of one line of reckoning

Result = tuple[float, str, Series]  # the value, a template that says how, and its operands
Line = Iterable[Result]

_COUNTABLE = ("amount", "records")
_STRIDES = [(step, at) for step in (1, 2, 3) for at in range(step)]  # the columns of a table in the text
_SPELLED_OUT = re.compile(r"=|\d(?: \+ | ?× ?)[$¥]?\d")
_WORKED_OUT = re.compile(
    r"(?i)total|sum\b|differ|refund|addition|extra|remain|balance|left|more|less|sav|\bowe|due|charg|averag"
    r"|combined|comes? to|works out|\bover\b|under|in all|upgrade|would|cost|a (?:year|month)|discount|tax"
    r"|[共合总计差均剩余多少退补省贵增减涨降比折税]|便宜|单价|半年|季度"
)
_PERIODS = {"(?:a|per) month|monthly|每月|月均": (12,), "(?:a|per) day|daily|每[天日]|日均": (7, 30, 31, 365)}
_CALENDAR = {
    "季度|(?<![a-z])q[1-4]|quarter": 3,
    "半年|(?<![a-z])h[12]|half": 6,
    r"\d ?年|[全今去]年|year": 12,
}
_DIVIDED = re.compile(r"(?i)averag|mean|median|\bper |each|a (?:year|month|day)|split|[/÷均每单倍]|中位")


class Reckoning:
    """The search for one figure. `before` and `after` are the supported ones around it, nearest first."""

    def __init__(self, figure: Figure, text: str, operands: Operands, before: Series, after: Series) -> None:
        self._figure, self._operands = figure, operands
        self._is_share = figure.measure == "share"
        before_it, after_it = text[max(0, figure.start - 90) : figure.end], text[figure.end : figure.end + 24]
        self._words = re.split(r"\n|\. |。", before_it)[-1] + re.split(r"\n|\. |。", after_it)[0]
        self._may_divide = figure.measure not in ("money", "records") or _DIVIDED.search(self._words)
        is_count = figure.value in range(100) and figure.high - figure.low <= 1 and not self._is_share
        if is_count and not _DIVIDED.search(self._words):  # 12 × 1.85 is no reason to say 22
            self._figure = figure._replace(low=figure.value, high=figure.value)
        self._prices = [it for it in before if it.kind == "money"]  # without the sizes that stand among them
        self._sides = before, after, self._prices
        self._near = distinct([*before[:2], *after[:2], *before[2:8], *after[2:4]])
        self._named = operands.named_before(text, figure.end + 12)
        # How many people, items or months there may be, most likely first.
        written = NUMBER.findall(text, max(0, figure.start - 300), figure.end + 60)[::-1]
        counts = [Number(read_number(it)[0], "", ()) for it in written]
        counts += [*(it for it in operands.said[:20] if MEMORY not in it.labels), *operands.sizes]
        counts = [Number(12, "", ())] * bool(re.search("(?i)year|annual|年", self._words)) + counts
        self._factors = distinct(it for it in counts if it.value in range(2, 13) and it.kind != "money")[:3]

    def explain(self) -> tuple[tuple[str, ...], str] | None:
        tiers = zip((self._close(), self._natural(), self._far()), self._chances(), strict=False)
        for line, chance in ((line, chance) for lines, chance in tiers for line in lines):
            if found := _search(self._figure, line, chance):
                labels = dict.fromkeys(label for operand in found[2] for label in operand.labels)
                return tuple(labels), found[1].format(*found[2])
        return None

    def _chances(self) -> tuple[float, ...]:
        """The share of made-up figures that one line of reckoning may let through, from close to far."""
        figure, is_worked_out = self._figure, _WORKED_OUT.search(self._words)
        if _SPELLED_OUT.search(self._words):
            return 0.3, 0.3, 0.2
        is_small = self._is_share or figure.value < 100
        if figure.has_cents or (is_small and 0 < figure.high - figure.low < figure.value / 150):
            return 0.04, 0.04, 0.01 if is_small else 0.005
        if is_small:
            return (0.3, 0.3, 0.056) if is_worked_out else (0.3, 0.3, 0.014) if self._is_share else (0.3, 0.3)
        if figure.measure == "money" and figure.value in range(1000):  # too short to tell from luck
            return (0.025, 0.01, 0.003) if is_worked_out else (0.008,)
        if figure.measure == "amount" and figure.value < 1000:
            return 0.04, 0.04, 0.04
        return (0.04, 0.03, 0.008) if is_worked_out else (0.012, 0.012, 0.002)

    def _close(self) -> Iterator[Line]:
        """What the text's own figures give, and the rows that it names."""
        near, named, named_columns = self._near, self._named, by_name(chain(*self._named))
        yield self._counts()
        yield map(_sum, by_name(filter(self._adds, chain(*named[:2]))))  # two legs
        yield self._combined(_pairs(near))
        prices = self._prices if self._figure.has_cents else []  # a list of old prices, each with its new one
        yield (_sum(prices[:n], (-1, 1) * (n // 2 - 1) + (-1,)) for n in range(4, len(prices) + 1, 2))
        yield chain(*(self._running(side[at::step]) for side in self._sides for step, at in _STRIDES))
        yield self._combined(_pairs(*named_columns, *(named[:2] if self._may_divide else ())))
        yield chain(*map(self._running, named_columns))
        yield _multiples(self._terms(near[:2], *named[:1]), self._factors[:1])
        spans = [n for words, parts in _PERIODS.items() if re.search(words, self._words) for n in parts]
        wholes = self._terms(near[:3], *named[:1], self._operands.totals[:6]) if spans else ()
        yield ((it.value / n, f"{{0}} / {n}", [it]) for it in wholes for n in spans)
        yield self._combined(_across(near[:2], self._operands.said[:8]))

    def _natural(self) -> Iterator[Line]:
        """What whole rows and columns give."""
        near, named, operands = self._near, self._named, self._operands
        rows = [row for _, row in operands.rows]
        yield chain(*map(self._aggregates, operands.columns))
        yield chain(*map(self._parts, operands.groups))
        spans = (months for words, months in _CALENDAR.items() if re.search(words, self._words.lower()))
        yield self._sums_and_means(chain.from_iterable(map(operands.periods, spans)))
        yield self._combined(_pairs(*operands.columns, *operands.groups) if self._is_share else ())
        yield self._combined(_pairs(*rows))
        yield chain(*map(self._aggregates, rows))
        yield self._combined(_across(near[:3], [*chain(*named[:2])]))
        yield self._combined(_pairs(operands.totals))
        if self._is_share:  # a stated part of a total, or of the change from one total to another
            changes = (b._replace(value=b.value - a.value) for a, b in _pairs(operands.totals[:3]))
            parts = _across([it for it in near[:2] if not it.is_share], [*operands.totals[:4], *changes])
            yield ((a.value / b.value, "{0} / {1}", (a, b)) for a, b in parts if b.value)
        if self._figure.measure == "money":
            swaps = operands.swaps if self._figure.has_cents else []
            moved = self._terms(near, operands.said[:8], operands.totals, swaps[:60])
            yield self._combined(_across(operands.balances, moved))
            yield ((it.value, "{0.name}", [it]) for it in swaps)
            yield self._combined(_across(operands.totals, swaps[:20]))

    def _far(self) -> Iterator[Line]:
        """What needs operands from elsewhere in the conversation, or more than one step."""
        figure, near, named, operands = self._figure, self._near, self._named, self._operands
        others = distinct([*near[:4], *chain(*named[:2]), *operands.totals])
        if not self._is_share:
            terms = self._terms(near, operands.said)
            yield _multiples(self._terms(terms[:2], others[:12], terms), self._factors)
            yield _scaled_sums(terms[:5], self._factors)
            if figure.measure != "money":
                own = distinct(chain(*named[:1], operands.totals[:4]))  # daily sales × (lead time + 14 days)
                yield _scaled_sums(distinct([*own, *operands.said[:4]]), own)
            yield self._sums_and_means(operands.runs()) if figure.value >= 100 else ()
            yield from map(_signed_sums, (terms, self._terms(near, *named)))
            yield self._combined(_pairs(*operands.columns))
            columns = (it if len(it) < 7 else distinct(it) for it in operands.columns)  # some are read twice
            short = [it for it in columns if len(it) < 7 and self._adds(it[0])]
            lists = [*short, self._terms(*named)[:11]] if self._figure.has_cents else short
            yield (_sum(part) for it in lists for n in range(3, 11) for part in combinations(it, n))
        if self._figure.has_cents:  # so precise a figure can afford a far wider search
            yield _signed_sums(distinct(self._prices))
            yield self._combined(_across(self._prices[:3], self._terms(operands.history[:MAX_RESULTS])))
        yield self._combined(_across(others, operands.said))
        yield self._combined(_across(others, [*operands.totals, *chain(*named)]))
        yield self._combined(_pairs(operands.said))
        yield self._combined(_across([*others, *operands.said[:8]], [*chain(*operands.columns)]))
        if figure.value > 3000 * (figure.high - figure.low or 1):  # finer than a year, so two steps are safe
            worth = [total(it) for it in operands.columns if "×" in it[0].name][:2]
            base = distinct([*near[:3], *worth, *operands.totals[:8], *chain(*named[:2]), *operands.said[:3]])
            steps = [pair[0]._replace(value=value) for value, _, pair in self._combined(_pairs(base))]
            yield self._combined(_across(steps, base))

    def _adds(self, number: Number) -> bool:
        """Nobody adds three bags to a price, or a house number to one with cents."""
        if self._figure.measure == "money":
            is_bare = self._figure.has_cents and not number.name and not number.value % 1
            return number.kind == "money" or not (number.kind or is_bare or number.value in range(13))
        is_alike = number.is_share == self._is_share
        return is_alike and (self._figure.measure == "amount" or number.kind != "money")

    def _terms(self, *series: Series) -> Series:
        return distinct(filter(self._adds, chain(*series)))

    def _counts(self) -> Line:
        yield from ((it.value, "count of {0.name}", [it]) for it in self._terms(self._operands.sizes))
        limits = [*self._near[:2], *self._operands.said[:2]] if self._figure.measure in _COUNTABLE else []
        for column, limit in product(self._operands.columns, limits):
            yield sum(it.value > limit.value for it in column), f"count of {{0.name}} > {limit}", column
            yield sum(it.value < limit.value for it in column), f"count of {{0.name}} < {limit}", column

    def _combined(self, pairs: Iterable[Series]) -> Line:
        """What two numbers give, of the sort that the figure measures."""
        for pair in pairs:
            a, b = pair = sorted(pair, key=lambda it: (it.is_share, -it.value))  # an amount, then the larger
            x, y, kinds = a.value, b.value, {a.kind, b.kind}
            if not x or not y:
                continue
            are_alike = a.is_share == b.is_share and kinds != {"money", "count"}
            if are_alike and self._adds(a) and self._adds(b):
                yield from ((x + y, "{0} + {1}", pair), (x - y, "{0} - {1}", pair))
            if self._is_share and are_alike and x / y > 0:
                yield from ((y / x, "{1} / {0}", pair), (1 - y / x, "({0} - {1}) / {0}", pair))
                if x / y < 12:  # only numbers of like size are a before and an after
                    yield from ((x / y - 1, "({0} - {1}) / {1}", pair), (x / y, "{0} / {1}", pair))
            elif not self._is_share and not a.is_share:
                if kinds != {"money"} and (self._adds(a) or self._adds(b)):
                    yield x * y, "{0} × {1}", pair
                if b.is_share:
                    yield from ((x + x * y, "{0} × (1 + {1})", pair), (x - x * y, "{0} × (1 - {1})", pair))
                elif self._may_divide:
                    yield from ((x / y, "{0} / {1}", pair), (y / x, "{1} / {0}", pair))

    def _aggregates(self, series: Series) -> Line:
        values = [it.value for it in series]
        if self._is_share:
            yield from ((1 - it.value, "100% - {0}", [it]) for it in series[:3] if it.is_share)
        if len(values) < 2 or not (whole := total(series).value):
            return
        if all(map(self._adds, {it.name: it for it in sorted(series)}.values())):
            what = "{0.name}" if series[0].name == series[-1].name != "" else f"{len(series)} figures"
            yield whole, f"sum of {what}", series
            if self._may_divide:
                yield whole / len(values), f"mean of {what}", series
                yield median(values), f"median of {what}", series
        elif self._is_share:
            yield from ((it.value / whole, f"{{0}} / {whole:.12g}", [it]) for it in series)
            if values[0] > 0 < values[-1] and len(values) > 2:
                yield (values[-1] / values[0]) ** (1 / (len(values) - 1)) - 1, "compound growth", series

    def _sums_and_means(self, runs: Iterable[Series]) -> Line:
        is_mean = _DIVIDED.search(self._words)
        for run in (it for it in runs if self._adds(it[0])):
            if not self._is_share:
                yield total(run).value, f"sum of {{0.name}} in {len(run)} rows", run
            if is_mean:
                yield total(run).value / len(run), f"mean of {{0.name}} in {len(run)} rows", run

    def _parts(self, groups: Series) -> Line:
        """Each group, and all the others."""
        whole = total(groups).value
        for it in groups if self._adds(groups[0]) or (self._is_share and whole) else ():
            scale = 1 / whole if self._is_share else 1
            yield it.value * scale, "total of {0.name}", [it]
            yield (whole - it.value) * scale, "total of {0.name}, but for one", [it]

    def _running(self, figures: Series) -> Line:
        """The totals of a list of figures, or of one column of a table of them."""
        run = list(filter(self._adds, figures))
        yield from ((total(run[:n]).value, f"sum of {n} figures", run[:n]) for n in range(2, len(run)))
        yield from self._aggregates(run or figures[:4])


def _search(figure: Figure, line: Line, chance: float) -> Result | None:
    is_whole = figure.measure != "share" and figure.value.is_integer()
    width = max(figure.high - figure.low, 1 if is_whole else 1e-9)
    width = min(width, 0.015) if figure.measure == "share" else width  # 四成 is vague by nature, not by luck
    allowed = chance * 1.5 * figure.value
    rivals: set[float] = set()  # results between half the figure and twice it
    for result in islice(line, MAX_RESULTS):
        value = round(abs(result[0]), 9)
        if figure.covers(value):
            is_exact = is_whole and value == figure.value
            slots = {it for it in rivals if it.is_integer()} if is_exact else {it // width for it in rivals}
            if len(slots) * (1 if is_exact else width) <= allowed:
                return result
        elif figure.value / 2 < value < figure.value * 2:
            rivals.add(float(value))
            if len(rivals) * min(width, 1) > 4 * allowed + 4:
                break
    return None


def _pairs(*series: Series) -> Iterator[Series]:
    """Of each series: neighbours first, then the two ends, then ever further apart."""
    for numbers in (it for it in series if len(it) > 1):
        for gap in dict.fromkeys((1, len(numbers) - 1, *range(2, len(numbers)))):
            yield from zip(numbers, numbers[gap:], strict=False)


def _across(left: Series, right: Series) -> Iterator[Series]:
    """The first of both before the later of either."""
    for reach in range(len(left) + len(right)):
        yield from ((a, right[reach - n]) for n, a in enumerate(left[: reach + 1]) if reach - n < len(right))


def _multiples(amounts: Series, factors: Series) -> Line:
    return ((a.value * n.value, "{0} × {1}", (a, n)) for a, n in _across(amounts[:16], factors))


def _sum(terms: Series, signs: tuple[int, ...] = ()) -> Result:
    signs = signs or (1,) * (len(terms) - 1)
    how = "".join(f" {'+' if sign > 0 else '-'} {{{n}}}" for n, sign in enumerate(signs, 1))
    return sum(sign * it.value for sign, it in zip((1, *signs), terms, strict=True)), "{0}" + how, terms


def _scaled_sums(terms: Series, factors: Series) -> Line:
    """A sum or a difference, for each of several people or days."""
    for (sign, how), (a, b), n in product(((1, "+"), (-1, "-")), _pairs(terms), factors):
        yield (a.value + sign * b.value) * n.value, f"({{0}} {how} {{1}}) × {{2}}", (a, b, n)


def _signed_sums(terms: Series) -> Line:
    """Such as the new prices less the old ones. Those that need only the first terms come first."""
    for last, count in product(range(2, min(len(terms), 12)), (2, 3, 4, 5)):
        for others in combinations(terms[:last], count):
            yield from (_sum((*others, terms[last]), signs) for signs in product((1, -1), repeat=count))
