"""Keeping known secrets out of a file. Plain text is scrubbed, and any other is kept whole or withheld."""

import codecs
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import IO

from agentreach.core.masking import Scrubber
from agentreach.credentials.archives import DAMAGED, START_BYTES, Uncheckable, Unpack, unpacker_for
from agentreach.extras import MissingExtra
from agentreach.i18n import phrase

MAX_UNPACKED_BYTES = 8 * 1024**3
MAX_DEPTH = 6  # a workbook in a .tar.gz in a zip is 4 deep

_CHUNK_BYTES = 4 * 1024**2
_OVERLAP_BYTES = 256 * 1024  # a secret may span two chunks


class Withheld(Exception):
    """The text says why, and what to do."""


class FileScrubbing:
    """For one file."""

    def __init__(self, scrubber: Scrubber) -> None:
        self._scrubber = scrubber
        self._unpacked_bytes = 0
        self.has_changed = False

    def chunks(self, source: IO[bytes]) -> Iterator[bytes]:
        """Raises Withheld, perhaps after the last chunk. What it gave must then be thrown away."""
        if not self._scrubber.knows_any:
            yield from _chunks_of(source)
            return
        if unpack := unpacker_for(source.read(START_BYTES)):
            try:
                self._check_parts(source, unpack, 1)
            except Uncheckable as error:
                raise Withheld(phrase("credential.unchecked_file", problem=error)) from None
            except MissingExtra as error:
                raise Withheld(phrase("credential.file_needs_extra", error=error)) from None
        source.seek(0)
        is_text = not unpack
        decoder = codecs.getincrementaldecoder("utf-8")()
        held = b""
        for chunk in _chunks_of(source):
            is_text = is_text and _is_text(decoder, chunk)
            # Base64 in lines is a file of its own, which is withheld and not rewritten.
            scrubbed = self._scrubber.binary(held + chunk, across_lines=False)
            self.has_changed |= scrubbed != held + chunk
            if (self.has_changed and not is_text) or self._scrubber.finds_disguised(scrubbed):
                raise _holds_secret()
            yield scrubbed[:-_OVERLAP_BYTES]
            held = scrubbed[-_OVERLAP_BYTES:]
        yield held

    def _check_parts(self, source: IO[bytes], unpack: Unpack, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise Uncheckable(phrase("credential.packed_too_deep", most=MAX_DEPTH))
        source.seek(0)
        with suppress(*DAMAGED):
            for part in unpack(source):
                self._check(self._unpacked(part), depth)

    def _check(self, chunks: Iterator[bytes], depth: int) -> None:
        start = next(chunks, b"")
        scanned = self._scanned(chain([start], chunks))
        if unpack := unpacker_for(start[:START_BYTES]):
            with tempfile.SpooledTemporaryFile(_CHUNK_BYTES) as copy:  # in a stream, each seek starts over
                for chunk in scanned:
                    copy.write(chunk)
                self._check_parts(copy, unpack, depth + 1)
        else:
            for _ in scanned:
                pass

    def _scanned(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        held = b""
        for chunk in chunks:
            held = held[-_OVERLAP_BYTES:] + chunk
            if self._scrubber.finds(held) or self._scrubber.finds_disguised(held):
                raise _holds_secret()
            yield chunk

    def _unpacked(self, part: IO[bytes]) -> Iterator[bytes]:
        """As much as can be read: what comes before a cut or a bad checksum may hold a secret too."""
        gathered = bytearray()
        is_over = False
        while not is_over:
            piece = b""
            with suppress(OSError, *DAMAGED):  # which is how gzip and bz2 report damage
                piece = part.read1(_CHUNK_BYTES)  # type: ignore[attr-defined]
            gathered += piece
            is_over = not piece
            self._unpacked_bytes += len(piece)
            if self._unpacked_bytes > MAX_UNPACKED_BYTES:
                limit = MAX_UNPACKED_BYTES >> 30
                raise Uncheckable(phrase("credential.unpacks_too_large", gigabytes=limit))
            if is_over or len(gathered) >= _CHUNK_BYTES:
                yield bytes(gathered)
                gathered.clear()


def _chunks_of(source: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(source.read, _CHUNK_BYTES), b"")


def _is_text(decoder: codecs.IncrementalDecoder, chunk: bytes) -> bool:
    try:
        return "\0" not in decoder.decode(chunk)
    except UnicodeDecodeError:
        return False


def _holds_secret() -> Withheld:
    return Withheld(phrase("credential.in_file"))
