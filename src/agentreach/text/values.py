"""Arguments, previews and results as a person who is no developer reads them."""

from typing import Any

from agentreach.core.codec import as_text
from agentreach.core.masking import mask
from agentreach.core.receipts import described
from agentreach.i18n import Language


def in_words(value: Any, language: Language) -> Any:
    """Masked, and with a name or a count in the place of each file or result that it only describes."""
    return _in_words(mask(value), language)


def changed_rows(before: Any, after: Any) -> list[dict[str, Any]] | None:
    """Rows that line up, with "29 → 79" in each cell that differs. None for any other change."""
    if not (isinstance(before, list) and isinstance(after, list) and 0 < len(before) == len(after)):
        return None
    pairs = list(zip(before, after, strict=True))
    if not all(
        isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys() for old, new in pairs
    ):
        return None
    return [{name: _changed(old[name], new[name]) for name in old} for old, new in pairs]


def _changed(before: Any, after: Any) -> Any:
    return after if before == after else f"{as_text(before)} → {as_text(after)}"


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


def changes_first(columns: list[str], before: list[dict[str, Any]], after: list[dict[str, Any]]) -> list[str]:
    """The first column says which row it is. What changes comes next, so that a phone shows it."""
    pairs = list(zip(before, after, strict=True))
    return columns[:1] + sorted(
        columns[1:], key=lambda it: all(old.get(it) == new.get(it) for old, new in pairs)
    )
