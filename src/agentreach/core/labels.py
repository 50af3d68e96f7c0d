"""What a reader calls a tool and its parameters, whose own names are English words joined up."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec import Struct

from agentreach.core import codec
from agentreach.i18n import Language

MAX_LABEL_CHARACTERS = 16
MAX_NAME_CHARACTERS = 80

_WORD_BREAK = re.compile(r"[_\s]+|(?<=[a-z])(?=[A-Z][a-z])")
# It opens the description, or follows the sentences of an English one.
_FIRST_CHINESE_CLAUSE = re.compile(
    r"(?:[^\u4e00-\u9fff]*[.!?]\s+)?([A-Z]* ?[\u4e00-\u9fff][\w /-]*)(?:[。，；：（,.;:(\n]|$)"
)
_NAMES_NOTHING = re.compile("不|勿|请|如果|若|当(?!前|天|月)|仅|只|例如|比如|注意|可选|必填|默认|在.*时")


class Labels(Struct, frozen=True, omit_defaults=True):
    """In Chinese, from a tool's descriptions. A call stores them, so its receipt needs no tool."""

    tool: str = ""
    parameters: dict[str, str] = {}


class Names(NamedTuple):
    """Of one tool, for one reader. The catalogue has those of the tools that come with the product."""

    tool: str
    labels: Labels | None
    language: Language

    @property
    def action(self) -> str:
        return self._own.tool or self._listed(f"tool.{self.tool}") or spelt_out(self.tool)

    def field(self, name: str) -> str:
        # In another tool, "to" may be a date or an account.
        listed = self._listed(f"tool.{self.tool}") and self._listed(f"field.{name}")
        return self._own.parameters.get(name) or listed or spelt_out(name)

    @property
    def _own(self) -> Labels:
        return self.labels if self.labels and self.language.code == "zh" else Labels()

    def _listed(self, code: str) -> str:
        word = self.language.word(code)
        return "" if word == code else word


def labels_in(description: str, parameters: Mapping[str, Any]) -> Labels | None:
    """None for most tools that are described in English. A label that two parameters share is left out."""
    declared = parameters.get("properties", {}).items()
    found = {name: _label(str(it.get("description", ""))) for name, it in declared if isinstance(it, dict)}
    every = list(found.values())
    labels = Labels(
        _label(description), {name: it for name, it in found.items() if it and every.count(it) == 1}
    )
    return labels if labels != Labels() else None


def spelt_out(name: str) -> str:
    """The name of a tool or a parameter as words: `order_id` and `orderId` are both "order id"."""
    first, *others = _WORD_BREAK.split(name[: 4 * MAX_NAME_CHARACTERS])
    words = " ".join([first, *(it.lower() if it.istitle() else it for it in others)]).strip()
    return codec.clip(words, MAX_NAME_CHARACTERS) or name


def _label(description: str) -> str:
    clause = _FIRST_CHINESE_CLAUSE.match(description.strip()[:500])
    label = clause[1].strip() if clause else ""
    return "" if len(label) > MAX_LABEL_CHARACTERS or _NAMES_NOTHING.match(label) else label
