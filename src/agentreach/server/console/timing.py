"""When a schedule runs, from the plain fields of its form."""

import re

from agentreach.core.errors import ReachError
from agentreach.i18n import phrase
from agentreach.server.console.request import PageRequest


def timing_from(page: PageRequest) -> dict[str, str]:
    """A `cron` or an `at`."""
    repeat = page.given("repeat")
    if repeat in ("", "cron"):
        return {"cron": page.given("cron")}
    if page.given("cron"):
        raise ReachError(phrase("form.cron_and_repeat"))
    if not (time := re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)", page.given("time"), re.ASCII)):
        raise ReachError(phrase("form.needs_time"))
    hour, minute = map(int, time.groups())
    match repeat:
        case "once":
            if (day := page.day("date")) is None:
                raise ReachError(phrase("form.needs_date"))
            return {"at": f"{day:%Y-%m-%d}T{hour:02}:{minute:02}"}
        case "hourly":
            return {"cron": f"{minute} * * * *"}
        case "daily":
            days = "* * *"
        case "weekdays":
            days = "* * 1-5"
        case "weekly":
            if not (ticked := [str(it) for it in range(1, 8) if page.given(f"weekday{it}")]):
                raise ReachError(phrase("form.needs_weekday"))
            days = f"* * {','.join(ticked)}"
        case "monthly":
            days = f"{'L' if page.given('day') == 'last' else page.number('day', 1)} * *"
        case _:
            raise ReachError(phrase("form.unreadable"))
    return {"cron": f"{minute} {hour} {days}"}
