"""Logs, spans and metrics: three more views of the journal. None holds an argument or a result."""

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from agentreach.core.events import Event
from agentreach.core.state import TaskState
from agentreach.store.store import Store
from agentreach.telemetry.logs import log_commit

if TYPE_CHECKING:
    from agentreach.telemetry.spans import Spans


def observe(store: Store) -> None:
    """Log and trace what this process commits, whenever the program has those switched on."""
    store.watchers.append(_Observer())


def in_tool_span(store: Store, task_id: str, call_id: str) -> AbstractContextManager[object]:
    """Makes the running attempt's span the current one, so that its handler's spans nest under it."""
    for watcher in store.watchers:
        if isinstance(watcher, _Observer) and watcher.spans:
            return watcher.spans.use(task_id, call_id)
    return nullcontext()


class _Observer:
    spans: "Spans | None" = None

    def __call__(self, state: TaskState, new: Sequence[Event]) -> None:
        log_commit(state, new)
        if self.spans is None and _has_provider():
            from agentreach.telemetry.spans import Spans

            self.spans = Spans()
        if self.spans:
            self.spans.on_commit(state, new)


def _has_provider() -> bool:
    """A program cannot have set one without importing the API."""
    api = sys.modules.get("opentelemetry.trace")
    get_provider = getattr(api, "get_tracer_provider", None)  # another thread may be half-way through it
    return bool(api and get_provider and not isinstance(get_provider(), api.ProxyTracerProvider))
