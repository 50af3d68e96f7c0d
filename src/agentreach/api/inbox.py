"""Waits as the person who decides them sees them."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from agentreach.api import waits
from agentreach.api.app import App
from agentreach.core.errors import NotAllowed
from agentreach.core.events import WaitOpened
from agentreach.core.principal import APPROVER, Principal
from agentreach.core.state import TaskState
from agentreach.core.views import own_arguments
from agentreach.core.waits import Wait
from agentreach.policy import access
from agentreach.store import journal, listing


@dataclass(frozen=True)
class WaitCard:
    """A wait, with what its reader may know and do."""

    wait: Wait
    state: TaskState
    sees_task: bool  # an approver sees the wait, and not always its task
    may_agree: bool
    written: dict[str, Any]  # the arguments with their handles in place, which an edit starts from
    parameters: dict[str, Any]  # their schema; empty if they cannot be edited


def card_of(app: App, task: TaskState, wait: Wait, principal: Principal) -> WaitCard:
    sees_task = access.only_own(principal) in (None, task.started.principal.id)
    may_agree = False
    with suppress(NotAllowed):
        access.check_settles(principal, wait, "approve")
        may_agree = True
    call = task.calls.get(wait.call_id or "")
    tool = app.runtime.registry.get(wait.tool or "", task)
    if wait.kind == "approval" and call and tool and not call.call.undoes:
        return WaitCard(wait, task, sees_task, may_agree, own_arguments(call) or {}, tool.parameters)
    return WaitCard(wait, task, sees_task, may_agree, {}, {})


async def page(
    app: App, after: tuple[float, str] | None, limit: int, principal: Principal
) -> tuple[list[WaitCard], Wait | None]:
    """The oldest waits for people, except those of a damaged task; and the last one, if more follow it."""
    found = await waits.find(app, after=after, for_people=True, limit=limit + 1, principal=principal)
    shown = found[:limit]
    ids = {it.task_id for it in shown}
    tasks = {it.id: it for it in await app.runtime.store.db.read(lambda tx: journal.load_readable(tx, ids))}
    cards = [card_of(app, tasks[it.task_id], it, principal) for it in shown if it.task_id in tasks]
    return cards, shown[-1] if len(found) > limit else None


async def load(app: App, wait_id: str, principal: Principal) -> WaitCard:
    """Also once it is settled: a link in a chat outlives its wait."""
    task = await app.runtime.settler.task_with(wait_id, principal)
    for event in task.events:
        if isinstance(event, WaitOpened) and event.wait.id == wait_id and event.wait.kind != "child":
            return card_of(app, task, event.wait, principal)
    raise access.no_such_wait(wait_id)


async def count(app: App, principal: Principal) -> int:
    own = access.only_own(principal, APPROVER)
    return await app.runtime.store.db.read(lambda tx: listing.waiting_for_people(tx, app.settings.app, own))
