"""Asking the person at the terminal how a wait should be settled."""

import sys
import unicodedata
from collections.abc import Mapping
from typing import Any

from prompt_toolkit import PromptSession
from prompt_toolkit.output import create_output

from agentreach.cli.output import as_text, note, one_line, printable, retold
from agentreach.cli.values import parse_json, waits_named
from agentreach.core.cards import Card
from agentreach.core.errors import ReachError
from agentreach.i18n import phrase
from agentreach.toolkit.table import Table

# Each choice with the other words that mean it. None is a default: Enter alone decides nothing.
_CHOICES = {
    "approval": {
        "approve": "a y yes 是 批准 同意",
        "edit": "e 修改",
        "part": "p 部分",
        "deny": "d n no 否 拒绝",
    },
    "outcome": {"done": "d", "not done": "n not_done", "retry": "r 重试"},
    "takeover": {"continue": "c y yes 继续", "stop": "s n no 停止"},
}
_FOR_A_BATCH = {
    "approve": _CHOICES["approval"]["approve"],
    "except": "e 排除",
    "one by one": "o 逐个",
    "deny": _CHOICES["approval"]["deny"],
}
_VIEW = {"view rows": "v view 查看"}
_ROWS_ON_A_PAGE = 40
_LATER = {"later": "l 稍后"}
_QUESTIONS = {"outcome": "Check whether it happened. "}


def new_session(**options: Any) -> "PromptSession[str]":
    output = create_output(sys.stderr)
    output.enable_cpr = False  # type: ignore[attr-defined]  # a terminal that does not answer would stall us
    return PromptSession(output=output, **options)


async def read_line(prompt: str, default: str = "") -> str:
    """Raises KeyboardInterrupt for Ctrl-C and EOFError for Ctrl-D."""
    return (await new_session().prompt_async(prompt, default=default, handle_sigint=False)).strip()


async def decide(card: Card, arguments: Mapping[str, Any]) -> tuple[str, Any]:
    """A decision, or "later", "view", "one_by_one" or "except", and its value. `arguments` can be edited."""
    if card.waits[0].kind == "input":
        answer = await read_line("Answer (Enter to leave it for later): ")
        return "answer" if answer else "later", answer
    match choice := await _choose(card):
        case "view rows":
            return "view", None
        case "except":
            left_out = waits_named(card, [await read_line(retold(phrase("card.which_to_leave_out")))])
            return choice, (left_out, await read_line("Reason, for the model (optional): ") or None)
        case "edit":
            edited = parse_json(await read_line("Arguments: ", printable(as_text(arguments))), "That")
            if edited is None:  # which would approve the call as it was
                raise ReachError("Edited arguments are a JSON object.")
            return "approve", edited
        case "part":
            number = await read_line("Approve how many, from the first on? ")
            return "approve_part", int(number) if number.isdecimal() and len(number) < 12 else number
        case "deny":
            return choice, await read_line("Reason, for the model (optional): ") or None
        case "continue":
            return choice, await read_line("Advice, for the model (optional): ") or None
    return choice.replace(" ", "_"), None


async def page(title: str, table: Table) -> bool:
    """False if the reader has had enough."""
    note((one_line(title), "bold"))
    for number, row in enumerate(table.raw(), 1):
        note((f"{number:>6}  ", "dim"), as_text(row))
        is_full = number % _ROWS_ON_A_PAGE == 0 and number < len(table)
        if is_full and await read_line(retold(phrase("card.more_rows", shown=number, total=len(table)))):
            return False
    return True


async def _choose(card: Card) -> str:
    wait = card.waits[0]
    has_rows = any(data.rows for call in card.calls for data in call.data)
    choices = (
        (_FOR_A_BATCH if len(card.calls) > 1 else _CHOICES[wait.kind]) | (_VIEW if has_rows else {}) | _LATER
    )
    if (wait.records or 0) < 2:
        choices.pop("part", None)
    menu = "  ".join(f"[{choice[0]}]{choice[1:]}" for choice in choices)
    while True:
        typed = await read_line(f"{_QUESTIONS.get(wait.kind, '')}{menu}: ")
        word = unicodedata.normalize("NFKC", typed).lower()  # a Chinese keyboard may give full-width letters
        for choice, others in choices.items():
            if word in (choice, *others.split()):
                return choice
        note(f"Type one of {', '.join(choice[0] for choice in choices)}.")
