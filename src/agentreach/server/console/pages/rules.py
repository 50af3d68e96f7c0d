"""The app's own rules: reading them, making one, and trying a call against them."""

from typing import Any

from starlette.responses import Response

from agentreach import api
from agentreach.api import catalogue
from agentreach.api.types import Verdict
from agentreach.core.errors import ReachError
from agentreach.i18n import phrase
from agentreach.server.console.conditions import subjects_of, when_from
from agentreach.server.console.fields import arguments_from, fields_of, read_number, read_object
from agentreach.server.console.request import PageRequest, Pages
from agentreach.text.waits import outlook

pages = Pages()


@pages.get("/rules")
async def rules(page: PageRequest) -> Response:
    may_see = api.rules.may_see(page.who)
    return await page.render(
        "rules.html",
        rules=await api.rules.every(page.reach, principal=page.who, language=page.language)
        if may_see
        else None,
        tools=await catalogue.visible(page.reach, page.who),
    )


@pages.get("/rules/new")
async def rule_form(page: PageRequest) -> Response:
    if not (page.given("tool") and page.can("admin", "admin")):
        return await rules(page)
    tool = await catalogue.get(page.reach, page.given("tool"), page.who)
    return await page.render("rule.html", tool=tool, subjects=subjects_of(tool.parameters))


@pages.post("/rules/new", "admin", rule_form)
async def create_rule(page: PageRequest) -> Response:
    tool = await catalogue.get(page.reach, page.given("tool"), page.who)
    names = ("tool", "name", "then", "reason", "origin", "principal", "principal_role")
    keys: dict[str, Any] = {name: page.given(name) for name in names}
    keys["when"] = when_from(page.values, subjects_of(tool.parameters))
    keys["total"] = _total(page)
    if keys["then"] == "approve":
        keys["approver_role"] = page.given("approver_role")
        keys["approvals"] = page.number("approvals", 1)
    keys = {name: value for name, value in keys.items() if value not in ("", {})}
    more = read_object(page.given("keys"), "JSON")
    if twice := min(keys.keys() & more.keys(), default=None):
        raise ReachError(phrase("form.given_twice", name=twice))
    made = await api.rules.create(page.reach, keys | more, by=page.who, language=page.language)
    page.did(phrase("did.create_rule", name=made.name, sentence=made.sentence))
    return page.redirect("/rules")


def _total(page: PageRequest) -> dict[str, Any]:
    if not page.given("total_limit"):
        return {}
    limit = read_number(page.given("total_limit"), phrase("console.rules.total"))
    total = {
        page.given("total_is") or "above": limit,
        "period": page.given("period"),
        "per": page.given("per"),
    }
    return total | {"sum": page.given("sum")} if page.given("sum") else total


@pages.post("/rules/delete", "admin", rules)
async def delete_rule(page: PageRequest) -> Response:
    deleted = await api.rules.delete(page.reach, page.given("rule"), by=page.who)
    page.did(phrase("did.delete_rule", name=deleted.name))
    return page.redirect("/rules")


@pages.get("/rules/try")
async def trial_form(page: PageRequest) -> Response:
    return await _trial(page, None) if page.given("tool") else await rules(page)


@pages.post("/rules/try", "run", trial_form)
async def try_call(page: PageRequest) -> Response:
    tool = await catalogue.get(page.reach, page.given("tool"), page.who)
    verdict = await api.rules.try_call(
        page.reach,
        tool.name,
        arguments_from(page.values, fields_of(tool.parameters, {}), {}),
        asked_by=page.given("asked_by"),
        origin="automatic" if page.given("origin") == "automatic" else "user",
        by=page.who,
    )
    return await _trial(page, verdict)


async def _trial(page: PageRequest, verdict: Verdict | None) -> Response:
    return await page.render(
        "rule_trial.html",
        tool=await catalogue.get(page.reach, page.given("tool"), page.who),
        verdict=verdict,
        outlook=verdict and outlook(verdict.decision, verdict.approver_role, verdict.approvals),
    )
