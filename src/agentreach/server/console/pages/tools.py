"""The catalogue, one tool, and changing or trying it."""

from typing import Any

from starlette.responses import Response

from agentreach import api
from agentreach.api import catalogue
from agentreach.api.types import TaskOptions
from agentreach.core.errors import ConfigError, NotAllowed, ReachError
from agentreach.core.principal import AUDITOR
from agentreach.i18n import phrase
from agentreach.server.console.fields import Field, arguments_from, fields_of, read_number, read_object
from agentreach.server.console.request import ROWS_ON_A_PAGE, PageRequest, Pages
from agentreach.toolkit.tools import Tool

pages = Pages()

_MAX_SEARCH_WORDS = 10
_DEFINITION_KEYS = ("name", "version", "description", "purpose", "method", "url", "risk", "credential")


@pages.get("/tools")
async def list_tools(page: PageRequest) -> Response:
    found = every = await catalogue.visible(page.reach, page.who)
    for word in page.given("q").casefold().split()[:_MAX_SEARCH_WORDS]:
        found = [
            it for it in found if word in f"{it.name} {it.purpose} {it.category} {it.description}".casefold()
        ]
    if risk := page.given("risk"):
        found = [tool for tool in found if tool.risk == risk]
    if state := page.given("state"):
        found = [tool for tool in found if tool.enabled == (state == "enabled")]
    offset = page.number("offset")
    shown = sorted(found, key=lambda tool: tool.name)[offset : offset + ROWS_ON_A_PAGE]
    return await page.render(
        "tools.html",
        tools=shown,
        health=await catalogue.health(page.reach, shown, page.who),
        offset=offset,
        most=ROWS_ON_A_PAGE,
        total=len(found),
        has_any=bool(every),
        calls_for_health=catalogue.CALLS_FOR_HEALTH,
    )


@pages.get("/tools/-/register")
async def register_form(page: PageRequest) -> Response:
    settings = page.reach.settings
    if not page.can("admin", "admin"):
        raise NotAllowed(phrase("registry.needs_admin"))
    return await page.render("register.html", hosts=settings.registry.hosts, credentials=settings.credentials)


@pages.post("/tools/-/register", "admin", register_form)
async def register(page: PageRequest) -> Response:
    definition: dict[str, Any] = {key: page.given(key) for key in _DEFINITION_KEYS if page.given(key)}
    if parameters := read_object(page.given("parameters"), "parameters"):
        definition["parameters"] = parameters
    definition |= read_object(page.given("more"), "more")
    view = await page.reach.registry.register(definition, by=page.who)
    page.did(phrase("console.the_tool_is_registered"))
    return page.redirect(f"/tools/{view.name}")


@pages.get("/tools/{name:path}")
async def show_tool(page: PageRequest) -> Response:
    tool = await catalogue.get(page.reach, page.given("name"), page.who)
    manager = page.reach.registry
    sees_all = page.who.holds(AUDITOR)
    health = (await catalogue.health(page.reach, [tool], page.who))[tool.name]
    return await page.render(
        "tool.html",
        tool=tool,
        view=await manager.show(tool.name, principal=page.who) if sees_all else None,
        changes=await manager.changes(tool.name, limit=10, principal=page.who) if sees_all else [],
        can_roll_back=bool(health.rollout and health.rollout.earlier),
        health=health,
        fields=_fields(tool),
        calls_for_health=catalogue.CALLS_FOR_HEALTH,
    )


@pages.post("/tools/-/change", "admin", show_tool)
async def change_tool(page: PageRequest) -> Response:
    manager = page.reach.registry
    name = page.given("name")
    version = page.given("version")
    by = page.who
    match page.given("action"):
        case "describe":
            await manager.describe(name, page.given("description"), by=by)
        case "reset":
            await manager.describe(name, None, by=by)
        case "enable":
            await manager.enable(name, by=by)
        case "disable":
            await manager.disable(name, by=by)
        case "release":
            await manager.release(name, version, read_number(page.given("percent"), "percent"), by=by)
        case "promote":
            await manager.promote(name, version, by=by)
        case "rollback":
            await manager.rollback(name, by=by)
        case _:
            raise ReachError(phrase("form.unreadable"))
    page.did(phrase("console.saved"))
    return page.redirect(f"/tools/{name}")


@pages.post("/tools/-/try", "run", show_tool)
async def try_tool(page: PageRequest) -> Response:
    """A direct call like any other, so policy may ask for approval."""
    tool = await catalogue.get(page.reach, page.given("name"), page.who)
    arguments = arguments_from(page.values, _fields(tool), {})
    arguments |= read_object(page.given("more"), "more")
    options: TaskOptions = {
        "principal": page.who,
        "dry_run": bool(page.given("dry_run")),
        "idempotency_key": page.idempotency_key(),
    }
    verdict = await page.reach.explain(tool.name, arguments, principal=page.who)
    if verdict.rule == "param_error":  # said beside the form, which keeps what was typed
        raise ReachError(verdict.reason)
    accepted = await api.tasks.accept_call(page.reach, tool.name, arguments, options)
    return page.redirect(f"/tasks/{accepted.task_id}")


def _fields(tool: Tool) -> list[Field]:
    try:
        tool.arguments_schema  # noqa: B018 - it raises if the schema is invalid, which lint reports
    except ConfigError:
        return []
    return fields_of(tool.parameters, {})
