"""The journal as a stream of progress."""

from typing import Any

from msgspec import Struct

from agentreach.core import events as e
from agentreach.core.masking import mask
from agentreach.core.state import TaskState
from agentreach.core.task_tree import TaskTree
from agentreach.core.views import readable, receipt_entry, task_view, wait_json


class Progress(Struct, frozen=True):
    """`id` is the event's place in the journal. Streamed text is not journalled, and has none."""

    id: int | None
    type: str
    at: float
    data: dict[str, Any]


def progress_of(tree: TaskTree, event: e.Event) -> Progress | None:
    """The tree's root has the event folded in. None for what only matters inside."""
    described = _describe(event, tree.root, *tree.descendants)
    return described and Progress(tree.root.seq, described[0], event.at, described[1])


def _describe(event: e.Event, state: TaskState, *descendants: TaskState) -> tuple[str, dict[str, Any]] | None:
    call = state.calls.get(getattr(event, "call_id", ""))
    about = {"call_id": call.id, "tool": call.tool} if call else {}
    match event:
        case e.ModelReplied():
            calls = [state.calls[planned.id] for planned in event.calls]
            asked = [
                {"call_id": c.id, "tool": c.tool, "arguments": mask(readable(c.arguments))} for c in calls
            ]
            return "model_replied", {"text": event.reply.text, "calls": asked}
        case e.AnswerReturned():
            return "answer_returned", {"code": event.code, "feedback": event.feedback}
        case e.CallStarted() if call:
            return "call_started", about | {
                "risk": event.risk,
                "attempt": call.attempts,
                "arguments": mask(event.arguments),
            }
        case e.CallProgressed():
            return "call_progressed", about | {"message": event.message}
        case e.AttemptFailed() | e.CallDiverted():
            failure = {
                "status": event.outcome.status,
                "code": event.outcome.code,
                "message": event.outcome.message,
            }
            return "attempt_failed" if isinstance(
                event, e.AttemptFailed
            ) else "call_diverted", about | failure
        case e.CallFinished() if call:
            return "call_finished", receipt_entry(state, call).to_json()
        case e.WaitOpened():
            return "wait_opened", wait_json(event.wait)
        case e.ApprovalAdded():
            return "approval_added", {"id": event.wait_id, "by": event.by}
        case e.WaitSettled():
            return "wait_settled", {"id": event.wait_id, "decision": event.decision, "by": event.by}
        case e.HistoryCompacted():
            return "history_compacted", {"folded": event.folded, "dropped": event.dropped}
        case e.TaskPaused():
            return "task_paused", {"waits": list(state.waits)}
        case e.TaskEnded():
            return "task_ended", task_view(state, *descendants).to_json()
    return None
