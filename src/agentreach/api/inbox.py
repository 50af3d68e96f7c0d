"""Waits as the person who decides them sees them."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from agentreach.api import cards
from agentreach.api.app import App
from agentreach.core.cards import Card
from agentreach.core.errors import NotAllowed, NotFound
from agentreach.core.events import WaitOpened
from agentreach.core.principal import APPROVER, Principal
from agentreach.core.state import TaskState
from agentreach.core.views import own_arguments
from agentreach.core.waits import Wait, batch_key
from agentreach.policy import access
from agentreach.store import listing

_LIST_SECONDS = 3  # for the previews of a page of cards


@dataclass(frozen=True)
class WaitCard:
    """A card, with what its reader may know and do."""

    shown: Card
    state: TaskState
    sees_task: bool  # an approver sees the wait, and not always its task
    may_agree: bool
    written: dict[str, Any]  # the arguments with their handles in place, which an edit starts from
    parameters: dict[str, Any]  # their schema; empty if they cannot be edited

    @property
    def wait(self) -> Wait:
        return self.shown.calls[0].wait

    @property
    def siblings(self) -> list[Wait]:
        """All the waits that have been on this card, open or settled."""
        opened = {it.wait.id: it.wait for it in self.state.events if isinstance(it, WaitOpened)}
        key = batch_key(opened[self.wait.id])  # as it was before any approval
        return (
            [wait for wait in opened.values() if batch_key(wait) == key] if self.wait.batch else [self.wait]
        )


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
    may_agree = False
    with suppress(NotAllowed):
        access.check_settles(principal, wait, "approve")
        may_agree = True
    call = task.calls.get(wait.call_id or "")
    tool = app.runtime.registry.get(wait.tool or "", task)
    if wait.kind == "approval" and call and tool and not call.call.undoes:
        return WaitCard(shown, task, sees_task, may_agree, own_arguments(call) or {}, tool.parameters)
    return WaitCard(shown, task, sees_task, may_agree, {}, {})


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
            wait = task.waits.get(wait_id, event.wait)
            batch = [wait] if alone or wait_id not in task.waits else cards.batch_with(task, wait)
            return await _card_of(app, task, batch, principal, cards.OPENING_SECONDS if fresh else 0)
    raise access.no_such_wait(wait_id)


async def count(app: App, principal: Principal) -> int:
    own = access.only_own(principal, APPROVER)
    return await app.runtime.store.db.read(
        lambda tx: listing.waiting_for_people(tx, app.settings.app, own, principal.roles)
    )
