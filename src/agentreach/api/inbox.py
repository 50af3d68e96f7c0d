"""Waits as the person who decides them sees them."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from agentreach.api import cards, tasks
from agentreach.api.app import App
from agentreach.core.cards import Card
from agentreach.core.decided import Split, as_decided, split_by
from agentreach.core.errors import NotAllowed, NotFound
from agentreach.core.events import WaitOpened, WaitSettled
from agentreach.core.labels import Labels
from agentreach.core.masking import mask
from agentreach.core.principal import APPROVER, Principal
from agentreach.core.receipts import ReceiptEntry
from agentreach.core.state import TaskState
from agentreach.core.task_tree import TaskTree
from agentreach.core.views import UndoneCalls, own_arguments, receipt_entry
from agentreach.core.waits import Wait, batch_key
from agentreach.policy import access
from agentreach.store import listing
from agentreach.text import waits as wait_words

_LIST_SECONDS = 3  # for the previews of a page of cards


@dataclass(frozen=True)
class WaitCard:
    """A card, with what its reader may know and do."""

    shown: Card
    wait: Wait  # the one that was asked for, or else the first
    state: TaskState
    sees_task: bool  # an approver sees the wait, and not always its task
    is_own: bool
    may_agree: bool
    written: dict[str, Any]  # the arguments with their handles in place, which an edit starts from
    parameters: dict[str, Any]  # their schema; empty if they cannot be edited
    undone: UndoneCalls = field(default_factory=dict)

    @property
    def siblings(self) -> list[Wait]:
        """All the waits that have been on this card, open or settled."""
        return _siblings(self.state, self.wait.id)

    @property
    def settled(self) -> WaitSettled | None:
        return self.state.settled.get(self.wait.id)

    @property
    def value_given(self) -> Any:
        return self.settled and wait_words.value_given(self.state, self.settled)

    @property
    def labels(self) -> Labels | None:
        call = self.state.calls.get(self.wait.call_id or "")
        return call.call.labels if call else None

    @property
    def obstacle(self) -> str:
        return self.shown.calls[0].obstacle

    @property
    def split(self) -> Split | None:
        return split_by(self.state, self.wait.id)

    @property
    def done(self) -> list[ReceiptEntry]:
        """At a takeover, for the requester. Others get the wait's own lines, which hold no arguments."""
        calls = (it for it in self.state.calls.values() if it.succeeded and self.is_own and self.wait.done)
        earlier = [it for it in calls if (it.finished_at or 0) <= self.wait.opened_at]
        return [receipt_entry(self.state, it) for it in earlier[-len(self.wait.done) :]]

    def standing(self, wait: Wait) -> str:
        """Of the call that one of its waits is about."""
        return receipt_entry(self.state, self.state.calls[wait.call_id or ""], self.undone).standing


async def cards_of(
    app: App, batches: Sequence[tuple[TaskState, Sequence[Wait]]], principal: Principal, fresh: bool = True
) -> list[WaitCard]:
    seconds = _LIST_SECONDS if fresh else 0
    return await asyncio.gather(*(_card_of(app, task, batch, principal, seconds) for task, batch in batches))


async def _card_of(
    app: App, task: TaskState, batch: Sequence[Wait], principal: Principal, seconds: float
) -> WaitCard:
    wait = batch[0]
    try:
        access.check_sees_waits(principal, task, app.settings.app, wait.id)
    except NotFound:  # an auditor sees what the journal holds
        seconds = 0
    shown = await cards.of_waits(app, task, batch, seconds)
    sees_task = access.only_own(principal) in (None, task.started.principal.id)
    is_own = principal.id == task.started.principal.id
    may_agree = False
    with suppress(NotAllowed):
        access.check_settles(principal, wait, "approve")
        may_agree = True
    call = task.calls.get(wait.call_id or "")
    tool = app.runtime.registry.get(wait.tool or "", task)
    if wait.kind == "approval" and call and tool and not call.call.undoes:
        written = mask(own_arguments(call) or {})
        return WaitCard(shown, shown.waits[0], task, sees_task, is_own, may_agree, written, tool.parameters)
    return WaitCard(shown, shown.waits[0], task, sees_task, is_own, may_agree, {}, {})


async def page(
    app: App, after: tuple[float, str] | None, limit: int, principal: Principal
) -> tuple[list[WaitCard], bool]:
    """The oldest cards, and whether more follow them."""
    found = await cards.open_batches(app, after, limit + 1, principal)
    return await cards_of(app, found[:limit], principal), len(found) > limit


async def load(
    app: App, wait_id: str, principal: Principal, *, alone: bool = False, fresh: bool = True
) -> WaitCard:
    """Also once it is settled: a link in a chat outlives its wait."""
    task = await app.runtime.settler.task_with(wait_id, principal)
    for event in task.events:
        if isinstance(event, WaitOpened) and event.wait.id == wait_id and event.wait.kind != "child":
            if (wait := task.waits.get(wait_id)) is None:
                return await _settled_card(app, task, event.wait, principal, alone)
            batch = [wait] if alone else cards.batch_with(task, wait)
            return await _card_of(app, task, batch, principal, cards.OPENING_SECONDS if fresh else 0)
    raise access.no_such_wait(wait_id)


async def _settled_card(app: App, task: TaskState, wait: Wait, principal: Principal, alone: bool) -> WaitCard:
    """It shows what was decided of each call that was on the card."""
    batch = [as_decided(task, it) for it in ([wait] if alone else _siblings(task, wait.id))]
    card = await _card_of(app, task, batch, principal, 0)
    asked_for = next(it for it in card.shown.waits if it.id == wait.id)
    return replace(card, wait=asked_for, undone=await tasks.undone_in(app, TaskTree(task)))


def _siblings(task: TaskState, wait_id: str) -> list[Wait]:
    """Each as it opened, before any approval."""
    opened = {it.wait.id: it.wait for it in task.events if isinstance(it, WaitOpened)}
    wait = opened[wait_id]
    return [it for it in opened.values() if batch_key(it) == batch_key(wait)] if wait.batch else [wait]


async def count(app: App, principal: Principal) -> int:
    own = access.only_own(principal, APPROVER)
    return await app.runtime.store.db.read(
        lambda tx: listing.waiting_for_people(tx, app.settings.app, own, principal.roles)
    )
