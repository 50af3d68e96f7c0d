"""What the answer checker is given, and what it finds."""

import re
from collections.abc import Callable, Iterable
from typing import Literal

from msgspec import Struct

from agentreach.core.codec import clip

Kind = Literal["figure", "id", "action"]
REQUEST = "request"
NOT_RESULTS = (REQUEST, "memory", "receipt")


class Evidence(Struct, frozen=True):
    """Text that may support an answer. The label `request` marks what the user asked for.

    What the model was not `shown` is only searched, and only for what nothing else supports.
    """

    label: str
    chunks: Callable[[], Iterable[str]]
    shown: bool = True


class Action(Struct, frozen=True):
    """A write that the task or its session tried."""

    tool: str
    description: str
    succeeded: bool


class Source(Struct, frozen=True):
    """Where a figure or id comes from. `how` is "exact", "rounded", "converted" or the arithmetic."""

    text: str
    labels: tuple[str, ...]
    how: str


class Unverified(Struct, frozen=True):
    text: str
    kind: Kind
    start: int
    end: int


class Verdict(Struct, frozen=True):
    text: str
    sources: tuple[Source, ...] = ()
    unverified: tuple[Unverified, ...] = ()
    claims_unmade_change: bool = False

    def feedback(self) -> str:
        """The message that sends the answer back to the model; empty if nothing is wrong."""
        facts, claims = self._quoted("figure", "id"), self._quoted("action")
        lines = []
        if facts:
            lines.append(
                f"No result or request supports {facts}. "
                "Use the values in the results, get them with a tool, or leave them out."
            )
        if claims:
            lines.append(
                f"You wrote {claims}, but no tool call that does this has succeeded. "
                "Say plainly that it was not done, or do it now if it was asked for and not refused."
            )
        return (
            "\n".join([*lines, "Then give your whole answer again, in the same language."]) if lines else ""
        )

    def marked(self) -> str:
        """The answer with a mark after everything that is unverified."""
        if not self.unverified:
            return self.text
        chinese = len(re.findall("[一-鿿]", self.text)) > len(re.findall("[A-Za-z]{2,}", self.text))
        mark = "【未核实】" if chinese else " [unverified]"
        cuts = sorted({self._after_markup(item.end) for item in self.unverified})
        return mark.join(self.text[a:b] for a, b in zip([0, *cuts], [*cuts, len(self.text)], strict=True))

    def _after_markup(self, end: int) -> int:
        # A mark inside a link's target would be hidden, and one inside backticks would be copied with it.
        return end + (self.text[end : end + 1] in (")", "`", ">"))

    def _quoted(self, *kinds: Kind) -> str:
        texts = list(dict.fromkeys(item.text for item in self.unverified if item.kind in kinds))
        more = f" and {len(texts) - 10} more" if len(texts) > 10 else ""
        return ", ".join(f'"{clip(text, 80)}"' for text in texts[:10]) + more
