"""Undoing a task: a new task that runs the `undo` hooks of its writes, last first."""

import math
from dataclasses import dataclass, field

from msgspec import Struct

from agentreach.core.calls import CallState
from agentreach.core.errors import Conflict
from agentreach.core.events import Call
from agentreach.core.principal import Principal
from agentreach.core.state import TaskState
from agentreach.core.views import Task, calls_in_order
from agentreach.dispatch.intake import Intake, TaskOptions
from agentreach.execution.invocation import Services
from agentreach.store import listing


class LeftAsIs(Struct, frozen=True):
    call_id: str
    tool: str
    reason: str


@dataclass(slots=True)
class Undo:
    """`task` runs the hooks; it is None if there is nothing to run."""

    task: Task | None = None
    left: list[LeftAsIs] = field(default_factory=list)


async def start_undo(
    services: Services, intake: Intake, state: TaskState, principal: Principal, dry_run: bool
) -> tuple[str | None, list[LeftAsIs]]:
    if state.is_open:
        raise Conflict(f"Task {state.id} is still {state.status}. Let it end, or cancel it, then undo it.")
    store = services.store
    earlier = [
        await store.load(child) for child in await store.db.read(lambda tx: listing.children(tx, state.id))
    ]
    earlier = [task for task in earlier if task.started.parent_wait is None]
    tried = {
        call.call.undoes: call
        for task in earlier
        for call in task.calls.values()
        if call.succeeded or call.in_doubt
    }
    plan: list[Call] = []
    left = []
    for task, call in reversed(list(calls_in_order(await store.with_descendants(state)))):
        if call.writes and (call.succeeded or call.in_doubt):
            if reason := _obstacle(services, task, call, tried.get((task.id, call.id))):
                left.append(LeftAsIs(call.id, call.tool, reason))
            else:
                plan.append(
                    Call(
                        f"c{len(plan) + 1}",
                        call.tool,
                        call.contract,
                        arguments={},
                        chained=True,
                        undoes=(task.id, call.id),
                    )
                )
    if still_open := [task.id for task in earlier if task.is_open]:
        return still_open[0], []
    if not plan:
        return None, left
    options: TaskOptions = {"dry_run": dry_run}
    started = intake.started(f"Undo task {state.id}", principal, options, plan)
    started.parent = state.id
    # Two people who undo at once get one task.
    accepted = await intake.accept(
        started, options, call_key=f"undo {state.id} {len(earlier)}", join_seconds=math.inf
    )
    return accepted.task_id, left


def _obstacle(services: Services, state: TaskState, call: CallState, undo: CallState | None) -> str | None:
    tool = services.registry.get(call.tool, state)
    if undo:
        return "It is already undone." if undo.succeeded else "An earlier undo of it has an unknown outcome."
    if call.in_doubt:
        return "Nobody knows whether it happened."
    if call.call.undoes:
        return "It is itself an undo."
    if tool is None:
        return "Its tool is gone."
    if call.contract and call.contract != tool.contract_hash:
        return "Its tool has changed since."
    return None if tool.undo else "Its tool has no undo hook."
