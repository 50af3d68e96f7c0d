"""What the outside agent is told of a call."""

import secrets
from collections.abc import Sequence
from typing import Any, Literal

import mcp_types as types

from agentreach.core.codec import to_text
from agentreach.core.state import TaskState
from agentreach.core.task_tree import TaskTree
from agentreach.core.views import edit_note, open_waits, plan_outcome, receipt_entry, timestamp
from agentreach.core.waits import Wait
from agentreach.text import waits as wait_words

_MAX_WRITES = 100

# Why a request got an earlier call's task: the client said that they are one call, or they only look alike.
Replay = Literal["same_key", "duplicate"] | None


def reply(
    tree: TaskTree, replay: Replay, files: Sequence[types.ContentBlock], is_poll: bool = False
) -> types.CallToolResult:
    state = tree.root
    told = _open(state.id, open_waits(tree)) if state.is_open else _ended(state)
    if replay and told["status"] != "unknown":
        told = _replayed(told, state, replay)
    calls = state.turns[0].calls
    if parts := [(call.part, receipt_entry(state, call).status) for call in calls if call.part]:
        told["parts"] = [
            {"items": f"{name} {start + 1} to {stop}", "status": status}
            for (name, start, stop), status in parts
        ]
    # What an agent did is told by the journal, and not by its answer.
    made = [
        receipt_entry(task, call) for task in tree.descendants for call in task.calls.values() if call.writes
    ]
    told["writes"] = [{"tool": entry.tool, "status": entry.status} for entry in made[:_MAX_WRITES]] or None
    if calls[0].degraded:
        told["fallback"] = f"{calls[0].call.tool} was not available; this is from {calls[0].tool}."
    if calls[0].arguments != calls[0].written_arguments:
        told["edited"] = edit_note(calls[0], 1000)
    # Clients count errors, and give up after a few. So the words alone say that a waiting call is not done.
    is_pending = state.is_open and (is_poll or told["status"] != "unknown")
    return _result(told | {"task_id": state.id}, files, is_pending)


def failure(code: str, message: str) -> types.CallToolResult:
    return _result({"status": "error", "code": code, "message": message})


def task_of_ticket(ticket: str) -> str:
    return ticket.partition(".")[0]


def _result(
    told: dict[str, Any], files: Sequence[types.ContentBlock] = (), is_pending: bool = False
) -> types.CallToolResult:
    told = {key: value for key, value in told.items() if value is not None}
    return types.CallToolResult(
        content=[types.TextContent(text=to_text(told)), *files],
        structured_content=None if files else told,  # where there is one, several clients drop `content`
        is_error=told["status"] != "success" and not is_pending,
    )


def _ended(state: TaskState) -> dict[str, Any]:
    outcome = plan_outcome(state)
    assert outcome is not None
    told = {
        "status": outcome.status,
        "code": None if outcome.code == "ok" else outcome.code,
        "message": outcome.message or None,
        "retryable": None if outcome.succeeded else outcome.retryable and outcome.status != "unknown",
        "handle": outcome.handle,
        "data": outcome.data,
        "summary": outcome.summary,
    }
    if outcome.status == "unknown":
        told["next"] = "Do not send this call again: it may have taken effect. Ask the user to check."
    return told


def _replayed(told: dict[str, Any], state: TaskState, replay: Replay) -> dict[str, Any]:
    note = f"Not run again: this reply is about the same call, made at {timestamp(state.started.at)}."
    if told["status"] == "success":
        # Each ticket is good for one run, so that a re-sent repeat is as harmless as this was.
        told["ticket"] = f"{state.id}.{secrets.token_hex(4)}"
        note += " That call succeeded. If it must happen once more, call reach_repeat_call with the ticket."
        if replay == "duplicate":  # it may have been meant as a second write, and must not pass for one
            told["status"] = "not_run"
    return {"note": note, "replayed": True} | told


def _open(task_id: str, waits: list[Wait]) -> dict[str, Any]:
    later = f'For the result, call reach_get_result with task_id "{task_id}".'
    for_people = [wait for wait in waits if wait.kind in wait_words.FOR_A_PERSON]
    if not for_people:
        return {
            "status": "running",
            "done": False,
            "message": waits[0].reason if waits else None,
            "next": f"This call has not ended. Do not send it again. {later}",
        }
    wait = next((wait for wait in for_people if wait.kind == "outcome"), for_people[0])
    return {
        "status": "unknown" if wait.kind == "outcome" else "waiting",
        "done": None if wait.kind == "outcome" else False,
        "code": wait.rule,
        "message": wait.reason,
        "wait_id": wait.id,
        "expires_at": wait.deadline and timestamp(wait.deadline),
        "next": f"{wait_words.for_a_model(wait)} Tell the user, and give them the wait_id. {later}",
    }
