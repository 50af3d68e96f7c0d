"""Scrubbing a file, also inside zip and gzip archives. Word, Excel and PowerPoint files are zip archives.

An archive that holds no known secret stays the same, byte for byte. One that holds any is packed again.
"""

import gzip
import re
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import IO, Any

from agentreach.core.masking import Scrubber

MOST_UNPACKED_BYTES = 8 * 1024**3
MOST_DEPTH = 4

_CHUNK_BYTES = 4 * 1024**2
_OVERLAP_BYTES = 256 * 1024  # a secret, or the paragraph that holds it, may span two chunks
_ZIP, _GZIP = b"PK\x03\x04", b"\x1f\x8b\x08"
# RuntimeError stands for a password, or an unknown way of packing.
_UNREADABLE = (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, RuntimeError, ValueError)
# Office cuts a paragraph into runs wherever the format or the spelling check changes, also inside a word.
_PROSE_PART = re.compile(r"(word|ppt)/.*\.xml|xl/sharedStrings\.xml")
_PARAGRAPH_END = re.compile(rb"(</(?:w:p|a:p|si)>)")
_RUN = re.compile(rb"(<(?:[wa]:)?t(?: [^<>]*)?>)([^<]*)")


def scrubbed_chunks(source: IO[bytes], scrubber: Scrubber) -> Iterator[bytes]:
    """Raises OSError for an archive that is past the limits, or that holds a secret and is damaged."""
    if not scrubber.knows_any:
        return iter(partial(source.read, _CHUNK_BYTES), b"")
    return _Scrubbing(scrubber).chunks(source, "", 0)


class _Scrubbing:
    def __init__(self, scrubber: Scrubber) -> None:
        self._scrubber = scrubber
        self._finds = self._read_bytes = 0

    def chunks(self, source: Any, name: str, depth: int) -> Iterator[bytes]:
        start = source.read(len(_ZIP))
        source.seek(0)
        if not start.startswith((_ZIP, _GZIP)):
            yield from self._flat(source, self._prose if _PROSE_PART.fullmatch(name) else self._clean)
            return
        if depth == MOST_DEPTH:
            raise OSError(f"it nests over {MOST_DEPTH} archives, too deep to check for credentials")
        with tempfile.TemporaryFile() as unpacked, tempfile.TemporaryFile() as repacked:
            if depth:  # in a compressed stream, each seek would start over
                unpacked.writelines(self._read(source))
                source = unpacked
            if self._holds_secret(source, start == _ZIP, depth + 1):
                try:
                    (self._repack_zip if start == _ZIP else self._repack_gzip)(source, repacked, depth + 1)
                except _UNREADABLE:
                    raise OSError("it holds a credential, and is damaged or locked in part") from None
                source = repacked
            source.seek(0)
            yield from self._flat(source, self._clean)

    def _holds_secret(self, source: IO[bytes], is_zip: bool, depth: int) -> bool:
        """Looking first spares a clean archive the cost of compressing."""
        before = self._finds
        with suppress(*_UNREADABLE):
            for name, open_part in self._zip_parts(source) if is_zip else [("", partial(_gunzip, source))]:
                self._clean(name.encode())
                with suppress(*_UNREADABLE), open_part() as part:
                    if any(self._finds > before for _ in self.chunks(part, name, depth)):
                        break
        return self._finds > before

    def _zip_parts(self, source: IO[bytes]) -> list[tuple[str, Callable[[], Any]]]:
        archive = zipfile.ZipFile(source)
        self._check_size(sum(part.file_size for part in archive.infolist()))
        return [(part.filename, partial(archive.open, part)) for part in archive.infolist()]

    def _repack_zip(self, source: IO[bytes], target: IO[bytes], depth: int) -> None:
        with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
            for part in old.infolist():
                entry = zipfile.ZipInfo(self._scrubber.text(part.filename), part.date_time)
                entry.compress_type, entry.external_attr = part.compress_type, part.external_attr
                entry.file_size = part.file_size  # which tells whether it needs the large format
                with old.open(part) as content, new.open(entry, "w") as packed:
                    packed.writelines(self.chunks(content, part.filename, depth))

    def _repack_gzip(self, source: IO[bytes], target: IO[bytes], depth: int) -> None:
        with _gunzip(source) as content, gzip.GzipFile("", "wb", 6, target) as packed:
            packed.writelines(self.chunks(content, "", depth))

    def _flat(self, source: IO[bytes], clean: Callable[[bytes], bytes]) -> Iterator[bytes]:
        held = b""
        for chunk in self._read(source):
            held = clean(held + chunk)
            yield held[:-_OVERLAP_BYTES]
            held = held[-_OVERLAP_BYTES:]
        yield held

    def _read(self, source: IO[bytes]) -> Iterator[bytes]:
        while chunk := source.read(_CHUNK_BYTES):
            self._read_bytes += len(chunk)
            self._check_size(self._read_bytes)
            yield chunk

    def _check_size(self, size: int) -> None:
        if size > MOST_UNPACKED_BYTES:
            raise OSError(
                f"it unpacks to over {MOST_UNPACKED_BYTES >> 30} GB, too much to check for credentials"
            )

    def _clean(self, content: bytes) -> bytes:
        cleaned = self._scrubber.binary(content)
        self._finds += cleaned != content
        return cleaned

    def _prose(self, xml: bytes) -> bytes:
        text = _text_in(xml := self._clean(xml))
        if self._scrubber.binary(text) == text:
            return xml
        return b"".join(map(self._paragraph, _PARAGRAPH_END.split(xml)))

    def _paragraph(self, xml: bytes) -> bytes:
        """If its runs spell a secret together, the first run gets all of the text."""
        text = _text_in(xml)
        texts = [self._clean(text)]
        return xml if texts == [text] else _RUN.sub(lambda run: run[1] + (texts.pop() if texts else b""), xml)


def _text_in(xml: bytes) -> bytes:
    return b"".join(text for _, text in _RUN.findall(xml))


def _gunzip(source: IO[bytes]) -> gzip.GzipFile:
    source.seek(0)
    return gzip.GzipFile(fileobj=source, mode="rb")
