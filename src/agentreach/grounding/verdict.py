"""What a check finds."""

import re
from typing import Literal

from msgspec import Struct

from agentreach.core.codec import clip


class Source(Struct, frozen=True):
    """Of a figure or id. `how` is "exact", "rounded", "converted", "picture" or the arithmetic."""

    text: str
    labels: tuple[str, ...]
    how: str


class Unverified(Struct, frozen=True):
    text: str
    kind: Literal["value", "action"]
    start: int
    end: int
    is_certain: bool = False  # of an action: the journal rules it out


class CheckResult(Struct, frozen=True):
    text: str
    sources: tuple[Source, ...] = ()
    unverified: tuple[Unverified, ...] = ()

    @property
    def claims_unmade_change(self) -> bool:
        return any(item.is_certain for item in self.unverified)

    def feedback(self) -> str:
        """What the model is told. It never asks for a write."""
        lines = []
        if values := self.quoted("value"):
            lines.append(
                f"No result or request supports {values}. "
                "Use the values in the results, show how you worked them out, or leave them out."
            )
        if claims := self.quoted("action"):
            lines.append(
                f"You wrote {claims}, but no call that does this has succeeded. Report only what was done."
            )
        return "\n".join(lines)

    def quoted(self, *kinds: str) -> str:
        texts = list(dict.fromkeys(item.text for item in self.unverified if item.kind in kinds))
        more = f" and {len(texts) - 10} more" if len(texts) > 10 else ""
        return ", ".join(f'"{clip(text, 80)}"' for text in texts[:10]) + more

    def marked(self) -> str:
        """The text with a mark after everything that is unverified."""
        text = self.text
        if not self.unverified:
            return text
        is_chinese = len(re.findall("[一-鿿]", text)) > len(re.findall("[A-Za-z]{2,}", text))
        mark = "【未核实】" if is_chinese else " [unverified]"
        # A mark inside a link's target would be hidden, and one inside backticks would be copied with it.
        cuts = sorted({item.end + text.startswith((")", "`", ">"), item.end) for item in self.unverified})
        return mark.join(text[a:b] for a, b in zip([0, *cuts], [*cuts, len(text)], strict=True))
