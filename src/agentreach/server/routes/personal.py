"""What each principal keeps for itself: sequences and memory. No role opens another's."""

from typing import Any

from fastapi import Request, Response
from msgspec.structs import asdict

from agentreach import api
from agentreach.api.types import SavedSequence
from agentreach.core.views import moment
from agentreach.server import shapes
from agentreach.server.bodies import TAKES_KEY, Cursor, Limit, NewSequence, SequenceRun, SequenceToSave
from agentreach.server.dependencies import Reader, Runner, TheReach, json_router
from agentreach.server.paging import page_by_name
from agentreach.server.responses import Json
from agentreach.server.routes.tasks import STORED, acknowledge
from agentreach.server.shapes import ok

router = json_router("Sequences and memory")


@router.post("/agent/sequence", responses=STORED, openapi_extra=TAKES_KEY)
async def submit_sequence(body: NewSequence, request: Request, reach: TheReach, who: Runner) -> Json:
    """Store a list of calls that run in order, with no model. `$REF_TO_PREV` is the result before."""
    steps = [dict(step) for step in body.steps]
    accepted = await api.sequences.accept(reach, steps, {}, body.options(request, who))
    return await acknowledge(reach, accepted, who)


@router.post("/agent/sequences", responses=ok(shapes.SavedSequence, "The saved sequence."))
async def save_sequence(body: SequenceToSave, reach: TheReach, who: Runner) -> Json:
    """Keep the calls of a task that succeeded, to run them again."""
    return Json(_shown(await reach.save_sequence(body.task_id, body.name, body.parameters, principal=who)))


@router.get("/agent/sequences", responses=ok(shapes.Page[shapes.SavedSequence], "By name."))
async def list_sequences(reach: TheReach, who: Reader, cursor: Cursor = None, limit: Limit = 100) -> Json:
    return page_by_name(await reach.sequences(principal=who), cursor, limit, _shown)


@router.post("/agent/sequences/{name:path}/run", responses=STORED, openapi_extra=TAKES_KEY)
async def run_sequence(
    name: str, request: Request, reach: TheReach, who: Runner, body: SequenceRun | None = None
) -> Json:
    body = body or SequenceRun.model_validate({})
    accepted = await api.sequences.accept(reach, name, body.parameters, body.options(request, who))
    return await acknowledge(reach, accepted, who)


@router.delete("/agent/sequences/{name:path}", status_code=204, response_class=Response)
async def delete_sequence(name: str, reach: TheReach, who: Runner) -> None:
    await reach.delete_sequence(name, principal=who)


@router.get("/agent/memory", responses=ok(shapes.Page[shapes.Memory], "All of it, oldest first."))
async def list_memory(reach: TheReach, who: Reader) -> Json:
    """What the agent remembers of you."""
    kept = await reach.memory.list(who.id)
    return Json(
        shapes.Page([shapes.Memory(memory.id, memory.text, moment(memory.created_at)) for memory in kept])
    )


@router.delete("/agent/memory", responses=ok(shapes.Erased, "How many went."))
async def erase_all_memory(reach: TheReach, who: Runner) -> Json:
    return Json(shapes.Erased(await reach.memory.erase(who.id)))


@router.delete("/agent/memory/{memory_id}", responses=ok(shapes.Erased, "How many went."))
async def erase_memory(memory_id: str, reach: TheReach, who: Runner) -> Json:
    return Json(shapes.Erased(await reach.memory.erase(who.id, memory_id)))


def _shown(saved: SavedSequence) -> dict[str, Any]:
    return asdict(saved) | {"saved_at": moment(saved.saved_at)}
