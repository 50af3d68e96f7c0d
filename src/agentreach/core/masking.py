"""Keeping secrets out: known values are scrubbed on the way in, likely ones are masked in views."""

import copy
import re
import sys
import threading
import traceback
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any

from agentreach.core import codec
from agentreach.core.pieces import CUT_MARKS, Pieces, Span
from agentreach.core.spellings import Spellings, Where, is_ordinary, spellings_of
from agentreach.i18n import Phrase

HIDDEN = "[redacted]"
_MAX_ROTATING = 5000  # beyond these, the half that has gone unused the longest is forgotten
_MAX_CUTTABLE = 100  # pieces are looked for of this many rotating secrets, those used last
_MAX_HELD_CHARACTERS = 4096  # of streamed text; a longer key has lines that are secrets too
_WORD_BYTES = 8
_INDEXED_BYTES = 2 * _WORD_BYTES - 1
_CUT_MARKS = [mark.encode() for mark in CUT_MARKS]
_OTHER_ENCODINGS = ("utf-16-le", "utf-16-be", "gb18030")

# Base64 and hexadecimal are often written in lines. In JSON, the break is an escape.
_WRAPPED = [
    re.compile(rb"%b(?<=[A-Za-z0-9+/]{60}%b)" % (mark, mark)) for mark in (rb"\n", rb"\r", rb"\\[nr]")
]
_LINE_BREAK = r"(?:\r?\n|(?:\\r)?\\n)"

# A word may also start after an escape, such as \n or %3D.
_WORD_START = re.compile(r"(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2})")
_BEFORE_PASSWORD = re.compile(
    r"(?:(?:passw(?:or)?d|passphrase|pass(?=\W{,3}[:=])|pwd|secret|token|credential|bearer|auth(?:orization)?"
    r"|(?:api|app|access|secret|private)[ _-]?key|identified by|密码|口令|密钥|令牌|授权码)(?: is|是|为)?"
    r"""[\s"'\\:=：>\[]{,8}|://[^/\s:@]*:)\Z""",
    re.IGNORECASE,
)
_BEFORE_CHARACTERS = 80
_SECRET_KEY = re.compile(
    r"(^|[_\-. ])(pass(word|wd|phrase)|pwd|secret|token|api[_-]?key|private[_-]?key|authorization|cookie)$"
    r"|(password|secret|(access|refresh|auth)token)$|密码|密钥|口令|令牌",
    re.IGNORECASE,
)
_JSON_FIELD = re.compile(r'("(?:[^"\\]|\\.)*+"?)(?::(?:"(?:[^"\\]|\\.)*+"?|[\d.-]+))?')


def is_secret_key(key: object) -> bool:
    return isinstance(key, str) and bool(_SECRET_KEY.search(key))


def mask(value: Any) -> Any:
    """Hides whatever stands under a key that sounds like a secret."""
    if isinstance(value, dict):
        return {key: HIDDEN if _SECRET_KEY.search(key) else mask(item) for key, item in value.items()}
    return [mask(item) for item in value] if isinstance(value, list) else value


def holds_mask(value: Any) -> bool:
    """Whether the placeholder stands where `mask` puts it, alone or as in "Bearer [redacted]"."""
    if isinstance(value, dict):
        return any(
            HIDDEN in codec.to_text(item) if is_secret_key(key) else holds_mask(item)
            for key, item in value.items()
        )
    return isinstance(value, list) and any(map(holds_mask, value))


def unmask(edited: Any, original: Any) -> Any:
    """An edit of a masked value, with its hidden secrets put back. Raises KeyError for any other."""
    if isinstance(edited, list):
        items = original if isinstance(original, list) else []
        return [unmask(item, _counterpart(edited, place, items)) for place, item in enumerate(edited)]
    if not isinstance(edited, dict):
        return edited
    fields = original if isinstance(original, dict) else {}
    return {
        key: fields[key] if item == HIDDEN and _SECRET_KEY.search(key) else unmask(item, fields.get(key))
        for key, item in edited.items()
    }


def _counterpart(edited: list[Any], place: int, originals: list[Any]) -> Any:
    """An item that was changed or moved could get the secret of another, so only an untouched one has one."""
    item = edited[place]
    if HIDDEN not in codec.to_text(item):
        return None
    if len(edited) == len(originals) and mask(originals[place]) == item:
        return originals[place]
    alike = [it for it in originals if mask(it) == item]
    return alike[0] if len(alike) == 1 else None


def mask_json(text: str) -> str:
    """As `mask`, for the plain values in JSON that is cut off."""

    def masked(field: re.Match[str]) -> str:
        is_secret = field[0] != field[1] and _SECRET_KEY.search(field[1][1:-1])
        return f'{field[1]}:"{HIDDEN}"' if is_secret else field[0]

    return _JSON_FIELD.sub(masked, text)


class _Index:
    """Finds any of thousands of spellings in one pass.

    Wherever 15 bytes stand in a text, they cover one of its aligned 8-byte words. So a spelling can only
    be there if one of those words is among the eight that its last 15 bytes hold.
    Handlers' threads read it as it grows, so nothing is ever taken out of it.
    """

    def __init__(self) -> None:
        self.where: dict[str, Where] = {}
        self.in_other_encodings: list[bytes] = []  # of the spellings that are not ASCII
        self._short: list[bytes] = []
        self._by_word: dict[int, list[bytes]] = {}
        self._in_order: list[str] | None = None  # made when needed

    def add(self, spellings: Mapping[str, Where]) -> None:
        for spelling, where in spellings.items():
            if spelling in self.where:
                continue
            self.where[spelling] = where
            if where is Where.ANYWHERE and not spelling.isascii():
                self.in_other_encodings += map(spelling.encode, _OTHER_ENCODINGS)
            needle = spelling.encode()
            if len(needle) < _INDEXED_BYTES:
                self._short.append(needle)
                continue
            for start in range(len(needle) - _INDEXED_BYTES, len(needle) - _WORD_BYTES + 1):
                word = int.from_bytes(needle[start : start + _WORD_BYTES], sys.byteorder)
                self._by_word[word] = [*self._by_word.get(word, ()), needle]
        self._in_order = None

    def unfinished_from(self, text: str) -> int:
        """Where the longest end of the text begins that a spelling starts with."""
        if (known := self._in_order) is None:
            known = sorted(it for it, where in self.where.copy().items() if where is not Where.AS_PASSWORD)
            self._in_order = known
        for start in range(max(0, len(text) - _MAX_HELD_CHARACTERS), len(text)):
            place = bisect_left(known, end := text[start:])
            if place < len(known) and known[place].startswith(end):
                return start
        return len(text)

    def wrapped_in(self, content: bytes) -> list[str]:
        """Those that are there once the lines of an encoded block are joined."""
        if not any(pattern.search(content) for pattern in _WRAPPED):
            return []
        found = self.found_in(re.sub(_LINE_BREAK.encode(), b"", content))
        return [it for it in found if self.where[it] is Where.ANYWHERE]

    def found_in(self, content: bytes) -> list[str]:
        """The longest first, as one may hold another."""
        words = self._by_word.keys() & _words(content) if self._by_word else ()
        suspects = {needle for word in words for needle in self._by_word[word]}.union(self._short)
        return sorted((needle.decode() for needle in suspects if needle in content), key=len, reverse=True)


class Scrubber:
    """Knows the credentials that this process has handled, in the spellings an upstream may echo.

    `text` is for errors and logs, and hides whatever may be a secret. The other methods are for a
    user's data, and leave a weak password alone unless it stands there as a password.
    """

    def __init__(self) -> None:
        self._lasting: dict[str, Spellings] = {}
        self._rotating: dict[str, Spellings] = {}  # the one used last comes last
        self._index = _Index()
        self._pieces: Pieces | None = None  # made when needed
        self._handed = ""
        self._learning = threading.RLock()  # the collector may log, and so scrub, at any moment

    def learn(self, secret: str, *, rotating: bool = False) -> None:
        """A rotating secret must be learned again before each use, or it is forgotten in the end."""
        if not secret or secret in self._lasting:
            return
        with self._learning:
            if secret != next(reversed(self._rotating), None):
                self._pieces = None
            if (spellings := self._rotating.pop(secret, None)) is None:
                spellings = spellings_of(secret)
                self._index.add(spellings.whole)
            (self._rotating if rotating else self._lasting)[secret] = spellings
            if len(self._rotating) > _MAX_ROTATING:
                self._forget_oldest()

    def for_holder_of(self, credential: str | None) -> "Scrubber":
        """For the result of a handler that was given this credential, and may echo it with no label."""
        handed = (credential or "").rpartition(" ")[2]
        if not is_ordinary(handed):
            return self
        wary = copy.copy(self)
        wary._handed = handed
        return wary

    @property
    def knows_any(self) -> bool:
        return bool(self._index.where)

    def text(self, text: str, *, is_data: bool = False) -> str:
        if not self.knows_any:
            return text
        if isinstance(text, Phrase) and self.finds_in(text.wording):  # perhaps in a translation alone
            text = str.__str__(text)
        text = self._scrubbed(text, is_data=is_data)
        return _without(text, self._known_pieces().anywhere(text))

    def trace(self, error: BaseException) -> str:
        return self.text("".join(traceback.format_exception(error)))

    def finds(self, encoded_json: bytes) -> bool:
        return self.binary(encoded_json) != encoded_json

    def finds_in(self, value: Any) -> bool:
        return self.knows_any and self.finds(codec.encode(value))

    def json(self, value: Any) -> Any:
        """A JSON value without secrets. It is the same object if it held none."""
        if not self.finds_in(value):
            return value
        scrubbed = self._walk(value)
        return value if scrubbed == value else scrubbed

    def binary(self, content: bytes, *, across_lines: bool = True) -> bytes:
        if not self.knows_any:
            return content
        found = self._index.found_in(content)
        wrapped = self._index.wrapped_in(content) if across_lines else []
        # In what is not text, the marks of a cut are there by chance.
        if not (found or wrapped or (b"\0" not in content and any(mark in content for mark in _CUT_MARKS))):
            return content
        text = self._without_found(content.decode(errors="surrogateescape"), found, "", is_data=True)
        return _without_wrapped(text, wrapped).encode(errors="surrogateescape")

    def finds_disguised(self, content: bytes) -> bool:
        """What `binary` cannot take out: a secret in UTF-16, UTF-32 or GBK, or broken over lines."""
        if any(needle in content for needle in self._index.in_other_encodings):
            return True
        joined = content.translate(None, b"\0\r\n")
        found = self._index.found_in(joined)
        if any(self._index.where.get(spelling) is Where.ANYWHERE for spelling in found):
            return True
        return bool(found) and self.finds(content.replace(b"\0", b""))

    def unfinished_from(self, text: str) -> int:
        """From where on the text may be the start of a secret."""
        return self._index.unfinished_from(text)

    def _forget_oldest(self) -> None:
        self._rotating = dict(islice(self._rotating.items(), _MAX_ROTATING // 2, None))
        index = _Index()
        for spellings in (self._lasting | self._rotating).values():
            index.add(spellings.whole)
        self._index = index

    def _known_pieces(self) -> Pieces:
        with self._learning:
            if self._pieces is None:
                known = [*self._lasting.values(), *islice(reversed(self._rotating.values()), _MAX_CUTTABLE)]
                self._pieces = Pieces(spelling for it in known for spelling in it.cuttable)
            return self._pieces

    def _scrubbed(self, text: str, label: str = "", *, is_data: bool) -> str:
        content = text.encode(errors="surrogatepass")
        text = self._without_found(text, self._index.found_in(content), label, is_data=is_data)
        return _without_wrapped(text, self._index.wrapped_in(content))

    def _without_found(self, text: str, found: list[str], label: str, *, is_data: bool) -> str:
        """`label` is the key that the text stands under."""
        for spelling in found:
            where = self._index.where.get(spelling, Where.ANYWHERE)
            if where is Where.ANYWHERE:
                text = text.replace(spelling, HIDDEN)
                continue
            spans = _as_word(spelling, text)
            if where is Where.AS_PASSWORD and is_data and spelling != self._handed:
                spans = [span for span in spans if _follows_password_label(text, span[0], label)]
            text = _without(text, spans)
        if any(mark in text for mark in CUT_MARKS):
            return _without(text, self._known_pieces().at_cuts(text, is_data=is_data))
        return text

    def _walk(self, value: Any, label: str = "") -> Any:
        if isinstance(value, dict):
            return {self._walk(key): self._walk(item, str(key)) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(self._walk(item, label) for item in value)
        if type(value) is int:
            return HIDDEN if self._walk(str(value), label) == HIDDEN else value
        return self._scrubbed(value, label, is_data=True) if isinstance(value, str) else value


class ScrubbedStream:
    """Passes text on as it comes, but holds back an end that the next piece could make a secret."""

    def __init__(self, scrubber: Scrubber, on_text: Callable[[str | None], None]) -> None:
        self._scrubber = scrubber
        self._on_text = on_text
        self._held = ""

    def feed(self, piece: str | None) -> None:
        """None takes back all the text so far."""
        if piece is None:
            self._held = ""
            self._on_text(None)
            return
        text = self._scrubber.json(self._held + codec.valid_text(piece))
        cut = self._scrubber.unfinished_from(text)
        self._held = text[cut:]
        self._on_text(text[:cut])

    def end(self) -> None:
        self._on_text(self._held)


def _without_wrapped(text: str, spellings: Iterable[str]) -> str:
    for spelling in spellings:
        text = re.sub(f"{_LINE_BREAK}?".join(map(re.escape, spelling)), HIDDEN, text)
    return text


def _words(content: bytes) -> "memoryview[int]":
    return memoryview(content)[: len(content) - len(content) % _WORD_BYTES].cast("Q")


def _as_word(spelling: str, text: str) -> list[Span]:
    places = re.finditer(rf"{re.escape(spelling)}(?![A-Za-z0-9])", text)
    return [place.span() for place in places if _WORD_START.match(text, place.start())]


def _follows_password_label(text: str, place: int, label: str) -> bool:
    return bool(_BEFORE_PASSWORD.search(text[max(0, place - _BEFORE_CHARACTERS) : place] or f"{label}:"))


def _without(text: str, spans: Iterable[Span]) -> str:
    kept = []
    place = 0
    for start, end in spans:
        if start >= place:
            kept.append(text[place:start])
        place = max(place, end)
    return HIDDEN.join([*kept, text[place:]]) if kept else text  # itself, so that a phrase stays one
