"""Undoing a task: a new task that runs the `undo` hooks of its writes, last first."""

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from agentreach.core.calls import CallState
from agentreach.core.errors import Conflict
from agentreach.core.events import Call
from agentreach.core.principal import Principal
from agentreach.core.state import TaskState
from agentreach.core.task_tree import TaskTree
from agentreach.core.views import Task, calls_in_order
from agentreach.dispatch.intake import Intake, TaskOptions
from agentreach.execution import kept
from agentreach.i18n import phrase
from agentreach.registry.registry import Registry
from agentreach.store import journal, listing, undos
from agentreach.store.database import Transaction
from agentreach.store.store import Store
from agentreach.store.undos import Undoing


class LeftAsIs(Struct, frozen=True):
    call_id: str
    tool: str
    reason: str


@dataclass(slots=True)
class Undo:
    """`task` runs the hooks; it is None if there is nothing to run."""

    task: Task | None = None
    left: list[LeftAsIs] = field(default_factory=list)


class UndoOutlook(NamedTuple):
    can_undo: bool  # whether an undo would take anything back
    left: list[LeftAsIs]
    undos: list[TaskState]  # those that have taken something back, may have, or are under way


async def undo_outlook(store: Store, registry: Registry, tree: TaskTree) -> UndoOutlook:
    if tree.root.is_open:
        return UndoOutlook(False, [], [])
    undoings = undos.calls_in(await store.db.read(partial(undos.of_tree, task_id=tree.root.root)))
    plan, left = _plan(registry, tree, undoings)
    ours = {task.id for task in tree}
    tasks = dict.fromkeys(it.task for (task_id, _), it in undoings.items() if task_id in ours)
    return UndoOutlook(bool(plan), left, list(tasks))


async def start_undo(
    store: Store, registry: Registry, intake: Intake, state: TaskState, principal: Principal, dry_run: bool
) -> tuple[str | None, list[LeftAsIs]]:
    if state.is_open:
        raise Conflict(phrase("undo.still_open", task=state.id, status=state.status))
    key = listing.UNDO_KEY + state.root
    while True:  # until nobody else has begun an undo in the tree between our look and our start
        latest, earlier = await store.db.read(partial(_undos, root=state.root, key=key))
        for task in earlier:
            if task.is_open and task.started.parent == state.id and task.started.dry_run == dry_run:
                return task.id, []
        plan, left = _plan(registry, await store.with_descendants(state), undos.calls_in(earlier))
        if not plan:
            return None, left
        options: TaskOptions = {"dry_run": dry_run, "deps": state.started.deps}
        started = intake.started(f"Undo task {state.id}", principal, options, plan)
        started.parent = state.id
        if (tenant := state.started.principal.tenant) is not None:  # where the writes were made
            started.principal = replace(started.principal, tenant=tenant)
        accepted = await intake.accept(
            started, options, call_key=key, joins=partial(_begun_since, key=key, latest=latest)
        )
        if accepted.is_new:
            return accepted.task_id, left


def _undos(tx: Transaction, root: str, key: str) -> tuple[str | None, list[TaskState]]:
    journal.first_event(tx, root)  # if that is pruned, so may be the record of an undo
    return _begun_since(tx, key, None), undos.of_tree(tx, root)


def _begun_since(tx: Transaction, key: str, latest: str | None) -> str | None:
    task = listing.latest_identical_call(tx, key)
    return task["id"] if task and task["id"] != latest else None


def _plan(
    registry: Registry, tree: TaskTree, undoings: dict[tuple[str, str], Undoing]
) -> tuple[list[Call], list[LeftAsIs]]:
    plan: list[Call] = []
    left = []
    for task, call in reversed(list(calls_in_order(tree))):
        if not (call.writes and (call.succeeded or call.in_doubt)):
            continue
        if reason := _obstacle(registry, task, call, undoings.get((task.id, call.id))):
            left.append(LeftAsIs(call.id, call.tool, reason))
        else:
            undoes = task.id, call.id
            undo = Call(f"c{len(plan) + 1}", call.tool, call.contract, {}, chained=True, undoes=undoes)
            plan.append(replace(undo, labels=call.call.labels))
    return plan, left


def _obstacle(registry: Registry, state: TaskState, call: CallState, undo: Undoing | None) -> str | None:
    tool = registry.get(call.tool, state)
    if undo and undo.call.succeeded:
        return phrase("undo.already")
    if undo and undo.call.in_doubt:
        return phrase("undo.earlier_in_doubt")
    if undo:
        return phrase("undo.under_way", task=undo.task.id)
    if call.in_doubt:
        return phrase("undo.in_doubt")
    if call.call.undoes:
        return phrase("undo.is_an_undo")
    if tool is None:
        return phrase("undo.tool_gone")
    if call.contract and call.contract != tool.contract_hash:
        return phrase("undo.tool_changed")
    if not tool.undo:
        return phrase("undo.no_hook")
    return kept.obstacle(state, call.id) if tool.undo_preview else None
