"""Whatever is stored reads back.

msgspec checks types only when it decodes, and how deep it can go depends on the stack of whoever asks.
So a value is read back before it is stored, and a reader makes the best of one that was not.
"""

import json
import re
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import inspect

from agentreach.core import codec
from agentreach.core.errors import ReachError

T = TypeVar("T")

MAX_STORED_NESTING = 400  # well above `codec.MAX_NESTING`, and within what every view can walk

_TOO_DEEP = b'"(nested too deep to be read)"'
_TEXT_OR_BRACKET = re.compile(rb'"(?:[^"\\]|\\.)*+"|[\[\]{}]')


class Damaged(ReachError):
    """Something in the store cannot be read. That stops only what needs it."""


class StoredJson(Generic[T]):
    def __init__(self, type_: Any) -> None:
        self._type = type_
        self._decode = msgspec.json.Decoder(type_).decode

    def read(self, body: str | bytes) -> T:
        """Raises Damaged."""
        encoded = body.encode() if isinstance(body, str) else body
        value = self._if_sound(encoded)
        return self._mended(encoded) if value is None else value

    def storable(self, value: T) -> tuple[T, bytes]:
        """The value itself, or else what a reader would get in its place, and its JSON."""
        try:
            encoded = codec.encode(value)
        except UnicodeEncodeError:
            value = self.read(codec.valid_text(json.dumps(codec.to_builtins(value), ensure_ascii=False)))
        else:
            if self._if_sound(encoded) is not None:
                return value, encoded
            value = self._mended(encoded)
        return value, codec.encode(value)

    def _if_sound(self, encoded: bytes) -> T | None:
        try:
            return None if codec.is_deeper(encoded, MAX_STORED_NESTING) else self._decode(encoded)
        except (ValueError, RecursionError):
            return None

    def _mended(self, encoded: bytes) -> T:
        try:
            fitted = _fitted(codec.decode(_cut(encoded)), inspect.type_info(self._type))
            mended: T = msgspec.convert(fitted, self._type, strict=False)
        except (ValueError, RecursionError) as error:
            raise Damaged(str(error)) from None
        return mended


def _cut(encoded: bytes) -> bytes:
    """Without the parts that are nested too deep. Each is replaced by a text that says so."""
    kept = []
    start = 0
    depth = 0
    for mark in _TEXT_OR_BRACKET.finditer(encoded):
        if mark[0] in b"[{":
            depth += 1
            if depth == MAX_STORED_NESTING + 1:
                kept += [encoded[start : mark.start()], _TOO_DEEP]
        elif mark[0] in b"]}":
            depth -= 1
            if depth == MAX_STORED_NESTING:
                start = mark.end()
    return b"".join([*kept, encoded[start:]])


def _fitted(value: Any, wanted: inspect.Type) -> Any:
    """With text where text belongs. Nothing is dropped: a missing field could allow what was forbidden."""
    match wanted, value:
        case inspect.StrType(), _ if not isinstance(value, str):
            return codec.to_text(value)
        case inspect.BoolType(), _:
            return bool(value)
        case inspect.StructType(), dict():
            known = (field for field in wanted.fields if field.encode_name in value)
            return value | {it.encode_name: _fitted(value[it.encode_name], it.type) for it in known}
        case inspect.DictType(), dict():
            return {key: _fitted(item, wanted.value_type) for key, item in value.items()}
        case inspect.VarTupleType() | inspect.ListType(), list():
            return [_fitted(item, wanted.item_type) for item in value]
        case inspect.UnionType(), _ if value is not None:
            members = [it for it in wanted.types if _may_hold(it, value)]
            return _fitted(value, members[0]) if len(members) == 1 else value
    return value


def _may_hold(member: inspect.Type, value: Any) -> bool:
    if isinstance(member, inspect.StructType) and member.tag_field:
        return isinstance(value, dict) and value.get(member.tag_field) == member.tag
    return not isinstance(member, inspect.NoneType)
