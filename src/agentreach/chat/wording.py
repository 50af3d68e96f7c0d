"""Waits as a card in one reader's language. There is no I/O here."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from agentreach.chat.transport import Button, Card, Transport
from agentreach.core import cards, codec
from agentreach.core.events import WaitSettled
from agentreach.core.labels import Names
from agentreach.core.state import TaskState
from agentreach.core.waits import Wait
from agentreach.i18n import Language, joined, phrase
from agentreach.text import schedules
from agentreach.text import waits as wait_words
from agentreach.text.printable import printable
from agentreach.text.reasons import not_previewed, reasons
from agentreach.text.values import in_words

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


class Reader(NamedTuple):
    language: Language
    name_of: Callable[[str], str]  # what they call a principal


def card_of(
    card_id: str,
    shown: cards.Card,
    task: TaskState,
    reader: Reader,
    transport: Transport,
    *,
    may_agree: bool,
) -> Card:
    """`shown` holds the waits that are open, or all of them once none is."""
    waits = shown.waits
    wait = waits[0]
    language = reader.language
    named = [replace(it, tool=it.tool and _names(task, it, language).action) for it in waits]
    title = language.retell(wait_words.headline_of_all(named))
    if wait.id in task.waits:
        steps = _next_steps(named[0], task, may_agree, transport.command_sign)
        ending = [language.retell(it) for it in steps if it]
    else:
        ending = [language.retell(verdict(task, waits, reader))]
    cut = language.say("chat.cut")
    whole = details(shown, task, reader, _MAX_REQUEST_CHARACTERS)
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


def details(
    shown: cards.Card, task: TaskState, reader: Reader, request_characters: int | None = None
) -> list[str]:
    """Who asked, why it stopped, and what will change."""
    waits = shown.waits
    wait = waits[0]
    language = reader.language
    has_one_reason = wait_words.shared_reason(waits) is not None
    lines = _why(wait, language) if has_one_reason else []
    stakes = wait_words.stakes([replace(it, risk=it.risk and language.word(it.risk)) for it in waits])
    asked_by = phrase("card.asked_by", who=reader.name_of(wait.requested_by))
    lines.append(language.retell(joined([asked_by, stakes if wait.kind == "approval" else ""], " · ")))
    for label, request in (
        (language.say("notice.request"), shown.request),
        (language.say("card.agent_request"), shown.agent_request),
    ):
        if request and request != wait.tool:
            text = _value(codec.clip(request, request_characters or len(request)))
            lines.append(language.say("chat.labelled", label=label, text=text))
    for number, call in enumerate(shown.calls, 1):
        own = list(_of_call(call, _names(task, call.wait, language), is_one_of_many=len(waits) > 1))
        own += [language.retell(wait_words.obstacle(call.obstacle))] if call.obstacle else []
        own += [] if has_one_reason else _why(call.wait, language)
        lines += [f"{number}. " + "\n".join(own)] if len(waits) > 1 else own
    return list(map(printable, lines))


def verdict(task: TaskState, waits: Sequence[Wait], reader: Reader) -> str:
    """What was decided, and by whom."""
    decided = (_decided(task, wait, task.settled.get(wait.id), reader) for wait in waits)
    return joined(dict.fromkeys(decided), "\n")


def _decided(task: TaskState, wait: Wait, settled: WaitSettled | None, reader: Reader) -> str:
    language = reader.language
    if settled is None or settled.decision == "ended":
        return language.word("decision.cancelled")
    decision = language.word(f"decision.{settled.decision}")
    if settled.by == "runtime":
        return decision
    call = task.calls.get(wait.call_id or "")
    several = call.approvers() if call and wait.approvals > 1 and settled.decision == "approve" else ()
    return phrase(
        "chat.decided", decision=decision, who=", ".join(map(reader.name_of, several or [settled.by]))
    )


def _names(task: TaskState, wait: Wait, language: Language) -> Names:
    call = task.calls.get(wait.call_id or "")
    return Names(wait.tool or "", call.call.labels if call else None, language)


def _why(wait: Wait, language: Language) -> list[str]:
    if wait.kind == "input":
        return [language.retell(wait.reason)]
    why, origins = reasons(wait, language)
    return [it.strip() for it in (why, *origins) if it]


def _of_call(call: cards.CardCall, names: Names, is_one_of_many: bool) -> Iterator[str]:
    language = names.language
    if facts := schedules.card(call.wait, language, lambda tool: Names(tool, None, language)):
        return (language.say("chat.labelled", label=label, text=_value(it)) for label, it in facts.items())
    return _sections(call, names, is_one_of_many)


def _sections(call: cards.CardCall, names: Names, is_one_of_many: bool) -> Iterator[str]:
    language = names.language
    sizes = {it.name: it.file or language.say("count.rows", count=it.rows) for it in call.data}
    wait = replace(call.wait, done=tuple(map(language.retell, call.wait.done)))
    if isinstance(wait.arguments, dict):  # a name or a size, in place of a handle and a hash
        wait = replace(
            wait, arguments={name: sizes.get(name, it) for name, it in not_previewed(wait).items()}
        )
    if isinstance(wait.preview, dict) and "before" not in wait.preview:
        wait = replace(wait, preview={name: it for name, it in wait.preview.items() if it != []})
    for label, shown in wait_words.sections(wait):
        items = list(_listed(in_words(shown, language), names))
        if is_one_of_many and len(items) <= _MAX_ITEMS_IN_A_LINE:
            yield language.say("chat.labelled", label=label, text=" · ".join(items))
        else:
            heading = language.say("chat.labelled", label=label, text="").rstrip()
            yield "\n".join([heading, *(f"· {it}" for it in items)])


def _listed(value: Any, names: Names) -> Iterator[str]:
    if isinstance(value, dict) and {"before", "after"} <= value.keys():
        yield from _changes(value["before"], value["after"], names.language)
        yield from _listed({name: it for name, it in value.items() if name not in ("before", "after")}, names)
    elif isinstance(value, dict):
        labels = Counter(map(names.field, value))  # two fields must not pass for one
        for name, it in value.items():
            label = names.field(name)
            yield f"{_value(label if labels[label] == 1 else name)}: {_value(it)}"
    else:
        yield from map(_row, value if isinstance(value, list | tuple) else [value])


def _changes(before: Any, after: Any, language: Language) -> Iterator[str]:
    if isinstance(before, dict) and isinstance(after, dict) and before.keys() == after.keys():
        yield _row({name: _change(before[name], after[name]) for name in before}, str)
    elif not (isinstance(before, list) and isinstance(after, list)):
        yield _change(before, after)
    elif len(before) == len(after):
        for old, new in zip(before, after, strict=True):
            yield from _changes(old, new, language)
    else:
        for side, rows in (("before", before), ("after", after)):
            label = language.word(f"data.preview.{side}")
            texts = list(map(_row, rows)) or [language.say("console.waits.nothing")]
            yield from (language.say("chat.labelled", label=label, text=it) for it in texts)


def _change(before: Any, after: Any) -> str:
    return _value(before) if before == after else f"{_value(before)} → {_value(after)}"


def _value(value: Any) -> str:
    """Its further lines are set off, so that none can pass for a line of the card."""
    is_list_of_words = isinstance(value, list) and all(
        isinstance(it, str) and it and "," not in it for it in value
    )
    text = ", ".join(value) if value and is_list_of_words else codec.as_text(value)
    return text.replace("\n", "\n  │ ")


def _row(row: Any, cell: Callable[[Any], str] = _value) -> str:
    if not (row and isinstance(row, dict)):
        return _value(row)
    return ", ".join(f"{_value(name)}: {cell(it)}" for name, it in row.items())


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
