"""What the agent and its model are told of a call."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from agentreach.core import codec
from agentreach.core.messages import Image
from agentreach.core.task_tree import TaskTree
from agentreach.core.views import edit_note, open_waits, plan_outcome, wait_json
from agentreach.core.waits import Wait, is_for_host
from agentreach.integrations.handler import Handler, Result
from agentreach.text import waits as wait_words

_MORE = "The whole result is {handle}. Read on with fetch_more, or count and filter it with query_result."


@dataclass(frozen=True)
class Reply:
    text: str  # for the model
    succeeded: bool = False
    wait: Wait | None = None  # for which the agent should pause
    result: Result | None = None  # if the tool ran in this process just now
    is_whole: bool = False  # whether `result` may go to the model as it is
    images: Sequence[Image] = ()  # from a tool of ours

    @property
    def shown_wait(self) -> dict[str, Any]:
        """For the application, as the HTTP API gives it."""
        assert self.wait is not None
        shown: dict[str, Any] = codec.as_json(wait_json(self.wait))
        return shown


def reply_to(tree: TaskTree, handler: Handler | None) -> Reply:
    if waits := [wait for wait in open_waits(tree) if not is_for_host(wait)]:
        return _waiting(waits[0])
    outcome = plan_outcome(tree.root)
    if outcome is None:
        return Reply(_text(status="running", next="This call has not ended. Ask for it again later."))
    calls = tree.root.turns[0].calls
    notes = {}
    if calls[0].arguments != calls[0].written_arguments:
        notes["edited"] = edit_note(calls[0], 1000)
    if calls[0].degraded:
        notes["fallback"] = f"{calls[0].call.tool} was not available; this is from {calls[0].tool}."
    if not outcome.succeeded:
        advice = (
            "Do not send this call again: it may have taken effect." if outcome.status == "unknown" else None
        )
        return Reply(
            _text(status=outcome.status, code=outcome.code, message=outcome.message, next=advice, **notes)
        )
    result = handler.result if handler else None
    stored = calls[-1].stored
    if outcome.summary is not None:
        shown = {"handle": outcome.handle, "summary": outcome.summary, "data": outcome.data}
        shown["message"] = outcome.message or None
        return Reply(_text(**shown, next=_MORE.format(handle=outcome.handle), **notes), True, result=result)
    is_plain = not (notes or outcome.message) and len(calls) == 1
    if handler and is_plain:  # as the agent would have had it without us
        is_whole = result is not None and not (stored and stored.is_scrubbed)
        return Reply(codec.as_text(outcome.data), True, result=result, is_whole=is_whole)
    text = _text(status="success", handle=outcome.handle, data=outcome.data, message=outcome.message, **notes)
    return Reply(text, True, result=result)


def _waiting(wait: Wait) -> Reply:
    advice = "Tell the user, and give them the wait_id."
    if wait.kind != "outcome":
        advice += " Once it is settled, make the same call again, and it goes on."
    text = _text(
        status="unknown" if wait.kind == "outcome" else "waiting",
        message=wait.reason,
        wait_id=wait.id,
        next=f"{wait_words.in_doubt(wait.tool) if wait.kind == 'outcome' else 'It has not run.'} {advice}",
    )
    return Reply(text, wait=wait)


def _text(**told: Any) -> str:
    return codec.to_text({key: value for key, value in told.items() if value not in (None, "")})
