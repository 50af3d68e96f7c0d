"""Why a wait stopped and what its card leaves out, for a person who is no developer."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from agentreach.core.waits import Wait
from agentreach.i18n import Language, joined, parts, phrase, value_in

_HANDLE = re.compile(r" ?[(（]\$r\d+[)）]")
_GRANT_ID = re.compile(r"(?:(?<=Grant)|(?<=授权)) [0-9a-f]{12}\b(?: (?![ -~]))?")


class Reasons(NamedTuple):
    why: str
    origins: tuple[str, ...]  # where each unknown destination came from


def reasons(wait: Wait, language: Language) -> Reasons:
    reason = value_in(wait.reason, "policy.undoes", "reason")
    found = [(key.startswith("origin."), part) for key, part in parts(reason) if part.strip()]
    why = [part for is_origin, part in found if not is_origin]
    undoes = "" if reason is wait.reason else phrase("console.waits.takes_back")
    origins = (_HANDLE.sub("", language.retell(part)) for is_origin, part in found if is_origin)
    return Reasons(_GRANT_ID.sub("", language.retell(joined([undoes, *why]))), tuple(origins))


def shared_reasons(batch: Sequence[Wait], language: Language) -> Reasons:
    """What holds for every call of a card. Each call's row has the rest."""
    first, *others = (reasons(wait, language) for wait in batch)
    why = first.why if all(it.why == first.why for it in others) else ""
    return Reasons(why, first.origins if all(it.origins == first.origins for it in others) else ())


def not_previewed(wait: Wait) -> dict[str, Any]:
    """Its arguments, but for those that its preview repeats, as a mail's does."""
    preview = wait.preview if isinstance(wait.preview, dict) and "before" not in wait.preview else {}
    return {name: it for name, it in wait.arguments.items() if name not in preview or preview[name] != it}
