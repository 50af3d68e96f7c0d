"""Dates as people write them."""

import re
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, Literal

DateOrder = Literal["DMY", "MDY", "YMD"]

_MONTHS = """january february march april may june july august september october november december
""".split()  # noqa: SIM905
_CLOCK = r"(?:,?[ T] ?(?P<half>上午|下午)? ?(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:\.\d+)?)?)"
_CLOCK += r" ?(?P<zone>Z|[-+]\d\d(?::?\d\d)?)?(?P<late_half>[AaPp][Mm])?)?"
# Each form, with the order that it always has, if any.
_FORMS = [
    (re.compile(day + _CLOCK, re.ASCII), order)
    for day, order in (
        (r"(?P<a>\d{4})([-/.])(?P<b>\d\d?)\2(?P<c>\d\d?)", "YMD"),
        (r"(?P<a>\d{4}) ?年 ?(?P<b>\d\d?) ?月 ?(?P<c>\d\d?) ?[日号]", "YMD"),
        (r"(?P<a>\d\d?)\.(?P<b>\d\d?)\.(?P<c>\d{4})", "DMY"),
        (r"(?P<a>\d\d?)[- ](?P<b>[A-Za-z]{3,9})\.?[- ](?P<c>\d{4}|\d\d)", "DMY"),
        (r"(?P<a>[A-Za-z]{3,9})\.? (?P<b>\d\d?),? (?P<c>\d{4})", "MDY"),
        (r"(?P<a>\d\d?)/(?P<b>\d\d?)/(?P<c>\d{4}|\d\d)", None),
        (r"(?P<a>\d\d?)-(?P<b>\d\d?)-(?P<c>\d{4})", None),
    )
]


def date_of(text: str, order: DateOrder) -> date | None:
    """`order` counts only for a form that has none of its own."""
    for pattern, own_order in _FORMS:
        if found := pattern.fullmatch(text):
            parts = dict(zip(own_order or order, found.group("a", "b", "c"), strict=True))
            try:
                day = date(_year(parts["Y"]), _month(parts["M"]), int(parts["D"]))
                return datetime.combine(day, _clock(found)) if found["hour"] else day
            except ValueError:
                return None
    return None


def are_day_numbers(name: str, values: Sequence[Any]) -> bool:
    """Whether these look like dates from 1970 to 2099 that Excel saved without their format."""
    if not re.search(r"(^|[\W_])date$|^day$|日期$", name, re.IGNORECASE):
        return False
    numbers = [value for value in values if value is not None]
    return bool(numbers) and all(isinstance(it, int | Decimal) and 25_569 <= it < 73_051 for it in numbers)


def date_of_number(days: int | Decimal) -> date:
    moment = datetime(1899, 12, 30) + timedelta(seconds=round(days * 86_400))
    return moment.date() if isinstance(days, int) else moment


def _year(text: str) -> int:
    if len(text) == 1:
        raise ValueError(text)
    return int(text) + (0 if len(text) == 4 else 2000 if int(text) < 30 else 1900)  # as Excel has it


def _month(text: str) -> int:
    named = (number for number, name in enumerate(_MONTHS, 1) if name.startswith(text.lower()))
    return int(text) if text.isdigit() else next(named, 0)


def _clock(found: re.Match[str]) -> time:
    hour = int(found["hour"])
    if half := found["half"] or found["late_half"]:
        hour = hour % 12 + 12 * (half.lower() in ("pm", "下午"))
    return time.fromisoformat(f"{hour:02}{found['rest']}{found['zone'] or ''}")
