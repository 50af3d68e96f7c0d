"""English and Chinese. The templates are written in English, and `languages/zh.toml` translates them."""

import re
import tomllib
from functools import cache, cached_property
from importlib.resources import files
from typing import Any

_LONGEST_RETOLD = 2000


class Language:
    def __init__(self, code: str) -> None:
        tables = tomllib.loads(files(__package__).joinpath("languages", f"{code}.toml").read_text("utf-8"))
        self.code, self.tag = code, tables["tag"]
        self.words: dict[str, str] = tables["words"]
        self.texts: dict[str, str] = tables.get("texts", {})
        self.messages: dict[str, str] = tables.get("messages", {})

    def say(self, text: str, /, **values: Any) -> str:
        said = self.texts.get(text, text)
        return said.format(**values) if values else said

    def word(self, code: str) -> str:
        """For a status, a kind of wait, a decision and the like."""
        return self.words.get(code, code)

    def choices(self, codes: list[str]) -> list[tuple[str, str]]:
        return [(code, self.word(code)) for code in codes]

    def retell(self, message: str) -> str:
        """A message of the runtime. The sentences that the table does not know stay in English."""
        for pattern, translation in self._patterns if len(message) <= _LONGEST_RETOLD else ():
            if match := pattern.search(message):
                message = message.replace(match[0], translation.format(*match.groups()))
        return message

    @cached_property
    def _patterns(self) -> list[tuple[re.Pattern[str], str]]:
        """In a sentence, `{}` stands for one word, and `$` for the end of the message."""
        return [
            (
                re.compile(
                    r"(?<!\S)" + re.escape(sentence).replace(r"\{\}", r"(\S{1,200})").replace(r"\$", "$")
                ),
                translation,
            )
            for sentence, translation in self.messages.items()
        ]


_load = cache(Language)


def language_for(wanted: str) -> Language:
    """`wanted` is a code, or an Accept-Language header, in which browsers list the favourite first."""
    match = re.search(r"\b(en|zh)\b", wanted[:200].lower())
    return _load(match[1] if match else "en")
