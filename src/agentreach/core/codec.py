"""JSON as we store it: integers of any size stay exact, decimals and times become exact strings."""

import hashlib
import math
import re
from collections.abc import Mapping
from itertools import accumulate
from pathlib import PurePath
from typing import Any, TypeVar

import msgspec

from agentreach.core import frames

S = TypeVar("S", bound=msgspec.Struct)

MAX_NESTING = 200  # of a value that we take in. Python walks it by recursion

_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # up and down, as signed bytes
_NO_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_SURROGATE = re.compile("[\ud800-\udfff]")


def _plain(value: Any) -> Any:
    if frames.is_frame(value):  # first, since its columns are attributes too
        columns, rows = frames.columns_and_rows(value)
        return [dict(zip(columns, row, strict=True)) for row in rows]
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, str):
        return str.__str__(value)  # a subclass's own `__str__` may return itself
    if isinstance(value, PurePath):
        return str(value)
    if hasattr(value, "tolist"):  # NumPy arrays and scalars
        return value.tolist()
    if frames.frame_kind(value.__class__):  # a series of Polars
        return value.to_list()
    if (standard := frames.standard(value)) is not value:
        return standard
    raise TypeError(f"a {type(value).__name__} has no JSON form")


_encoder = msgspec.json.Encoder(enc_hook=_plain)
_sorting_encoder = msgspec.json.Encoder(enc_hook=_plain, order="sorted")
_decoder = msgspec.json.Decoder()
_packer = msgspec.msgpack.Encoder(enc_hook=_plain)

encode = _encoder.encode
encode_lines = _encoder.encode_lines
decode_lines = _decoder.decode_lines


def decode(json: str | bytes | bytearray | memoryview) -> Any:
    # msgspec refuses a subclass of `str`, such as a `Phrase`.
    return _decoder.decode(str.__str__(json) if isinstance(json, str) else json)


def to_text(value: Any) -> str:
    return encode(value).decode()


def to_builtins(value: Any) -> Any:
    return msgspec.to_builtins(value, enc_hook=_plain)


def as_text(value: Any) -> str:
    """Text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else to_text(value)


def as_json(value: Any) -> Any:
    """A user's value as plain JSON."""
    return decode(check_nesting(encode(value)))


def check_nesting(json: bytes) -> bytes:
    if is_deeper(json, MAX_NESTING):
        raise ValueError(f"it is nested over {MAX_NESTING} levels deep. Flatten it.")
    return json


def is_deeper(json: bytes | bytearray, levels: int) -> bool:
    # It counts the opening brackets first, for which `count` takes far longer than `replace`.
    return len(json) - len(json.replace(b"[", b"").replace(b"{", b"")) > levels and nesting(json) > levels


def nesting(json: bytes | bytearray) -> int:
    """How deep a JSON text goes, found before any recursive parser meets it."""
    marks = json.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_STEPS, _NO_STRUCTURE)
    outside_strings = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    return max(accumulate(memoryview(outside_strings).cast("b")), default=0)


def has_infinity(value: Any, json: bytes) -> bool:
    """JSON writes one as null. MessagePack keeps it, and is far quicker than a walk. True if in doubt."""
    if b"null" not in json:
        return False
    try:
        packed = _packer.encode(value)
    except OverflowError:  # an integer of over 64 bits
        return True
    return _packer.encode(math.inf) in packed or _packer.encode(-math.inf) in packed


def with_infinity_as_text(value: Any) -> Any:
    def spelt(part: Any) -> Any:
        if isinstance(part, dict):
            return {key: spelt(item) for key, item in part.items()}
        if isinstance(part, list | tuple):
            return [spelt(item) for item in part]
        if isinstance(part, float) and math.isinf(part):
            return "Infinity" if part > 0 else "-Infinity"
        return part

    return spelt(to_builtins(value))


def valid_text(text: str) -> str:
    """Python keeps bytes that were not UTF-8, as in a file's name, as surrogates, which nothing can store."""
    return _SURROGATE.sub("\N{REPLACEMENT CHARACTER}", text)


def read_back(struct: S) -> S:
    """As a journal would give it back. Only reading checks types, and by then the entry is there for good."""
    return msgspec.json.decode(encode(struct), type=type(struct))


def digest(value: Any) -> str:
    """A hash of a JSON value that ignores the order of keys."""
    return hashlib.sha256(_sorting_encoder.encode(value)).hexdigest()[:32]


def clip(text: str, characters: int) -> str:
    return text if len(text) <= characters else text[: characters - 1] + "…"
