"""The rules that hold for a reply, whichever adapter read it."""

import secrets
from collections.abc import Callable, Iterable
from typing import Any, Literal

from msgspec import convert

from agentreach.core.codec import decode, to_text
from agentreach.core.messages import RawCall, Usage

Stop = Literal["done", "length", "refusal"]

# No JSON text can end like this, so a call that bears it fails validation.
CUT_OFF = " [cut off by the output limit]"
_MAX_TOKENS = 10**8
_THINK = "<think>"
_END_THINK = "</think>"


def settle_calls(written: Iterable[tuple[str | None, str | None, Any]], stop: Stop) -> tuple[RawCall, ...]:
    """Calls from (id, name, arguments), each with an id of its own and its arguments as text."""
    if stop == "refusal":
        return ()
    calls: dict[str, RawCall] = {}
    for call_id, name, arguments in written:
        text = arguments if isinstance(arguments, str) else "" if arguments is None else to_text(arguments)
        if stop == "length":
            # A server may have closed the braces, and a whole call may be half of what was meant.
            text += CUT_OFF
        if not call_id or call_id in calls:
            call_id = f"call_{secrets.token_hex(8)}"
        fields = {"id": call_id, "name": name or "", "arguments": text if text.strip() else "{}"}
        calls[call_id] = convert(fields, RawCall)  # checks the types: the journal could not read others back
    return tuple(calls.values())


def counted(*tokens: int | None) -> Usage:
    """In the order of `Usage`. A count that cannot be true is dropped, lest it spoil the totals."""
    return Usage(*[count if count and 0 < count < _MAX_TOKENS else 0 for count in tokens])


def is_json_object(text: str) -> bool:
    try:
        return isinstance(decode(text), dict)
    except (ValueError, RecursionError):
        return False


def sendable_arguments(call: RawCall) -> str:
    """Arguments that are no JSON object would have every later request refused."""
    return call.arguments if is_json_object(call.arguments) else "{}"


def without_thinking(text: str) -> str:
    """Open models put their reasoning in a leading <think> block, unless the server takes it out."""
    return text.partition(_END_THINK)[2].lstrip() if text.lstrip().startswith(_THINK) else text


class TextRelay:
    """Passes an answer on as it arrives, and sees that what stays shown is the reply's text."""

    def __init__(self, on_text: Callable[[str | None], None] | None) -> None:
        self._on_text = on_text
        self._shown: list[str] = []
        self._held = ""  # what may yet open or close a <think> block
        self._thinking = False

    def feed(self, piece: str | None) -> None:
        if piece is None:
            self.settle("")
        elif not isinstance(piece, str):
            raise TypeError("a piece of its text is no string")
        elif self._shown:
            self._show(piece)
        else:
            self._show(self._past_thinking(self._held + piece))

    def settle(self, text: str) -> None:
        shown = "".join(self._shown)
        if self._on_text and not text.startswith(shown):
            self._on_text(None)
            self._shown = []
            shown = ""
        self._held = ""
        self._thinking = False
        self._show(text[len(shown) :])

    def _past_thinking(self, text: str) -> str:
        text = text.lstrip()
        if self._thinking or text.startswith(_THINK):
            thought, end, rest = text.partition(_END_THINK)
            self._thinking = not end
            self._held = "" if end else thought[-len(_END_THINK) :]
            return rest.lstrip()
        self._held = text if _THINK.startswith(text) else ""
        return "" if self._held else text

    def _show(self, piece: str) -> None:
        if piece and self._on_text:
            self._shown.append(piece)
            self._on_text(piece)
