"""What a packed file holds: the parts of an archive, a mail or a PDF, and an Office file's text."""

import base64
import binascii
import bz2
import email
import gzip
import io
import lzma
import re
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import IO, Any

from agentreach import extras
from agentreach.i18n import phrase
from agentreach.isolated import process
from agentreach.isolated.common import Refusal

START_BYTES = 16 * 1024  # enough to tell a file's kind
MAX_DOCUMENT_BYTES = 256 * 1024**2  # of a PDF, a mail or an Office file's text, which are read whole
PDF_SECONDS = 60

# RuntimeError stands for a password, or an unknown way of packing.
DAMAGED = (
    zipfile.BadZipFile,
    tarfile.TarError,
    lzma.LZMAError,
    zlib.error,
    EOFError,
    RuntimeError,
    ValueError,
)

Unpack = Callable[[IO[bytes]], Iterator[Any]]  # gives each part as an open file

# Office cuts a paragraph into runs wherever the format or the spelling check changes, also inside a word.
_PROSE_PART = re.compile(r"(word|ppt)/.*\.xml|xl/sharedStrings\.xml|content\.xml")
_PARAGRAPH_END = re.compile(rb"</(?:w:p|a:p|si|text:p)>")
_TAG = re.compile(rb"<[^<>]*>")
_PDF_STREAM = re.compile(rb"(?<!end)stream\r?\n")
_PDF_KERNING = re.compile(rb"\)[-\d. ]{,20}\(")
_PDF_HEX = re.compile(rb"<((?:[0-9A-Fa-f]{2}){8,})>")


class Uncheckable(Exception):
    """The file is past a limit. The text completes "The file is withheld, because"."""


def unpacker_for(start: bytes) -> Unpack | None:
    return next((unpack for magic, unpack in _KINDS if magic.match(start)), None)


def _zip(source: IO[bytes]) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(source) as archive:
        for member in archive.infolist():
            with suppress(OSError, *DAMAGED), archive.open(member) as part:
                yield part
                if _PROSE_PART.fullmatch(member.filename):
                    part.seek(0)
                    yield io.BytesIO(_TAG.sub(b"", _PARAGRAPH_END.sub(b" ", _whole(part))))


def _tar(source: IO[bytes]) -> Iterator[IO[bytes] | None]:
    with tarfile.open(fileobj=source, mode="r:") as archive:
        yield from (archive.extractfile(member) for member in archive if member.isfile())


def _stream(open_packed: Callable[[IO[bytes]], Any], source: IO[bytes]) -> Iterator[IO[bytes]]:
    with open_packed(source) as part:
        yield part


def _zlib(source: IO[bytes]) -> Iterator[IO[bytes]]:
    yield io.BytesIO(_inflated(_whole(source)))


def _mail(source: IO[bytes]) -> Iterator[IO[bytes]]:
    # Read as a file, since parsing it from bytes first makes a copy of four times its size.
    for part in email.message_from_binary_file(io.BytesIO(_whole(source))).walk():
        is_encoded = part.get("Content-Transfer-Encoding", "").lower() in ("base64", "quoted-printable")
        if is_encoded and isinstance(content := part.get_payload(decode=True), bytes):
            yield io.BytesIO(content)


def _pdf(source: IO[bytes]) -> Iterator[IO[bytes]]:
    """Its streams hold attachments and forms too. Only a PDF library can read text in an embedded font."""
    document = _whole(source)
    yield io.BytesIO(_strings_in(document))
    for section in document.split(b"endstream")[:-1]:
        if not (start := _PDF_STREAM.search(section)):
            continue
        stream = section[start.end() :]
        with suppress(ValueError, zlib.error):
            if stream.rstrip().endswith(b"~>"):
                stream = base64.a85decode(stream.strip(), adobe=True)
            stream = _inflated(stream)
        yield io.BytesIO(stream)
        if b"BT" in stream:
            yield io.BytesIO(_strings_in(stream))
    yield io.BytesIO(_text_of_pdf(source))


def _strings_in(pdf: bytes) -> bytes:
    """Without the spacing that cuts words, and out of hexadecimal. The space keeps it from being a PDF."""
    return b" " + _PDF_HEX.sub(lambda it: binascii.unhexlify(it[1]), _PDF_KERNING.sub(b"", pdf))


def _text_of_pdf(source: IO[bytes]) -> bytes:
    """Empty for a scan, and for a PDF that cannot be opened."""
    extras.require("files", phrase("extra.for_pdf"))
    with tempfile.NamedTemporaryFile() as copy:
        source.seek(0)
        shutil.copyfileobj(source, copy)
        copy.flush()
        try:
            lines = process.run("pdf.lines", copy.name, seconds=PDF_SECONDS)
        except (process.Crashed, TimeoutError):
            raise Uncheckable(phrase("credential.check_too_costly")) from None
        except Refusal as refusal:
            if refusal.code == "too_large":
                raise Uncheckable(phrase("credential.too_much_text")) from None
            return b""
    return "\n".join(line for _, line in lines).encode(errors="replace")


def _inflated(packed: bytes) -> bytes:
    return _bounded(zlib.decompressobj().decompress(packed, MAX_DOCUMENT_BYTES + 1))


def _whole(source: IO[bytes]) -> bytes:
    return _bounded(
        b"".join(islice(iter(partial(source.read, 1024**2), b""), (MAX_DOCUMENT_BYTES >> 20) + 1))
    )


def _bounded(content: bytes) -> bytes:
    if len(content) > MAX_DOCUMENT_BYTES:
        raise Uncheckable(phrase("credential.document_too_large", megabytes=MAX_DOCUMENT_BYTES >> 20))
    return content


_KINDS: list[tuple[re.Pattern[bytes], Unpack]] = [
    (re.compile(rb"PK\x03\x04"), _zip),
    (re.compile(rb"\x1f\x8b\x08"), partial(_stream, gzip.open)),
    (re.compile(rb"BZh[1-9]1AY&SY"), partial(_stream, bz2.open)),
    (re.compile(rb"\xfd7zXZ\x00|\x5d\x00\x00"), partial(_stream, lzma.open)),
    (re.compile(rb"\x78[\x01\x9c\xda]"), _zlib),
    (re.compile(rb".{257}ustar[\x00 ]", re.DOTALL), _tar),
    (re.compile(rb"(\xef\xbb\xbf|[\r\n]*)%PDF-"), _pdf),
    (re.compile(rb"([\w-]+:.*\n([ \t].*\n)*)*?(?i:MIME-Version:|Content-Type: multipart)"), _mail),
]
