"""Ending a task, so that no wait stays open and every call has exactly one outcome."""

from agentreach.core.calls import CallState
from agentreach.core.events import CallFinished, Event, TaskEnded, WaitSettled
from agentreach.core.outcome import Outcome, refusal
from agentreach.core.state import TaskState
from agentreach.core.views import canceller


def closing_events(state: TaskState, ended: TaskEnded) -> list[Event]:
    if state.cancelling:  # it came in while the answer was being checked
        ended = TaskEnded("cancelled")
    return [
        *(WaitSettled(wait_id, "cancelled", canceller(state) or "runtime") for wait_id in state.waits),
        *(CallFinished(call.id, _cut_short(call)) for call in state.unfinished()),
        ended,
    ]


def _cut_short(call: CallState) -> Outcome:
    if call.may_have_happened:
        message = "The task ended before this write was confirmed. It may or may not have happened."
        return Outcome("unknown", "cancelled", message, source="runtime")
    return refusal("cancelled", "The task ended before this call gave a result.")
