"""Traces each figure and id to the evidence: as stated, then by arithmetic, then in large results."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice

from agentreach.grounding.arithmetic import Reckoning
from agentreach.grounding.estimates import is_estimate
from agentreach.grounding.facts import Facts, Kind, Number
from agentreach.grounding.figures import Figure
from agentreach.grounding.mentions import Mention, Moment, Name, find_mentions
from agentreach.grounding.moments import ANY_YEAR, Key, days_between, implied
from agentreach.grounding.numerals import narrow
from agentreach.grounding.operands import Operands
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
_IN_WAN = re.compile("[(（_:：'] ?万元")
_MAY_BE_PERCENT = re.compile(r"(?i)[(（]%[)）]|pct|percent|growth|rate|share|率|占比|[同环]比")
_TIME_ZONE = re.compile(r"\b(?:UTC|GMT|[A-Z]{1,2}[SD]?T)\b|(?:local|your|[A-Z][a-z]+) time|[京地国]时间")
_SHORT_DATE = re.compile(r"(?<![\d/.-])(\d\d?)[/-](\d\d?)(?![\d/-])", re.ASCII)
_LAST_DIGITS = re.compile(r"(?:ending(?: in| with)|\*{4}|尾号[为是]?) ?\**$")
_FROM_A_QUERY = re.compile(
    r"(?i)(?:(?:database|query) (?:shows|returned|gives|says)|according to the (?:database|query)"
    r"|(?:数据库|查询)(?:结果|[中里])?(?:显示|返回|查到|得到)|根据(?:数据库|查询)(?:结果)?)[:,]?[^\n。;!?,.]*\Z"
)
_COMPARES = re.compile(
    r"(?i)\b(?:no|not|match|differ|than|missing|invoice|receipt|photo|picture|image|scan|screenshot)|n't"
    r"|[不没未无比差图票照]|扫描|一致"
)
_ARRANGES = re.compile(
    r"(?i)(?:schedule|arrange|set up|find|propose|suggest|ask for) an? .{0,20}(?:time|slot|meet|call|chat)"
    r"|[找约定挑][一个下]+时间|(?:约|安排).{0,12}(?:开会|[个场次].{0,6}会|面试)"
)
_DAYS = re.compile(r"(?i)(\d{1,3}) ?(?:days?|天|日内)|next day|day (?:after|before)|24.hour|次日|第二天")


class Tracer:
    def __init__(self, text: str, record: Record, shown: Sequence[Facts]) -> None:
        self._text, self._record, self._shown = narrow(text), record, shown
        self._mentions = {it: text[it.start : it.end] for it in find_mentions(text)}
        self._found: dict[Mention, Support] = {}
        self._names_a_zone = _TIME_ZONE.search(self._text) is not None

    def run(self) -> tuple[list[Source], list[Unverified]]:
        mentions, found = self._mentions, self._found
        found |= {it: support for it in islice(mentions, MAX_MENTIONS) if (support := self._stated(it))}
        if self._reckon():  # a total may stand before the figures that it adds up
            self._reckon()
        ids = [text for it, text in mentions.items() if isinstance(it, Name)]
        for label, chunks in self._record.unseen.items():
            if sought := {it: text for it, text in mentions.items() if it not in found}:
                found |= dict.fromkeys(scan(chunks(), sought, ids), ((label,), "exact"))
        if len(found) < len(mentions) and (pictures := self._record.pictures):  # which we cannot read
            unfound = (it for it in mentions if it not in found and not self._is_credited_to_a_query(it))
            found |= dict.fromkeys(unfound, (pictures, "picture"))
        sources = (Source(text, *found[it]) for it, text in mentions.items() if found.get(it, _UNCHECKED)[0])
        missing = [Unverified(text, "value", *it[:2]) for it, text in mentions.items() if it not in found]
        return list(dict.fromkeys(sources)), missing

    def _is_credited_to_a_query(self, mention: Mention) -> bool:
        """Not so in a sentence that may set a picture's figure against what the query gave."""
        credit = _FROM_A_QUERY.search(self._text, max(0, mention.start - 100), mention.start)
        if not credit or not self._record.has_queried:
            return False
        rest = re.split(r"[\n。;!?]|\. ", self._text[mention.end : mention.end + 60])[0]
        return not _COMPARES.search(credit[0] + rest)

    def _stated(self, mention: Mention) -> Support | None:
        if _LAST_DIGITS.search(self._text, max(0, mention.start - 16), mention.start):
            ending = re.compile(re.escape(self._mentions[mention].lower()) + r"(?!\d)")
            return _support([it for it in self._shown if ending.search(it.text)], "exact")
        if isinstance(mention, Name):
            return _support([it for it in self._shown if it.holds_id(mention.needle)], "exact")
        if isinstance(mention, Moment):
            return self._moment(mention.keys)
        # Most figures are copied, and then a long session's other results need not be parsed at all.
        digits, exact = f"{mention.value:.12g}", mention._replace(low=mention.value, high=mention.value)
        copied = [it for it in self._shown if digits in it.text and it.holds(exact)]
        converted = ((mention.times(scale), "converted") for scale in mention.scales)
        for reading, how in ((exact, "exact"), (mention, "rounded"), *converted):
            if support := _support(copied or [it for it in self._shown if it.holds(reading)], how):
                return support
        if day := _SHORT_DATE.search(self._text, max(0, mention.start - 3), mention.end + 4):
            return self._moment([("date", 0, int(day[a]), int(day[b])) for a, b in ((1, 2), (2, 1))])
        return None

    def _moment(self, written: Sequence[Key]) -> Support | None:
        if written[0][:3] == ("date", 0, 0):
            return _UNCHECKED  # "the 2nd" may as well be an ordinal
        keys = {*written, *((kind, ANY_YEAR, month, day) for kind, _, b, day in written for month in (b, 0))}
        if support := _support([facts for facts, known in self._moments if keys & known], "exact"):
            return support
        if written[0][0] == "time" and _ARRANGES.search(self._record.tasks[-1].started.request[:2000]):
            return _UNCHECKED  # the model was asked to choose it
        if self._names_a_zone:
            keys |= {(kind, hour, b, 0) for kind, _, b, _ in written if kind == "time" for hour in range(24)}
        return _support([facts for facts, known in self._moved_moments if keys & known], "converted")

    @cached_property
    def _moments(self) -> list[tuple[Facts, set[Key]]]:
        return [(facts, implied(facts.moments)) for facts in self._shown]

    @cached_property
    def _moved_moments(self) -> list[tuple[Facts, set[Key]]]:
        """With the days that are named from today ("last Monday"), or lie a stated time from a known one."""
        days = [int(found[1] or 1) for found in islice(_DAYS.finditer(self._text), 4)]
        return [(it, implied(it.moments, [*days, *range(15 * (it.label == MEMORY))])) for it in self._shown]

    def _reckon(self) -> bool:
        """Whether it found some figures and missed others."""
        figures = [it for it in self._mentions if isinstance(it, Figure)]
        known, misses = len(self._found), 0
        for place, figure in [it for it in enumerate(figures) if it[1] not in self._found][:MAX_RECKONED]:
            sides = figures[max(0, place - 40) : place][::-1], figures[place + 1 : place + 40]
            before, after = ([self._operand(it) for it in side if it in self._found] for side in sides)
            readings = self._readings(figure)
            searches = (Reckoning(it, self._text, self._operands, before, after) for it in readings)
            if support := next(filter(None, map(Reckoning.explain, searches)), self._excuse(figure)):
                self._found[figure] = support
            elif (misses := misses + 1) == MAX_MISSES:
                break
        return len(self._found) > known and misses > 0

    @cached_property
    def _operands(self) -> Operands:
        return Operands(self._shown)

    @cached_property
    def _is_in_wan(self) -> bool:
        return any(_IN_WAN.search(it.text) for it in self._shown if it.label not in NOT_RESULTS)

    def _operand(self, figure: Figure) -> Number:
        value = -figure.value if figure.is_negative else figure.value
        value *= 1e-4 if 1e-4 in figure.scales and self._is_in_wan else 1  # to reckon with the table's own
        return Number(value, "", self._found[figure][0], _KINDS.get(figure.measure, ""))

    def _readings(self, figure: Figure) -> Iterator[Figure]:
        yield figure
        is_scaled = any(_IN_THOUSANDS.search(it.text) for it in self._shown)
        if figure.measure != "share":  # a table may be kept in 万元 or in seconds
            yield from (figure.times(it) for it in figure.scales[:3] if it != 100 and (it > 1 or is_scaled))
        if figure.measure == "amount" and figure.value < 1000 and _MAY_BE_PERCENT.search(self._text):
            yield figure.times(1 if figure.value < 1 else 0.01)._replace(measure="share")

    def _excuse(self, figure: Figure) -> Support | None:
        """A few of a list's items may be picked by any rule, and a period may lie between any two moments."""
        results = [it for it in self._shown if it.label not in NOT_RESULTS]
        if is_estimate(figure, self._text, results):
            return _UNCHECKED
        if figure.measure == "period" and (figure.value.is_integer() or 24 not in figure.scales):
            is_dated = any(isinstance(it, Moment) for it in self._mentions)
            is_short = figure.value < 60 and sum(len(it.moments) for it in results) > 1
            gaps = days_between(k for it in self._shown for k in it.moments) if 24 in figure.scales else ()
            is_gap = any(figure.covers(gap) or figure.covers(gap + 1) for gap in gaps)  # with both end days
            return _UNCHECKED if is_dated or is_short or is_gap else None
        is_few = figure.measure in ("amount", "records") and figure.value in range(30)
        return _UNCHECKED if is_few and any(it.value > figure.value for it in self._operands.sizes) else None


def _support(holders: Sequence[Facts], how: str) -> Support | None:
    """An earlier answer is named only where nothing better is."""
    labels = dict.fromkeys(facts.label for facts in holders if facts.label != ANSWER)
    return (tuple(labels) or (ANSWER,), how) if holders else None
