"""A person's conversations: the list, all the turns of one, and the next request."""

import re
from contextlib import suppress
from typing import Any

from starlette.responses import Response

from agentreach import api
from agentreach.api.types import MAX_FILES, MAX_UPLOAD_BYTES
from agentreach.core.errors import NotFound, ReachError
from agentreach.core.events import WaitOpened
from agentreach.core.state import TaskState
from agentreach.core.stored_json import Damaged
from agentreach.i18n import phrase
from agentreach.server.console.pages.tasks import progress_of
from agentreach.server.console.request import PageRequest, Pages
from agentreach.text.waits import value_given

pages = Pages()

CONVERSATIONS_ON_A_PAGE = 20
TURNS_ON_A_PAGE = 30


@pages.get("/")
@pages.get("/ask")
async def ask_form(page: PageRequest) -> Response:
    if not page.can("run"):
        return page.redirect("/inbox")
    lines, more = await api.conversations.latest(
        page.reach, page.who, before=page.number("before") or None, limit=CONVERSATIONS_ON_A_PAGE
    )
    return await _render(page, "ask.html", lines=lines, more=more and page.url("/ask", before=more))


@pages.get("/ask/{task_id}")
async def conversation(page: PageRequest) -> Response:
    """A page of turns that holds the task. The page's script asks only for those from `live` on."""
    state = await page.task()
    found = await api.conversations.around(page.reach, state)
    if found is None:
        return page.redirect(f"/tasks/{state.id}")
    every = found.turns
    end = len(every) - (len(every) - 1 - every.index(state.id)) // TURNS_ON_A_PAGE * TURNS_ON_A_PAGE
    start = max(0, end - TURNS_ON_A_PAGE)
    live = page.given("live")
    if live in every:
        start = max(every.index(live), start)
    turns = []
    for task_id in every[start:end]:
        with suppress(Damaged, NotFound):  # the other turns are still worth reading
            own = state if task_id == state.id else await api.tasks.load(page.reach, task_id, page.who)
            turns.append(await _turn(page, own))
    turns = turns or [await _turn(page, state)]
    is_own = state.started.principal.namespace == page.who.namespace
    goes_on_here = is_own and found.channel == "user" and bool(state.started.session)
    changing = (place for place, it in enumerate(turns) if it["may_change"])
    return await _render(
        page,
        "conversation.html",
        conversation=found,
        turns=turns,
        is_own=is_own,
        may_follow_up=goes_on_here and end == len(every) and page.can("run"),
        first_live=0 if live in every else next(changing, len(turns) - 1),
        earlier=every[start - 1] if start else None,
        earlier_turns=start,
        later=every[end] if end < len(every) else None,
    )


async def _turn(page: PageRequest, state: TaskState) -> dict[str, Any]:
    opened = (it.wait for it in state.events if isinstance(it, WaitOpened))
    questions = [
        (wait.reason, settled, value_given(state, settled) if settled.decision == "answer" else None)
        for wait in opened
        if wait.kind == "input" and (settled := state.settled.get(wait.id))
    ]
    return await progress_of(page, state) | {"questions": questions}


async def _with_what_was_typed(page: PageRequest) -> Response:
    if page.given("task_id"):
        with suppress(NotFound):
            if (response := await conversation(page)).status_code == page.status:
                return response
    return await ask_form(page)


@pages.post("/ask", "run", _with_what_was_typed, takes_files=True)
async def ask(page: PageRequest) -> Response:
    session = page.given("session")
    if re.match(r"chat\..*:", session):  # the bot could retell to a whole group what was read here
        raise ReachError(phrase("console.conversation.not_from_here"))
    task_id = await page.reach.submit(
        page.given("request"),
        principal=page.who,
        session=session or None,
        dry_run=bool(page.given("dry_run")),
        files=page.files,
        idempotency_key=page.idempotency_key(),
    )
    return page.redirect(f"/ask/{task_id}")


async def _render(page: PageRequest, template: str, **context: Any) -> Response:
    return await page.render(
        template,
        scripted=api.conversations.scripted_request(page.reach),
        most_files=MAX_FILES,
        most_bytes=MAX_UPLOAD_BYTES,
        **context,
    )
