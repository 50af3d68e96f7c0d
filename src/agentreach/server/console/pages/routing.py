"""How tools are picked: trying a request, wrong picks, lint and the dependency map."""

import asyncio
from weakref import WeakKeyDictionary

from starlette.responses import Response

from agentreach.agent.tool_selection import all_fit
from agentreach.context.compaction import DEFAULT_WINDOW_TOKENS
from agentreach.core.principal import AUDITOR
from agentreach.i18n import phrase
from agentreach.policy import access
from agentreach.registry import stats
from agentreach.registry.links import Link, links_of
from agentreach.registry.lint import LintFinding
from agentreach.registry.registry import Registry
from agentreach.server.auth import require_scope
from agentreach.server.console import charts
from agentreach.server.console.pages.tools import visible_tools
from agentreach.server.console.request import ROWS_ON_A_PAGE, PageRequest, Pages

pages = Pages()

_GROUPS_ON_A_PAGE = 10
_LINT_PATIENCE_SECONDS = 0.1

# Comparing every tool with every other takes seconds in a large catalogue, so pages share one run.
_lints: WeakKeyDictionary[Registry, tuple[int, asyncio.Task[list[LintFinding]]]] = WeakKeyDictionary()


@pages.get("/tools/-/routing")
async def routing(visit: PageRequest) -> Response:
    tools, request = {tool.name: tool for tool in await visible_tools(visit)}, visit.given("request")
    settings = visit.reach.runtime.settings
    window = settings.limits.context_tokens or DEFAULT_WINDOW_TOKENS  # the model is not loaded for this
    return await visit.render(
        "routing.html",
        tools=tools,
        is_routed=not all_fit(tools.values(), window, settings.routing.max_listed_tools),
        explanation=await visit.reach.registry.find(request, principal=visit.who) if request else None,
        picks=await visit.scan(
            lambda tx: stats.wrong_picks(tx, visit.app, tools, access.only_own(visit.who))
        ),
    )


@pages.post("/tools/-/routing", "run", routing)
async def correct(visit: PageRequest) -> Response:
    request, task_id = visit.given("request") or None, visit.given("task_id") or None
    if request and visit.session:
        require_scope(visit.session.caller, "admin")
    await visit.reach.registry.correct(visit.given("tool"), request=request, task_id=task_id, by=visit.who)
    return visit.redirect("/tools/-/routing", request=request, done="corrected")


@pages.get("/tools/-/lint")
async def lint(visit: PageRequest) -> Response:
    registry = await _registry(visit)
    revision, run = _lints.get(registry, (None, None))
    if run is None or (run.done() and (revision != registry.revision or run.exception())):
        run = asyncio.create_task(visit.reach.registry.lint(principal=visit.who))
        _lints[registry] = (revision := registry.revision, run)
    await asyncio.wait([run], timeout=_LINT_PATIENCE_SECONDS)
    findings = run.result() if run.done() and revision == registry.revision else None
    rules = sorted({finding.rule for finding in findings or ()})
    if findings and (rule := visit.given("rule")):
        findings = [finding for finding in findings if finding.rule == rule]
    return await visit.render(
        "lint.html", findings=findings, rules=rules, offset=visit.number("offset"), most=ROWS_ON_A_PAGE
    )


@pages.get("/tools/-/map")
async def dependency_map(visit: PageRequest) -> Response:
    registry, wanted, offset = await _registry(visit), visit.given("q").casefold(), visit.number("offset")

    def is_wanted(link: Link) -> bool:
        return wanted in link.tool.casefold() or wanted in link.target.casefold()

    groups = [group for group in charts.groups_of(links_of(registry.tools)) if any(map(is_wanted, group))]
    shown = groups[offset : offset + _GROUPS_ON_A_PAGE]
    return await visit.render(
        "map.html",
        diagrams=[charts.diagram_of(sorted(group, key=is_wanted, reverse=True)) for group in shown],
        find=registry.get,
        box=(charts.NODE_WIDTH, charts.NODE_HEIGHT),
        offset=offset,
        most=_GROUPS_ON_A_PAGE,
        total=len(groups),
    )


async def _registry(visit: PageRequest) -> Registry:
    access.require_role(visit.who, AUDITOR, phrase("purpose.see_registry"))
    await visit.reach.runtime.registry.refresh()
    return visit.reach.runtime.registry
