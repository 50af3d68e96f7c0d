"""Finding and following a task, and cancelling or undoing it."""

from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from itertools import dropwhile
from typing import Any

from sse_starlette import EventSourceResponse
from starlette.responses import Response

from agentreach import api
from agentreach.api import sources
from agentreach.api.inbox import cards_of
from agentreach.core import codec
from agentreach.core.errors import ReachError
from agentreach.core.events import CallFinished, CancelRequested
from agentreach.core.labels import Names
from agentreach.core.receipts import ReceiptEntry
from agentreach.core.state import TaskState
from agentreach.core.task_tree import TaskTree
from agentreach.core.views import calls_in_order, canceller, receipt_entry, task_view
from agentreach.core.waits import batches
from agentreach.i18n import joined, phrase
from agentreach.server.console.pages.audit import filter_choices
from agentreach.server.console.pages.inbox import CARDS_ON_A_PAGE
from agentreach.server.console.request import ROWS_ON_A_PAGE, PageRequest, Pages
from agentreach.server.console.sessions import Sessions
from agentreach.server.console.timeline import Timeline
from agentreach.server.responses import Refusal

pages = Pages()

_LATE_SECONDS = 3600  # for this long after its task has ended, a page looks out for a write's result
_STEPS_ON_A_PAGE = 200
_LEFT_NAMED = 10  # of the writes that an undo leaves


async def progress_of(page: PageRequest, state: TaskState) -> dict[str, Any]:
    """What the templates need to show how a task stands."""
    tree = await api.tasks.tree(page.reach, state)
    await api.tasks.check_cleared(page.reach, state, page.who)  # its children were read later
    undone = await api.tasks.undone_in(page.reach, tree)
    task = task_view(*tree, undone=undone)
    by_id = {it.id: it for it in tree}
    calls = list(calls_in_order(tree))
    open_cards = [(by_id[it[0].task_id], it) for it in batches(task.waits)[:CARDS_ON_A_PAGE]]
    # The page's script keeps the cards that it has, so its polling need not take their previews again.
    is_polled = page.request.headers.get("sec-fetch-dest") == "empty"
    undo = await api.tasks.outlook_for_undo(page.reach, tree)
    traced = await sources.traced(page.reach, tree)
    is_late = any(call.in_doubt for _, call in calls) and page.now < state.updated_at + _LATE_SECONDS
    return {
        "state": state,
        "task": task,
        "timeline": Timeline(tree, undone),
        "cards": await cards_of(page.reach, open_cards, page.who, fresh=not is_polled),
        "files": [(owner, call) for owner, call in calls if call.stored and call.stored.kind == "file"],
        "uploads": [(state, it) for it in state.uploads],
        "sources": [(it, [_address(page, place) for place in it.places]) for it in traced],
        "figures": {it.text: url for it in traced if it.is_copied and (url := _best_address(page, it))},
        "undo": undo,
        "too_late": _too_late(tree),
        "may_change": state.is_open or is_late or any(it.is_open for it in undo.undos),
        "version": sum(task.seq for task in (*tree, *undo.undos)),
    }


def _address(page: PageRequest, place: sources.Place) -> str:
    """Empty for a place that has no page, such as the request."""
    if place.call is None:
        return ""
    if place.call.id.startswith("$"):  # an attached file
        return page.url(f"/tasks/{place.task_id}/results/{place.label[1:]}")
    row = None if place.row is None else str(place.row)
    return page.url(f"/tasks/{place.task_id}/calls/{place.call.id}", row=row)


def _best_address(page: PageRequest, source: sources.TracedSource) -> str:
    rows_first = sorted(source.places, key=lambda it: it.row is None)
    return next(filter(None, (_address(page, it) for it in rows_first)), "")


def _too_late(tree: TaskTree) -> list[ReceiptEntry]:
    """The writes that were under way when the task was cancelled, and did happen or may have."""
    found = []
    for task in tree:
        later = dropwhile(lambda event: not isinstance(event, CancelRequested), task.events)
        ended = (
            task.calls[it] for it in dict.fromkeys(it.call_id for it in later if isinstance(it, CallFinished))
        )
        found += [receipt_entry(task, it) for it in ended if it.writes and (it.succeeded or it.in_doubt)]
    return found


@pages.get("/tasks")
async def list_tasks(page: PageRequest) -> Response:
    names = {"status": "status", "channel": "origin", "tool": "tool", "asked_by": "by", "text": "q"}
    filters: dict[str, Any] = {name: page.given(field) or None for name, field in names.items()}
    filters |= {"since": page.day("since"), "before": page.number("before") or None}
    filtered = any(filters.values())
    # Those three pick out single calls of a conversation.
    filters["by_conversation"] = not (filters["status"] or filters["tool"] or filters["text"])
    filters["plain_only"] = filters["status"] == "success"
    if filters["status"] == "failed_call":
        filters |= {"status": None, "with_failed_call": True}
    lines = await page.reach.tasks(principal=page.who, limit=ROWS_ON_A_PAGE + 1, **filters)
    shown = lines[:ROWS_ON_A_PAGE]
    payer = filters["asked_by"]
    costs = await page.reach.costs(since=filters["since"], principal=page.who) if payer else {}
    return await page.render(
        "tasks.html",
        lines=shown,
        more=page.url_with(before=shown[-1].number) if len(lines) > len(shown) else None,
        filtered=filtered,
        payer=payer,
        cost=costs.get(payer),
        **await filter_choices(page),
    )


@pages.get("/tasks/{task_id}")
async def show_task(page: PageRequest) -> Response:
    progress = await progress_of(page, await page.task())
    return await page.render("task.html", first=page.number("offset"), most=_STEPS_ON_A_PAGE, **progress)


@pages.get("/tasks/{task_id}/events")
async def follow_task(page: PageRequest) -> Response:
    """The reply's text as it is written, and a nudge at each other event, until the task ends or waits."""
    events = api.tasks.watch(
        page.reach, await page.task(), page.who, page.number("after"), until=lambda _: True
    )

    async def frames() -> AsyncIterator[dict[str, str]]:
        with suppress(Refusal, ReachError):  # the page learns why when it loads itself again
            async with aclosing(events):
                async for progress in events:
                    if not await Sessions(page.service).current(page.request.scope, page.cookie("session")):
                        return
                    text = progress.data["text"] if progress.type == "text" else None
                    yield {"data": codec.to_text({"text": text})}

    return EventSourceResponse(frames(), send_timeout=60)


@pages.post("/tasks/{task_id}/cancel", "run", show_task)
async def cancel_task(page: PageRequest) -> Response:
    earlier = canceller(
        await api.tasks.load_to_control(page.reach, page.given("task_id"), page.who, "cancel")
    )
    task = await page.reach.cancel(page.given("task_id"), principal=page.who)
    if task.status != "cancelled":
        page.did_nothing(phrase("did.cancel_too_late"))
    elif earlier:
        page.did_nothing(phrase("did.cancel_again", who=earlier))
    else:
        page.did(phrase("did.cancel"))
    return page.go_on(f"/tasks/{task.id}")


@pages.post("/tasks/{task_id}/undo", "run", show_task)
async def undo_task(page: PageRequest) -> Response:
    task_id = page.given("task_id")
    earlier = await api.tasks.outlook_for_undo(
        page.reach, await api.tasks.tree(page.reach, await page.task())
    )
    undo = await page.reach.undo(task_id, principal=page.who)
    left = [
        phrase("did.undo_left", action=Names(it.tool, None, page.language).action, reason=it.reason)
        for it in undo.left[:_LEFT_NAMED]
    ]
    if undo.task is None:
        page.did_nothing(joined([phrase("did.undo_nothing"), *left]))
    elif undo.task.id in (it.id for it in earlier.undos):
        page.did_nothing(phrase("did.undo_again"))
    else:
        page.did(joined([phrase("did.undo"), *left]))
    return page.redirect(f"/tasks/{undo.task.id if undo.task else task_id}")


@pages.post("/tasks/{task_id}/correct", "run", show_task)
async def correct_task(page: PageRequest) -> Response:
    task_id = page.given("task_id")
    await page.reach.registry.correct(page.given("tool"), task_id=task_id, by=page.who)
    page.did(phrase("did.correct", tool=page.given("tool")))
    return page.redirect(f"/tasks/{task_id}")
