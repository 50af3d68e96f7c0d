"""Bytes of a mail as text. Mail programs often name the wrong charset, or none."""

import re
from contextlib import suppress
from functools import cached_property

from agentreach.connectors.charsets import detected

MAX_SAMPLE_BYTES = 64 * 1024

_LABEL = re.compile(rb"""(?:charset\s{0,9}=\s{0,9}["']?|=\?)([\w-]{1,40})""", re.IGNORECASE)
# Western text has its accents one or two at a time. Under such a label, a longer run is another script.
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{4}")
_WESTERN = "cp1252"  # also what `ascii` and `iso-8859-1` resolve to


class Charsets:
    """Of one mail, whose other parts are evidence for a part that names no charset."""

    def __init__(self, raw: bytes) -> None:
        self._start = raw[:MAX_SAMPLE_BYTES]

    def decode(self, content: bytes, label: str | None = None) -> str:
        named = _codec(label)
        if not named and content.isascii() and b"\x1b$" not in content:  # that escape begins ISO-2022
            return content.decode()
        is_doubtful = not named or (named == _WESTERN and _NOT_WESTERN.search(content))
        if self._is_utf8_by_design(content, named):
            return _decoded(content, "utf-8")
        for codec in self._named if is_doubtful else [named, *self._named]:
            text = _decoded(content, codec)
            if _is_sound(text) if codec == named else "\ufffd" not in text:
                return text
        sample = self._undecoded_lines
        if content not in sample:  # else all the mail's raw text gets one verdict
            sample = content[:MAX_SAMPLE_BYTES] + b"\n" + sample
        return _decoded(content, detected(sample))

    def _is_utf8_by_design(self, content: bytes, named: str) -> bool:
        """Pairs of GBK bytes may be UTF-8 by chance, as those of 学校 are. Triples hardly ever are."""
        if content.isascii() or not is_utf8(content):
            return False
        may_be_gbk = named == "gb18030" or (not named and self._undecoded_lines)
        return not may_be_gbk or max(content) >= 0xE0

    @cached_property
    def _named(self) -> list[str]:
        """Without the Western and Unicode ones, which programs name by default."""
        codecs = dict.fromkeys(_codec(label.decode()) for label in _LABEL.findall(self._start))
        return [it for it in codecs if it and it != _WESTERN and not it.startswith("utf")]

    @cached_property
    def _undecoded_lines(self) -> bytes:
        return b"\n".join(it for it in self._start.splitlines() if not is_utf8(it))


def is_utf8(content: bytes) -> bool:
    return content.decode(errors="replace").encode() == content


def _codec(label: str | None) -> str:
    """As browsers read a label, so `gb2312` and `gbk` are GB18030. Empty if it names no charset."""
    from w3lib.encoding import resolve_encoding

    with suppress(LookupError, ValueError):
        if codec := resolve_encoding((label or "").partition("*")[0]):
            b"a".decode(codec, "replace")  # Python also has codecs such as `hex`
            return "gb18030" if codec == "gbk" else codec
    return ""


def _decoded(content: bytes, codec: str) -> str:
    try:
        return content.decode(codec, "replace").encode(errors="replace").decode().removeprefix("\ufeff")
    except UnicodeError:
        return "\ufffd" * len(content)


def _is_sound(text: str) -> bool:
    """A label is believed despite a few broken characters, as at the end of a subject that was cut."""
    foreign = len(text) - len(text.encode("ascii", "ignore"))
    return text.count("\ufffd") <= foreign / 4
