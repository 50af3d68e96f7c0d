"""Starting tasks, looking at them, stopping them and undoing them."""

from typing import Annotated, Literal

from fastapi import Request
from msgspec import Meta

from agentreach import api
from agentreach.api.types import Accepted, TaskLine
from agentreach.core.events import Status
from agentreach.core.principal import Principal
from agentreach.reach import Reach
from agentreach.server import shapes
from agentreach.server.bodies import TAKES_KEY, Cursor, Limit, NewTask, UndoOptions
from agentreach.server.dependencies import Reader, Runner, TheReach, json_router, service_of
from agentreach.server.paging import page, place_of
from agentreach.server.responses import Json
from agentreach.server.shapes import ok

router = json_router("Tasks")

STORED = ok(shapes.Acknowledgement, "The task is stored, and survives a crash from here on.")
_Number = Annotated[int, Meta(ge=0, lt=2**53)]


async def acknowledge(reach: Reach, accepted: Accepted, who: Principal) -> Json:
    status: Status = "running"
    if not accepted.is_new:
        status = (await api.tasks.load(reach, accepted.task_id, who)).status
    return Json(shapes.Acknowledgement(accepted.task_id, status))


@router.post("/agent/reach", responses=STORED, openapi_extra=TAKES_KEY)
async def submit_task(body: NewTask, request: Request, who: Runner) -> Json:
    """Store a task for the model. It runs in the background."""
    reach = service_of(request).reach
    return await acknowledge(reach, await api.tasks.accept(reach, body.task, body.options(request, who)), who)


@router.get("/agent/tasks", responses=ok(shapes.Page[TaskLine], "Newest first."))
async def list_tasks(
    reach: TheReach,
    who: Reader,
    status: Status | None = None,
    with_failed_call: bool = False,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Json:
    """Your tasks, or everyone's for an auditor."""
    found = await reach.tasks(
        status=status,
        with_failed_call=with_failed_call,
        before=place_of(cursor, _Number),
        limit=limit + 1,
        principal=who,
    )
    return page(found, limit, lambda line: line.number)


@router.get("/agent/task/{task_id}", responses=ok(shapes.Task, "The task as it is now."))
async def get_task(task_id: str, reach: TheReach, who: Reader, language: Literal["en", "zh"] = "en") -> Json:
    """`language` is that of the receipt's lines."""
    return Json((await reach.get(task_id, principal=who)).to_json(language))


@router.post("/agent/task/{task_id}/cancel", responses=ok(shapes.Task, "The task, once it has stopped."))
async def cancel_task(task_id: str, reach: TheReach, who: Runner) -> Json:
    """A write in flight gets 2 s to finish. A task that has ended stays as it is."""
    return Json((await reach.cancel(task_id, principal=who)).to_json())


@router.post("/agent/task/{task_id}/undo", responses=ok(shapes.Undo, "The undoing task, and what it leaves."))
async def undo_task(task_id: str, reach: TheReach, who: Runner, body: UndoOptions | None = None) -> Json:
    """Run the `undo` hooks of the task's writes, last first, as a new task."""
    undo = await reach.undo(task_id, dry_run=bool(body and body.dry_run), principal=who)
    return Json({"task": undo.task and undo.task.to_json(), "left": undo.left})


@router.get("/agent/task/{task_id}/webhook", responses=ok(shapes.WebhookState, "How its delivery stands."))
async def get_webhook(task_id: str, reach: TheReach, who: Reader) -> Json:
    delivery = await api.tasks.webhook_delivery(reach, task_id, who)
    return Json(shapes.WebhookState(delivery.status, delivery.attempts, delivery.last_error))
