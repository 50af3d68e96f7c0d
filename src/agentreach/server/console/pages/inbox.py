"""What waits for a person, and settling it."""

from typing import Any

from starlette.responses import Response

from agentreach.api import inbox
from agentreach.core import codec
from agentreach.core.errors import AlreadySettled, ReachError
from agentreach.i18n import phrase
from agentreach.server.console.fields import arguments_from, fields_of, read_json, read_number
from agentreach.server.console.request import PageRequest, Pages

pages = Pages()

CARDS_ON_A_PAGE = 20


@pages.get("/inbox")
async def list_waits(page: PageRequest) -> Response:
    after = (float(str(read_number(page.given("at"), "at"))), page.given("id")) if page.given("at") else None
    cards, last = await inbox.page(page.reach, after, CARDS_ON_A_PAGE, page.who)
    more = last and page.url_with(at=last.opened_at, id=last.id)
    return await page.render("inbox.html", cards=cards, more=more)


@pages.get("/inbox/{wait_id}")
async def one_wait(page: PageRequest) -> Response:
    return await page.render("wait.html", card=await _find(page))


@pages.post("/inbox/{wait_id}", "settle", one_wait)
async def settle(page: PageRequest) -> Response:
    card = await _find(page)
    decision = page.given("decision")
    value = _value(page, card, decision)
    decision = "approve" if decision == "edit" else decision
    try:
        await page.reach.settle(card.wait.id, decision, value, principal=page.who)
    except AlreadySettled:
        settled = (await _find(page)).state.settled[card.wait.id]
        is_the_same = (settled.by, settled.decision) == (page.who.id, decision)
        if not is_the_same or (decision == "approve" and settled.value != value):
            raise  # else it was a double click
    return page.go_on(f"/inbox/{card.wait.id}")


async def _find(page: PageRequest) -> inbox.WaitCard:
    return await inbox.load(page.reach, page.given("wait_id"), page.who)


def _value(page: PageRequest, card: inbox.WaitCard, decision: str) -> Any:
    typed = page.given(decision)
    if decision == "edit":
        fields = fields_of(card.parameters, card.written)
        if not fields:
            raise ReachError(phrase("approval.nothing_to_edit"))
        edited = arguments_from(page.values, fields, card.written)
        return None if codec.digest(edited) == codec.digest(card.written) else edited
    if decision == "approve_part":
        return page.number(decision)
    if decision == "done" and typed.startswith(("{", "[")):
        return read_json(typed, "result")
    return typed or None if decision in ("deny", "continue", "answer", "done") else None
