"""Values and reasons as a person who is no developer reads them. What this leaves out is under "Details"."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from agentreach.core.masking import mask
from agentreach.core.receipts import described
from agentreach.core.waits import Wait
from agentreach.i18n import Language, joined, parts, phrase, value_in

_HANDLE = re.compile(r" ?[(（]\$r\d+[)）]")


class Reasons(NamedTuple):
    why: str
    origins: tuple[str, ...]  # where each unknown destination came from


def in_words(value: Any, language: Language) -> Any:
    """Masked, and with a name or a count in the place of each file or result that it only describes."""
    return _in_words(mask(value), language)


def reasons(wait: Wait, language: Language) -> Reasons:
    reason = value_in(wait.reason, "policy.undoes", "reason")
    found = [(key.startswith("origin."), part) for key, part in parts(reason) if part.strip()]
    why = [part for is_origin, part in found if not is_origin]
    undoes = "" if reason is wait.reason else phrase("console.waits.takes_back")
    origins = (_HANDLE.sub("", language.retell(part)) for is_origin, part in found if is_origin)
    return Reasons(language.retell(joined([undoes, *why])), tuple(origins))


def shared_reasons(batch: Sequence[Wait], language: Language) -> Reasons:
    """What holds for every call of a card. Each call's row has the rest."""
    first, *others = (reasons(wait, language) for wait in batch)
    why = first.why if all(it.why == first.why for it in others) else ""
    return Reasons(why, first.origins if all(it.origins == first.origins for it in others) else ())


def _in_words(value: Any, language: Language) -> Any:
    if isinstance(value, bool):
        return language.say("receipt.yes" if value else "receipt.no")
    if isinstance(value, list | tuple):
        return [_in_words(item, language) for item in value]
    if not isinstance(value, dict):
        return value
    if words := described(value, language):
        return value.get("path", words)  # which folder a file is taken from matters to an approver
    return {name: _in_words(item, language) for name, item in value.items()}
