"""The catalogue, one tool, and changing or trying it."""

from dataclasses import replace
from typing import Any

from starlette.responses import RedirectResponse, Response

from agentreach.api import catalogue, trials
from agentreach.api.types import TaskOptions, ToolView
from agentreach.core.errors import ConfigError, NotAllowed, NotFound, ReachError
from agentreach.core.principal import AUDITOR
from agentreach.i18n import phrase
from agentreach.server.auth import require_scope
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
    version = str(definition.get("version", "1"))
    is_serving = view.version == version
    page.did(phrase("did.register" if is_serving else "did.register_idle", tool=view.name, version=version))
    return _to_tool(page, view.name)


@pages.get("/tools/{name:path}")
@pages.get("/tools/-/show")  # for a name that no address can end with, such as ".."
async def show_tool(page: PageRequest) -> Response:
    tool = await catalogue.get(page.reach, page.given("name"), page.who)
    manager = page.reach.registry
    sees_all = page.who.holds(AUDITOR)
    try:
        steps = await trials.steps(page.reach, tool.name, page.given("try") or None, page.who)
    except (NotFound, NotAllowed):  # it, or a tool that it requires, is off or closed to this person
        steps = []
    return await page.render(
        "tool.html",
        tool=tool,
        view=await manager.show(tool.name, principal=page.who) if sees_all else None,
        changes=await manager.changes(tool.name, limit=10, principal=page.who) if sees_all else [],
        health=(await catalogue.health(page.reach, [tool], page.who))[tool.name],
        steps=[(step, _fields(step, _prefix(step, steps))) for step in steps],
        calls_for_health=catalogue.CALLS_FOR_HEALTH,
    )


@pages.post("/tools/-/change", "admin", show_tool)
async def change_tool(page: PageRequest) -> Response:
    before = await page.reach.registry.show(page.given("name"), principal=page.who)
    after = await _changed(page, before.name)
    if after.revision == before.revision:
        page.did_nothing(phrase("registry.was_so", tool=after.name))
    else:
        page.did(_what_changed(page.given("action"), before, after))
    return _to_tool(page, after.name)


async def _changed(page: PageRequest, name: str) -> ToolView:
    manager = page.reach.registry
    version = page.given("version")
    seen = page.given("seen") or None
    by = page.who
    match page.given("action"):
        case "draft" | "describe" as action:
            return await manager.describe(
                name, page.given("description"), draft=action == "draft", seen=seen, by=by
            )
        case "reset":
            return await manager.describe(name, None, seen=seen, by=by)
        case "enable":
            return await manager.enable(name, by=by)
        case "disable":
            return await manager.disable(name, by=by)
        case "release":
            percent = read_number(page.given("percent"), "percent")
            return await manager.release(name, version, percent, seen=seen, by=by)
        case "promote":
            return await manager.promote(name, version, seen=seen, by=by)
        case "rollback":
            return await manager.rollback(name, version, seen=seen, by=by)
    raise ReachError(phrase("form.unreadable"))


def _what_changed(action: str, before: ToolView, after: ToolView) -> str:
    tool = after.name
    match action:
        case "draft":
            return phrase("did.draft", tool=tool, version=after.versions[-1].version)
        case "describe":
            return phrase("did.describe", tool=tool, version=after.version)
        case "reset":
            return phrase("did.reset", tool=tool, version=after.version)
        case "enable" | "disable":
            return phrase("did.enable" if after.enabled else "did.disable", tool=tool)
        case "release":
            return phrase("did.release", tool=tool, version=after.candidate, percent=f"{after.percent:g}")
        case "promote":
            return phrase("did.promote", tool=tool, version=after.version, earlier=before.version)
    return phrase(
        "did.rollback", tool=tool, version=after.version, earlier=before.candidate or before.version
    )


@pages.post("/tools/-/delete", "admin")
async def delete_tool(page: PageRequest) -> Response:
    await page.reach.registry.delete(page.given("name"), seen=page.given("seen") or None, by=page.who)
    page.did(phrase("did.delete_tool", tool=page.given("name")))
    return page.redirect("/tools")


@pages.post("/tools/-/try", "run", show_tool)
async def try_tool(page: PageRequest) -> Response:
    """A call like any other, so policy may ask for approval."""
    name = page.given("name")
    version = page.given("try") or None
    if version and page.session:
        require_scope(page.session.caller, "admin")
    steps = await trials.steps(page.reach, name, version, page.who)
    arguments = {step.name: _typed(page, step, _prefix(step, steps)) for step in steps}
    options: TaskOptions = {
        "principal": page.who,
        "dry_run": bool(page.given("dry_run")),
        "idempotency_key": page.idempotency_key(),
    }
    accepted = await trials.accept(page.reach, steps[-1].name, version, arguments, options)
    return page.redirect(f"/tasks/{accepted.task_id}")


def _to_tool(page: PageRequest, name: str) -> Response:
    return RedirectResponse(page.tool_url(name), 303)


def _prefix(step: Tool, steps: list[Tool]) -> str:
    """Tells the fields of a required tool from those of the one that is tried."""
    return "" if step is steps[-1] else f"{step.name}: "


def _typed(page: PageRequest, tool: Tool, prefix: str) -> dict[str, Any]:
    arguments = arguments_from(page.values, _fields(tool, prefix), {})
    named = {name.removeprefix(prefix): value for name, value in arguments.items()}
    return named if prefix else named | read_object(page.given("more"), "more")


def _fields(tool: Tool, prefix: str) -> list[Field]:
    try:
        tool.arguments_schema  # noqa: B018 - it raises if the schema is invalid, which lint reports
    except ConfigError:
        return []
    return [replace(it, name=prefix + it.name) for it in fields_of(tool.parameters, {})]
