"""Waits as a card in one reader's language. There is no I/O here."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

from msgspec.structs import replace

from agentreach.chat.transport import Button, Card, Transport
from agentreach.core import cards, codec
from agentreach.core.events import WaitSettled
from agentreach.core.state import TaskState
from agentreach.core.waits import Wait
from agentreach.i18n import Language, joined, phrase
from agentreach.text import waits as wait_words
from agentreach.text.printable import printable

IN_FULL = "in_full"  # the choice of the button that asks for all that a card is about

_MAX_REQUEST_CHARACTERS = 300
_MAX_ITEMS_IN_A_LINE = 4
_AGREEING = ("approve", "approve_part", "done", "retry", "continue", "answer")
_STYLES: dict[str, Literal["primary", "danger"]] = {
    "approve": "primary",
    "continue": "primary",
    "deny": "danger",
    "stop": "danger",
}


def card_of(
    card_id: str,
    shown: cards.Card,
    task: TaskState,
    language: Language,
    transport: Transport,
    *,
    may_agree: bool,
) -> Card:
    """`shown` holds the waits that are open, or all of them once none is."""
    waits = shown.waits
    wait = waits[0]
    title = language.retell(wait_words.headline_of_all(waits))
    if wait.id in task.waits:
        steps = _next_steps(wait, task, may_agree, transport.command_sign)
        ending = [language.retell(it) for it in steps if it]
    else:
        ending = [language.retell(verdict(task, waits, language))]
    cut = language.say("chat.cut")
    whole = details(shown, language, _MAX_REQUEST_CHARACTERS)
    lines = _within(whole, transport.card_characters - len(cut) - sum(map(len, ending)))
    is_cut = lines != whole
    if wait.id not in task.waits:
        settled = [task.settled.get(it.id) for it in waits]
        is_good = any(it and it.decision in _AGREEING for it in settled)
        return Card(title, (*ending, *lines), tone="good" if is_good else "neutral")
    buttons = list(_buttons(card_id, wait, language, may_agree))
    if is_cut or any(call.data for call in shown.calls):
        buttons.append(Button(f"{card_id}.{IN_FULL}", language.say("chat.in_full")))
    instead = language.say("chat.no_buttons") if buttons else ""
    lines += [cut] if is_cut else []
    return Card(title, (*lines, *ending), tuple(buttons), "asking", if_no_buttons=instead)


def details(shown: cards.Card, language: Language, request_characters: int | None = None) -> list[str]:
    """Who asked, why it stopped, and what will change."""
    waits = shown.waits
    wait = waits[0]
    if wait.kind == "input":
        lines = [language.retell(wait.reason)]
    else:
        reason = wait_words.shared_reason(waits)
        lines = [language.retell(reason)] if reason else []
    stakes = wait_words.stakes([replace(it, risk=it.risk and language.word(it.risk)) for it in waits])
    asked_by = phrase("card.asked_by", who=wait.requested_by)
    lines.append(language.retell(joined([asked_by, stakes if wait.kind == "approval" else ""], " · ")))
    for label, request in (
        (language.say("notice.request"), shown.request),
        (language.say("card.agent_request"), shown.agent_request),
    ):
        if request and request != wait.tool:
            text = _value(codec.clip(request, request_characters or len(request)))
            lines.append(language.say("chat.labelled", label=label, text=text))
    for number, call in enumerate(shown.calls, 1):
        own = list(_of_call(call, language, is_one_of_many=len(waits) > 1))
        if wait_words.shared_reason(waits) is None:
            own.append(language.retell(call.wait.reason))
        lines += [f"{number}. " + "\n".join(own)] if len(waits) > 1 else own
    return list(map(printable, lines))


def verdict(task: TaskState, waits: Sequence[Wait], language: Language) -> str:
    """What was decided, and by whom."""
    decided = (_decided(task, wait, task.settled.get(wait.id), language) for wait in waits)
    return joined(dict.fromkeys(decided), "\n")


def _decided(task: TaskState, wait: Wait, settled: WaitSettled | None, language: Language) -> str:
    if settled is None or settled.decision == "ended":
        return language.word("decision.cancelled")
    decision = language.word(f"decision.{settled.decision}")
    if settled.by == "runtime":
        return decision
    call = task.calls.get(wait.call_id or "")
    several = call.approvers() if call and wait.approvals > 1 and settled.decision == "approve" else ()
    return phrase("chat.decided", decision=decision, who=", ".join(several) or settled.by)


def _of_call(call: cards.CardCall, language: Language, is_one_of_many: bool) -> Iterator[str]:
    sizes = {it.name: it.file or language.say("count.rows", count=it.rows) for it in call.data}
    wait = replace(call.wait, done=tuple(map(language.retell, call.wait.done)))
    if isinstance(wait.arguments, dict):  # a name or a size, in place of a handle and a hash
        wait = replace(wait, arguments={name: sizes.get(name, it) for name, it in wait.arguments.items()})
    for label, shown in wait_words.sections(wait):
        items = list(_listed(shown))
        if is_one_of_many and len(items) <= _MAX_ITEMS_IN_A_LINE:
            yield language.say("chat.labelled", label=label, text=" · ".join(items))
        else:
            heading = language.say("chat.labelled", label=label, text="").rstrip()
            yield "\n".join([heading, *(f"· {it}" for it in items)])
    if call.obstacle:
        yield language.retell(wait_words.obstacle(call.obstacle))


def _listed(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and {"before", "after"} <= value.keys():
        yield from _changes(value["before"], value["after"])
        yield from _listed({name: it for name, it in value.items() if name not in ("before", "after")})
    elif isinstance(value, dict):
        yield from (f"{_value(name)}: {_value(it)}" for name, it in value.items())
    else:
        yield from map(_value, value if isinstance(value, list | tuple) else [value])


def _changes(before: Any, after: Any) -> Iterator[str]:
    if isinstance(before, dict) and isinstance(after, dict) and before.keys() == after.keys():
        yield ", ".join(f"{_value(name)}: {_change(before[name], after[name])}" for name in before)
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for old, new in zip(before, after, strict=True):
            yield from _changes(old, new)
    else:
        yield _change(before, after)


def _change(before: Any, after: Any) -> str:
    return _value(before) if before == after else f"{_value(before)} → {_value(after)}"


def _value(value: Any) -> str:
    """Its further lines are set off, so that none can pass for a line of the card."""
    return codec.as_text(value).replace("\n", "\n  │ ")


def _next_steps(wait: Wait, task: TaskState, may_agree: bool, command_sign: str) -> list[str]:
    return [
        phrase("chat.check_outcome", tool=wait.tool) if wait.kind == "outcome" else "",
        phrase("chat.how_to_answer", sign=command_sign) if wait.kind == "input" else "",
        "" if may_agree else phrase("chat.for_an_approver"),
        wait_words.needs(wait),
        wait_words.open_until(wait.deadline, task.started.timezone) if wait.deadline else "",
    ]


def _buttons(card_id: str, wait: Wait, language: Language, may_agree: bool) -> Iterator[Button]:
    for decision in wait_words.choices(wait):
        if decision != "answer" and (may_agree or decision in ("deny", "stop")):
            label = language.say(f"chat.button.{decision}")
            yield Button(f"{card_id}.{decision}", label, _STYLES.get(decision, "default"))


def _within(lines: list[str], room: int) -> list[str]:
    """Long lines give way first, so that one long value does not hide the others."""
    share = room
    while share > 60 and sum(min(len(it), share) for it in lines) > room:
        share = share * 9 // 10
    kept = []
    for line in lines:
        clipped = line if len(line) <= share else line[: share - 1] + "…"
        if (room := room - len(clipped)) < 0:
            break
        kept.append(clipped)
    return kept
