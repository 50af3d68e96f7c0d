"""Schedules, event triggers and standing grants."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any, NamedTuple

from starlette.responses import Response

from agentreach import api
from agentreach.api import catalogue
from agentreach.api.types import Needs
from agentreach.core import codec
from agentreach.core.errors import ReachError
from agentreach.i18n import joined, phrase
from agentreach.server.console.conditions import bounds_from, subjects_of
from agentreach.server.console.fields import read_lines, read_object
from agentreach.server.console.request import ROWS_ON_A_PAGE, PageRequest, Pages
from agentreach.server.console.timing import timing_from
from agentreach.text import conditions, schedules

pages = Pages()


class Destination(NamedTuple):
    """An argument that says where a schedule's write goes, and that its request does not name."""

    tool: str
    argument: str

    @property
    def key(self) -> str:
        return f"destination:{self.tool}:{self.argument}"


@pages.get("/triggers")
async def triggers(page: PageRequest) -> Response:
    return await _render(page, None)


async def _render(
    page: PageRequest, needs: Needs | None, destinations: Sequence[Destination] = ()
) -> Response:
    grants = [(it, it.status(page.now)) for it in await page.reach.grants.list(principal=page.who)]
    return await page.render(
        "triggers.html",
        schedules=await page.reach.schedules.list(principal=page.who),
        event_triggers=[it for it in await page.reach.triggers(principal=page.who) if it.kind == "event"],
        grants=sorted(grants, key=lambda pair: (pair[1] != "active", -pair[0].created_at)),
        needs=needs,
        destinations=destinations,
        may_grant=needs and page.can("settle") and await page.reach.schedules.may_grant(principal=page.who),
        sequences=[(it.name, it.name) for it in await page.reach.sequences(principal=page.who)],
        tools=[it for it in await catalogue.visible(page.reach, page.who) if it.writes],
        when_in_words=schedules.with_next_run,
        bounds_in_words=conditions.bounds,
        grant_in_words=schedules.needed_grant,
        offset=page.number("offset"),
        most=ROWS_ON_A_PAGE,
    )


@pages.post("/triggers/schedules", "run", triggers)
async def create_schedule(page: PageRequest) -> Response:
    """If it needs grants, the form comes back with them, and `step` is the answer."""
    name = page.given("name")
    keys: dict[str, Any] = {
        key: page.given(key) for key in ("task", "sequence", "timezone", "until") if page.given(key)
    }
    keys |= timing_from(page)
    if page.given("writes"):
        keys["writes"] = read_object(page.given("writes"), "writes")
    needs = await page.reach.schedules.needs(name, principal=page.who, **keys)
    destinations = [Destination(it.tool, path) for it in needs.grants for path in it.unnamed_destinations]
    if named := [it for it in destinations if page.given(it.key)]:
        keys["writes"] = {it.tool: codec.decode(codec.to_text(it.bounds)) for it in needs.grants}
        for it in named:
            keys["writes"][it.tool][it.argument] = read_lines(page.given(it.key))
        needs = await page.reach.schedules.needs(name, principal=page.who, **keys)
    is_as_shown = page.given("step") == f"grant {needs.digest}"
    if needs.grants and not is_as_shown and page.given("step") != "without":
        return await _render(page, needs, destinations)
    made = await page.reach.schedules.create(
        name, grant=is_as_shown, principal=page.who, may_approve=page.can("settle"), **keys
    )
    if made.approval:
        page.did(phrase("did.ask_for_schedule", name=name))
        return page.redirect(f"/inbox/{made.approval}")
    when = schedules.with_next_run(made.timing, next(iter(made.next_runs), None), page.language)
    page.did(phrase("did.create_schedule", name=name, when=when))
    return page.redirect("/triggers")


@pages.post("/triggers/schedules/delete", "run", triggers)
async def delete_schedule(page: PageRequest) -> Response:
    await page.reach.schedules.delete(page.given("schedule"), principal=page.who)
    page.did(phrase("did.delete_schedule", name=page.given("schedule")))
    return page.redirect("/triggers")


@pages.get("/triggers/grants/new")
async def grant_form(page: PageRequest) -> Response:
    if not (page.given("tool") and page.can("settle", "approver")):
        return await triggers(page)
    tool = await catalogue.get(page.reach, page.given("tool"), page.who)
    known = await page.reach.triggers(principal=page.who)
    return await page.render("grant.html", tool=tool, subjects=subjects_of(tool.parameters), triggers=known)


@pages.post("/triggers/grants", "settle", grant_form)
async def create_grant(page: PageRequest) -> Response:
    if (last_day := page.day("until")) is None:
        raise ReachError(phrase("grant.needs_last_day"))
    parameters = (await api.tools.current(page.reach)).parameters(page.given("tool"))
    bounds = bounds_from(page.values, subjects_of(parameters or {}))
    more = read_object(page.given("bounds"), "bounds")
    if twice := min(bounds.keys() & more.keys(), default=None):
        raise ReachError(phrase("form.given_twice", name=twice))
    grant = await page.reach.grants.create(
        page.given("tool"),
        until=last_day + timedelta(days=1),
        trigger=page.given("trigger"),
        principal=page.given("principal"),
        bounds=bounds | more,
        by=page.who,
    )
    names = catalogue.names(page.reach, grant.tool, page.language)
    granted = phrase("did.grant", tool=names.action, holder=grant.trigger or grant.principal)
    page.did(joined([granted, conditions.bounds(grant.bounds, names)]))
    return page.redirect("/triggers")


@pages.post("/triggers/grants/revoke", "settle", triggers)
async def revoke_grant(page: PageRequest) -> Response:
    revoked = {it.id for it in await page.reach.grants.list(principal=page.who) if it.revoked_at}
    grant = await page.reach.grants.revoke(page.given("grant"), by=page.who)
    if grant.id in revoked or grant.revoked_by != page.who.id:
        page.did_nothing(phrase("grant.revoked_before", by=grant.revoked_by))
    else:
        action = catalogue.names(page.reach, grant.tool, page.language).action
        page.did(phrase("did.revoke", tool=action, holder=grant.trigger or grant.principal))
    return page.redirect("/triggers")
