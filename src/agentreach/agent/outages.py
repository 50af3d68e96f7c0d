"""What a task does when its model gives no reply: wait and ask again, turn to a person, or fail."""

import random

from agentreach.core.events import TaskEnded, WaitOpened
from agentreach.core.state import TaskState
from agentreach.core.task_tree import TaskTree
from agentreach.core.views import takeover
from agentreach.core.waits import MODEL_UNAVAILABLE, Wait, open_wait
from agentreach.i18n import phrase
from agentreach.models.base import ModelError

FIRST_PAUSE_SECONDS = 2.0
MAX_PAUSE_SECONDS = 60


def after_failure(tree: TaskTree, error: ModelError, message: str, now: float) -> WaitOpened | TaskEnded:
    """The tree's root has the failure folded in. `message` is the error's, without secrets."""
    state = tree.root
    code = f"model_{error.code}"
    if error.code == "unavailable":
        if max(state.outage.seconds, error.retry_after_seconds) < error.outage_seconds:
            return WaitOpened(_timer(state, error, message, now))
        return WaitOpened(takeover(state, now, code, phrase("model.unavailable", error=message)))
    # Failing would leave the work half done, and sending it again would repeat its writes.
    if error.is_fixable and _has_written(tree):
        return WaitOpened(takeover(state, now, code, phrase("model.refuses_half_done", error=message)))
    return TaskEnded("failed", code=code, message=message)


def _timer(state: TaskState, error: ModelError, message: str, now: float) -> Wait:
    doublings = min(state.outage.failures - 1, 16)
    backoff = min(FIRST_PAUSE_SECONDS * 2**doublings, MAX_PAUSE_SECONDS)
    # The jitter keeps tasks that were refused together from coming back together.
    pause = max(backoff, error.retry_after_seconds) + backoff * random.uniform(0, 0.25)
    return open_wait(
        state.id,
        kind="timer",
        rule=MODEL_UNAVAILABLE,
        reason=phrase("model.asked_again", seconds=pause, error=message),
        requested_by=state.started.principal.id,
        opened_at=now,
        deadline=now + pause,
    )


def _has_written(tree: TaskTree) -> bool:
    calls = (call for task in tree for call in task.calls.values() if not call.child)
    return any(call.writes and (call.succeeded or call.in_doubt) for call in calls)
