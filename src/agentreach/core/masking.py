"""Keeping secrets out: known values are scrubbed on the way in, likely ones are masked in views."""

import base64
import html
import json
import re
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any
from urllib.parse import quote, quote_plus

from agentreach.core import codec

HIDDEN = "[redacted]"
_ANYWHERE_LENGTH = 8  # a shorter secret is hidden only as a whole word, or it would eat ordinary data
_MOST_ROTATING = 5000  # beyond these, the half that has gone unused the longest is forgotten
_CUT = "…"  # marks where a text was cut, perhaps inside a secret
_CUT_LENGTH = 6  # less of a secret than this cannot be told from ordinary text
_WORD_BYTES = 8
_INDEXED_BYTES = 2 * _WORD_BYTES - 1

_HEADER_VALUE = re.compile(r"(?:bearer|basic|token) +(\S+)|[\w-]+ +(\S{16,})", re.IGNORECASE)
_SECRET_KEY = re.compile(
    r"(^|[_\-. ])(pass(word|wd|phrase)|pwd|secret|token|api[_-]?key|private[_-]?key|authorization|cookie)$"
    r"|(password|secret|(access|refresh|auth)token)$|密码|密钥|口令|令牌",
    re.IGNORECASE,
)


def mask(value: Any) -> Any:
    """Hides whatever stands under a key that sounds like a secret."""
    if isinstance(value, dict):
        return {key: HIDDEN if _SECRET_KEY.search(key) else mask(item) for key, item in value.items()}
    return [mask(item) for item in value] if isinstance(value, list) else value


class _Index:
    """Finds any of thousands of spellings in one pass.

    Wherever 15 bytes stand in a text, they cover one of its aligned 8-byte words. So a spelling can only
    be there if one of those words is among the eight that its last 15 bytes hold.
    Handlers' threads read it as it grows, so nothing is ever taken out of it.
    """

    def __init__(self) -> None:
        self._short: list[bytes] = []
        self._by_word: dict[int, list[bytes]] = {}
        self._by_start: dict[str, list[str]] = {}
        self.longest = 0

    def add(self, spellings: Iterable[str]) -> None:
        for spelling in spellings:
            needle = spelling.encode()
            self._by_start.setdefault(spelling[:_CUT_LENGTH], []).append(spelling)
            self.longest = max(self.longest, len(spelling))
            if len(needle) < _INDEXED_BYTES:
                self._short.append(needle)
                continue
            for start in range(len(needle) - _INDEXED_BYTES, len(needle) - _WORD_BYTES + 1):
                word = int.from_bytes(needle[start : start + _WORD_BYTES], sys.byteorder)
                self._by_word[word] = [*self._by_word.get(word, ()), needle]

    def found_in(self, content: bytes) -> list[bytes]:
        """The longest first, as one may hold another."""
        words = self._by_word.keys() & _words(content) if self._by_word else ()
        suspects = {needle for word in words for needle in self._by_word[word]}.union(self._short)
        return sorted((needle for needle in suspects if needle in content), key=len, reverse=True)

    def without_cut_secret(self, text: str) -> str:
        """For a text whose end was cut off."""
        for place in range(max(0, len(text) - self.longest), len(text) - _CUT_LENGTH + 1):
            if spellings := self._by_start.get(text[place : place + _CUT_LENGTH]):
                rest = text[place:]
                if any(spelling.startswith(rest) for spelling in spellings):
                    return text[:place] + HIDDEN
        return text


class Scrubber:
    """Knows the credentials that this process has handled, in the spellings an upstream may echo."""

    def __init__(self) -> None:
        # Each secret with its spellings.
        self._lasting: dict[str, set[str]] = {}
        self._rotating: dict[str, set[str]] = {}  # the one used last comes last
        self._index = _Index()
        self._learning = threading.Lock()

    def learn(self, secret: str, *, rotating: bool = False) -> None:
        """A rotating secret must be learned again before each use, or it is forgotten in the end."""
        if not secret or secret in self._lasting:
            return
        with self._learning:
            if (spellings := self._rotating.pop(secret, None)) is None:
                self._index.add(spellings := _spellings_of(secret))
            (self._rotating if rotating else self._lasting)[secret] = spellings
            if len(self._rotating) > _MOST_ROTATING:
                self._forget_oldest()

    @property
    def knows_any(self) -> bool:
        return bool(self._index.longest)

    def text(self, text: str) -> str:
        if not self._index.longest:
            return text
        for needle in self._index.found_in(text.encode(errors="surrogatepass")):
            text = _hide(needle.decode(), text)
        return self._without_cut_secrets(text) if _CUT in text else text

    def trace(self, error: BaseException) -> str:
        return self.text("".join(traceback.format_exception(error)))

    def finds(self, encoded_json: bytes) -> bool:
        if self._index.found_in(encoded_json):
            return True
        if not self._index.longest or _CUT.encode() not in encoded_json:
            return False
        text = encoded_json.decode()
        return self._without_cut_secrets(text) != text

    def finds_in(self, value: Any) -> bool:
        return bool(self._index.longest) and self.finds(codec.encode(value))

    def json(self, value: Any) -> Any:
        """A JSON value without secrets. It is the same object if it held none."""
        return self._walk(value) if self.finds_in(value) else value

    def binary(self, content: bytes) -> bytes:
        for needle in self._index.found_in(content):
            if len(needle) >= _ANYWHERE_LENGTH:
                content = content.replace(needle, HIDDEN.encode())
        return content

    def _forget_oldest(self) -> None:
        self._rotating = dict(islice(self._rotating.items(), _MOST_ROTATING // 2, None))
        index = _Index()
        for spellings in (self._lasting | self._rotating).values():
            index.add(spellings)
        self._index = index

    def _without_cut_secrets(self, text: str) -> str:
        *cut, rest = text.split(_CUT)
        return _CUT.join([*map(self._index.without_cut_secret, cut), rest])

    def _walk(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.text(key): self._walk(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._walk(item) for item in value]
        if type(value) is int and len(digits := str(value)) >= _ANYWHERE_LENGTH:
            return HIDDEN if digits in self._lasting or digits in self._rotating else value
        return self.text(value) if isinstance(value, str) else value


def _words(content: bytes) -> "memoryview[int]":
    return memoryview(content)[: len(content) - len(content) % _WORD_BYTES].cast("Q")


def _hide(spelling: str, text: str) -> str:
    if len(spelling.encode()) >= _ANYWHERE_LENGTH:
        return text.replace(spelling, HIDDEN)
    return re.sub(rf"(?<![A-Za-z0-9]){re.escape(spelling)}(?![A-Za-z0-9])", HIDDEN, text)


def _spellings_of(secret: str) -> set[str]:
    spellings = {spelling for part in _parts_of(secret) for spelling in (*_escaped(part), *_base64(part))}
    return spellings | {codec.to_text(spelling)[1:-1] for spelling in spellings}  # as `finds` meets them


def _parts_of(secret: str) -> Iterator[str]:
    """Of a header's value such as "Token abc", an upstream may echo "abc" alone."""
    yield secret
    if header := _HEADER_VALUE.fullmatch(secret):
        yield (token := header[1] or header[2])
        if secret.lower().startswith("basic "):
            with suppress(ValueError):
                user, _, password = base64.b64decode(token, validate=True).decode().partition(":")
                # Some APIs take the key as the user's name, with "X" or nothing for a password.
                yield from filter(None, [password if len(password) > 1 else user])


def _escaped(secret: str) -> Iterator[str]:
    in_json = json.dumps(secret)[1:-1]
    yield from (secret, repr(secret)[1:-1], html.escape(secret), in_json, in_json.replace("/", r"\/"))
    yield html.escape(secret, quote=False)  # as XML has it
    for in_url in (quote(secret), quote(secret, safe=""), quote_plus(secret)):
        yield from (in_url, re.sub("%..", lambda escape: escape[0].lower(), in_url))


def _base64(secret: str) -> Iterator[str]:
    """Inside a longer base64 text, such as a Basic header, a secret starts at one of three alignments."""
    for shift in range(3 if len(secret.encode()) >= _ANYWHERE_LENGTH else 0):
        padded = bytes(shift) + secret.encode()
        inner = base64.b64encode(padded).decode()[(shift * 4 + 2) // 3 : len(padded) * 4 // 3]
        yield from (inner, quote(inner, safe=""), inner.replace("+", "-").replace("/", "_"))
