"""A task's progress as server-sent events."""

from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from typing import Annotated

from fastapi import Header, Request, Response
from msgspec.structs import replace
from sse_starlette import EventSourceResponse

from agentreach import api
from agentreach.core import codec
from agentreach.core.errors import ReachError
from agentreach.core.principal import Principal
from agentreach.core.progress import Progress
from agentreach.core.state import TaskState
from agentreach.server.auth import bearer_token
from agentreach.server.dependencies import Reader, json_router, service_of
from agentreach.server.responses import Refusal
from agentreach.server.service import Service

router = json_router("Tasks")

KEEP_ALIVE_SECONDS = 15.0
_STALLED_SECONDS = 60  # a listener that reads nothing for this long is dropped, and can resume


@router.get(
    "/agent/task/{task_id}/events",
    response_class=EventSourceResponse,
    responses={
        200: {"description": "Each event's data is JSON with `id`, `type`, `at` and `data`."},
        204: {"description": "The task has ended, and you have had its last event."},
    },
)
async def follow_task(
    task_id: str, request: Request, who: Reader, last_event_id: Annotated[int, Header(ge=0)] = 0
) -> Response:
    """Events from the start, or after `Last-Event-ID`, until the task ends."""
    service = service_of(request)
    task = await api.tasks.load(service.reach, task_id, who)
    if not task.is_open and last_event_id >= task.seq:
        return Response(status_code=204)  # the one answer that stops an EventSource from reconnecting
    frames = _frames(service, task, who, last_event_id, bearer_token(request.headers))
    return EventSourceResponse(frames, ping=KEEP_ALIVE_SECONDS, sep="\n", send_timeout=_STALLED_SECONDS)


async def _frames(
    service: Service, task: TaskState, who: Principal, after: int, token: str
) -> AsyncIterator[bytes]:
    may_hold_text = after > 0
    with suppress(Refusal, ReachError):  # the listener learns why when it reconnects
        async with aclosing(api.tasks.watch(service.reach, task, who, after)) as following:
            async for progress in following:
                await service.authenticator.caller(token)  # a stream must not outlive its token
                if may_hold_text and progress.type == "text":  # text has no ids, and starts again
                    may_hold_text = False
                    yield _frame(replace(progress, type="text_reset", data={}))
                yield _frame(progress)


def _frame(progress: Progress) -> bytes:
    place = "" if progress.id is None else f"id: {progress.id}\n"
    return f"{place}event: {progress.type}\ndata: {codec.to_text(progress)}\n\n".encode()
