"""Asking for something, and watching it being done."""

from starlette.responses import Response

from agentreach.core.state import TaskState
from agentreach.server.console.pages.tasks import progress_of
from agentreach.server.console.request import PageRequest, Pages
from agentreach.store import journal
from agentreach.store.database import Transaction
from agentreach.store.listing import task_lines

pages = Pages()

_RECENT = 8
_EARLIER = 5  # of a conversation's tasks


@pages.get("/")
@pages.get("/ask")
async def ask_form(visit: PageRequest) -> Response:
    if not visit.can("run"):
        return visit.redirect("/inbox")
    recent = await visit.scan(
        lambda tx: task_lines(tx, visit.app, principal=visit.who.id, requests_only=True, limit=_RECENT)
    )
    return await visit.render("ask.html", recent=recent)


@pages.post("/ask", "run", ask_form)
async def ask(visit: PageRequest) -> Response:
    task_id = await visit.reach.submit(
        visit.given("request"),
        principal=visit.who,
        session=visit.given("session") or None,
        dry_run=bool(visit.given("dry_run")),
        idempotency_key=visit.idempotency_key(),
    )
    return visit.redirect(f"/ask/{task_id}")


@pages.get("/ask/{task_id}")
async def conversation(visit: PageRequest) -> Response:
    state, store = await visit.task(), visit.reach.runtime.store

    def asked_before(tx: Transaction) -> list[TaskState]:
        number = journal.head(tx, state.id)["number"]
        lines = task_lines(
            tx, visit.app, session=state.session_key, requests_only=True, before=number, limit=_EARLIER
        )
        return journal.load_readable(tx, [line.id for line in reversed(lines)])

    earlier = await store.db.read(asked_before) if state.started.session else []
    return await visit.render("conversation.html", earlier=earlier, **await progress_of(visit, state))
