"""Which rows are totals of others.

Wording, arithmetic and empty cells are each evidence, and none is enough alone: a firm may be named Total,
and 3 follows 1 and 2. A row is left out unasked only where it adds up and something else speaks for it.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from enum import Enum, auto
from typing import NamedTuple

from agentreach.connectors.files.columns import Column, Number, value_of
from agentreach.connectors.files.layout import Row
from agentreach.connectors.files.outlines import group_rows

MAX_LABEL_CHARACTERS = 60
MAX_LEVELS = 8  # of subtotals within subtotals

_CHINESE = "[合总總小共] ?[计計]"
_WORD = (
    f"(?:grand |sub[ -]?)?total(?:s|e|es)?|sum(?:me|a)?|gesamt(?:summe)?|zwischensumme|ergebnis|razem|totaal"
    f"|итого|всего|{_CHINESE}|[汇彙匯][总總]|累[计計]|[总總][额額和数數]|集計|[합총소] ?계"
)
_HINT = re.compile("total|totaal|sum|gesamt|ergebnis|razem|итог|всего|[计計总總계]")
_UNIT = re.compile(r"[(（\[][^()（）\[\]]*[)）\]]$")
_WORDED = re.compile(rf"(?:{_WORD})(?![a-z])(?P<after>.*)|(?P<before>.*?)(?<![a-z])(?:{_WORD})")
_NEVER_A_NAME = re.compile(
    rf"sub[ -]?total|grand total|{_CHINESE}$|^{_CHINESE}(?:[ :：(（]|金[额額]|数量|人民币|大写)"
)
_MEASURES = {
    "",
    "all",
    "amount",
    "due",
    "sales",
    "revenue",
    "cost",
    "costs",
    "expenses",
    "general",
    "général",
}
_STATISTIC = re.compile("(average|avg|mean|count|平均[值数]?|均值|计数)[:：]?", re.IGNORECASE)
_NOT_A_MEASURE = re.compile(r"(?:^|[\W_])(?:id|no\.?|#|year)$|[号號]$|^年份?$", re.IGNORECASE)


class Verdict(Enum):
    PROVEN = auto()  # left out
    LIKELY = auto()  # the caller must say
    SUSPECT = auto()  # kept, and mentioned


class Label(NamedTuple):
    rest: str  # what it says beside the word: "east" for "East Total"
    is_plain: bool  # no one would name a thing so
    is_first: bool  # no other text comes before it in its row


class _Match(NamedTuple):
    rows: int  # how many it is the sum of
    agreeing: int  # columns
    differing: int


class _Start(NamedTuple):
    """Where a run of rows begins, as the count and the sums of all rows before it."""

    rows: int
    sums: list[Number]


def labels_of(rows: Sequence[Row], names: Iterable[str]) -> dict[int, Label]:
    """By the index of each row that has a value and is worded like a total. `names` are the columns'."""
    measures = _MEASURES | {name.lower() for name in names}
    labels = {}
    for index, row in enumerate(rows):
        if _HINT.search(" ".join(map(str, row.cells)).lower()) and (label := _label_of(row, measures)):
            labels[index] = label
    return labels


def _label_of(row: Row, measures: set[str]) -> Label | None:
    values = row.values
    texts = [str(row.cells[at]) for at in sorted(row.filled - values)] if values else []
    found = []
    for text in texts:
        words = _UNIT.sub("", " ".join(text.lower().split()).rstrip(":：")).strip(" :：*-=【】")
        if len(words) <= MAX_LABEL_CHARACTERS and (worded := _WORDED.fullmatch(words)):
            rest = re.sub("^(for|of) ", "", (worded["after"] or worded["before"] or "").strip(" :：-–"))
            found.append(Label(rest, rest in measures or bool(_NEVER_A_NAME.search(words)), text == texts[0]))
    return max(found, key=lambda label: label.is_plain, default=None)


def find_totals(
    rows: Sequence[Row], labels: Mapping[int, Label], columns: Mapping[int, Column]
) -> dict[int, Verdict]:
    """By the index of the row. Totals may stand below their rows or above them."""
    amounts = [
        column.numbers([row.cell(at) for row in rows])
        for at, column in columns.items()
        if column.holds_numbers and not _NOT_A_MEASURE.search(column.name)
    ]
    numbered = (at for at in reversed(range(len(rows))) if at in labels or any(own[at] for own in amounts))
    rows = rows[: next(numbered, -1) + 1]  # a total is last even with notes under it
    if not rows:
        return {}
    gaps = defaultdict(set)
    for at, column in columns.items():
        if (empty := column.cells.count("")) * 2 <= len(column.cells):
            for index in range(len(rows)) if empty else labels:
                if rows[index].cell(at) == "":
                    gaps[index].add(at)
    search = _Search(rows, labels, amounts, dict(gaps), min(columns, default=0))
    verdicts = _in_both_directions(search)
    plain = {index: label for index, label in labels.items() if label.is_plain}
    if plain != labels and any(verdicts.get(index) is Verdict.LIKELY for index in plain):
        # A total that adds up only with "Total Energies" in it shows that to be data.
        simpler = _in_both_directions(replace(search, labels=plain))
        if Verdict.LIKELY not in simpler.values():
            return simpler
    if Verdict.PROVEN not in verdicts.values():
        verdicts |= _outline(len(rows), amounts, plain.keys())
    if set(verdicts.values()) <= {Verdict.SUSPECT}:
        for own in amounts:
            verdicts |= _unmarked_subtotals(rows, own[: len(rows)])
    averages = (at for at in range(len(rows))[-3:] if _STATISTIC.fullmatch(str(rows[at].cells[0])))
    return dict(sorted((dict.fromkeys(averages, Verdict.SUSPECT) | verdicts).items()))


def _outline(count: int, amounts: Sequence[list[Number]], worded: Collection[int]) -> dict[int, Verdict]:
    """Groups under their sums. A grand total that is the sum of just those rows proves them."""
    grand = [at for at in (count - 1, 0) if at in worded][:1]
    first = int(grand == [0])
    end = count - (grand == [count - 1])
    readings = Counter(tuple(group_rows(own[first:end], own[grand[0]] if grand else None)) for own in amounts)
    del readings[()]
    if not readings:
        return {}
    ((leaders, agreeing),) = readings.most_common(1)
    spare = end - first - 2 * len(leaders)  # rows that merely come in pairs leave none
    if grand:
        verdict = Verdict.PROVEN if spare else Verdict.LIKELY
    elif len(leaders) > 1 and spare > 1:
        verdict = Verdict.LIKELY if agreeing > 1 or len(leaders) > 2 else Verdict.SUSPECT
    else:
        return {}
    return dict.fromkeys([*grand, *(first + at for at in leaders)], verdict)


def _unmarked_subtotals(rows: Sequence[Row], amounts: Sequence[Number]) -> dict[int, Verdict]:
    """Rows such as `East, All, 30`, which show only where a whole table is runs and their sums."""
    found: list[int] = []
    run: Number = 0
    for index, amount in enumerate(amounts):
        if amount and amount == run:
            found.append(index)
            run = 0
        else:
            run += amount
    if len(found) < 2 or len(found) * 2 > found[-1]:  # rows that merely come in pairs are no sums
        return {}
    rest = list(range(found[-1] + 1, len(rows)))
    if rest and (rest[1:] or run != sum(amounts[index] for index in found)):
        return {}
    totals = {*found, *rest}
    shared = set.intersection(*({it for it in rows[at].cells if value_of(it) is None} for at in found))
    shared.difference_update(*(row.cells for index, row in enumerate(rows) if index not in totals))
    return dict.fromkeys(totals, Verdict.LIKELY if shared else Verdict.SUSPECT)


def _in_both_directions(search: "_Search") -> dict[int, Verdict]:
    labels = search.labels
    below = search.verdicts()
    above = replace(search, step=-1).verdicts()
    best, other = sorted((below, above), key=lambda it: -list(it.values()).count(Verdict.PROVEN))
    # A grand total may stand on top of groups that end in their subtotals.
    plain = {
        at: it for at, it in other.items() if it is Verdict.PROVEN and at in labels and labels[at].is_plain
    }
    ends = {at: other[at] for at in (0, len(search.rows) - 1) if at in other}
    return dict(sorted((ends | best | plain).items()))


@dataclass(frozen=True)
class _Search:
    rows: Sequence[Row]
    labels: Mapping[int, Label]
    amounts: list[list[Number]]  # by column, with 0 where a cell has none
    gaps: Mapping[int, set[int]]  # of a row: the columns that it leaves empty and most rows fill
    first_column: int
    step: int = 1  # 1 if totals follow their rows, and -1 if they lead them

    def verdicts(self) -> dict[int, Verdict]:
        """An empty cell is evidence only in a column where every empty cell belongs to a total."""
        gapped = [it for it in self.gaps if it not in self.labels and any(own[it] for own in self.amounts)]
        telling = {at for index in gapped for at in self.gaps[index]}
        matches = self._matches(gapped, telling)
        if any(index not in matches for index in gapped):
            matches = self._matches(gapped, telling)  # without what passed for a total before it was known
        unworded = sum(index in matches for index in gapped)
        # Several names that each close a group, up to the end of the table, are no coincidence.
        are_all_sums = (
            len({label.rest for label in self.labels.values()}) > 1
            and self._last in self.labels
            and matches.keys() >= self.labels.keys()
        )
        found = {it: self._of_worded(it, matches.get(it), are_all_sums) for it in self.labels}
        for index in matches.keys() - self.labels.keys():
            is_telling = bool(self.gaps.get(index, set()) & telling)
            found[index] = self._of_unworded(index, matches[index], is_telling, unworded > 1)
        return {index: verdict for index, verdict in found.items() if verdict}

    def _of_worded(self, index: int, match: _Match | None, are_all_sums: bool) -> Verdict | None:
        if self._is_called_total(index):
            return Verdict.PROVEN if match else Verdict.LIKELY
        is_marked = index in self.gaps or self.labels[index].is_plain
        if not match or (match.rows == 1 and not are_all_sums):
            return Verdict.SUSPECT if is_marked or index == self._last else None
        if self.labels[index].is_plain or self._names_its_group(index):
            return Verdict.PROVEN
        if are_all_sums and (index in self.gaps or self._is_mostly_sums(match)):
            return Verdict.PROVEN
        return Verdict.LIKELY if self._is_mostly_sums(match) or index in self.gaps else Verdict.SUSPECT

    def _of_unworded(self, index: int, match: _Match, is_telling: bool, has_peers: bool) -> Verdict | None:
        is_last = index == self._last
        is_exact = match.agreeing > 1 and not match.differing
        if self._is_bare(index) and (is_last or is_exact or (is_telling and has_peers)):
            return Verdict.PROVEN if match.rows > 1 or has_peers else None
        if is_telling and has_peers:
            return Verdict.PROVEN if is_exact and match.rows > 1 else Verdict.LIKELY
        if match.rows == 1:
            return None
        return Verdict.LIKELY if is_exact and (is_telling or match.rows > 2) else Verdict.SUSPECT

    @staticmethod
    def _is_mostly_sums(match: _Match) -> bool:
        return match.agreeing >= match.differing

    @property
    def _last(self) -> int:
        return len(self.rows) - 1 if self.step == 1 else 0

    def _is_called_total(self, index: int) -> bool:
        """Not so a value such as "total" in a column of kinds, amid rows like any other."""
        if not (label := self.labels.get(index)):
            return False
        if label.is_plain:
            return label.is_first or index in self.gaps or index == len(self.rows) - 1
        return index in self.gaps and self._names_its_group(index)

    def _names_its_group(self, index: int) -> bool:
        beside = self.rows[max(index - 1, 0) : index + 2]
        return any(str(cell).lower() == self.labels[index].rest for row in beside for cell in row.cells)

    def _is_bare(self, index: int) -> bool:
        """Numbers alone, with nothing to say what they are of."""
        return self.first_column in self.gaps.get(index, ()) and all(
            isinstance(value_of(cell), int | float | Decimal) for cell in self.rows[index].cells if cell != ""
        )

    def _matches(self, gapped: Sequence[int], telling: set[int]) -> dict[int, _Match]:
        """The rows that equal the sum of a run of others. It takes from `telling` what proves not to be.

        A run begins after the last total of its level or a higher one. Totals are in no sum, so each
        row is added once, however they nest.
        """
        seen = _Start(0, [0] * len(self.amounts))
        starts = [seen]  # by level; the last is always the start of the table
        edge = len(self.rows) - 1 - self._last  # the first row that is not in `seen`
        matches = {}
        for index in sorted({*self.labels, *gapped, self._last})[:: self.step]:
            gaps = self.gaps.get(index, set())
            if not (index in self.labels or index == self._last or gaps & telling or self._is_bare(index)):
                continue
            run = slice(edge, index, self.step)
            sums = [before + sum(own[run]) for before, own in zip(seen.sums, self.amounts, strict=True)]
            seen = _Start(seen.rows + abs(index - edge), sums)
            tried = [(self._match(index, start, seen), level) for level, start in enumerate(starts)]
            match, level = max(tried, key=lambda it: it[0].agreeing)
            if match.agreeing:
                matches[index] = match
            elif index not in self.labels:
                telling -= gaps
            edge = index
            if match.agreeing or self._is_called_total(index):
                edge += self.step
                starts = [*[seen] * (level + 1), *starts[level + 1 : -1]][:MAX_LEVELS] + starts[-1:]
        return matches

    def _match(self, index: int, start: _Start, end: _Start) -> _Match:
        count = end.rows - start.rows
        stated = [(own[index], end.sums[at] - start.sums[at]) for at, own in enumerate(self.amounts)]
        rounded = count if index in self.labels else 0
        stated = [it for it in stated if it[0]] or (stated if self._is_called_total(index) else [])
        agree = [_is_about(value, total, rounded) for value, total in stated if count]
        return _Match(count, sum(agree), agree.count(False))


def _is_about(stated: Number, total: Number, rounded_rows: int) -> bool:
    """A sheet adds up exact values and shows rounded ones."""
    if stated == total:
        return True
    unit = Decimal(1).scaleb(int(stated.as_tuple().exponent)) if isinstance(stated, Decimal) else Decimal(0)
    return Decimal(stated - total).copy_abs() <= min(unit * rounded_rows, Decimal(stated).copy_abs() / 50) / 2
