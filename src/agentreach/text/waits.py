"""A wait in words. An interface lays them out, and has its reader's `Language` retell them."""

from collections.abc import Sequence
from typing import Any, Final, NamedTuple

from agentreach.core import codec
from agentreach.core.events import WaitOpened, WaitSettled
from agentreach.core.masking import mask
from agentreach.core.principal import APPROVER, role_name
from agentreach.core.state import TaskState
from agentreach.core.views import timestamp
from agentreach.core.waits import Wait
from agentreach.core.zones import local_time
from agentreach.i18n import joined, phrase

FOR_A_PERSON: Final = ("approval", "outcome", "takeover", "input")

_CHOICES = {
    "approval": ("approve", "deny"),
    "outcome": ("done", "not_done", "retry"),
    "takeover": ("continue", "stop"),
    "input": ("answer",),
    "callback": ("answer",),
}


class Section(NamedTuple):
    label: str
    value: Any


def title(wait: Wait) -> str:
    return phrase(f"wait.title.{wait.kind}")


def headline(wait: Wait) -> str:
    """Its title and its tool. It holds nothing that a user, a model or a tool wrote."""
    return _about(title(wait), wait)


def headline_of_all(batch: Sequence[Wait]) -> str:
    return _with_count(headline(batch[0]), batch)


def expiry(wait: Wait) -> str:
    return _about(phrase(f"wait.expired.{wait.kind}"), wait)


def stakes(batch: Sequence[Wait]) -> str:
    """The calls' risk, and how many records they change."""
    records = sum(wait.records or 0 for wait in batch)
    return joined([batch[0].risk, phrase("count.records", count=records) if records else ""], ", ")


def shared_reason(batch: Sequence[Wait]) -> str | None:
    """None if each call's own has to be shown."""
    return batch[0].reason if all(wait.reason == batch[0].reason for wait in batch) else None


def sections(wait: Wait) -> list[Section]:
    """What a person decides on, beside the reason."""
    wait = wait.masked()
    arguments = wait.arguments if wait.arguments and wait.kind != "input" else None
    every = [
        Section(phrase("wait.arguments"), arguments),
        Section(phrase("wait.preview"), wait.preview),
        Section(phrase("wait.done_so_far"), wait.done or None),
    ]
    return [section for section in every if section.value is not None]


def people(role: str | None, count: int) -> str:
    return phrase("wait.needs_people", role=role_name(role or APPROVER), count=count)


def outlook(decision: str, role: str | None, approvals: int) -> str:
    """What a call would meet with, by policy's verdict."""
    if role or approvals > 1:
        return phrase("verdict.people", people=people(role, approvals))
    return phrase(f"verdict.would.{decision}")


def needs(wait: Wait) -> str:
    """Who must approve and who has, where that is more than any one approver."""
    if not (wait.approver_role or wait.approvals > 1):
        return ""
    so_far = phrase("wait.approved_so_far", who=", ".join(wait.approved_by)) if wait.approved_by else ""
    return joined([phrase("wait.needs", people=people(wait.approver_role, wait.approvals)), so_far])


def choices(wait: Wait) -> dict[str, str]:
    """The usual decisions, each with what it means where its name does not say."""
    if wait.kind not in ("outcome", "callback"):
        return dict.fromkeys(_CHOICES.get(wait.kind, ()), "")
    return {decision: phrase(f"wait.choice.{decision}") for decision in _CHOICES[wait.kind]}


def next_step(wait: Wait) -> str:
    """Who is to act and by when, to stand before the ways of doing so."""
    before = phrase("wait.before", time=_time(wait.deadline, None)) if wait.deadline else ""
    if wait.kind not in _CHOICES:
        return phrase("wait.ends_by_itself", before=before)
    if wait.settler == "approver" and not wait.approver_role:  # a general approver cannot stand in for a role
        return joined([needs(wait), phrase("wait.next_as_approver", before=before)])
    return joined([needs(wait), phrase("wait.next", before=before)])


def open_until(deadline: float, zone: str | None) -> str:
    return phrase("wait.open_until", time=_time(deadline, zone))


def confirmation(wait: Wait) -> str:
    """An approval as a question."""
    return phrase("wait.confirm", tool=wait.tool, risk=wait.risk, reason=wait.reason)


def in_doubt(tool: str | None) -> str:
    return phrase("wait.in_doubt", tool=tool)


def value_given(state: TaskState, settled: WaitSettled) -> Any:
    """What came with a decision: an answer, a result, a reason, new arguments, or the size of a part."""
    if settled.part:
        return settled.part[2] - settled.part[1]
    if settled.decision not in ("answer", "done"):
        return mask(settled.value)
    wait = next(
        it.wait for it in state.events if isinstance(it, WaitOpened) and it.wait.id == settled.wait_id
    )
    outcome = state.calls[wait.call_id or ""].outcome
    if not (outcome and outcome.source == "person"):  # a tool's own result is not for the readers of a wait
        return None
    return mask(outcome.data if outcome.summary is None else outcome.summary)


def already_settled(state: TaskState, settled: WaitSettled) -> str:
    """For whoever comes second: what counted, and whose decision that was."""
    value = value_given(state, settled)
    decision = phrase(f"word.decision.{settled.decision}")
    if value is None:
        return phrase("settle.already", decision=decision, who=settled.by)
    counted = codec.clip(codec.as_text(value), 300)
    return phrase("settle.already_with", decision=decision, who=settled.by, value=counted)


def obstacle(reason: str) -> str:
    return phrase("card.obstacle", reason=reason)


def for_a_peer(batch: Sequence[Wait]) -> str:
    """For another agent, which has sent a request and cannot settle the waits."""
    wait = batch[0]
    match wait.kind:
        case "approval" if len(batch) > 1:
            state = phrase("wait.none_run", tool=wait.tool, count=len(batch))
        case "approval":
            state = phrase("wait.not_run", tool=wait.tool)
        case "outcome":
            state = in_doubt(wait.tool)
        case "takeover":
            state = phrase("wait.stopped_short")
        case _:
            until = phrase("wait.until", time=timestamp(wait.deadline)) if wait.deadline else ""
            return phrase("wait.waiting", title=title(wait), until=until)
    return joined([state, wait.reason, needs(wait), phrase("wait.needs_a_person", id=wait.id)])


def for_a_model(wait: Wait) -> str:
    """For another agent's model, which has made the call and must not make it again."""
    if wait.kind == "outcome":
        return phrase("wait.do_not_resend")
    return phrase("wait.approver_decides" if wait.settler == "approver" else "wait.user_decides")


def origins(role: str, places: list[tuple[str, str]], more: int) -> str:
    """Where each unknown destination (`to`) or `link` of a call came from. No place means nowhere."""
    told = []
    for address, found in places:
        where = phrase("origin.only_in", place=found) if found else phrase("origin.nowhere")
        told.append(phrase(f"origin.of.{role}", address=address, where=where))
    return joined([*told, phrase("origin.more", count=more) if more else ""])


def place(source: str, row: int, line: int) -> str:
    if row:
        return phrase("origin.row", source=source, row=row)
    return phrase("origin.line", source=source, line=line) if line else source


def result_of(tool: str, handle: str | None) -> str:
    return phrase("origin.result", tool=tool, handle=handle) if handle else phrase("origin.error", tool=tool)


def in_a_models_text() -> str:
    return phrase("origin.model")


def in_an_outside_request() -> str:
    return phrase("origin.outside_request")


def in_a_memory() -> str:
    return phrase("origin.memory")


def _with_count(words: str, batch: Sequence[Wait]) -> str:
    return phrase("wait.calls", words=words, count=len(batch)) if len(batch) > 1 else words


def _about(words: str, wait: Wait) -> str:
    return phrase("wait.about", words=words, tool=wait.tool) if wait.tool and wait.kind != "input" else words


def _time(at: float, zone: str | None) -> str:
    return f"{local_time(at, zone):%Y-%m-%d %H:%M %z}"
