"""Managing tools over HTTP. Reports are under /agent/tools/-/, since a tool may be named "map" or "find"."""

from typing import Annotated, Any

from fastapi import Query, Request
from pydantic import Field

from agentreach.api import types
from agentreach.api.corrections import Correction as KeptCorrection
from agentreach.api.tool_reports import Scores
from agentreach.server.auth import caller_of, require_scope
from agentreach.server.bodies import Body, Limit, Name
from agentreach.server.dependencies import Admin, Reader, Runner, TheReach, json_router
from agentreach.server.responses import Json
from agentreach.server.shapes import ok

router = json_router("Tools")

_CHANGED = ok(types.ToolView, "The tool as it is now.")
_TOOL = "/agent/tools/{name:path}"


class Seen(Body):
    seen: Name | None = Field(None, description="The `revision` that you read. A later change gives 409.")


class Description(Seen):
    description: str | None = Field(description="Null goes back to the original.")
    version: Name | None = None
    draft: bool = Field(False, description="The new version takes no tasks until it is released or promoted.")


class Release(Seen):
    version: Name
    percent: float = Field(description="The version's share of new tasks.")


class Promotion(Seen):
    version: Name | None = Field(None, description="The default is the one being released.")


class Rollback(Seen):
    to: Name | None = Field(None, description="The version to go back to. With it, a re-send gives 409.")


class Trial(Body):
    arguments: dict[str, Any] = Field({}, description="Of the tool itself.")
    version: Name | None = None
    before: dict[str, dict[str, Any]] = Field({}, description="The arguments of each tool that it requires.")
    dry_run: bool = False


class Correction(Body):
    tools: list[Name] = Field(max_length=20, description="What should have been picked.")
    task_id: Name | None = None
    request: str | None = Field(None, description="In place of `task_id`. It takes the admin scope and role.")


class Labels(Body):
    requests: list[dict[str, Any]] = Field(
        max_length=types.MAX_REQUESTS, description="Each has `request` and `tools`."
    )
    k: int = Field(5, ge=1, le=100)
    descriptions: dict[str, str] = Field({}, description="By tool. These are scored too, but not applied.")


@router.get("/agent/tools/-/all", responses=ok(list[types.ToolLine], "Disabled ones too."))
async def list_every_tool(reach: TheReach, who: Reader) -> Json:
    """Every tool, with its version and state."""
    return Json(await reach.registry.all(principal=who))


@router.get("/agent/tools/-/find", responses=ok(dict[str, Any], "`intent`, `parts`, `tools` and `method`."))
async def find_tools(
    reach: TheReach, who: Reader, request: str, k: Annotated[int, Query(ge=1, le=100)] = 5
) -> Json:
    """The tools that routing offers you for a request, with their scores."""
    return Json(await reach.registry.find(request, k, principal=who))


@router.get("/agent/tools/-/lint", responses=ok(list[types.Finding], "Each with its fix."))
async def lint_tools(reach: TheReach, who: Reader) -> Json:
    """What makes tools hard for a model to choose or call."""
    return Json(await reach.registry.lint(principal=who))


@router.get(
    "/agent/tools/-/stats", responses=ok(types.Stats, "Of your own tasks, or for an auditor, of all.")
)
async def tool_stats(
    reach: TheReach, who: Reader, days: Annotated[int | None, Query(ge=1, le=10_000)] = None
) -> Json:
    """Calls, errors, latency, tools never used and likely wrong picks."""
    return Json(await reach.registry.stats(days=days, principal=who))


@router.get("/agent/tools/-/map", responses=ok(types.ToolMap, "As data, as text and as Mermaid."))
async def map_tools(reach: TheReach, who: Reader) -> Json:
    """Which tools require or fall back to which."""
    return Json(await reach.registry.map(principal=who))


@router.get("/agent/tools/-/changes", responses=ok(list[types.Change], "Newest first."))
async def list_tool_changes(
    reach: TheReach, who: Reader, tool: str | None = None, limit: Limit = 100
) -> Json:
    """Who changed what."""
    return Json(await reach.registry.changes(tool, limit=limit, principal=who))


@router.post("/agent/tools/-/eval", responses=ok(Scores, "Recall and nDCG, with the misses."))
async def evaluate_routing(body: Labels, reach: TheReach, who: Reader) -> Json:
    """Score routing on labelled requests. Nothing is changed."""
    requests = [types.labelled(row, f"requests[{at}]") for at, row in enumerate(body.requests)]
    return Json(
        await reach.registry.evaluate(requests, k=body.k, descriptions=body.descriptions, principal=who)
    )


@router.post("/agent/tools/-/corrections", responses=ok(dict[str, list[str]], "The `tools` that were named."))
async def correct_routing(body: Correction, reach: TheReach, who: Runner, request: Request) -> Json:
    """Teach routing which tools a request should find."""
    if body.request is not None:
        require_scope(caller_of(request), "admin")
    await reach.registry.correct(body.tools, request=body.request, task_id=body.task_id, by=who)
    return Json({"tools": body.tools})


@router.get("/agent/tools/-/corrections", responses=ok(list[KeptCorrection], "Newest first."))
async def list_corrections(reach: TheReach, who: Reader) -> Json:
    """Your own corrections, or for an auditor, all."""
    return Json(await reach.registry.corrections(principal=who))


@router.delete(
    "/agent/tools/-/corrections/{correction_id}", responses=ok(KeptCorrection, "What was removed.")
)
async def remove_correction(correction_id: str, reach: TheReach, who: Runner) -> Json:
    """Remove a correction of your own, or as an admin, anyone's."""
    return Json(await reach.registry.uncorrect(correction_id, by=who))


@router.post("/agent/tools", responses=_CHANGED)
async def register_tool(definition: dict[str, Any], reach: TheReach, who: Admin) -> Json:
    """Register an HTTP tool, or a new version of one. docs/reference/registry.md lists the keys."""
    return Json(await reach.registry.register(definition, by=who))


@router.get(_TOOL, responses=ok(types.ToolView, "With each of its versions."))
async def show_tool(name: str, reach: TheReach, who: Reader) -> Json:
    """A tool's contracts and state."""
    return Json(await reach.registry.show(name, principal=who))


@router.delete(_TOOL, responses=ok(dict[str, str], "The name, as `deleted`."))
async def delete_tool(name: str, reach: TheReach, who: Admin, seen: str | None = None) -> Json:
    """Delete a registered tool, with all its versions."""
    await reach.registry.delete(name, seen=seen, by=who)
    return Json({"deleted": name})


@router.post(f"{_TOOL}/try", responses=ok(dict[str, Any], "The task, once it has ended or waits."))
async def try_tool(name: str, body: Trial, reach: TheReach, who: Runner, request: Request) -> Json:
    """Call a tool after those that it requires. A `version` takes the admin scope."""
    if body.version:
        require_scope(caller_of(request), "admin")
    task = await reach.registry.try_call(name, **body.model_dump(), by=who)
    return Json(task.to_json())


@router.post(f"{_TOOL}/describe", responses=_CHANGED)
async def describe_tool(name: str, body: Description, reach: TheReach, who: Admin) -> Json:
    """Edit a description, which makes a version."""
    return Json(await reach.registry.describe(name, **body.model_dump(), by=who))


@router.post(f"{_TOOL}/enable", responses=_CHANGED)
async def enable_tool(name: str, reach: TheReach, who: Admin) -> Json:
    """Switch a disabled tool on again."""
    return Json(await reach.registry.enable(name, by=who))


@router.post(f"{_TOOL}/disable", responses=_CHANGED)
async def disable_tool(name: str, reach: TheReach, who: Admin) -> Json:
    """Switch a tool off, also for the tasks under way and the approvals that wait."""
    return Json(await reach.registry.disable(name, by=who))


@router.post(f"{_TOOL}/release", responses=_CHANGED)
async def release_tool(name: str, body: Release, reach: TheReach, who: Admin) -> Json:
    """Give a version a share of the new tasks."""
    return Json(await reach.registry.release(name, **body.model_dump(), by=who))


@router.post(f"{_TOOL}/promote", responses=_CHANGED)
async def promote_tool(name: str, reach: TheReach, who: Admin, body: Promotion | None = None) -> Json:
    """Make a version the stable one."""
    return Json(await reach.registry.promote(name, **(body.model_dump() if body else {}), by=who))


@router.post(f"{_TOOL}/rollback", responses=_CHANGED)
async def roll_tool_back(name: str, reach: TheReach, who: Admin, body: Rollback | None = None) -> Json:
    """Go back to a version. By default, end the release, or else undo the last promotion."""
    return Json(await reach.registry.rollback(name, **(body.model_dump() if body else {}), by=who))
