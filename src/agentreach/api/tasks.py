"""Starting tasks, carrying them on, and looking at one."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, Unpack, cast

from msgspec.structs import replace

from agentreach.api.app import App, Who
from agentreach.core.errors import NotFound
from agentreach.core.events import OPEN, CancelRequested
from agentreach.core.principal import OPERATOR, Principal
from agentreach.core.progress import Progress
from agentreach.core.state import TaskState
from agentreach.core.task_tree import TaskTree
from agentreach.core.views import Task, UndoneCalls, task_view
from agentreach.dispatch.intake import Accepted, TaskOptions
from agentreach.dispatch.undo import Undo, UndoOutlook, start_undo, undo_outlook
from agentreach.policy import access
from agentreach.store import undos
from agentreach.store.outbox import Delivery

# Starting


def requester(app: App, options: TaskOptions) -> Principal:
    return app.principal(options.get("principal") or OPERATOR)


async def accept(app: App, request: str, options: TaskOptions) -> Accepted:
    """Store a task for the model, or find the one that has its idempotency key."""
    return await app.runtime.intake.request(request, requester(app, options), options)


async def accept_call(
    app: App,
    tool: str,
    arguments: Mapping[str, Any],
    options: TaskOptions,
    *,
    may_be_resent: bool = False,
    awaited: bool = False,
) -> Accepted:
    """Store a direct call. One that `may_be_resent` by its protocol joins an identical, recent write.

    With `awaited`, tell nobody of the task until it has ended or waits.
    """
    return await app.runtime.intake.call(
        tool, arguments, requester(app, options), options, may_be_resent=may_be_resent, awaited=awaited
    )


async def submit(app: App, request: str, **options: Unpack[TaskOptions]) -> str:
    """Store a task and return its id. It goes on in the background while Reach is open."""
    return (await accept(app, request, options)).task_id


async def run(app: App, request: str, **options: Unpack[TaskOptions]) -> Task:
    """Returns when the task has ended or waits."""
    return await outcome(app, await accept(app, request, options), options.get("output"))


async def stream(app: App, request: str, **options: Unpack[TaskOptions]) -> AsyncIterator[Progress]:
    """Start a task and yield its progress, until it ends or waits."""
    accepted = await accept(app, request, options)
    carrying = asyncio.create_task(outcome(app, accepted))

    def has_stopped(_: TaskState) -> bool:
        return carrying.done() and bool(carrying.result())  # which raises what `run` would

    try:
        async for progress in follow(app, accepted, until=has_stopped):
            yield progress
    finally:
        carrying.cancel()


async def call(
    app: App, tool: str, arguments: Mapping[str, Any] | None = None, **options: Unpack[TaskOptions]
) -> Task:
    """A direct call: a task of one call and no model. See `task.outcome`."""
    return await outcome(app, await accept_call(app, tool, arguments or {}, options, awaited=True))


async def undo(app: App, task_id: str, *, dry_run: bool = False, principal: Who = OPERATOR) -> Undo:
    """Run the `undo` hooks of the task's writes, last first, as a new task."""
    state = await load_to_control(app, task_id, principal, "undo")
    runtime = app.runtime
    undo_id, left = await start_undo(
        runtime.store, runtime.registry, runtime.intake, state, app.principal(principal), dry_run
    )
    return Undo(await outcome(app, Accepted(undo_id, True)) if undo_id else None, left)


async def outlook_for_undo(app: App, tasks: TaskTree) -> UndoOutlook:
    """For a reader who may see the task."""
    return await undo_outlook(app.runtime.store, app.runtime.registry, tasks)


# Carrying on


async def advance(app: App, task: Accepted | TaskState) -> TaskTree:
    """Run whatever can run now, in the task and below it."""
    return await tree(app, await app.runtime.trees.advance(_id_of(task)))


async def outcome(app: App, task: Accepted | TaskState, output: Any = None) -> Task:
    """As `advance`, and on through timers. With a Pydantic model as `output`, the result is one of those."""
    callers = app.runtime.services.callers
    check = callers.expect(_id_of(task), output)
    tasks = await app.runtime.trees.wait(_id_of(task))
    is_new = isinstance(task, Accepted) and task.is_new
    found = task_view(*tasks, undone=None if is_new else await undone_in(app, tasks))
    if found.status not in OPEN:  # perhaps in another process, or before we came
        callers.forget(found.id)
    return replace(found, result=check(found.result)) if check and found.status == "success" else found


async def wait(app: App, task_id: str, *, output: Any = None, principal: Who = OPERATOR) -> Task:
    """Advance the task, unless another process is doing so, until it ends or waits."""
    state = await load(app, task_id, principal)
    task = await outcome(app, state, output)
    await _check_still_cleared(app, state, principal)
    return task


async def cancel(app: App, task_id: str, *, principal: Who = OPERATOR) -> Task:
    """Returns once the task has stopped. One that had ended stays as it is."""
    return await outcome(app, await request_cancel(app, task_id, principal))


async def request_cancel(app: App, task_id: str, principal: Who) -> TaskState:
    """As `cancel`, but it returns once the request is stored."""
    state = await load_to_control(app, task_id, principal, "cancel")
    requested = CancelRequested(app.principal(principal).id)
    await app.runtime.store.amend(task_id, lambda it: [requested] if it.is_open and not it.cancelling else [])
    return state


# Looking


async def load(app: App, task_id: str, principal: Who) -> TaskState:
    """The one check of who may see a task. Its overdue waits have expired when this returns."""
    state = await app.runtime.store.load(task_id)
    await _check_sees(app, state, app.principal(principal))
    await check_cleared(app, state, principal)
    return await app.runtime.settler.expire(state, only_looking=True)


async def _check_sees(app: App, state: TaskState, who: Principal) -> None:
    """Whoever may see a task may also see its undo, which an admin may have asked for."""
    started = state.started
    if started.parent and state.root == state.id and started.principal.id != who.id:
        with suppress(NotFound):
            return access.check_sees(who, await app.runtime.store.load(started.parent), app.settings.app)
    return access.check_sees(who, state, app.settings.app)


async def check_cleared(app: App, state: TaskState, principal: Who) -> None:
    """Raises NotAllowed if the task is another's, and may hold values that are masked for this reader."""
    who = app.principal(principal)
    if access.is_restrictable(who, state):
        await app.runtime.store.db.read(lambda tx: access.check_cleared(tx, who, state))


async def _check_still_cleared(app: App, state: TaskState, principal: Who) -> None:
    """For what was read after `state`: the task may have come upon such values since."""
    if access.is_restrictable(app.principal(principal), state):
        await check_cleared(app, await app.runtime.store.load(state.id), principal)


async def load_to_control(app: App, task_id: str, principal: Who, purpose: str) -> TaskState:
    """As `load`, for what only the requester or an admin may do. `purpose` is a verb, such as "cancel"."""
    state = await load(app, task_id, principal)
    access.check_controls(app.principal(principal), state, purpose)
    return state


async def tree(app: App, task: TaskState) -> TaskTree:
    return await app.runtime.store.with_descendants(task)


async def view(app: App, task: TaskState) -> Task:
    tasks = await tree(app, task)
    return task_view(*tasks, undone=await undone_in(app, tasks))


async def undone_in(app: App, tasks: TaskTree) -> UndoneCalls:
    """The writes that anyone has taken back since, or may have."""
    root = tasks.root
    if root.is_open or not any(call.writes for task in tasks for call in task.calls.values()):
        return {}
    return await app.runtime.store.db.read(partial(undos.undone_in, root=root.root))


async def get(app: App, task_id: str, *, principal: Who = OPERATOR) -> Task:
    state = await load(app, task_id, principal)
    task = await view(app, state)
    await check_cleared(app, state, principal)  # its children were read later
    return task


async def id_with_key(app: App, idempotency_key: str, principal: Principal) -> str | None:
    return await app.runtime.intake.task_with_key(principal, idempotency_key)


async def until_changed(app: App, tasks: TaskTree, seconds: float) -> bool:
    """Whether one of the tasks has changed since it was loaded. If not, it waits up to `seconds` for that."""
    return await app.runtime.store.until_moved(tasks, seconds)


def follow(
    app: App, task: Accepted | TaskState, after: int = 0, until: Callable[[TaskState], bool] = lambda _: False
) -> AsyncGenerator[Progress]:
    """Progress after event number `after`, until the task ends, or waits while `until` is true."""
    return cast(AsyncGenerator[Progress], app.runtime.feed.follow(_id_of(task), after, until))


async def watch(
    app: App,
    task: TaskState,
    principal: Who,
    after: int,
    until: Callable[[TaskState], bool] = lambda _: False,
) -> AsyncGenerator[Progress]:
    """As `follow`, for a reader who may not be the requester."""
    async with aclosing(follow(app, task, after, until)) as following:
        async for progress in following:
            await _check_still_cleared(app, task, principal)
            yield progress


async def events(
    app: App, task_id: str, *, after: int = 0, until_waiting: bool = False, principal: Who = OPERATOR
) -> AsyncIterator[Progress]:
    """The task's progress after event number `after`, until it ends. This only watches."""
    state = await load(app, task_id, principal)
    async with aclosing(watch(app, state, principal, after, lambda _: until_waiting)) as following:
        async for progress in following:
            yield progress


async def webhook_delivery(app: App, task_id: str, principal: Who) -> Delivery:
    await load(app, task_id, principal)
    if (delivery := await app.runtime.webhooks.delivery(task_id)) is None:
        raise NotFound(f"Task {task_id} has no webhook. Give `webhook` when you submit a task.")
    return delivery


def _id_of(task: Accepted | TaskState) -> str:
    return task.task_id if isinstance(task, Accepted) else task.id
