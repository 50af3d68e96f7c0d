"""Events, schedules, and the list of triggers."""

from datetime import datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from agentreach.api.types import MAX_PREVIEWED, Emitted, Needs, Schedule, Trigger, from_request
from agentreach.server import shapes
from agentreach.server.auth import caller_of
from agentreach.server.bodies import Body, Cursor, Limit
from agentreach.server.dependencies import Reader, Runner, TheReach, json_router
from agentreach.server.paging import page_by_name
from agentreach.server.responses import Json
from agentreach.server.shapes import ok

router = json_router("Triggers")
# Apart, since an event's Content-Type says what its body is.
events_router = APIRouter(tags=["Triggers"], default_response_class=Json)

_EVENT = {
    "type": "object",
    "required": ["type", "source", "id"],
    "properties": {name: {"type": "string"} for name in ("type", "source", "id", "subject")} | {"data": {}},
}
_EVENT_FORMS = {
    "application/cloudevents+json": {"schema": _EVENT},
    "application/cloudevents-batch+json": {"schema": {"type": "array", "items": _EVENT}},
}

Cron = Annotated[str | None, Field(description="Such as `0 9 * * 1-5`.")]
At = Annotated[str | None, Field(description="One time, such as `2030-03-01T09:00`.")]
Zone = Annotated[str, Field(description="Such as `Asia/Shanghai`. The default is the server's.")]


class NewSchedule(Body):
    name: str
    cron: Cron = None
    at: At = None
    timezone: Zone = ""
    task: str | None = None
    agent: str | None = None
    sequence: str | None = Field(None, description="In place of `task`: one of your saved sequences.")
    parameters: dict[str, Any] = Field(default_factory=dict)
    missed: Literal["run_once", "skip"] = "run_once"
    overlap: Literal["wait", "allow"] = "wait"
    writes: dict[str, dict[str, Any]] | None = Field(None, description="Each tool, with its fixed arguments.")
    until: str | None = Field(
        None, description="When its grants end. The default is 90 days after its first run."
    )


class GrantedSchedule(NewSchedule):
    grant: bool | None = Field(None, description="Make the grants that it needs. `writes` implies it.")


@events_router.post(
    "/agent/events",
    responses=ok(Emitted | list[Emitted], "Stored. A batch gets a list."),
    openapi_extra={"requestBody": {"required": True, "content": _EVENT_FORMS}},
)
async def emit_events(request: Request, reach: TheReach, who: Runner) -> Json:
    """A CloudEvent, in structured or binary form, or a batch. It takes the role `emitter`."""
    given = from_request(request.headers, await request.body())
    if isinstance(given, list):
        return Json(await reach.emit_all(given, principal=who))
    return Json(await reach.emit(given, principal=who))


@router.get("/agent/triggers", responses=ok(shapes.Page[Trigger], "By name."))
async def list_triggers(reach: TheReach, who: Reader, cursor: Cursor = None, limit: Limit = 100) -> Json:
    """Those that run as you. The role `auditor` sees all."""
    return page_by_name(await reach.triggers(principal=who), cursor, limit)


@router.post("/agent/schedules", responses=ok(Schedule, "The schedule, with its next runs."))
async def create_schedule(body: GrantedSchedule, request: Request, reach: TheReach, who: Runner) -> Json:
    """Its tasks run as you. They are `automatic`, so their writes need an approver or a grant.

    A lone operator grants at once. For anyone else, `approval` names a wait for an approver.
    """
    may_approve = "settle" in caller_of(request).scopes
    return Json(await reach.schedules.create(principal=who, may_approve=may_approve, **body.model_dump()))


@router.post("/agent/schedules/needs", responses=ok(Needs, "Its next runs, and the grants."))
async def schedule_needs(body: NewSchedule, reach: TheReach, who: Runner) -> Json:
    """The grants that such a schedule would need. Nothing is stored."""
    return Json(await reach.schedules.needs(principal=who, **body.model_dump()))


@router.get("/agent/schedules", responses=ok(shapes.Page[Schedule], "By name."))
async def list_schedules(reach: TheReach, who: Reader, cursor: Cursor = None, limit: Limit = 100) -> Json:
    """Yours, with their next runs. The role `auditor` sees all."""
    return page_by_name(await reach.schedules.list(principal=who), cursor, limit)


@router.get("/agent/schedules/preview", responses=ok(shapes.Page[datetime], "In the time zone."))
async def preview_schedule(
    reach: TheReach,
    _: Reader,
    cron: Cron = None,
    at: At = None,
    timezone: Zone = "",
    count: Annotated[int, Query(ge=1, le=MAX_PREVIEWED)] = 5,
) -> Json:
    """When such a schedule would run next. Nothing is stored."""
    return Json(shapes.Page(reach.schedules.preview(count, cron=cron, at=at, timezone=timezone)))


@router.delete("/agent/schedules/{name:path}", status_code=204, response_class=Response)
async def delete_schedule(name: str, reach: TheReach, who: Runner) -> None:
    await reach.schedules.delete(name, principal=who)
