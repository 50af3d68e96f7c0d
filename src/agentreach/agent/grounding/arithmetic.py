"""Figures that follow from the evidence by counting or plain arithmetic.

Enough arithmetic reaches any number. So the operands are related ones (of one row, of one column, or
stated side by side in the answer), and a pool of results vouches for a figure only where it is so
sparse that a made-up figure of the same precision would seldom hit it.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, combinations, product
from operator import itemgetter
from typing import NamedTuple

from agentreach.agent.grounding.figures import Figure, Measure

EPSILON = 1e-12

Labels = tuple[str, ...]
Result = tuple[float, str, "Operand", "Operand"]  # the value, a template that says how, and its operands


class Operand(NamedTuple):
    value: float
    labels: Labels
    is_share: bool = False

    def __str__(self) -> str:
        return f"{self.value * 100:.10g}%" if self.is_share else f"{self.value:.12g}"


def named(value: float, how: str, labels: Labels) -> Result:
    operand = Operand(float(value), labels)
    return abs(operand.value), how.replace("{", "{{").replace("}", "}}"), operand, operand


class Pool:
    def __init__(self, results: Iterable[Result], chance: float) -> None:
        self._results = sorted(results, key=itemgetter(0))
        self._values = [result[0] for result in self._results]
        self._distinct = sorted({round(value, 9) for value in self._values})
        self._whole = [value for value in self._distinct if value.is_integer()]
        self._chance = chance

    def explain(self, figure: Figure) -> tuple[Labels, str] | None:
        first = bisect_left(self._values, figure.low * (1 - EPSILON))
        last = bisect_right(self._values, figure.high * (1 + EPSILON))
        if first == last:
            return None
        middle = bisect_left(self._values, figure.value, first, last)
        closest = self._results[max(first, middle - 1) : min(last, middle + 1)]
        value, how, a, b = min(closest, key=lambda result: abs(result[0] - figure.value))
        if self._luck(figure, is_whole=value == figure.value >= 1 and value % 1 == 0) > self._chance:
            return None
        return tuple(dict.fromkeys(a.labels + b.labels)), how.format(a, b)

    def _luck(self, figure: Figure, is_whole: bool) -> float:
        """How much of the range from half the figure to twice it the other results would vouch for."""
        width = 0 if is_whole else figure.high - figure.low
        if figure.measure == "share":
            width = min(width, 0.015)  # 四成 is vague by nature, not by luck
        values = self._distinct if width else self._whole
        low, high = figure.value / 2, figure.value * 2
        if figure.measure == "share" and 0.9 < figure.value < 1 - 2 * width:  # these crowd towards 100%
            low, high = 1 - (1 - figure.value) * 2, 1 - (1 - figure.value) / 2
        nearby = bisect_right(values, high) - bisect_left(values, low)
        own = bisect_right(values, figure.high + 1e-9) - bisect_left(values, figure.low - 1e-9)
        return (nearby - own) * (width or 1) / (high - low or 1)


def combine(pairs: Iterable[tuple[Operand, Operand]], measure: Measure) -> Iterator[Result]:
    """What two numbers give, of the sort that the figure measures."""
    for a, b in pairs:
        if (a.is_share, b.value) > (b.is_share, a.value):  # the amount, or else the larger, goes first
            a, b = b, a
        x, y = a.value, b.value
        if not x or not y:
            continue
        if a.is_share == b.is_share == (measure == "share"):
            yield abs(x + y), "{0} + {1}", a, b
            yield abs(x - y), "{0} - {1}", a, b
        if a.is_share != b.is_share:
            if measure != "share":
                yield abs(x * y), "{0} × {1}", a, b
                yield abs(x * (1 + y)), "{0} × (1 + {1})", a, b
                yield abs(x * (1 - y)), "{0} × (1 - {1})", a, b
        elif measure == "share":
            if x / y > 0:
                yield y / x, "{1} / {0}", a, b
            if 0 < x / y < 10_000:
                yield abs((x - y) / x), "({0} - {1}) / {0}", a, b
            if 0 < x / y < 10:  # only numbers of like size are a before and an after
                yield x / y, "{0} / {1}", a, b
                yield abs((x - y) / y), "({0} - {1}) / {1}", a, b
            if 0 < x / y < 100:
                yield abs(x / (x + y)), "{0} / ({0} + {1})", a, b
                yield abs(y / (x + y)), "{1} / ({0} + {1})", a, b
        elif not a.is_share or measure == "multiple":
            if measure != "records":
                yield abs(x / y), "{0} / {1}", a, b
            if measure != "multiple" and min(abs(x), abs(y)) < 10_000:  # two large numbers are not multiplied
                yield abs(x * y), "{0} × {1}", a, b
            if measure == "amount" and abs(y / x) > 0.01:
                yield abs(y / x), "{1} / {0}", a, b


def from_neighbours(
    before: Sequence[Operand], after: Sequence[Operand], measure: Measure
) -> Iterator[Result]:
    """Arithmetic on the supported figures around one in the answer, each side nearest first."""
    near = list(dict.fromkeys([*before[:5], *after[:3]]))
    yield from combine(combinations(near, 2), measure)
    for operand in near:
        if operand.is_share and measure == "share":
            yield abs(1 - operand.value), "100% - {0}", operand, operand
    if len(before) > 2 and measure == "amount":
        c, b, a = before[:3]
        labels = tuple(dict.fromkeys(a.labels + b.labels + c.labels))
        yield named(a.value * b.value + c.value, f"{a} × {b} + {c}", labels)
        yield named(a.value * b.value - c.value, f"{a} × {b} - {c}", labels)
        yield named(a.value * b.value * c.value, f"{a} × {b} × {c}", labels)
    for side in (before, after):
        alike = [operand for operand in side if operand.is_share == (measure == "share")]
        for stride in (1, 2, 3):  # a list of figures, or one column of a table of them
            for offset in range(stride):
                yield from _running_totals(alike[offset::stride], whole_only=stride > 1)


def balances(before: Sequence[Operand], after: Sequence[Operand]) -> Iterator[Result]:
    """A sum spelled out beside its result, with some terms taken away: 25 + 3.5 - 11 - 5."""
    for terms in (side for count in (3, 4, 5) for side in (before[:count][::-1], after[:count])):
        if len(terms) > 2 and not any(term.is_share for term in terms):
            labels = tuple(dict.fromkeys(label for term in terms for label in term.labels))
            for signs in product((1, -1), repeat=len(terms) - 1):
                rest = [sign * term.value for sign, term in zip(signs, terms[1:], strict=True)]
                how = "".join(f" {'-' if value < 0 else '+'} {abs(value):.12g}" for value in rest)
                yield named(terms[0].value + sum(rest), f"{terms[0]}{how}", labels)


def _running_totals(run: list[Operand], whole_only: bool) -> Iterator[Result]:
    labels = tuple(dict.fromkeys(label for operand in run for label in operand.labels))
    for count, total in enumerate(accumulate(operand.value for operand in run), 1):
        if count > 1 + whole_only and (count == len(run) or not whole_only):
            yield named(total, f"sum of {count} figures in the answer", labels)
            yield named(total / count, f"mean of {count} figures in the answer", labels)
