"""What a file leaves unclear. All of it goes into one error, so that one more call can settle it."""

from collections.abc import Sequence
from typing import Any

from agentreach import ToolError
from agentreach.connectors.common import excerpt

MAX_CHARACTERS = 1400  # an error's message is cut a little beyond this


class Doubt(ToolError):
    """`choices` are values of the option that settles it, the likeliest first."""

    def __init__(self, message: str, choices: Sequence[Any] = ()) -> None:
        super().__init__(message, code="ambiguous")
        self.choices = choices


def together(doubts: Sequence[str]) -> Doubt:
    if len(doubts) == 1:
        return Doubt(doubts[0])
    lines = [f"Settle these {len(doubts)} doubts in one call.", *doubts]
    return Doubt(excerpt("\n- ".join(lines), MAX_CHARACTERS))
