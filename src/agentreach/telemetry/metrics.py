"""Prometheus metrics. Counters tell of this process; gauges are read from the store, and tell of the app."""

from collections.abc import Callable, Sequence

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

from agentreach.core import events as e
from agentreach.core.state import TaskState
from agentreach.core.waits import DECISIONS
from agentreach.store import listing
from agentreach.store.database import Transaction
from agentreach.store.store import Store
from agentreach.telemetry.calls import call_ended_by, tool_label

_CALL_SECONDS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 60)  # few, since each tool has its own
_LONG_SECONDS = (0.01, 0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 3600, 86400)


class Metrics:
    CONTENT_TYPE = CONTENT_TYPE_LATEST

    def __init__(self, store: Store, app: str, queued: Callable[[], int]) -> None:
        self._store = store
        self._app = app
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self._started = self._counter("tasks_started", "Tasks accepted.", "kind", "origin")
        self._ended = self._counter("tasks_ended", "Tasks that ended.", "kind", "status")
        self._calls = self._counter("calls", "Calls that ended.", "tool", "status")
        self._failures = self._counter("attempts_failed", "Failures that ended no call.", "tool", "status")
        self._tokens = self._counter("tokens", "Tokens, as the provider counted them.", "type")
        self._opened = self._counter("waits_opened", "Waits opened.", "kind")
        self._settled = self._counter("waits_settled", "Waits settled.", "decision")
        self._task_seconds = self._histogram("task", "From acceptance to the end.", _LONG_SECONDS, "kind")
        self._call_seconds = self._histogram("call", "From first attempt to outcome.", _CALL_SECONDS, "tool")
        self._model_seconds = self._histogram("model", "For one reply of the model.", _LONG_SECONDS)
        self._open_tasks = self._gauge("tasks_open", "Tasks that run or wait.", "status")
        self._open_waits = self._gauge("waits_open", "Waits that nobody has settled.", "kind")
        self._oldest = self._gauge("oldest_wait_seconds", "The age of the oldest open wait.", "kind")
        self._queued = self._gauge(
            "tasks_queued", "Tasks in the queue: this process's, or on PostgreSQL the cluster's."
        )
        self._queued.set_function(queued)
        store.watchers.append(self._on_commit)

    async def render(self) -> bytes:
        await self._store.db.scan(self._read_gauges)
        return generate_latest(self._registry)

    def _read_gauges(self, tx: Transaction) -> None:
        now = self._store.clock()
        for status in e.OPEN:
            self._open_tasks.labels(status).set(listing.count_tasks(tx, self._app, status))
        found = listing.waits_by_kind(tx, self._app)
        for kind in DECISIONS.keys() - {"child"}:  # the child's own waits are counted
            count, oldest = found.get(kind, (0, now))
            self._open_waits.labels(kind).set(count)
            self._oldest.labels(kind).set(now - oldest)

    def _on_commit(self, state: TaskState, new: Sequence[e.Event]) -> None:
        kind = "agent" if state.started.plan is None else "direct"
        for event in new:
            match event:
                case e.TaskStarted():
                    self._started.labels(kind, event.origin).inc()
                case e.CallFinished() if call := call_ended_by(state, event):
                    self._calls.labels(tool_label(call), event.outcome.status).inc()
                    if call.started_at:
                        self._call_seconds.labels(tool_label(call)).observe(event.at - call.started_at)
                case e.TaskEnded():
                    self._ended.labels(kind, event.status).inc()
                    self._task_seconds.labels(kind).observe(event.at - state.started.at)
                case e.ModelReplied() if state.is_from_model(event):
                    self._count_reply(event)
                case e.AttemptFailed():
                    self._failures.labels(tool_label(state.calls[event.call_id]), event.outcome.status).inc()
                case e.CallDiverted():
                    self._failures.labels(state.calls[event.call_id].call.tool, event.outcome.status).inc()
                case e.WaitOpened():
                    self._opened.labels(event.wait.kind).inc()
                case e.WaitSettled():
                    self._settled.labels(event.decision).inc()

    def _count_reply(self, event: e.ModelReplied) -> None:
        self._model_seconds.observe(event.seconds)
        for name in ("input", "output", "cached"):
            # A counter raises on a negative number, and the provider could send one.
            self._tokens.labels(name).inc(max(0, getattr(event.reply.usage, f"{name}_tokens")))

    def _counter(self, name: str, about: str, *labels: str) -> Counter:
        return Counter(f"reach_{name}", about, labels, registry=self._registry)

    def _gauge(self, name: str, about: str, *labels: str) -> Gauge:
        return Gauge(f"reach_{name}", about, labels, registry=self._registry)

    def _histogram(self, name: str, about: str, buckets: Sequence[float], *labels: str) -> Histogram:
        return Histogram(f"reach_{name}_seconds", about, labels, registry=self._registry, buckets=buckets)
