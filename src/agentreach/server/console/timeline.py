"""A task's journal as a list of steps, with its children's under the calls that started them."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from agentreach.core import events as e
from agentreach.core.calls import CallState
from agentreach.core.receipts import ReceiptEntry
from agentreach.core.state import TaskState
from agentreach.core.task_tree import TaskTree
from agentreach.core.views import UndoneCalls, receipt_entry
from agentreach.core.waits import Wait


@dataclass
class TimelineStep:
    """It has a call, a wait, or another event."""

    task: TaskState
    depth: int
    start: float | None  # None for a call that has yet to run
    end: float | None
    call: CallState | None = None
    wait: Wait | None = None
    event: e.Event | None = None
    asides: list[e.Event] = field(default_factory=list)  # a call's failed attempts and reports of progress
    receipt: ReceiptEntry | None = None  # of a call

    @property
    def kind(self) -> str:
        return "call" if self.call else "wait" if self.wait else type(self.event).__name__

    @property
    def is_asking(self) -> bool:
        return bool(self.call and self.call.wait and self.call.wait.kind == "approval")

    @property
    def seconds(self) -> float | None:
        return self.end - self.start if self.start and self.end else None


class Timeline:
    def __init__(self, tree: TaskTree, undone: UndoneCalls | None = None) -> None:
        self._undone = undone
        self._by_id = {task.id: task for task in tree}
        self.steps = list(self._steps(tree.root, 0))
        self._began = tree.root.started.at
        self._latest = max(task.updated_at for task in tree)
        self._pauses: list[tuple[float, float]] = []
        waits = ((it.wait.opened_at, it.end or self._latest) for it in self.steps if it.wait)
        for start, end in sorted(waits):  # without their overlaps
            start = max(start, self._pauses[-1][1]) if self._pauses else start
            self._pauses.append((start, max(start, end)))
        self.working_seconds = self._worked_by(self._latest)

    def bar(self, step: TimelineStep) -> tuple[float, float]:
        """Its left edge and width in percent. Waits take no room, or an hour's would hide all else."""
        left, right = (
            100 * self._worked_by(at or self._latest) / (self.working_seconds or 1)
            for at in (step.start, step.end)
        )
        return round(min(max(left, 0), 99), 2), round(max(right - left, 1), 2)

    def _worked_by(self, at: float) -> float:
        return at - self._began - sum(min(end, at) - start for start, end in self._pauses if start < at)

    def _steps(self, task: TaskState, depth: int) -> Iterator[TimelineStep]:
        steps = []
        asides = defaultdict[str, list[e.Event]](list)
        for event in task.events:
            match event:
                case e.ModelReplied() if task.is_from_model(event):
                    steps.append(TimelineStep(task, depth, event.at - event.seconds, event.at, event=event))
                case e.WaitOpened(wait=wait) if wait.kind != "child":
                    settled = task.settled.get(wait.id)
                    steps.append(
                        TimelineStep(task, depth, wait.opened_at, settled.at if settled else None, wait=wait)
                    )
                case e.AnswerReturned() | e.HistoryCompacted() | e.CancelRequested():
                    steps.append(TimelineStep(task, depth, event.at, None, event=event))
                case e.AttemptFailed() | e.CallDiverted() | e.CallProgressed():
                    asides[event.call_id].append(event)
        for call in task.calls.values():
            start = call.started_at or call.finished_at
            receipt = receipt_entry(task, call, self._undone)
            steps.append(
                TimelineStep(
                    task, depth, start, call.finished_at, call, asides=asides[call.id], receipt=receipt
                )
            )
        for step in sorted(steps, key=lambda step: step.start or math.inf):
            yield step
            if step.call and step.call.child in self._by_id:
                yield from self._steps(self._by_id[step.call.child], depth + 1)
