"""What waits for a person, and settling it."""

from contextlib import suppress
from typing import Any

from starlette.responses import PlainTextResponse, Response

from agentreach.api import inbox
from agentreach.core import codec
from agentreach.core.errors import AlreadySettled, ReachError
from agentreach.core.masking import mask
from agentreach.i18n import joined, phrase
from agentreach.server.console.fields import arguments_from, fields_of, read_json, read_number
from agentreach.server.console.request import PageRequest, Pages
from agentreach.text import waits as wait_words

pages = Pages()

CARDS_ON_A_PAGE = 20


@pages.get("/inbox")
async def list_waits(page: PageRequest) -> Response:
    after = (float(str(read_number(page.given("at"), "at"))), page.given("id")) if page.given("at") else None
    cards, has_more = await inbox.page(page.reach, after, CARDS_ON_A_PAGE, page.who)
    more = has_more and page.url_with(at=cards[-1].shown.place[0], id=cards[-1].shown.place[1])
    return await page.render("inbox.html", cards=cards, more=more)


@pages.get("/inbox/-/count")
async def count_waits(page: PageRequest) -> Response:
    return PlainTextResponse(str(await inbox.count(page.reach, page.who)))


@pages.get("/inbox/{wait_id}")
async def one_wait(page: PageRequest) -> Response:
    card = await inbox.load(page.reach, page.given("wait_id"), page.who, alone=bool(page.given("alone")))
    return await page.render("wait.html", card=card)


@pages.post("/inbox/{wait_id}/all", "settle", one_wait)
async def decide_all(page: PageRequest) -> Response:
    """For the calls that the form names, which are those that the page showed."""
    seen = {name.removeprefix("seen."): it for name, it in page.values.items() if name.startswith("seen.")}
    decision = page.given("decision")
    denied = [it for it in seen if decision == "deny" or not page.given(f"run.{it}")]
    try:
        await page.reach.decide(
            seen, decision, leave_out=denied, reason=page.given("deny") or None, principal=page.who
        )
    except AlreadySettled:
        settled = (await _find(page)).state.settled
        given = {it: (settled[it].by, settled[it].decision) for it in seen if it in settled}
        if given != {it: (page.who.id, "deny" if it in denied else "approve") for it in seen}:
            raise
        page.did_nothing(phrase("did.settle_again"))
    else:
        still_open = (await _find(page)).state.waits
        needed = next((wait_words.needs(still_open[it]) for it in seen if it in still_open), "")
        page.did(
            joined([phrase("did.decide_all", approved=len(seen) - len(denied), denied=len(denied)), needed])
        )
    return page.go_on(f"/inbox/{page.given('wait_id')}")


@pages.post("/inbox/{wait_id}", "settle", one_wait)
async def settle(page: PageRequest) -> Response:
    card = await _find(page)
    decision = page.given("decision")
    value = _value(page, card, decision)
    decision = "approve" if decision == "edit" else decision
    try:
        await page.reach.settle(
            card.wait.id, decision, value, seen=page.given("seen") or None, principal=page.who
        )
    except AlreadySettled:
        first = await _find(page)
        counted = first.settled and (first.settled.by, first.settled.decision, first.value_given)
        if counted != (page.who.id, decision, mask(value)):
            raise
        page.did_nothing(phrase("did.settle_again"))
    else:
        page.did(_what_was_done(await _find(page), decision, value))
    return page.go_on(f"/inbox/{card.wait.id}")


async def _find(page: PageRequest) -> inbox.WaitCard:
    return await inbox.load(page.reach, page.given("wait_id"), page.who, alone=True, fresh=False)


def _what_was_done(card: inbox.WaitCard, decision: str, value: Any) -> str:
    if card.settled is None:
        return joined([phrase("did.approval_added"), wait_words.needs(card.wait)])
    if card.split:
        return phrase("did.approve_part", approved=card.split.approved, left=card.split.left)
    if decision == "approve" and value is not None:
        return phrase("did.edit")
    return phrase(f"did.settle.{decision}")


def _value(page: PageRequest, card: inbox.WaitCard, decision: str) -> Any:
    typed = page.given(decision)
    if decision == "edit":
        fields = fields_of(card.parameters, card.written)
        if not fields:
            raise ReachError(phrase("approval.nothing_to_edit"))
        edited = arguments_from(page.values, fields, card.written)
        return None if codec.digest(edited) == codec.digest(card.written) else edited
    if decision == "approve_part":  # the refusal of anything else gives the range
        return int(typed) if typed.isdecimal() and len(typed) < 16 else typed
    if decision == "done" and typed.startswith(("{", "[")):
        with suppress(ReachError):  # then it is text, such as "[bank] sent on Monday"
            return read_json(typed, "result")
    return typed or None if decision in ("deny", "continue", "answer", "done") else None
