"""What each principal and trigger has spent on models."""

from collections import defaultdict
from datetime import date

from agentreach.api.app import App, Who
from agentreach.core.errors import ReachError
from agentreach.core.money import Cost
from agentreach.core.principal import AUDITOR, OPERATOR
from agentreach.i18n import phrase
from agentreach.policy import access
from agentreach.store import spending


async def totals(
    app: App,
    by: str = "principal",
    *,
    since: date | str | None = None,
    until: date | str | None = None,
    principal: Who = OPERATOR,
) -> dict[str, Cost]:
    """By name, from the day `since` through the day `until`. Only an auditor sees more than their own."""
    who = app.principal(principal)
    if by not in ("principal", "trigger"):
        raise ReachError(phrase("cost.by_what"))
    payer: spending.Payer = "trigger" if by == "trigger" else "principal"
    if payer == "trigger":
        access.require_role(who, AUDITOR, phrase("purpose.trigger_costs"))
    days = {name: _day(day) for name, day in (("since", since), ("until", until)) if day is not None}
    rows = await app.runtime.store.db.scan(
        lambda tx: spending.by_day(tx, app.settings.app, payer, access.only_own(who), **days)
    )
    found = defaultdict[str, Cost](Cost)
    for name, _, cost in rows:
        found[name] += cost
    return dict(sorted(found.items()))


def _day(given: date | str) -> str:
    try:
        return (date.fromisoformat(given) if isinstance(given, str) else given).isoformat()[:10]
    except ValueError:
        raise ReachError(phrase("cost.not_a_day")) from None
