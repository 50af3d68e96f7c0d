"""Asking for something, and watching it being done."""

from starlette.responses import Response

from agentreach import api
from agentreach.server.console.pages.tasks import progress_of
from agentreach.server.console.request import PageRequest, Pages

pages = Pages()

_RECENT = 8
_EARLIER = 5  # of a conversation's tasks


@pages.get("/")
@pages.get("/ask")
async def ask_form(page: PageRequest) -> Response:
    if not page.can("run"):
        return page.redirect("/inbox")
    recent = await page.reach.tasks(
        principal=page.who, asked_by=page.who.id, requests_only=True, limit=_RECENT
    )
    return await page.render("ask.html", recent=recent)


@pages.post("/ask", "run", ask_form)
async def ask(page: PageRequest) -> Response:
    task_id = await page.reach.submit(
        page.given("request"),
        principal=page.who,
        session=page.given("session") or None,
        dry_run=bool(page.given("dry_run")),
        idempotency_key=page.idempotency_key(),
    )
    return page.redirect(f"/ask/{task_id}")


@pages.get("/ask/{task_id}")
async def conversation(page: PageRequest) -> Response:
    state = await page.task()
    earlier = await api.tasks.earlier_in_session(page.reach, state, _EARLIER)
    return await page.render("conversation.html", earlier=earlier, **await progress_of(page, state))
