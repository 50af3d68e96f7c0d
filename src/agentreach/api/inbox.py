"""Waits as the person who decides them sees them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from agentreach.api.app import App
from agentreach.api.waits import arguments_to_edit
from agentreach.core.errors import NotAllowed
from agentreach.core.events import WaitOpened
from agentreach.core.principal import APPROVER, Principal
from agentreach.core.state import TaskState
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
        return WaitCard(wait, task, sees_task, may_agree, arguments_to_edit(call), tool.parameters)
    return WaitCard(wait, task, sees_task, may_agree, {}, {})


async def cards_of(app: App, waits: Sequence[Wait], principal: Principal) -> list[WaitCard]:
    """For waits that `waits.find` has given. Those of a damaged task are left out."""
    found = await app.runtime.store.db.read(
        lambda tx: journal.load_readable(tx, {it.task_id for it in waits})
    )
    tasks = {task.id: task for task in found}
    return [card_of(app, tasks[it.task_id], it, principal) for it in waits if it.task_id in tasks]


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
