"""What a caller in this process lends its task, since the journal cannot hold it: its context variables,
and the validators of its `output` model.

An asyncio task would inherit the variables of whatever started it. For a queued or a woken task, that is
the request of some other user.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Coroutine, Sequence
from contextvars import Context, copy_context
from typing import Any, TypeVar

from agentreach.core import codec
from agentreach.core.events import Event, TaskStarted
from agentreach.core.state import TaskState
from agentreach.store.store import Store

T = TypeVar("T")
# Checks a typed answer beyond its schema, and gives it as its model. Raises ValueError.
OutputCheck = Callable[[Any], object]

MAX_CALLERS = 20_000  # of tasks that wait, or that another process has ended. The oldest is forgotten


class Callers:
    def __init__(self, store: Store) -> None:
        self._contexts: OrderedDict[str, Context] = OrderedDict()
        self._output_checks: OrderedDict[str, OutputCheck] = OrderedDict()
        store.watchers.append(self._on_commit)

    def remember(self, task_id: str, started: TaskStarted) -> None:
        """A trigger acts as its own principal, so whoever sent its event is not its caller."""
        if started.trigger is None and (context := copy_context()):
            _keep(self._contexts, task_id, context)

    def expect(self, task_id: str, output: Any) -> OutputCheck | None:
        """If `output` is a Pydantic model, the task's answer must pass its validators."""
        if not hasattr(output, "model_validate_json"):
            return None
        _keep(self._output_checks, task_id, lambda value: output.model_validate_json(codec.encode(value)))
        return self._output_checks[task_id]

    def output_check(self, task_id: str) -> OutputCheck | None:
        return self._output_checks.get(task_id)

    def forget(self, task_id: str) -> None:
        self._contexts.pop(task_id, None)
        self._output_checks.pop(task_id, None)

    def start(self, state: TaskState, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        """Run work on behalf of a task. An agent's task has the caller of its root."""
        context = self._contexts.get(state.root)
        return asyncio.create_task(work, context=context.copy() if context else Context())

    def _on_commit(self, state: TaskState, new: Sequence[Event]) -> None:
        if not state.is_open:
            self.forget(state.id)


def _keep(by_task: OrderedDict[str, T], task_id: str, value: T) -> None:
    by_task[task_id] = value
    if len(by_task) > MAX_CALLERS:
        by_task.popitem(last=False)
