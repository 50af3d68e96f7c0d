"""JSON as we store it: integers of any size stay exact, decimals and times become exact strings."""

import hashlib
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any, TypeVar

import msgspec

S = TypeVar("S", bound=msgspec.Struct)


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, PurePath | str):
        return str(value)
    if hasattr(value, "tolist"):  # NumPy arrays and scalars
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} has no JSON form")


_encoder = msgspec.json.Encoder(enc_hook=_plain)
_sorting_encoder = msgspec.json.Encoder(enc_hook=_plain, order="sorted")
_decoder = msgspec.json.Decoder()

encode = _encoder.encode
encode_lines = _encoder.encode_lines
decode = _decoder.decode
decode_lines = _decoder.decode_lines


def to_text(value: Any) -> str:
    return encode(value).decode()


def read_back(struct: S) -> S:
    """As a journal would give it back. Only reading checks types, and by then the entry is there for good."""
    return msgspec.json.decode(encode(struct), type=type(struct))


def digest(value: Any) -> str:
    """A hash of a JSON value that ignores the order of keys."""
    return hashlib.sha256(_sorting_encoder.encode(value)).hexdigest()[:32]


def clip(text: str, characters: int) -> str:
    return text if len(text) <= characters else text[: characters - 1] + "…"
