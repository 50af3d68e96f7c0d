"""Asking the person at the terminal how a wait should be settled."""

import sys
import unicodedata
from collections.abc import Mapping
from typing import Any

from prompt_toolkit import PromptSession
from prompt_toolkit.output import create_output

from agentreach.cli.output import as_text, note, printable
from agentreach.cli.values import parse_json
from agentreach.core.errors import ReachError
from agentreach.core.waits import Wait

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
_LATER = {"later": "l 稍后"}
_QUESTIONS = {"outcome": "Check whether it happened. "}


def new_session(**options: Any) -> "PromptSession[str]":
    output = create_output(sys.stderr)
    output.enable_cpr = False  # type: ignore[attr-defined]  # a terminal that does not answer would stall us
    return PromptSession(output=output, **options)


async def read_line(prompt: str, default: str = "") -> str:
    """Raises KeyboardInterrupt for Ctrl-C and EOFError for Ctrl-D."""
    return (await new_session().prompt_async(prompt, default=default, handle_sigint=False)).strip()


async def decide(wait: Wait, arguments: Mapping[str, Any]) -> tuple[str, Any] | None:
    """A decision and its value, or None to leave the wait open. `arguments` are those to edit."""
    if wait.kind == "input":
        answer = await read_line("Answer (Enter to leave it for later): ")
        return ("answer", answer) if answer else None
    match choice := await _choose(wait):
        case "later":
            return None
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


async def _choose(wait: Wait) -> str:
    choices = _CHOICES[wait.kind] | _LATER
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
