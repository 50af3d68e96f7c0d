"""Finding tasks, following one, and cancelling or undoing it."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from typing import Any, cast

from sse_starlette import EventSourceResponse
from starlette.responses import Response

from agentreach.core import codec
from agentreach.core.errors import ReachError
from agentreach.core.progress import Progress
from agentreach.core.state import TaskState
from agentreach.core.views import calls_in_order, task_view
from agentreach.policy import access
from agentreach.server.console.pages.inbox import CARDS_ON_A_PAGE, card_of
from agentreach.server.console.request import ROWS_ON_A_PAGE, PageRequest, Pages
from agentreach.server.console.sessions import Sessions
from agentreach.server.console.timeline import Timeline
from agentreach.server.responses import Refusal
from agentreach.store import journal
from agentreach.store.listing import task_lines

pages = Pages()

_STEPS_ON_A_PAGE = 200
_MAX_SEARCH_CHARACTERS = 200


async def progress_of(visit: PageRequest, state: TaskState) -> dict[str, Any]:
    """What the templates need to show how a task stands."""
    store = visit.reach.runtime.store
    tree = await store.with_descendants(state)
    journals = await store.db.read(lambda tx: {task.id: journal.read(tx, task.id) for task in tree})
    task, by_id, calls = task_view(*tree), {it.id: it for it in tree}, list(calls_in_order(tree))
    return {
        "state": state,
        "task": task,
        "timeline": Timeline(tree, journals),
        "cards": [card_of(visit, by_id[wait.task_id], wait) for wait in task.waits[:CARDS_ON_A_PAGE]],
        "files": [(owner, call) for owner, call in calls if call.stored and call.stored.kind == "file"],
        "by_handle": {call.handle: (owner, call) for owner, call in calls if call.handle},
        "has_written": any(call.writes and (call.succeeded or call.in_doubt) for _, call in calls),
        "version": sum(task.seq for task in tree),
    }


@pages.get("/tasks")
async def list_tasks(visit: PageRequest) -> Response:
    own, asked_by = access.only_own(visit.who), visit.given("by") or None
    filters: dict[str, Any] = {name: visit.given(name) or None for name in ("status", "origin", "tool")}
    filters |= {"text": visit.given("q")[:_MAX_SEARCH_CHARACTERS], "before": visit.number("before") or None}
    lines = await visit.scan(
        lambda tx: task_lines(tx, visit.app, principal=own or asked_by, limit=ROWS_ON_A_PAGE + 1, **filters)
    )
    shown = lines[:ROWS_ON_A_PAGE]
    more = visit.url_with(before=shown[-1].number) if len(lines) > len(shown) else None
    return await visit.render(
        "tasks.html", lines=shown, more=more, filtered=asked_by or any(filters.values())
    )


@pages.get("/tasks/{task_id}")
async def show_task(visit: PageRequest) -> Response:
    progress = await progress_of(visit, await visit.task())
    return await visit.render("task.html", first=visit.number("offset"), most=_STEPS_ON_A_PAGE, **progress)


@pages.get("/tasks/{task_id}/events")
async def follow_task(visit: PageRequest) -> Response:
    """The reply's text as it is written, and a nudge at each other event, until the task ends or waits."""
    state, after = await visit.task(), visit.number("after")
    events = visit.reach.events(state.id, after=after, until_waiting=True, principal=visit.who)

    async def frames() -> AsyncIterator[dict[str, str]]:
        with suppress(Refusal, ReachError):  # the page learns why when it loads itself again
            async with aclosing(cast(AsyncGenerator[Progress], events)):
                async for progress in events:
                    if not await Sessions(visit.service).find(visit.cookie("session")):
                        return
                    text = progress.data["text"] if progress.type == "text" else None
                    yield {"data": codec.to_text({"text": text})}

    return EventSourceResponse(frames(), send_timeout=60)


@pages.post("/tasks/{task_id}/cancel", "run", show_task)
async def cancel_task(visit: PageRequest) -> Response:
    task = await visit.reach.cancel(visit.given("task_id"), principal=visit.who)
    return visit.go_on(f"/tasks/{task.id}")


@pages.post("/tasks/{task_id}/undo", "run", show_task)
async def undo_task(visit: PageRequest) -> Response:
    undo = await visit.reach.undo(visit.given("task_id"), principal=visit.who)
    if undo.task and not undo.left:
        return visit.redirect(f"/tasks/{undo.task.id}")
    return await visit.render("undo.html", undo=undo)


@pages.post("/tasks/{task_id}/correct", "run", show_task)
async def correct_task(visit: PageRequest) -> Response:
    task_id = visit.given("task_id")
    await visit.reach.registry.correct(visit.given("tool"), task_id=task_id, by=visit.who)
    return visit.redirect(f"/tasks/{task_id}", done="corrected")
