"""Dates and times in their many spellings, reduced to keys that can be compared."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import date, timedelta
from itertools import combinations, product

from agentreach.grounding.numerals import blank, read_number

# ("date", year, month, day), with 0 for a part left out, or ("time", hour, minute, 0).
Key = tuple[str, int, int, int]
ANY_YEAR = -1
MAX_DATES = 40  # among more, nearly any period lies between two

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    r"\b(?P<month>Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?"
    r"|Sep(?:t|tember)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)\b(?:\.(?= \d))?"
)
_YEAR = r"(?P<year>(?:19|20)\d\d)"
_DAY = r"[0-3]?\d"
_DAYS = rf"(?P<day>{_DAY})(?:st|nd|rd|th)?(?:(?: ?[-–] ?| to | and )(?P<last>{_DAY})(?:st|nd|rd|th)?)?"
_SMALL = r"(?:\d\d?|[零一二两三四五六七八九十]{1,3})"
_HALF = r"(?P<half>[AaPp])(?:\.[Mm]\.|[Mm]\b)"
_CHINESE_HALF = "(?P<half>凌晨|早上|上午|中午|下午|傍晚|晚上)"

_FORMS = [
    re.compile(form, re.ASCII)
    for form in (
        rf"(?<![\w-]){_YEAR}([-/.])(?P<month>[01]?\d)\2(?P<day>{_DAY})(?:T|\b)",
        rf"\b(?P<day>{_DAY})([-/.])(?P<either>{_DAY})\2{_YEAR}\b",
        rf"(?<![\w-]){_YEAR}[-/](?P<month>0[1-9]|1[0-2])(?![\w-])",
        rf"(?<![\w.,:]){_DAYS} (?:of )?{_MONTH}(?! {_DAY}\b)(?:,? {_YEAR}\b)?",
        rf"{_MONTH}(?: (?:the )?{_DAYS}(?![\w%:]|[.,]\d))?(?:,? {_YEAR}\b)?",
        r"(?<![\d.,月])(?P<month>1[0-2]|[1-9])(?= ?[-–~至到、和] ?\d\d? ?月)",  # 8 到 10 月
        rf"(?:(?P<year>\d{{4}}|[〇零一二三四五六七八九]{{4}}) ?年 ?)?(?<!\d)(?P<month>{_SMALL}) ?月"
        rf"(?: ?(?P<day>{_SMALL}) ?(?:[日号]|(?=[-–~至到]))(?: ?[-–~至到] ?(?P<last>{_SMALL}) ?[日号])?)?",
        rf"(?<![\w.-])(?P<day>{_DAY})(?:(?:st|nd|rd|th)\b|[日号](?![内均线]))",
        rf"(?:{_CHINESE_HALF} ?)?(?<![\d:.])(?P<hour>[012]?\d):(?P<minute>[0-5]\d)(?![\d]|,\d)"
        r"(?::\d\d(?:\.\d{1,9})?)?(?:Z|\+\d\d:\d\d)?(?: ?(?P<suffix>[AaPp])(?:\.[Mm]\.|[Mm]\b))?",
        rf"\b(?P<hour>[01]?\d)(?:[-–](?P<until>[01]?\d))? ?{_HALF}",
        rf"(?:{_CHINESE_HALF} ?|(?<![\d.第这下有])(?=\d|{_SMALL}点[半钟整]))(?P<hour>{_SMALL}) ?[点时]"
        rf"(?!建议|原因)(?: ?(?P<minute>半|{_SMALL}(?= ?分)|\d\d)(?: ?分)?)?",
    )
]


def take_moments(text: str) -> tuple[str, list[tuple[int, int, list[Key]]]]:
    """The text with dates and times blanked out, and the span and possible readings of each."""
    found: list[tuple[int, int, list[Key]]] = []

    def take(match: re.Match[str]) -> str:
        parts = {name: part for name, part in match.groupdict().items() if part}
        readings = _times(parts) if "hour" in parts else _dates(parts)
        found.extend((*match.span(), keys) for keys in readings)
        return blank(match)

    for form in _FORMS:
        text = form.sub(take, text)
    return text, found


def implied(keys: Iterable[Key], days_off: Sequence[int] = ()) -> set[Key]:
    """What the evidence supports: its moments, with parts left out, and its dates moved by some days."""
    found = set(keys)
    for key, days, sign in product([key for key in found if key[0] == "date"], days_off, (1, -1)):
        with suppress(ValueError, OverflowError):
            moved = date(*key[1:]) + timedelta(sign * days)
            found.add(("date", moved.year, moved.month, moved.day))
    for kind, year, month, day in [key for key in found if key[0] == "date"]:
        found |= {(kind, year or ANY_YEAR, month, day), (kind, 0, month, day), (kind, year, month, 0)}
    return found


def days_between(keys: Iterable[Key]) -> Iterator[int]:
    dates = [key[1:] for key in dict.fromkeys(keys) if key[0] == "date" and all(key)]
    for first, second in combinations(dates[:MAX_DATES], 2):
        with suppress(ValueError):
            yield abs(date(*first) - date(*second)).days


def _dates(parts: dict[str, str]) -> Iterator[list[Key]]:
    year = _whole(parts.get("year", "0"))
    if "either" in parts:
        first, second = int(parts["day"]), int(parts["either"])
        yield [("date", year, first, second), ("date", year, second, first)]
    elif "month" not in parts:
        yield [("date", 0, 0, int(parts["day"]))]
    elif year or "day" in parts:
        name = parts["month"][:3].lower()
        month = _MONTHS.index(name) + 1 if name in _MONTHS else _whole(name)
        yield [("date", year, month, _whole(parts.get("day", "0")))]
        if "last" in parts:
            yield [("date", year, month, _whole(parts["last"]))]


def _times(parts: dict[str, str]) -> Iterator[list[Key]]:
    written = parts.get("minute", "0")
    minute = 30 if written == "半" else _whole(written)
    hour, half = _whole(parts["hour"]), parts.get("half", parts.get("suffix", "")).lower()
    if half in ("p", "下午", "傍晚", "晚上") and "until" not in parts:
        hours = [hour % 12 + 12]
    elif half in ("a", "凌晨", "早上", "上午"):
        hours = [hour % 12]
    else:
        hours = [hour] if hour > 12 or parts["hour"][0] == "0" else [hour, hour + 12]
    yield [("time", hour, minute, 0) for hour in hours]


def _whole(written: str) -> int:
    return int(read_number(written)[0])
