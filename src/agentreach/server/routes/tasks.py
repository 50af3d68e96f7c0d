"""Starting tasks, looking at them, stopping them and undoing them."""

from typing import Annotated

from fastapi import Request
from msgspec import Meta

from agentreach.core.errors import NotFound
from agentreach.core.events import Status
from agentreach.dispatch.intake import Accepted
from agentreach.server import shapes
from agentreach.server.bodies import TAKES_KEY, Cursor, Limit, NewTask, UndoOptions
from agentreach.server.dependencies import Reader, Runner, TheReach, json_router, service_of
from agentreach.server.paging import page, place_of
from agentreach.server.responses import Json
from agentreach.server.service import Service
from agentreach.server.shapes import ok
from agentreach.store.listing import TaskLine

router = json_router("Tasks")

STORED = ok(shapes.Acknowledgement, "The task is stored, and survives a crash from here on.")
_Number = Annotated[int, Meta(ge=0, lt=2**53)]


async def acknowledge(service: Service, accepted: Accepted) -> Json:
    status: Status = "running"
    if not accepted.is_new:
        status = (await service.reach.get(accepted.task_id)).status
    return Json(shapes.Acknowledgement(accepted.task_id, status))


@router.post("/agent/reach", responses=STORED, openapi_extra=TAKES_KEY)
async def submit_task(body: NewTask, request: Request, who: Runner) -> Json:
    """Store a task for the model. It runs in the background."""
    service = service_of(request)
    accepted = await service.reach.runtime.intake.request(body.task, who, body.options(request))
    return await acknowledge(service, accepted)


@router.get("/agent/tasks", responses=ok(shapes.Page[TaskLine], "Newest first."))
async def list_tasks(
    reach: TheReach, who: Reader, status: Status | None = None, cursor: Cursor = None, limit: Limit = 100
) -> Json:
    """Your tasks, or everyone's for an auditor."""
    found = await reach.tasks(status=status, before=place_of(cursor, _Number), limit=limit + 1, principal=who)
    return page(found, limit, lambda line: line.number)


@router.get("/agent/task/{task_id}", responses=ok(shapes.Task, "The task as it is now."))
async def get_task(task_id: str, reach: TheReach, who: Reader) -> Json:
    return Json((await reach.get(task_id, principal=who)).to_json())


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
async def get_webhook(task_id: str, request: Request, who: Reader) -> Json:
    service = service_of(request)
    await service.reach.get(task_id, principal=who)
    if (delivery := await service.reach.runtime.webhooks.delivery(task_id)) is None:
        raise NotFound(f"Task {task_id} has no webhook. Give `webhook` when you submit a task.")
    return Json(shapes.WebhookState(delivery.status, delivery.attempts, delivery.last_error))
