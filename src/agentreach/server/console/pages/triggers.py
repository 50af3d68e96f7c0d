"""Schedules, event triggers and standing grants."""

from datetime import timedelta

from starlette.responses import Response

from agentreach.core.errors import ReachError
from agentreach.i18n import phrase
from agentreach.policy import access
from agentreach.server.console.fields import read_object
from agentreach.server.console.request import ROWS_ON_A_PAGE, PageRequest, Pages

pages = Pages()


@pages.get("/triggers")
async def triggers(visit: PageRequest) -> Response:
    reach, who, own = visit.reach, visit.who, access.only_own(visit.who)
    grants = [(it, it.status(visit.now)) for it in await reach.grants.list(principal=who)]
    event_triggers = reach.runtime.triggers.event_triggers.by_name
    return await visit.render(
        "triggers.html",
        schedules=await reach.schedules.list(principal=who),
        event_triggers={
            name: it for name, it in event_triggers.items() if own in (None, it.actor.principal.id)
        },
        grants=sorted(grants, key=lambda pair: (pair[1] != "active", -pair[0].created_at)),
        offset=visit.number("offset"),
        most=ROWS_ON_A_PAGE,
    )


@pages.post("/triggers/schedules", "run", triggers)
async def create_schedule(visit: PageRequest) -> Response:
    timing = {key: visit.given(key) for key in ("task", "cron", "timezone")}
    await visit.reach.schedules.create(visit.given("name"), principal=visit.who, **timing)
    return visit.redirect("/triggers", done="saved")


@pages.post("/triggers/schedules/delete", "run", triggers)
async def delete_schedule(visit: PageRequest) -> Response:
    await visit.reach.schedules.delete(visit.given("schedule"), principal=visit.who)
    return visit.redirect("/triggers", done="saved")


@pages.post("/triggers/grants", "settle", triggers)
async def create_grant(visit: PageRequest) -> Response:
    if (last_day := visit.day("until")) is None:
        raise ReachError(phrase("grant.needs_last_day"))
    await visit.reach.runtime.registry.refresh()
    await visit.reach.grants.create(
        visit.given("tool"),
        until=last_day + timedelta(days=1),
        trigger=visit.given("trigger"),
        principal=visit.given("principal"),
        bounds=read_object(visit.given("bounds"), "bounds"),
        by=visit.who,
    )
    return visit.redirect("/triggers", done="saved")


@pages.post("/triggers/grants/revoke", "settle", triggers)
async def revoke_grant(visit: PageRequest) -> Response:
    await visit.reach.grants.revoke(visit.given("grant"), by=visit.who)
    return visit.redirect("/triggers", done="saved")
