"""The frames of the long connection. They are one flat protobuf message, `pbbp2.Frame`."""

from collections.abc import Iterator
from dataclasses import dataclass

MAX_PARTS = 1000
MAX_UNFINISHED = 100

# The numbers of its fields. Those that are not named go back in the acknowledgement as they came.
_SEQUENCE_ID, _LOG_ID, _SERVICE, _METHOD, _HEADERS, _PAYLOAD = 1, 2, 3, 4, 5, 8
_DATA = 1  # the method of a frame that is no ping or pong

Field = tuple[int, int | bytes]


@dataclass(frozen=True)
class Frame:
    fields: list[Field]  # but for the payload
    headers: dict[str, str]
    payload: bytes

    @classmethod
    def parse(cls, data: bytes) -> "Frame":
        """Raises ValueError if it is none."""
        fields = list(_decoded(data))
        pairs = [dict(_decoded(_bytes(value))) for number, value in fields if number == _HEADERS]
        headers = {_bytes(it.get(1, b"")).decode(): _bytes(it.get(2, b"")).decode() for it in pairs}
        payload = _bytes(dict(fields).get(_PAYLOAD, b""))
        return cls([it for it in fields if it[0] != _PAYLOAD], headers, payload)

    @property
    def is_data(self) -> bool:
        return (_METHOD, _DATA) in self.fields

    def reply(self, payload: bytes, milliseconds: int) -> bytes:
        return _encoded([*self.fields, _header("biz_rt", str(milliseconds)), (_PAYLOAD, payload)])


def ping(service: int) -> bytes:
    numbers: list[Field] = [(_SEQUENCE_ID, 0), (_LOG_ID, 0), (_SERVICE, service), (_METHOD, 0)]
    return _encoded([*numbers, _header("type", "ping")])


class Assembler:
    """A large event comes in `sum` frames, in any order."""

    def __init__(self) -> None:
        self._unfinished: dict[str, dict[int, bytes]] = {}

    def whole_payload(self, frame: Frame) -> bytes | None:
        count = int(frame.headers.get("sum", 1))
        if count <= 1:
            return frame.payload
        if not 0 <= (number := int(frame.headers.get("seq", 0))) < count <= MAX_PARTS:
            raise ValueError(f"a frame is part {number} of {count}")
        message_id = frame.headers.get("message_id", "")
        parts = self._unfinished.pop(message_id, {}) | {number: frame.payload}
        if len(parts) >= count:
            return b"".join(parts[it] for it in sorted(parts))
        self._unfinished[message_id] = parts
        if len(self._unfinished) > MAX_UNFINISHED:  # it was not acknowledged, so it comes again
            del self._unfinished[next(iter(self._unfinished))]
        return None


def _header(key: str, value: str) -> Field:
    return _HEADERS, _encoded([(1, key.encode()), (2, value.encode())])


def _bytes(value: int | bytes) -> bytes:
    if isinstance(value, int):
        raise ValueError("a frame has a number where text belongs")
    return value


def _decoded(data: bytes) -> Iterator[Field]:
    at = 0
    while at < len(data):
        tag, at = _read_varint(data, at)
        value, at = _read_varint(data, at)
        if tag & 7 == 0:
            yield tag >> 3, value
        elif tag & 7 == 2 and at + value <= len(data):
            yield tag >> 3, data[at : at + value]
            at += value
        else:
            raise ValueError("a frame is cut short, or has a field of an unknown type")


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for place, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, at + place + 1
    raise ValueError("a frame has a number with no end")


def _encoded(fields: list[Field]) -> bytes:
    return b"".join(
        _varint(number << 3) + _varint(value)
        if isinstance(value, int)
        else _varint(number << 3 | 2) + _varint(len(value)) + value
        for number, value in fields
    )


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
