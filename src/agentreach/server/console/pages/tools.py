"""The catalogue, one tool, and changing or trying it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from starlette.responses import Response

from agentreach.core.errors import ConfigError, NotAllowed, NotFound, ReachError
from agentreach.core.principal import AUDITOR
from agentreach.dispatch.intake import TaskOptions
from agentreach.i18n import phrase
from agentreach.registry import stats
from agentreach.registry.lint import LintFinding, lint
from agentreach.server.console.fields import Field, arguments_from, fields_of, read_number, read_object
from agentreach.server.console.request import ROWS_ON_A_PAGE, PageRequest, Pages
from agentreach.toolkit.tools import Tool

pages = Pages()

CALLS_FOR_HEALTH = 100
_MAX_SEARCH_WORDS = 10
_DEFINITION_KEYS = ("name", "version", "description", "purpose", "method", "url", "risk", "credential")


@dataclass
class Health:
    """Of a tool's latest calls. It takes the auditor's role, as the registry's reports do."""

    usage: list[stats.ToolUsage] = field(default_factory=list)  # of each version
    findings: list[LintFinding] = field(default_factory=list)


async def visible_tools(visit: PageRequest) -> Sequence[Tool]:
    """An auditor sees them all. Anyone else sees those that they may use."""
    registry = visit.reach.runtime.registry
    await registry.refresh()
    return registry.tools if visit.who.holds(AUDITOR) else visit.reach.tools(principal=visit.who)


@pages.get("/tools")
async def catalogue(visit: PageRequest) -> Response:
    found = every = await visible_tools(visit)
    for word in visit.given("q").casefold().split()[:_MAX_SEARCH_WORDS]:
        found = [
            it for it in found if word in f"{it.name} {it.purpose} {it.category} {it.description}".casefold()
        ]
    if risk := visit.given("risk"):
        found = [tool for tool in found if tool.risk == risk]
    if state := visit.given("state"):
        found = [tool for tool in found if tool.enabled == (state == "enabled")]
    offset = visit.number("offset")
    shown = sorted(found, key=lambda tool: tool.name)[offset : offset + ROWS_ON_A_PAGE]
    return await visit.render(
        "tools.html",
        tools=shown,
        health=await _health(visit, shown),
        managed=visit.reach.runtime.registry.managed,
        offset=offset,
        most=ROWS_ON_A_PAGE,
        total=len(found),
        has_any=bool(every),
        calls_for_health=CALLS_FOR_HEALTH,
    )


@pages.get("/tools/-/register")
async def register_form(visit: PageRequest) -> Response:
    may_register, settings = visit.can("admin", "admin"), visit.reach.settings
    if not may_register:
        raise NotAllowed(phrase("registry.needs_admin"))
    return await visit.render(
        "register.html", hosts=settings.registry.hosts, credentials=settings.credentials
    )


@pages.post("/tools/-/register", "admin", register_form)
async def register(visit: PageRequest) -> Response:
    definition: dict[str, Any] = {key: visit.given(key) for key in _DEFINITION_KEYS if visit.given(key)}
    if parameters := read_object(visit.given("parameters"), "parameters"):
        definition["parameters"] = parameters
    definition |= read_object(visit.given("more"), "more")
    return _to_tool(visit, (await visit.reach.registry.register(definition, by=visit.who)).name, "registered")


@pages.get("/tools/{name:path}")
async def show_tool(visit: PageRequest) -> Response:
    tool, manager, sees_all = await _tool(visit), visit.reach.registry, visit.who.holds(AUDITOR)
    return await visit.render(
        "tool.html",
        tool=tool,
        view=await manager.show(tool.name, principal=visit.who) if sees_all else None,
        changes=await manager.changes(tool.name, limit=10, principal=visit.who) if sees_all else [],
        can_roll_back=bool(visit.reach.runtime.registry.versions_of(tool.name).rollout.earlier),
        health=(await _health(visit, [tool]))[tool.name],
        fields=_fields(tool),
        calls_for_health=CALLS_FOR_HEALTH,
    )


@pages.post("/tools/-/change", "admin", show_tool)
async def change_tool(visit: PageRequest) -> Response:
    manager, name, version, by = visit.reach.registry, visit.given("name"), visit.given("version"), visit.who
    match visit.given("action"):
        case "describe":
            await manager.describe(name, visit.given("description"), by=by)
        case "reset":
            await manager.describe(name, None, by=by)
        case "enable":
            await manager.enable(name, by=by)
        case "disable":
            await manager.disable(name, by=by)
        case "release":
            await manager.release(name, version, read_number(visit.given("percent"), "percent"), by=by)
        case "promote":
            await manager.promote(name, version, by=by)
        case "rollback":
            await manager.rollback(name, by=by)
        case _:
            raise ReachError(phrase("form.unreadable"))
    return _to_tool(visit, name, "saved")


@pages.post("/tools/-/try", "run", show_tool)
async def try_tool(visit: PageRequest) -> Response:
    """A direct call like any other, so policy may ask for approval."""
    tool = await _tool(visit)
    arguments = arguments_from(visit.values, _fields(tool), {})
    arguments |= read_object(visit.given("more"), "more")
    options: TaskOptions = {
        "dry_run": bool(visit.given("dry_run")),
        "idempotency_key": visit.idempotency_key(),
    }
    verdict = await visit.reach.explain(tool.name, arguments, principal=visit.who)
    if verdict.rule == "param_error":  # said beside the form, which keeps what was typed
        raise ReachError(verdict.reason)
    accepted = await visit.reach.runtime.intake.call(tool.name, arguments, visit.who, options)
    return visit.redirect(f"/tasks/{accepted.task_id}")


def _fields(tool: Tool) -> list[Field]:
    try:
        tool.arguments_schema  # noqa: B018 - it raises if the schema is invalid, which lint reports
    except ConfigError:
        return []
    return fields_of(tool.parameters, {})


def _to_tool(visit: PageRequest, name: str, done: str) -> Response:
    return visit.redirect(f"/tools/{name}", done=done)


async def _tool(visit: PageRequest) -> Tool:
    visible, registry, name = await visible_tools(visit), visit.reach.runtime.registry, visit.given("name")
    tool = registry.get(name)
    if tool is None or tool not in visible:
        raise NotFound(phrase("registry.no_tool", name=name[:100]))
    return tool


async def _health(visit: PageRequest, tools: Sequence[Tool]) -> dict[str, Health]:
    health: dict[str, Health] = defaultdict(Health)
    if visit.who.holds(AUDITOR):
        registry = visit.reach.runtime.registry
        versions = {tool.name: registry.versions_of(tool.name).versions for tool in tools}
        for finding in lint(registry, visit.reach.settings.connectors, tools=tools):  # all but `confusable`
            health[finding.tool].findings.append(finding)
        for usage in await visit.scan(
            lambda tx: stats.latest_usage(tx, visit.app, versions, CALLS_FOR_HEALTH)
        ):
            health[usage.tool].usage.append(usage)
    return health
