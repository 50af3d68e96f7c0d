"""Keeping secrets out: known values are scrubbed on the way in, likely ones are masked in views."""

import base64
import json
import re
import traceback
from typing import Any
from urllib.parse import quote, quote_plus

from agentreach.core import codec

HIDDEN = "[redacted]"
_ANYWHERE_LENGTH = 8  # a shorter secret is hidden only as a whole word, or it would eat ordinary data
_MOST_SECRETS = 2000  # tokens rotate, and the oldest have long expired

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


class Scrubber:
    """Knows the credentials that this process has handled, in the spellings an upstream may echo."""

    def __init__(self) -> None:
        self._spellings: dict[str, list[str]] = {}
        # Replaced whole and never changed, since handlers' threads read it.
        self._known: tuple[tuple[str, bytes], ...] = ()

    def learn(self, secret: str) -> None:
        if not secret or secret in self._spellings:
            return
        self._spellings[secret] = _spellings_of(secret)
        if len(self._spellings) > _MOST_SECRETS:
            del self._spellings[list(self._spellings)[_MOST_SECRETS // 2]]  # those from config come first
        every = sorted({s for group in self._spellings.values() for s in group}, key=len, reverse=True)
        self._known = tuple((spelling, codec.encode(spelling)[1:-1]) for spelling in every)

    def text(self, text: str) -> str:
        for spelling, _ in self._known:
            if spelling in text:
                text = _hide(spelling, text)
        return text

    def trace(self, error: BaseException) -> str:
        return self.text("".join(traceback.format_exception(error)))

    def finds(self, encoded_json: bytes) -> bool:
        return any(needle in encoded_json for _, needle in self._known)

    def finds_in(self, value: Any) -> bool:
        return bool(self._known) and self.finds(codec.encode(value))

    def json(self, value: Any) -> Any:
        """A JSON value without secrets. It is the same object if it held none."""
        return self._walk(value) if self.finds_in(value) else value

    def binary(self, content: bytes) -> bytes:
        for spelling, _ in self._known:
            if len(spelling) >= _ANYWHERE_LENGTH:
                content = content.replace(spelling.encode(), HIDDEN.encode())
        return content

    def _walk(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.text(key): self._walk(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._walk(item) for item in value]
        if type(value) is int and len(str(value)) >= _ANYWHERE_LENGTH and str(value) in self._spellings:
            return HIDDEN
        return self.text(value) if isinstance(value, str) else value


def _hide(spelling: str, text: str) -> str:
    if len(spelling) >= _ANYWHERE_LENGTH:
        return text.replace(spelling, HIDDEN)
    return re.sub(rf"(?<![A-Za-z0-9]){re.escape(spelling)}(?![A-Za-z0-9])", HIDDEN, text)


def _spellings_of(secret: str) -> list[str]:
    escaped = json.dumps(secret)[1:-1]
    spellings = [secret, quote(secret, safe=""), quote_plus(secret), escaped, escaped.replace("/", r"\/")]
    spellings.append(repr(secret)[1:-1])
    # Inside a longer base64 text, such as a Basic header, a secret starts at one of three alignments.
    for shift in range(3 if len(secret) >= _ANYWHERE_LENGTH else 0):
        padded = bytes(shift) + secret.encode()
        spellings.append(base64.b64encode(padded).decode()[(shift * 4 + 2) // 3 : len(padded) * 4 // 3])
    return spellings
