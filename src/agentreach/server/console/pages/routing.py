"""How tools are picked: trying a request, wrong picks, lint and the dependency map."""

from starlette.responses import Response

from agentreach.api import catalogue
from agentreach.api.types import Link
from agentreach.i18n import phrase
from agentreach.server.auth import require_scope
from agentreach.server.console import charts
from agentreach.server.console.request import ROWS_ON_A_PAGE, PageRequest, Pages

pages = Pages()

_GROUPS_ON_A_PAGE = 10
_LINT_PATIENCE_SECONDS = 0.1


@pages.get("/tools/-/routing")
async def routing(page: PageRequest) -> Response:
    tools = {tool.name: tool for tool in await catalogue.visible(page.reach, page.who)}
    request = page.given("request")
    manager = page.reach.registry
    trying = await _description_to_try(page)
    corrections = await manager.corrections(principal=page.who)
    return await page.render(
        "routing.html",
        tools=tools,
        trying=trying,
        is_routed=catalogue.is_routed(page.reach, tools.values()),
        explanation=await manager.find(request, descriptions=trying, principal=page.who) if request else None,
        picks=await catalogue.wrong_picks(page.reach, page.who),
        corrections=corrections,
        confirmed={(it.task_id, tool) for it in corrections for tool in it.tools},
        offset=page.number("offset"),
        most=ROWS_ON_A_PAGE,
    )


async def _description_to_try(page: PageRequest) -> dict[str, str]:
    """That of the version `try` of the tool `name`."""
    if not page.given("try"):
        return {}
    view = await page.reach.registry.show(page.given("name"), principal=page.who)
    tried = next((it for it in view.versions if it.version == page.given("try")), None)
    return {view.name: tried.contract.get("description", "")} if tried else {}


@pages.post("/tools/-/routing", "run", routing)
async def correct(page: PageRequest) -> Response:
    request = page.given("request") or None
    task_id = page.given("task_id") or None
    if request and page.session:
        require_scope(page.session.caller, "admin")
    made = await page.reach.registry.correct(
        page.given("tool"), request=request, task_id=task_id, by=page.who
    )
    page.did(phrase("did.correct", tool=made.tools[0]))
    return page.redirect("/tools/-/routing", request=request)


@pages.post("/tools/-/uncorrect", "run", routing)
async def uncorrect(page: PageRequest) -> Response:
    removed = await page.reach.registry.uncorrect(page.given("correction"), by=page.who)
    page.did(phrase("did.uncorrect", tool=", ".join(removed.tools)))
    return page.redirect("/tools/-/routing")


@pages.get("/tools/-/lint")
async def lint(page: PageRequest) -> Response:
    findings = await catalogue.lint_within(page.reach, _LINT_PATIENCE_SECONDS, page.who)
    rules = sorted({(it.rule, page.language.word(f"rule.{it.rule}")) for it in findings or ()})
    if findings and (rule := page.given("rule")):
        findings = [finding for finding in findings if finding.rule == rule]
    return await page.render(
        "lint.html", findings=findings, rules=rules, offset=page.number("offset"), most=ROWS_ON_A_PAGE
    )


@pages.get("/tools/-/map")
async def dependency_map(page: PageRequest) -> Response:
    links, tools = await catalogue.links(page.reach, page.who)
    wanted = page.given("q").casefold()
    offset = page.number("offset")

    def is_wanted(link: Link) -> bool:
        return wanted in link.tool.casefold() or wanted in link.target.casefold()

    groups = [group for group in charts.groups_of(links) if any(map(is_wanted, group))]
    shown = groups[offset : offset + _GROUPS_ON_A_PAGE]
    return await page.render(
        "map.html",
        diagrams=[charts.diagram_of(sorted(group, key=is_wanted, reverse=True)) for group in shown],
        find=tools.get,
        box=(charts.NODE_WIDTH, charts.NODE_HEIGHT),
        offset=offset,
        most=_GROUPS_ON_A_PAGE,
        total=len(groups),
    )
