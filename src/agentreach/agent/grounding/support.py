"""Traces each figure and id to the evidence: as stated, then by arithmetic, then in large results."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from itertools import chain, islice

from msgspec.structs import replace

from agentreach.agent.grounding.arithmetic import EPSILON, Labels, Operand, Pool, balances, from_neighbours
from agentreach.agent.grounding.facts import Facts, Field
from agentreach.agent.grounding.figures import CENTS, Figure
from agentreach.agent.grounding.mentions import Mention, Moment, Name, find_mentions
from agentreach.agent.grounding.moments import ANY_YEAR
from agentreach.agent.grounding.numerals import narrow
from agentreach.agent.grounding.scan import scan
from agentreach.agent.grounding.tables import IS_ID, Workbook
from agentreach.agent.grounding.verdict import Evidence, Source, Unverified
from agentreach.agent.grounding.vocabulary import ascii_words

MAX_MENTIONS = 5000
_SUMMARY_CHARACTERS = 16_000
_NEIGHBOURS = 30
_MOST_COPIED = 20
_COUNTS_NOTHING = re.compile(r"(?i)(?:^|_)(?:id|qty|quantity|price|amount|stock|age\w*)$|单价|金额|库存")
_SIGNED = re.compile("(?i)change$|growth|delta|profit|balance|net|temp|增长|利润|余额|[同环]比")
_ID_WORD = re.compile(
    r"(?i)(?:\b(?:order|invoice|ticket|id|number|no\.|sku|po)|#|订单|工单|号)[ :：#*是为]{0,4}$"
)
_COMPARISON = re.compile(
    r"(?i)\b(?:over|above|under|below|than|least|most|exceed\w*)\b|[<>≤≥于]|超过|不足|不到|以[上下]"
)
_TIME_ZONE = re.compile(r"\b(?:UTC|GMT|[A-Z]{1,2}[SD]?T)\b|(?:local|your|[A-Z][a-z]+) time|[京地国]时间")
_PAIRS = ("named", "kindred", "scalars", "rows", "columns", "joined", "beside", "requested", "prose")
_POOLS = {
    "records": ("counts", "near", "sums", "kindred", "scalars", "rows", "columns", "beside"),
    "amount": ("near", "aggregates", "counts", "subtotals", "ratios", *_PAIRS, "intervals"),
    "share": ("near", "shares", "ratios", *_PAIRS, "parts"),
    "multiple": ("near", "counts", "ratios", *_PAIRS),
}

Support = tuple[Labels, str]


def trace(text: str, evidence: Sequence[Evidence]) -> tuple[list[Source], list[Unverified]]:
    mentions = find_mentions(text)
    found = _Tracer(text, mentions[:MAX_MENTIONS], evidence).run() if mentions else {}
    sources = (Source(text[m.start : m.end], *found[m]) for m in mentions if m in found)
    missing = (
        Unverified(text[m.start : m.end], "id" if _is_id(text, m) else "figure", m.start, m.end)
        for m in mentions
        if m not in found
    )
    return list(dict.fromkeys(sources)), list(dict.fromkeys(missing))


def _is_id(text: str, mention: Mention) -> bool:
    if isinstance(mention, Figure) and mention.value >= 100 and text[mention.start : mention.end].isdigit():
        return _ID_WORD.search(text, max(0, mention.start - 12), mention.start) is not None
    return isinstance(mention, Name)


class _Stated:
    """Looks mentions up in evidence that is small enough to read."""

    def __init__(self, pieces: list[Facts], zoned: bool) -> None:
        self.pieces = pieces
        self._zoned = zoned
        self._names: dict[str, Labels] = {}
        self._numbers: dict[str, tuple[list[float], list[tuple[Field, str]]]] = {}

    def find(self, mention: Mention) -> Support | None:
        if isinstance(mention, Figure):
            dated = mention.as_date and self.find(Moment(0, 0, mention.as_date))
            return dated or self._figure(mention)
        if isinstance(mention, Name):
            if mention.needle not in self._names:
                self._names[mention.needle] = tuple(f.label for f in self.pieces if _holds_name(f, mention))
            return _support(self._names[mention.needle], "exact")
        keys = {*mention.keys, *((kind, ANY_YEAR, b, c) for kind, _, b, c in mention.keys)}
        if labels := tuple(facts.label for facts in self.pieces if not keys.isdisjoint(facts.moments)):
            return _support(labels, "exact")
        keys = {(kind, hour, b, 0) for kind, _, b, _ in keys if kind == "time" for hour in range(24)}
        labels = tuple(
            facts.label for facts in self.pieces if self._zoned and not keys.isdisjoint(facts.moments)
        )
        return _support(labels, "converted")

    def _figure(self, figure: Figure) -> Support | None:
        for scale in (1, *figure.scales):
            for how in ("exact", "rounded"):
                low, high = (figure.value,) * 2 if how == "exact" else (figure.low, figure.high)
                for view in (
                    ("stored",) if scale == CENTS and figure.measure != "share" else ("stored", "written")
                ):
                    hits = self._between(view, low * scale, high * scale)
                    if labels := tuple(label for field, label in hits if _fits(figure, field, how)):
                        return _support(
                            labels, how if scale == 1 or figure.measure == "share" else "converted"
                        )
        return None

    def _between(self, view: str, low: float, high: float) -> list[tuple[Field, str]]:
        if view not in self._numbers:
            fields = dict.fromkeys((field, f.label) for f in self.pieces for field in getattr(f, view))
            ordered = sorted(fields, key=lambda entry: abs(entry[0][0]))
            self._numbers[view] = [abs(field[0]) for field, _ in ordered], ordered
        values, entries = self._numbers[view]
        first = bisect_left(values, low * (1 - EPSILON))
        return entries[first : min(first + 50, bisect_right(values, high * (1 + EPSILON)))]


def _support(labels: Labels, how: str) -> Support | None:
    return (tuple(dict.fromkeys(labels)), how) if labels else None


def _fits(figure: Figure, field: Field, how: str) -> bool:
    value, name = field
    if figure.negative and value > 0 and _SIGNED.search(name):
        return False
    if figure.measure == "records" and value < 100 and _COUNTS_NOTHING.search(name):
        return False
    return not IS_ID.search(name) or (how == "exact" and figure.measure != "share")


def _holds_name(facts: Facts, name: Name) -> bool:
    parts = ascii_words(name.needle)
    if name.literal:
        whole = name.needle[0] > "z" or b" %s " % b" ".join(parts) in facts.words
        return whole and name.needle in facts.text
    if name.needle[0].isdigit() and len(parts) > 2 and b" v%s " % b" ".join(parts) in facts.words:
        return True
    return any(b" %s " % joint.join(parts) in facts.words for joint in (b" ", b"")) or (
        name.needle[0] in "+(01" and len(digits := b"".join(parts)) > 9 and digits[-10:] in facts.squeezed
    )


class _Tracer:
    def __init__(self, text: str, mentions: list[Mention], evidence: Sequence[Evidence]) -> None:
        self._text = narrow(text)
        self._mentions = mentions
        self._figures = [m for m in mentions if isinstance(m, Figure) and not _is_id(text, m)]
        self._texts = texts = [(piece.label, list(piece.chunks())) for piece in evidence if piece.shown]
        self._facts = cache(lambda place: Facts(*texts[place]))  # through `self` it would be a cycle
        self._large = [piece for piece in evidence if not piece.shown]
        self._found: dict[Mention, Support] = {}

    def run(self) -> dict[Mention, Support]:
        self._look_up_copied()
        if not self._missing():
            return self._found
        self._look_up(self._shown)
        # A second pass lets a total stand before the derived figures that it adds up.
        if self._derive():
            self._derive()
        for piece in self._large:
            if self._missing():
                self._search(piece)
        return self._found

    @cached_property
    def _shown(self) -> list[Facts]:
        return [self._facts(place) for place in range(len(self._texts))]

    def _look_up_copied(self) -> None:
        """Most answers only copy values. Then a long task's other results need not be parsed at all."""
        if len(self._mentions) > _MOST_COPIED:
            return
        spelled = {self._text[m.start : m.end].replace(",", "").strip("$¥€£") for m in self._mentions}
        holding = [
            self._facts(place)
            for place, (_, chunks) in enumerate(self._texts)
            if any(text in chunk for chunk in chunks for text in spelled)
        ]
        self._look_up(holding)
        self._found = {mention: found for mention, found in self._found.items() if found[1] == "exact"}

    def _missing(self) -> list[Mention]:
        return [mention for mention in self._mentions if mention not in self._found]

    def _look_up(self, pieces: list[Facts]) -> None:
        stated = _Stated(pieces, zoned=_TIME_ZONE.search(self._text) is not None)
        for mention in self._missing():
            if support := stated.find(mention):
                self._found[mention] = support

    def _derive(self) -> bool:
        known = len(self._found)
        for place, figure in enumerate(self._figures):
            if figure not in self._found:
                explanations = (pool.explain(figure) for pool in self._pools(place))
                if support := next(filter(None, chain(explanations, self._converted_totals(figure))), None):
                    self._found[figure] = support
        return len(self._found) > known

    def _converted_totals(self, figure: Figure) -> Iterator[Support | None]:
        for scale in figure.scales if figure.measure == "amount" else ():
            scaled = replace(
                figure, value=figure.value * scale, low=figure.low * scale, high=figure.high * scale
            )
            yield self._workbook.pool("aggregates", "amount").explain(scaled)

    def _pools(self, place: int) -> Iterator[Pool]:
        figure = self._figures[place]
        is_count = (
            figure.measure != "share" and figure.value.is_integer() and self._text[figure.start].isalnum()
        )
        if is_count:
            yield self._workbook.pool("sizes", figure.measure)
        before = self._operands(self._figures[max(0, place - _NEIGHBOURS) : place][::-1])
        after = self._operands(self._figures[place + 1 : place + _NEIGHBOURS])
        for name in _POOLS[figure.measure]:
            if name == "near":
                yield Pool(from_neighbours(before, after, figure.measure), chance=0.35)
            elif name != "counts" or is_count:
                yield self._workbook.pool(name, figure.measure)
        if figure.measure in ("amount", "records"):
            yield Pool(balances(before, after), chance=0.15)
        yield self._workbook.around(before[:1], figure.measure)

    def _operands(self, figures: list[Figure]) -> list[Operand]:
        return [
            Operand(-f.value if f.negative else f.value, self._found[f][0], f.measure == "share")
            for f in figures
            if f in self._found
        ]

    @cached_property
    def _workbook(self) -> Workbook:
        limits = (
            figure.value
            for figure in self._figures
            if _COMPARISON.search(self._text, max(0, figure.start - 12), figure.end + 4)
        )
        return Workbook(self._shown, self._text, [0, *islice(limits, 4)])

    def _search(self, piece: Evidence) -> None:
        chunks = iter(piece.chunks())
        first = next(chunks, "")
        if len(first) <= _SUMMARY_CHARACTERS:
            self._look_up([Facts(piece.label, [first])])
        sought = {mention: self._text[mention.start : mention.end] for mention in self._missing()}
        ids = {m: self._text[m.start : m.end] for m in self._mentions if _is_id(self._text, m)}
        # A number that stands for an id is looked for like any other id.
        names = {Name(m.start, m.end, ids[m]) if isinstance(m, Figure) and m in ids else m: m for m in sought}
        if names:
            hits = scan(chain([first], chunks), {name: sought[m] for name, m in names.items()}, ids.values())
            self._found |= {names[hit]: ((piece.label,), "exact") for hit in hits}
