"""The parts of a secret that may turn up alone, and the ways in which each may be written."""

import base64
import html
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from agentreach.secret_names import is_secret_name

_SHORTEST_BYTES = 8  # less than this occurs by chance inside other text
_MAX_DEPTH = 4  # of parts within parts

_ORDINARY = re.compile(r"\d{1,15}|[A-Z]?[a-z]{1,13}|[A-Z]{1,13}|[\u4e00-\u9fff]{1,4}|.{1,3}")
_WORD_AND_NUMBER = re.compile(r"(?=.{,15}$)[A-Za-z]+[_-]?\d+")
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[A-Za-z0-9+/=_~-]{20,}")
_HEADER_VALUE = re.compile(r"(?:bearer|basic|token) +(\S+)|[\w-]+ +(\S{16,})", re.IGNORECASE)
_PASSWORD_IN_URL = re.compile(r"://[^/:@\s]*:([^/\s]+)@")
_LOGIN = re.compile(r"[\w.@+-]+:([^\s/]\S{7,})")
_SETTING = re.compile(
    r"""(?<![\w.-])([\w.-]+)[ \t]*[=:][ \t]*(?:"([^"\n]+)"|'([^'\n]+)'|([^\s;&,=/][^\s;&,]*))"""
)
_KEY_LINE = re.compile(r"(?!-----)[^=:\[#]{8,}={,2}")


class Where(Enum):
    """Where a spelling is taken for the secret."""

    ANYWHERE = auto()
    AS_WORD = auto()  # such as admin123, which is no secret inside admin1234
    AS_PASSWORD = auto()  # a plain word or number, which is ordinary data unless it is called a password


@dataclass(slots=True)
class Spellings:
    whole: dict[str, Where] = field(default_factory=dict)
    cuttable: list[str] = field(default_factory=list)  # those of which a piece is a secret too


def spellings_of(secret: str) -> Spellings:
    spellings = Spellings()
    for part, has_parts in _with_parts(secret, _MAX_DEPTH):
        where = _where(part)
        written = dict.fromkeys(_escaped(part), where)
        if where is Where.AS_PASSWORD:  # its base64 is also that of any text with the word in it
            written[base64.b64encode(part.encode()).decode()] = where
        elif len(part.encode()) >= _SHORTEST_BYTES:
            written |= dict.fromkeys(_encoded(part), Where.ANYWHERE)
        written |= {json.dumps(it, ensure_ascii=False)[1:-1]: place for it, place in written.items()}
        spellings.whole |= written
        if where is Where.ANYWHERE and not has_parts:  # the start of a URL or a PEM file is no secret
            spellings.cuttable += written
    return spellings


def is_ordinary(text: str) -> bool:
    return bool(_ORDINARY.fullmatch(text))


def _where(part: str) -> Where:
    if is_ordinary(part):
        return Where.AS_PASSWORD
    if len(part.encode()) < _SHORTEST_BYTES or _WORD_AND_NUMBER.fullmatch(part):
        return Where.AS_WORD
    return Where.ANYWHERE


def _with_parts(secret: str, depth: int) -> Iterator[tuple[str, bool]]:
    """Each with whether it has parts of its own."""
    parts = set(_parts_of(secret)) - {secret, ""} if depth else set()
    yield secret, bool(parts)
    for part in parts:
        yield from _with_parts(part, depth - 1)


def _parts_of(secret: str) -> Iterator[str]:
    yield secret.strip()
    if (document := _as_json(secret)) is not None:
        yield from _secret_fields("", document)
        return
    if "\n" in secret:
        yield from filter(_KEY_LINE.fullmatch, map(str.strip, secret.splitlines()))
    for name, *values in _SETTING.findall(secret):  # a settings file, a connection string or a cookie
        yield from _secret_fields(name, "".join(values))
    for password in _PASSWORD_IN_URL.findall(secret):
        yield from (password, unquote(password))
    if login := _LOGIN.fullmatch(secret):
        yield login[1]
    if header := _HEADER_VALUE.fullmatch(secret):
        yield (token := header[1] or header[2])
        if secret.lower().startswith("basic "):
            with suppress(ValueError):
                user, _, password = base64.b64decode(token, validate=True).decode().partition(":")
                # Some APIs take the key as the user's name, with "X" or nothing for a password.
                yield password if len(password) > 1 else user


def _as_json(secret: str) -> Any:
    """Also from base64, which is how a key file is put into a variable."""
    with suppress(ValueError, RecursionError):
        if secret.startswith(("eyJ", "ewo")):
            return json.loads(base64.b64decode(secret, validate=True))
        if secret.startswith(("{", "[")):
            return json.loads(secret)
    return None


def _secret_fields(name: str, value: Any) -> Iterator[str]:
    """A project's name or an address beside them occurs in ordinary data."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _secret_fields(key, item)
    elif isinstance(value, list):
        for item in value:
            yield from _secret_fields(name, item)
    elif type(value) in (str, int):
        text = str(value)
        is_id = name.lower().endswith("id") and "key" not in name.lower()
        if is_secret_name(name) or "PRIVATE KEY" in text or (_RANDOM.fullmatch(text) and not is_id):
            yield text
        else:
            yield from _PASSWORD_IN_URL.findall(text)


def _escaped(secret: str) -> Iterator[str]:
    in_json = json.dumps(secret)[1:-1]
    yield from (secret, repr(secret)[1:-1], html.escape(secret), in_json, in_json.replace("/", r"\/"))
    yield html.escape(secret, quote=False)  # as XML has it
    for in_url in (quote(secret), quote(secret, safe=""), quote_plus(secret)):
        yield from (in_url, re.sub("%..", lambda escape: escape[0].lower(), in_url))


def _encoded(secret: str) -> Iterator[str]:
    yield secret.encode().hex()
    yield "\0".join(secret)  # UTF-16 that was read as UTF-8
    # Inside a longer base64 text, such as a Basic header, a secret starts at one of three alignments.
    for shift in range(3):
        padded = bytes(shift) + secret.encode()
        inner = base64.b64encode(padded).decode()[(shift * 4 + 2) // 3 : len(padded) * 4 // 3]
        yield from (inner, quote(inner, safe=""), inner.replace("+", "-").replace("/", "_"))
