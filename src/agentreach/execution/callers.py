"""Whose context variables a task's code sees: those of the caller who started it here, or none.

An asyncio task inherits the variables of whatever started it. For a queued or a woken task, that is the
request of some other user.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Coroutine, Sequence
from contextvars import Context, copy_context
from typing import Any, TypeVar

from agentreach.core.events import Event, TaskStarted
from agentreach.core.state import TaskState
from agentreach.store.store import Store

T = TypeVar("T")

MAX_CALLERS = 20_000  # of tasks that wait, or that another process has ended. The oldest is forgotten


class Callers:
    def __init__(self, store: Store) -> None:
        self._contexts: OrderedDict[str, Context] = OrderedDict()
        store.watchers.append(self._on_commit)

    def remember(self, task_id: str, started: TaskStarted) -> None:
        """A trigger acts as its own principal, so whoever sent its event is not its caller."""
        if started.trigger is None and (context := copy_context()):
            self._contexts[task_id] = context
            if len(self._contexts) > MAX_CALLERS:
                self._contexts.popitem(last=False)

    def forget(self, task_id: str) -> None:
        self._contexts.pop(task_id, None)

    def start(self, state: TaskState, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        """Run work on behalf of a task. An agent's task has the caller of its root."""
        context = self._contexts.get(state.root)
        return asyncio.create_task(work, context=context.copy() if context else Context())

    def _on_commit(self, state: TaskState, new: Sequence[Event]) -> None:
        if not state.is_open:
            self.forget(state.id)
