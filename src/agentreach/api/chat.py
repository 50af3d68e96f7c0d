"""What a chat bot needs to know of tasks. It runs as the operator, and tells each person only their part."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase

from agentreach.api import tasks
from agentreach.api.app import App
from agentreach.core.errors import NotAllowed, NotFound
from agentreach.core.events import Event, TaskEnded, TaskPaused, WaitOpened, WaitSettled
from agentreach.core.holds import Hold
from agentreach.core.principal import APPROVER, OPERATOR, Principal
from agentreach.core.state import TaskState
from agentreach.core.stored_json import Damaged
from agentreach.core.task_tree import TaskTree
from agentreach.core.waits import Wait
from agentreach.dispatch.background import BackgroundJob, BackgroundJobs
from agentreach.notify import notices
from agentreach.notify.sender import RETRY_SECONDS as RETRY_SECONDS
from agentreach.notify.sender import Sender
from agentreach.policy import access
from agentreach.store import journal
from agentreach.store.cursors import Cursor


class TaskWatch(Sender):
    """Shows each task that has moved, on any node. After a crash it may show one again."""

    def __init__(
        self,
        app: App,
        reader: str,
        look_at: Callable[[TaskState], Awaitable[None]],
        after_looking: Callable[[], Awaitable[None]],
    ) -> None:
        super().__init__(app.runtime.store)
        self._app = app
        self._cursor = Cursor(self._store, app.settings.app, reader)
        self._look_at = look_at
        self._after_looking = after_looking

    def is_news(self, state: TaskState, event: Event) -> bool:
        return isinstance(event, WaitOpened | TaskPaused | WaitSettled | TaskEnded)

    async def send_due(self) -> None:
        seen: dict[str, int | None] = {}
        for task_id in await self._cursor.moved():
            if state := await task_if_readable(self._app, task_id):
                await self._look_at(state)
            seen[task_id] = state.seq if state and state.is_open else None
            await asyncio.sleep(0)
        await self._cursor.move_on(seen)
        await self._after_looking()


def background(app: App, jobs: Mapping[str, BackgroundJob]) -> BackgroundJobs:
    """Loops that start again, after a pause that grows, when they fail."""
    return BackgroundJobs(jobs, app.scrubber)


async def task_if_readable(app: App, task_id: str) -> TaskState | None:
    """None if it was pruned, or its journal is damaged."""
    with suppress(NotFound, Damaged):
        return await app.runtime.store.load(task_id)
    return None


async def cancel_for_a_leaver(app: App, task: TaskState) -> TaskState:
    """Its requester is no user of the bot any more, so nothing more is done in their name."""
    await tasks.request_cancel(app, task.id, OPERATOR)
    return await app.runtime.store.load(task.id)


def may_agree(principal: Principal, wait: Wait) -> bool:
    """Whether they may settle it in any way, and not only withdraw it."""
    sees_it = principal.id == wait.requested_by or principal.holds(wait.approver_role or APPROVER)
    with suppress(NotAllowed):
        access.check_settles(principal, wait, "approve")
        return sees_it
    return False


async def is_private(app: App, tree: TaskTree) -> bool:
    """Whether it has used a role or its principal's own account, or its session holds masked values."""
    if await app.runtime.store.db.read(lambda tx: journal.restrictions_on(tx, tree.root)):
        return True
    by_rule = [it for rule in app.runtime.grants.rule_book.rules if rule.principal_roles for it in rule.tools]
    return any(_is_not_for_all(app, task, name, by_rule) for task in tree for name in _tools_reached(task))


async def holds(app: App) -> list[Hold]:
    return await app.runtime.triggers.schedules.holds()


def lines_of(app: App, hold: Hold) -> list[str]:
    """The first is the headline."""
    return notices.lines_of(hold, app.settings.public_url)


def _tools_reached(task: TaskState) -> set[str]:
    return {call.tool for call in task.calls.values() if call.intent or call.child}


def _is_not_for_all(app: App, task: TaskState, name: str, by_rule: Iterable[str]) -> bool:
    tool = app.runtime.registry.get(name, task)
    if tool is None or tool.roles or any(fnmatchcase(name, pattern) for pattern in by_rule):
        return True
    return tool.credential is not None and app.runtime.vault.is_personal(tool.credential)
