"""Starting tasks, looking at them, stopping them and undoing them."""

from typing import Annotated, Literal

from fastapi import APIRouter, Request
from msgspec import Meta

from agentreach import api
from agentreach.api.types import Accepted, TaskLine
from agentreach.core.events import Status
from agentreach.core.principal import Principal
from agentreach.i18n import phrase
from agentreach.reach import Reach
from agentreach.server import shapes
from agentreach.server.auth import bearer_token
from agentreach.server.bodies import TAKES_KEY, Cursor, Limit, NewTask, NewTaskForm, UndoOptions
from agentreach.server.dependencies import Reader, Runner, TheReach, json_router, service_of
from agentreach.server.guard import UPLOAD_PATH
from agentreach.server.paging import page, place_of
from agentreach.server.responses import Json, Refusal
from agentreach.server.shapes import ok
from agentreach.server.uploads import has_files, received_form

router = json_router("Tasks")
form_router = APIRouter(tags=["Tasks"], default_response_class=Json)

MAX_FIELD_BYTES = 1024**2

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


@form_router.post(UPLOAD_PATH, responses=STORED, openapi_extra=TAKES_KEY | NewTaskForm.described())
async def submit_task_with_files(request: Request, who: Runner) -> Json:
    """As `POST /agent/reach`, from a form with files. Each file becomes a handle."""
    if not has_files(request.headers):
        raise Refusal(415, "not_a_form", phrase("upload.not_a_form"))
    reach = service_of(request).reach
    if token := bearer_token(request.headers):  # a file may hold it
        reach.scrubber.learn(token, rotating=True)
    async with received_form(request, MAX_FIELD_BYTES) as form:
        body = NewTaskForm.of(form.fields)
        options = body.options(request, who) | {"files": form.files}
        return await acknowledge(reach, await api.tasks.accept(reach, body.task, options), who)


@router.get("/agent/tasks", responses=ok(shapes.Page[TaskLine], "Newest first."))
async def list_tasks(
    reach: TheReach,
    who: Reader,
    status: Status | None = None,
    with_failed_call: bool = False,
    search: str | None = None,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Json:
    """Your tasks, or everyone's for an auditor. `search` takes words of the request."""
    found = await reach.tasks(
        status=status,
        text=search,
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
