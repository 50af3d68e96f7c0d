"""English text that remembers how it was put together."""

from collections.abc import Iterable, Mapping
from typing import Any

from agentreach.i18n.catalogue import templates

# Plain JSON, as the journal keeps it. A part is literal text, or [key, values]. A value is a number,
# literal text or a wording of its own.
Wording = list[Any]

TRANSLATED = ""  # in the place of a key, where the values are the text in each language


class Phrase(str):
    """It keeps its wording through `+`, `joined` and an exception's `str`, but not through an f-string."""

    wording: Wording

    @classmethod
    def of(cls, english: str, wording: Wording) -> "Phrase":
        text = cls(english)
        text.wording = wording
        return text

    def __str__(self) -> str:
        return self

    def __add__(self, other: str) -> str:
        return joined([self, other], "")

    def __radd__(self, other: str) -> str:
        return joined([other, self], "")


def phrase(key: str, /, **values: Any) -> str:
    kept = {name: _kept(value) for name, value in values.items()}
    return Phrase.of(fill(templates("en"), key, values), [[key, kept]])


def translated(english: str, *, zh: str) -> str:
    """A tool's own message in both languages. The model reads the English, and a person their language."""
    return Phrase.of(english, [[TRANSLATED, {"en": str.__str__(english), "zh": str.__str__(zh)}]])


def retold_as(english: str, ours: str) -> str:
    """A library's or a server's message, which stays as it is in English and is otherwise told as `ours`."""
    return Phrase.of(english, ours.wording) if isinstance(ours, Phrase) else english


def joined(texts: Iterable[str | None], separator: str = " ") -> str:
    """Like `str.join`, but it leaves out what is empty, and keeps each text's wording."""
    parts = [part for text in texts if text for part in (separator, text) if part][bool(separator) :]
    english = "".join(parts)
    if not any(isinstance(part, Phrase) for part in parts):
        return english
    wording = [it for part in parts for it in (part.wording if isinstance(part, Phrase) else [part])]
    return Phrase.of(english, wording)


def fill(catalogue: Mapping[str, str], key: str, values: Mapping[str, Any]) -> str:
    """Where `count` is 1, the entry `KEY.one` is used if there is one."""
    singular = catalogue.get(f"{key}.one") if values.get("count") == 1 else None
    return (singular or catalogue[key]).format_map(values)


def _kept(value: Any) -> Any:
    if type(value) in (int, float):
        return value
    text = format(value)  # of an exception, its message
    return text.wording if isinstance(text, Phrase) else text
