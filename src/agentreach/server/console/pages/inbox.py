"""What waits for a person, and settling it."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from starlette.responses import Response

from agentreach.api.waits import arguments_to_edit
from agentreach.core import codec
from agentreach.core.errors import AlreadySettled, NotAllowed, NotFound, ReachError
from agentreach.core.events import WaitOpened
from agentreach.core.principal import APPROVER
from agentreach.core.state import TaskState
from agentreach.core.waits import Wait, task_of
from agentreach.i18n import phrase
from agentreach.policy import access
from agentreach.server.console.fields import Field, arguments_from, fields_of, read_json, read_number
from agentreach.server.console.request import PageRequest, Pages
from agentreach.store import journal
from agentreach.store.listing import open_waits

pages = Pages()

CARDS_ON_A_PAGE = 20


@dataclass(frozen=True)
class Card:
    """A wait, with what its reader may know and do."""

    wait: Wait
    state: TaskState
    sees_task: bool  # an approver sees the wait, and not always its task
    may_agree: bool
    written: dict[str, Any]  # the arguments with their handles in place, which an edit starts from
    fields: list[Field]


def card_of(visit: PageRequest, state: TaskState, wait: Wait) -> Card:
    sees_task, may_agree = access.only_own(visit.who) in (None, state.started.principal.id), False
    with suppress(NotAllowed):
        access.check_settles(visit.who, wait, "approve")
        may_agree = True
    call, written, fields = state.calls.get(wait.call_id or ""), dict[str, Any](), []
    tool = visit.reach.runtime.registry.get(wait.tool or "", state)
    if wait.kind == "approval" and call and tool and not call.call.undoes:
        written = arguments_to_edit(call)
        fields = fields_of(tool.parameters, written)
    return Card(wait, state, sees_task, may_agree, written, fields)


@pages.get("/inbox")
async def inbox(visit: PageRequest) -> Response:
    runtime, own = visit.reach.runtime, access.only_own(visit.who, APPROVER)
    await runtime.settler.expire_overdue()
    after = (
        (float(str(read_number(visit.given("at"), "at"))), visit.given("id")) if visit.given("at") else None
    )
    waits = await runtime.store.db.read(
        lambda tx: open_waits(
            tx, visit.app, principal=own, after=after, for_people=True, limit=CARDS_ON_A_PAGE + 1
        )
    )
    shown = waits[:CARDS_ON_A_PAGE]
    readable = await runtime.store.db.read(lambda tx: journal.load_readable(tx, {it.task_id for it in shown}))
    states = {state.id: state for state in readable}
    more = visit.url_with(at=shown[-1].opened_at, id=shown[-1].id) if waits != shown else None
    return await visit.render(
        "inbox.html",
        cards=[card_of(visit, states[it.task_id], it) for it in shown if it.task_id in states],
        more=more,
    )


@pages.get("/inbox/{wait_id}")
async def one_wait(visit: PageRequest) -> Response:
    """Also once it is settled: a link in a chat outlives its wait."""
    return await visit.render("wait.html", card=await _find(visit))


@pages.post("/inbox/{wait_id}", "settle", one_wait)
async def settle(visit: PageRequest) -> Response:
    card, decision = await _find(visit), visit.given("decision")
    value = _value(visit, card, decision)
    decision = "approve" if decision == "edit" else decision
    try:
        await visit.reach.settle(card.wait.id, decision, value, principal=visit.who)
    except AlreadySettled:
        settled = (await _find(visit)).state.settled[card.wait.id]
        is_the_same = (settled.by, settled.decision) == (visit.who.id, decision)
        if not is_the_same or (decision == "approve" and settled.value != value):
            raise  # else it was a double click
    return visit.go_on(f"/inbox/{card.wait.id}")


async def _find(visit: PageRequest) -> Card:
    runtime, wait_id = visit.reach.runtime, visit.given("wait_id")
    with suppress(NotFound):
        state = await runtime.store.load(task_of(wait_id))
        access.check_sees_waits(visit.who, state, visit.app, wait_id)
        state = await runtime.settler.expire(state)
        for event in await runtime.store.db.read(lambda tx: journal.read(tx, state.id)[: state.seq]):
            if isinstance(event, WaitOpened) and event.wait.id == wait_id and event.wait.kind != "child":
                return card_of(visit, state, event.wait)
    raise access.no_such_wait(wait_id)


def _value(visit: PageRequest, card: Card, decision: str) -> Any:
    typed = visit.given(decision)
    if decision == "edit":
        if not card.fields:
            raise ReachError(phrase("approval.nothing_to_edit"))
        edited = arguments_from(visit.values, card.fields, card.written)
        return None if codec.digest(edited) == codec.digest(card.written) else edited
    if decision == "approve_part":
        return visit.number(decision)
    if decision == "done" and typed.startswith(("{", "[")):
        return read_json(typed, "result")
    return typed or None if decision in ("deny", "continue", "answer", "done") else None
