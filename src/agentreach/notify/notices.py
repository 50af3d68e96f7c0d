"""What there is to tell of a task, and in which words.

Only `details` and `result` hold what a user, a model or a tool wrote. The rest is names, ids and times.
"""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any, Literal, NamedTuple, cast

from agentreach.core import codec
from agentreach.core.events import Event, TaskEnded, TaskPaused, WaitOpened, WaitSettled
from agentreach.core.holds import Hold
from agentreach.core.masking import mask
from agentreach.core.state import TaskState
from agentreach.core.waits import Wait, batch_key, batches
from agentreach.i18n import Language, joined, phrase
from agentreach.text import waits as wait_words

Topic = Literal[
    "approval", "outcome", "takeover", "input", "expired", "held", "success", "failed", "cancelled"
]

_MAX_RESULT_CHARACTERS = 3000


class Notice(NamedTuple):
    topic: Topic
    about: str  # the id of a wait or of a task
    headline: str
    details: dict[str, Any]
    wait: Wait | None = None  # if it is open
    result: Any = None
    approver_role: str | None = None


def notices(state: TaskState, events: Sequence[Event], seen: int, since: float) -> Iterator[Notice]:
    """From the events after the first `seen`. What is over and older than `since` is no news."""
    started = state.started
    opened = {event.wait.id: event.wait for event in events if isinstance(event, WaitOpened)}
    cards = {batch_key(batch[0]): batch for batch in batches(opened.values())}
    # Whoever makes a direct call, or calls an agent, has the result in hand.
    is_awaited = started.parent_wait or (started.plan is not None and not started.trigger)
    for position, event in enumerate(events[seen:], seen):
        match event:
            case TaskPaused():  # a turn's approvals are all open by then
                asking = (it for it in _approvals_before(events, position) if it.id in state.waits)
                yield from map(_of_open, batches(asking))
            case WaitOpened(wait=Wait(kind="approval")):
                pass
            case WaitOpened(wait=wait) if wait.id in state.waits and wait.kind in wait_words.FOR_A_PERSON:
                yield _of_open([wait])
            case WaitSettled(decision="expired") if event.at >= since:
                if (wait := opened[event.wait_id]).kind != "timer":
                    first = cards[batch_key(wait)][0]  # a notice is sent once, so a card's expiry is too
                    yield Notice(
                        "expired", first.id, wait_words.expiry(wait), {}, approver_role=wait.approver_role
                    )
            case TaskEnded() if event.at >= since and not is_awaited:
                trigger = started.trigger and _one_line(started.trigger, 180)
                headline = joined([phrase(f"notice.task.{event.status}"), trigger], ": ")
                details = {phrase("notice.error"): event.message}
                yield Notice(event.status, state.id, headline, details, result=mask(event.result))


def _approvals_before(events: Sequence[Event], position: int) -> list[Wait]:
    """Those that opened since the pause before."""
    since = list(takewhile(lambda it: not isinstance(it, TaskPaused), reversed(events[:position])))
    return [it.wait for it in reversed(since) if isinstance(it, WaitOpened) and it.wait.kind == "approval"]


def _of_open(batch: Sequence[Wait]) -> Notice:
    wait = batch[0]
    arguments = wait.arguments if len(batch) == 1 else [it.arguments for it in batch]
    details = {phrase("wait.reason"): wait.reason, phrase("wait.arguments"): mask(arguments)}
    return Notice(
        cast(Topic, wait.kind),
        wait.id,
        wait_words.headline_of_all(batch),
        details,
        wait,
        approver_role=wait.approver_role,
    )


def text_of(
    notice: Notice, state: TaskState, public_url: str | None, with_details: bool, language: Language
) -> str:
    """The link comes before the details, so that nothing in them can pass for it."""
    started = state.started
    wait = notice.wait
    whose = phrase("notice.whose", id=state.id, principal=_one_line(started.principal.id, 270))
    lines = [notice.headline, whose]
    if wait and (needed := wait_words.needs(wait)):
        lines.append(needed)
    if wait and wait.deadline:
        lines.append(wait_words.open_until(wait.deadline, started.timezone))
    if public_url:
        lines.append(f"{public_url}/inbox/{wait.id}" if wait else f"{public_url}/tasks/{state.id}")
    else:
        lines.append(phrase("notice.to_see_it", id=state.id))
    lines = [language.retell(line) for line in lines]
    if with_details:
        for label, value in ({phrase("notice.request"): started.request} | notice.details).items():
            if text := _as_text(value):
                lines.append(f"{language.retell(label)}: {_one_line(language.retell(text), 500)}")
        if result := _as_text(notice.result):
            lines.append(f"{language.say('notice.result')}: {codec.clip(result, _MAX_RESULT_CHARACTERS)}")
    return "\n".join(lines)


def lines_of(hold: Hold, public_url: str | None) -> list[str]:
    """The first is the headline."""
    return [
        phrase("notice.held", name=_one_line(hold.schedule, 180)),
        phrase("notice.owner", principal=_one_line(hold.principal, 270)),
        hold.reason,
        f"{public_url}/triggers" if public_url else phrase("notice.to_see_schedules"),
    ]


def _as_text(value: Any) -> str:
    return "" if value in (None, {}) else codec.as_text(value)


def _one_line(text: str, characters: int) -> str:
    return codec.clip("".join(it if it.isprintable() else " " for it in text[: characters + 1]), characters)
