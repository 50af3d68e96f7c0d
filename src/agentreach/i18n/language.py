"""A reader's language."""

import os
import re
from dataclasses import dataclass
from functools import cache
from typing import Any

from agentreach.i18n.catalogue import entries, templates
from agentreach.i18n.phrases import TRANSLATED, Phrase, Wording, fill, phrase

_MAX_MATCHED_CHARACTERS = 2000


@dataclass(frozen=True)
class Language:
    code: str
    tag: str  # for HTML

    def say(self, key: str, /, **values: Any) -> str:
        return self.retell(phrase(key, **values))

    def word(self, code: str) -> str:
        """For a status, a kind of wait, a decision and the like. An unknown code stands for itself."""
        return templates(self.code).get(f"word.{code}", code)

    def choices(self, codes: list[str]) -> list[tuple[str, str]]:
        return [(code, self.word(code)) for code in codes]

    def retell(self, text: str) -> str:
        """A message of the runtime in this language. What has no translation stays as it is."""
        if self.code == "en":
            return text
        try:
            return self.told(text.wording if isinstance(text, Phrase) else [text])
        except (LookupError, TypeError, ValueError):  # stored by a version with other keys or values
            return text

    def told(self, wording: Wording, is_value: bool = False) -> str:
        told = ""
        for part in wording:
            if isinstance(part, str):
                told += part if is_value else self._matched(part)
            else:
                key, values = part
                told = re.sub(r"(?<=[。：；？]) $", "", told)  # Chinese has no space between sentences
                values = {name: self._value(values[name]) for name in values}
                told += values[self.code] if key == TRANSLATED else fill(templates(self.code), key, values)
        return told

    def _value(self, value: Any) -> Any:
        return self.told(value, is_value=True) if isinstance(value, list) else value

    def _matched(self, text: str) -> str:
        """Journals of 0.1.0 hold no keys, so their sentences are known by their text."""
        if len(text) > _MAX_MATCHED_CHARACTERS:
            return text
        for pattern, translation in _released_sentences(self.code):
            if match := pattern.search(text):
                text = text.replace(match[0], translation.format(*match.groups()))
        return text


ENGLISH = Language("en", "en")
CHINESE = Language("zh", "zh-Hans")


def language_for(wanted: str) -> Language:
    """`wanted` is a code, a locale, or an Accept-Language header, which lists the favourite first."""
    match = re.search(r"(?<![a-z])(en|zh)(?![a-z])", wanted[:200].lower())
    return CHINESE if match and match[1] == "zh" else ENGLISH


def language_of_locale() -> Language:
    """From the variables that gettext reads, in its order."""
    wanted = (os.environ.get(name) for name in ("LANGUAGE", "LC_ALL", "LC_MESSAGES", "LANG"))
    return language_for(next(filter(None, wanted), ""))


def parts(message: str) -> list[tuple[str, str]]:
    """The phrases that were joined into a message, each with its key. Other text has an empty one."""
    try:
        return [_part(it) for it in message.wording] if isinstance(message, Phrase) else [("", message)]
    except (LookupError, TypeError, ValueError):  # stored by a version with other keys or values
        return [("", message)]


def value_in(message: str, key: str, name: str) -> str:
    """One value of a message that is the phrase `key`. Any other message stays whole."""
    match message.wording if isinstance(message, Phrase) else []:
        case [[found, values]] if found == key:
            wording = values[name] if isinstance(values[name], list) else [str(values[name])]
            return Phrase.of(ENGLISH.told(wording, is_value=True), wording)
    return message


def _part(part: Any) -> tuple[str, str]:
    return ("", part) if isinstance(part, str) else (part[0], Phrase.of(ENGLISH.told([part]), [part]))


@cache
def _released_sentences(code: str) -> list[tuple[re.Pattern[str], str]]:
    """In a sentence, `{}` stands for one word, and `$` for the end of the message."""
    return [
        (re.compile(r"(?<!\S)" + re.escape(it).replace(r"\{\}", r"(\S{1,200})").replace(r"\$", "$")), told)
        for _, it, told in entries(f"{code}-0.1.0")
    ]
