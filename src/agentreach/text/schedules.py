"""When a schedule runs, in plain words."""

import re
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import msgspec

from agentreach.core.bounds import Bound
from agentreach.core.labels import Names
from agentreach.core.waits import Wait
from agentreach.i18n import Language, joined, phrase
from agentreach.text import conditions

_AT_A_TIME = re.compile(r"(\d\d?) (\d\d?) (\*|\d\d?|L) \* (\*|[0-7](?:[,-][0-7])*)", re.ASCII)
_EACH_HOUR = re.compile(r"(\d\d?) \* \* \* \*", re.ASCII)


class _Grant(msgspec.Struct):
    tool: str
    bounds: dict[str, Bound]
    any_value: list[str]
    until: datetime


class _Needs(msgspec.Struct):
    """As the preview of `create_schedule` has them."""

    next_runs: Annotated[list[datetime], msgspec.Meta(min_length=1)]
    grants: list[_Grant] = []
    not_granted: list[str] = []


def timing(keys: Mapping[str, Any], language: Language) -> str:
    """Such as "Every weekday at 09:00 (Asia/Shanghai)"."""
    zone = keys["timezone"]
    if cron := keys.get("cron"):
        cron = " ".join(cron.split())
        when = _usual(cron, language) or language.say("timing.cron", cron=cron)
    else:
        at = datetime.fromisoformat(keys["at"])
        at = at.astimezone(ZoneInfo(zone)) if at.tzinfo else at
        when = language.say("timing.once", day=day(at, language), year=at.year, time=f"{at:%H:%M}")
    return language.say("timing.in_zone", when=when, zone=zone)


def with_next_run(keys: Mapping[str, Any], run: datetime | None, language: Language) -> str:
    when = timing(keys, language)
    if run is None or "cron" not in keys:
        return when
    return language.say(
        "timing.next", when=when, day=day(run.astimezone(ZoneInfo(keys["timezone"])), language)
    )


def needed_grant(grant: Any, names: Names) -> str:
    """One that a schedule asks for: what it allows, and until when."""
    language = names.language
    bounds = grant.bounds
    free = joined((names.field(it) for it in grant.any_value if it not in bounds), phrase("condition.comma"))
    told = [
        phrase("receipt.field", name=names.action, value=conditions.bounds(bounds, names)),
        phrase("timing.any_value", arguments=free) if bounds and free else "",
        phrase("timing.until", day=day(grant.until, language), year=grant.until.year),
    ]
    return language.retell(joined(told))


def card(wait: Wait, language: Language, names_of: Callable[[str], Names]) -> dict[str, Any] | None:
    """What a person decides on when a schedule is to be created. None for any other wait."""
    if wait.tool != "create_schedule":
        return None
    try:
        needs = msgspec.convert(wait.preview, _Needs)
    except msgspec.ValidationError:  # its preview has failed, or 0.1.0 took it
        return None
    keys = wait.arguments
    first = needs.next_runs[0]
    # Without a zone of its own it runs in its task's, of which the preview has the offset.
    when = {"cron": keys["cron"]} if keys.get("cron") else {"at": first.replace(tzinfo=None).isoformat()}
    runs = timing(when | {"timezone": keys.get("timezone") or first.tzname()}, language)
    facts = {
        language.word("field.name"): keys.get("name"),
        language.say("console.request"): keys.get("task") or keys.get("sequence"),
        language.word("field.parameters"): keys.get("parameters"),
        language.say("timing.runs"): runs,
        language.say("timing.first_run"): f"{day(first, language)} {first:%H:%M}",
        language.say("timing.grants"): [needed_grant(it, names_of(it.tool)) for it in needs.grants],
        language.say("timing.not_granted"): [language.retell(it) for it in needs.not_granted],
    }
    return {label: it for label, it in facts.items() if it}


def day(at: datetime, language: Language) -> str:
    weekday = language.word(f"weekday.{at.isoweekday()}")
    return language.say("timing.day", weekday=weekday, day=at.day, month=language.word(f"month.{at.month}"))


def _usual(cron: str, language: Language) -> str | None:
    """What the console's form can make."""
    if hourly := _EACH_HOUR.fullmatch(cron):
        return language.say("timing.hourly", minute=hourly[1].zfill(2))
    if not (match := _AT_A_TIME.fullmatch(cron)):
        return None
    minute, hour, of_month, of_week = match.groups()
    time = f"{hour:0>2}:{minute:0>2}"
    if of_month != "*":
        if of_week != "*":
            return None
        if of_month == "L":
            return language.say("timing.month_end", time=time)
        return language.say("timing.monthly", day=int(of_month), time=time)
    weekdays = _weekdays("1-7" if of_week == "*" else of_week)
    if len(weekdays) == 7:
        return language.say("timing.daily", time=time)
    if weekdays == [1, 2, 3, 4, 5]:
        return language.say("timing.weekdays", time=time)
    names = language.say("condition.comma").join(language.word(f"weekday.{it}") for it in weekdays)
    return language.say("timing.weekly", days=names, time=time)


def _weekdays(field: str) -> list[int]:
    """From Monday as 1. Cron writes Sunday as 0 or 7."""
    return sorted({it or 7 for span in field.split(",") for it in range(int(span[0]), int(span[-1]) + 1)})
