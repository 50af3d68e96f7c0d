"""What there is to tell of a task, and in which words.

Only `details` holds what a user, a model or a tool wrote. The rest is names, ids and times.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from agentreach.core import codec
from agentreach.core.events import Event, TaskEnded, WaitOpened, WaitSettled
from agentreach.core.masking import mask
from agentreach.core.state import TaskState
from agentreach.core.waits import Wait
from agentreach.core.zones import local_time

Topic = Literal["approval", "outcome", "takeover", "input", "expired", "success", "failed", "cancelled"]

_ASKS: dict[Topic, str] = {
    "approval": "Approval needed",
    "outcome": "A write needs checking",
    "takeover": "A task needs a decision",
    "input": "A task has a question",
}
_ENDINGS = {"success": "Task succeeded", "failed": "Task failed", "cancelled": "Task cancelled"}
_MAX_RESULT_CHARACTERS = 3000


class Notice(NamedTuple):
    topic: Topic
    about: str  # the id of a wait or of a task
    headline: str
    details: dict[str, Any]
    wait: Wait | None = None  # if it is open


def notices(state: TaskState, events: Sequence[Event], seen: int, since: float) -> Iterator[Notice]:
    """From the events after the first `seen`. What is over and older than `since` is no news."""
    started = state.started
    opened = {event.wait.id: event.wait for event in events if isinstance(event, WaitOpened)}
    # Whoever makes a direct call, or calls an agent, has the result in hand.
    is_awaited = started.parent_wait or (started.plan is not None and not started.trigger)
    for event in events[seen:]:
        match event:
            case WaitOpened(wait=wait) if wait.id in state.waits and wait.kind in _ASKS:
                details = {"Reason": wait.reason, "Arguments": mask(wait.arguments)}
                yield Notice(wait.kind, wait.id, _headline(_ASKS[wait.kind], wait), details, wait)
            case WaitSettled(decision="expired") if event.at >= since:
                if (wait := opened[event.wait_id]).kind != "timer":
                    yield Notice("expired", wait.id, _headline(f"The {wait.kind} expired", wait), {})
            case TaskEnded() if event.at >= since and not is_awaited:
                headline = _ENDINGS[event.status] + (f": {started.trigger}" if started.trigger else "")
                details = {"Error": event.message, "Result": mask(event.result)}
                yield Notice(event.status, state.id, _one_line(headline, 200), details)


def text_of(notice: Notice, state: TaskState, public_url: str | None, with_details: bool) -> str:
    """The link comes before the details, so that nothing in them can pass for it."""
    started, wait = state.started, notice.wait
    lines = [notice.headline, _one_line(f"Task {state.id}, of {started.principal.id}", 300)]
    if wait and wait.deadline:
        lines.append(f"Open until {local_time(wait.deadline, started.timezone):%Y-%m-%d %H:%M %z}")
    if public_url:
        lines.append(f"{public_url}/inbox/{wait.id}" if wait else f"{public_url}/tasks/{state.id}")
    else:
        lines.append(f"To see it: reach show {state.id}")
    for label, value in ({"Request": started.request} | notice.details).items() if with_details else ():
        if value not in (None, "", {}):
            text = value if isinstance(value, str) else codec.to_text(value)
            shown = codec.clip(text, _MAX_RESULT_CHARACTERS) if label == "Result" else _one_line(text, 500)
            lines.append(f"{label}: {shown}")
    return "\n".join(lines)


def _headline(words: str, wait: Wait) -> str:
    return f"{words}: {wait.tool}" if wait.tool and wait.kind != "input" else words


def _one_line(text: str, characters: int) -> str:
    return codec.clip("".join(it if it.isprintable() else " " for it in text[: characters + 1]), characters)
