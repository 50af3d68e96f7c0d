"""Traces each figure and id to the evidence: as stated, then by arithmetic, then in large results."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date, timedelta
from functools import cached_property
from itertools import combinations, islice

from agentreach.grounding.arithmetic import EPSILON, Reckoner
from agentreach.grounding.facts import Facts, Kind, Number
from agentreach.grounding.figures import Figure
from agentreach.grounding.mentions import Mention, Moment, Name, find_mentions
from agentreach.grounding.moments import ANY_YEAR, Key, implied
from agentreach.grounding.numerals import narrow
from agentreach.grounding.record import ANSWER, MEMORY, NOT_RESULTS, Record
from agentreach.grounding.scan import scan
from agentreach.grounding.verdict import Source, Unverified

MAX_MENTIONS = 5000
MAX_RECKONED = 300
MAX_MISSES = 20  # after so many, more reckoning would not save the text

Support = tuple[tuple[str, ...], str]

_UNCHECKED: Support = ((), "")  # it has no source, and needs none
_KINDS: dict[str, Kind] = {"money": "money", "share": "share", "records": "count", "period": "count"}
_IN_THOUSANDS = re.compile(r"[万亿]|thousand|million|_(?:k|m|wan)\b")
_SIGNED = re.compile("(?i)change$|growth|delta|profit|balance|net|temp|增长|利润|余额|[同环]比")
_COUNTS_NOTHING = re.compile(r"(?i)(?:^|_)(?:id|qty|quantity|price|amount|stock)$|单价|金额|库存")
_MAY_BE_PERCENT = re.compile(r"(?i)[(（]%[)）]|pct|percent|growth|rate|share|率|占比|[同环]比")
_TIME_ZONE = re.compile(r"\b(?:UTC|GMT|[A-Z]{1,2}[SD]?T)\b|(?:local|your|[A-Z][a-z]+) time|[京地国]时间")
_SHORT_DATE = re.compile(r"(?<![\d/.-])(\d\d?)[/-](\d\d?)(?![\d/-])", re.ASCII)
_DAYS = re.compile(r"(?i)(\d{1,3}) ?(?:days?|天|日内)|next day|day (?:after|before)|24.hour|次日|第二天")


def trace(text: str, record: Record, shown: Sequence[Facts]) -> tuple[list[Source], list[Unverified]]:
    mentions = find_mentions(text)
    found = _Tracer(narrow(text), mentions[:MAX_MENTIONS], record, shown).run()
    sources = (Source(text[it.start : it.end], *found[it]) for it in mentions if found.get(it, _UNCHECKED)[0])
    missing = (
        Unverified(text[it.start : it.end], "value", it.start, it.end) for it in mentions if it not in found
    )
    return list(dict.fromkeys(sources)), list(dict.fromkeys(missing))


class _Tracer:
    def __init__(self, text: str, mentions: list[Mention], record: Record, shown: Sequence[Facts]) -> None:
        self._text, self._mentions, self._record, self._shown = text, mentions, record, shown
        self._found: dict[Mention, Support] = {}
        self._sorted: dict[Facts, list[Number]] = {}

    def run(self) -> dict[Mention, Support]:
        for mention in self._mentions:
            if support := self._stated(mention):
                self._found[mention] = support
        if self._reckon():  # a total may stand before the figures that it adds up
            self._reckon()
        for label, chunks in self._record.unseen.items():
            sought = {it: self._text[it.start : it.end] for it in self._mentions if it not in self._found}
            names = [self._text[it.start : it.end] for it in self._mentions if isinstance(it, Name)]
            self._found |= dict.fromkeys(scan(chunks(), sought, names) if sought else (), ((label,), "exact"))
        return self._found

    def _stated(self, mention: Mention) -> Support | None:
        if isinstance(mention, Name):
            return _support([facts for facts in self._shown if facts.holds(mention.needle)], "exact")
        if isinstance(mention, Moment):
            return self._moment(mention.keys)
        # Most figures are copied, and then a long session's other results need not be parsed at all.
        digits, exact = f"{mention.value:.12g}", mention._replace(low=mention.value, high=mention.value)
        readings = [(exact, "exact"), (mention, "rounded")]
        readings += [(mention.times(it), "converted") for it in mention.scales]
        copied = [facts for facts in self._shown if digits in facts.text and self._holds(facts, exact)]
        for reading, how in readings:
            if support := _support(copied or [it for it in self._shown if self._holds(it, reading)], how):
                return support
        for found in _SHORT_DATE.finditer(self._text, max(0, mention.start - 3), mention.end + 4):
            first, second = int(found[1]), int(found[2])
            return self._moment([("date", 0, first, second), ("date", 0, second, first)])
        return None

    def _holds(self, facts: Facts, figure: Figure) -> bool:
        if facts not in self._sorted:
            self._sorted[facts] = sorted(facts.numbers, key=_size)
        numbers = self._sorted[facts]
        first = bisect_left(numbers, figure.low * (1 - EPSILON), key=_size)
        last = bisect_right(numbers, figure.high * (1 + EPSILON), key=_size)
        return any(_fits(figure, number) for number in numbers[first : min(last, first + 50)])

    def _moment(self, written: Sequence[Key]) -> Support | None:
        keys = {*written, *((kind, ANY_YEAR, b, c) for kind, _, b, c in written)}
        keys |= {(kind, ANY_YEAR, 0, day) for kind, _, _, day in written if day}  # "on the 19th"
        if any(kind == "date" and not month for kind, _, month, _ in written):
            return _UNCHECKED  # "the 2nd" may as well be an ordinal
        if support := _support([facts for facts, known in self._moments if keys & known], "exact"):
            return support
        if _TIME_ZONE.search(self._text):
            keys |= {(kind, hour, b, 0) for kind, _, b, _ in written if kind == "time" for hour in range(24)}
        moved = [facts for facts, known in self._moments if keys & known]
        return _support(moved or [facts for facts, key in self._days_reckoned if key in keys], "converted")

    @cached_property
    def _moments(self) -> list[tuple[Facts, set[Key]]]:
        return [(facts, {key for it in facts.moments for key in implied(it)}) for facts in self._shown]

    @cached_property
    def _days_reckoned(self) -> list[tuple[Facts, Key]]:
        """Days that are named from today ("last Monday"), or lie a stated number of days from a known one."""
        stated = {int(found[1] or 1) for found in islice(_DAYS.finditer(self._text), 4)}
        found = []
        for facts in self._shown:
            offsets = stated | set(range(15)) if facts.label == MEMORY else stated
            for day in islice(_dates(facts.moments), 50):
                moved = (day + timedelta(sign * offset) for offset in offsets for sign in (1, -1))
                found += [
                    (facts, key) for it in moved for key in implied(("date", it.year, it.month, it.day))
                ]
        return found

    def _reckon(self) -> bool:
        figures = [it for it in self._mentions if isinstance(it, Figure)]
        known, misses = len(self._found), 0
        places = [place for place, figure in enumerate(figures) if figure not in self._found]
        for place in places[:MAX_RECKONED]:
            figure = figures[place]
            before = self._operands(figures[max(0, place - 40) : place][::-1])
            after = self._operands(figures[place + 1 : place + 40])
            explained = (self._reckoner.explain(it, before, after) for it in self._readings(figure))
            if support := next(filter(None, explained), None) or self._interval(figure) or self._few(figure):
                self._found[figure] = support
            elif (misses := misses + 1) == MAX_MISSES:
                break
        return len(self._found) > known and misses > 0

    @cached_property
    def _reckoner(self) -> Reckoner:
        return Reckoner(self._shown, self._text)

    def _readings(self, figure: Figure) -> Iterator[Figure]:
        yield figure
        is_scaled = any(_IN_THOUSANDS.search(it.text) for it in self._shown)
        if figure.measure != "share":  # a table may be kept in 万元 or in seconds
            yield from (figure.times(it) for it in figure.scales[:3] if it != 100 and (it > 1 or is_scaled))
        if figure.measure == "amount" and figure.value < 1000 and _MAY_BE_PERCENT.search(self._text):
            yield figure.times(1 if figure.value < 1 else 0.01)._replace(measure="share")

    def _operands(self, figures: list[Figure]) -> list[Number]:
        return [
            Number(
                -it.value if it.is_negative else it.value, "", self._found[it][0], _KINDS.get(it.measure, "")
            )
            for it in figures
            if it in self._found
        ]

    def _few(self, figure: Figure) -> Support | None:
        """A few of a list's items may be picked by any rule."""
        is_few = figure.measure in ("amount", "records") and figure.value in range(10)
        is_part = is_few and any(
            len(table) > figure.value
            for it in self._shown
            if it.label not in NOT_RESULTS
            for table in it.tables
        )
        return _UNCHECKED if is_part else None

    def _interval(self, figure: Figure) -> Support | None:
        """The time between two moments, in whichever unit."""
        if figure.measure != "period":
            return None
        stated = [it.keys[0] for it in self._mentions if isinstance(it, Moment)][:20]
        keys = list(dict.fromkeys([*stated, *(key for facts in self._shown for key in facts.moments[:8])]))[
            :40
        ]
        minutes = [hour * 60 + minute for kind, hour, minute, _ in keys if kind == "time"]
        spans = [(a - b).days / unit for a, b in combinations(_dates(keys), 2) for unit in (1, 365.25)]
        for a, b in combinations(minutes, 2):
            spans += [
                part
                for span in ((a - b) % 1440, (b - a) % 1440)
                for part in (span, span / 60, *divmod(span, 60))
            ]
        is_span = any(figure.low <= abs(span) <= figure.high for span in spans)
        return _UNCHECKED if is_span else None


def _support(holders: Sequence[Facts], how: str) -> Support | None:
    """An earlier answer is named only where nothing better is."""
    labels = dict.fromkeys(facts.label for facts in holders if facts.label != ANSWER)
    return (tuple(labels) or (ANSWER,), how) if holders else None


def _size(number: Number) -> float:
    return abs(number.value)


def _fits(figure: Figure, number: Number) -> bool:
    if figure.is_negative and number.value > 0 and _SIGNED.search(number.name):
        return False
    if figure.measure == "records" and number.value < 100 and _COUNTS_NOTHING.search(number.name):
        return False
    return number.kind != "id" or (figure.value == number.value and figure.measure not in ("share", "money"))


def _dates(keys: Sequence[Key]) -> Iterator[date]:
    for kind, year, month, day in keys:
        with suppress(ValueError):
            yield from [date(year, month, day)] if kind == "date" and 1900 < year < 2200 else ()
