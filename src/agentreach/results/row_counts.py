"""How many rows a value or a file holds, whatever form they were put in."""

import csv
import gzip
import io
import re
import tarfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import IO, Any

import msgspec

from agentreach.core import codec
from agentreach.core.calls import CallState
from agentreach.toolkit.files import File
from agentreach.toolkit.table import Table

MAX_READ_BYTES = 32 * 1024**2  # of one file with all that is packed in it; the rest goes uncounted
MAX_PACKING = 4  # archives within archives

_SHORT_LIST = 20  # of plain values, such as tags, which are no rows
_SEPARATORS = ",\t;|，"
_SHEET = re.compile(r"xl/worksheets/[^/]+\.xml")
_FILLED_ROW = re.compile(
    rb"</(?:\w+:)?(?:v|is)>\s*</(?:\w+:)?c>(?:\s*<(?:\w+:)?c\b[^<>]*/>)*\s*</(?:\w+:)?row>"
)
_MARKUP_ROW = re.compile(r"(?i)</(?:w:tr|tr|row|table:table-row)>")
_PERSONAL = (  # an ID number, a mobile number and a mail address: each stands for a person's record
    re.compile(r"(?<!\d)\d{6}(?:19|20)\d\d[01]\d[0-3]\d{4}[\dXx](?!\d)"),
    re.compile(r"(?<![\d.])1[3-9]\d{9}(?!\d)"),
    re.compile(r"(?<![\w.+-])[\w.+-]{1,64}@[\w-]{1,63}\.[\w.-]{2,100}", re.ASCII),
)
_PERSONAL_IN_A_ROW = 5  # of one kind; more are records packed into a cell
_MAX_SEARCHED_ROWS = 1000
_BROKEN = (OSError, EOFError, RuntimeError, ValueError, zlib.error, zipfile.BadZipFile, tarfile.TarError)


def rows_in(value: Any) -> int:
    """In an argument, as JSON or as a table. Blocks."""
    if isinstance(value, Table):
        return _unpacked(len(value), lambda: str(list(value)))
    if isinstance(value, str):
        return _unpacked(_rows_in_text(value), lambda: value)
    if isinstance(value, dict):
        is_keyed = len(value) > _SHORT_LIST and all(isinstance(it, dict | list) for it in value.values())
        return max(len(value) * is_keyed, sum(map(rows_in, value.values())))
    if not isinstance(value, list):
        return 0
    are_rows = len(value) > _SHORT_LIST or all(isinstance(item, dict | list) for item in value)
    return max(len(value) * are_rows, sum(map(rows_in, value)))


def rows_in_file(file: File) -> int:
    """Blocks. A format that shows no rows, such as PDF, has none."""
    with file.path.open("rb") as stream:
        return _FileCounter().count(file.name, stream, MAX_PACKING)


def rows_behind(sha256: str, calls: Sequence[CallState]) -> int:
    """Of a file that may not show them: those that calls have put into it, or have read from it."""
    ended = [(call.intent.arguments, call.stored) for call in calls if call.intent and call.stored]
    made_from = {stored.sha256: arguments for arguments, stored in ended if stored.kind == "file"}

    def put_in(shown: Any, depth: int) -> int:
        if isinstance(shown, dict) and isinstance(digest := shown.get("sha256"), str):
            count = shown.get("rows") or shown.get("items")
            return count if type(count) is int else depth and put_in(made_from.get(digest), depth - 1)
        parts = shown.values() if isinstance(shown, dict) else shown if isinstance(shown, list) else ()
        return sum(put_in(part, depth) for part in parts)

    read = [stored.rows for arguments, stored in ended if sha256 and sha256 in str(arguments)]
    return max([put_in(made_from.get(sha256), MAX_PACKING), *read])


class _FileCounter:
    def __init__(self) -> None:
        self._bytes_left = MAX_READ_BYTES

    def count(self, name: str, stream: IO[bytes], depth: int) -> int:
        rows = 0
        with suppress(*_BROKEN):
            for count in self._parts(name, stream, depth):
                rows += count
        return rows

    def _parts(self, name: str, stream: IO[bytes], depth: int) -> Iterator[int]:
        start = stream.read(512)
        stream.seek(0)
        if depth and start.startswith(b"PK\x03\x04"):
            with zipfile.ZipFile(stream) as archive:
                sheets = [entry for entry in archive.infolist() if _SHEET.fullmatch(entry.filename)]
                is_workbook = "[Content_Types].xml" in archive.namelist() and sheets
                for entry in sheets if is_workbook else archive.infolist():
                    with archive.open(entry) as packed:
                        yield self._packed(entry.filename, packed, depth)
        elif depth and start.startswith(b"\x1f\x8b"):
            with gzip.open(stream) as unpacked:
                yield self._packed(name.removesuffix(".gz"), unpacked, depth)
        elif depth and start[257:262] == b"ustar":
            with tarfile.open(fileobj=stream) as tar:
                for member in tar:
                    if member.isfile() and (content := tar.extractfile(member)):
                        yield self._packed(member.name, content, depth)
        else:
            yield _rows_in_content(name, stream.read(MAX_READ_BYTES))

    def _packed(self, name: str, stream: IO[bytes] | gzip.GzipFile, depth: int) -> int:
        content = stream.read(self._bytes_left)
        self._bytes_left -= len(content)
        return self.count(name, io.BytesIO(content), depth - 1)


def _rows_in_content(name: str, content: bytes) -> int:
    if _SHEET.fullmatch(name):
        rows = max(0, len(_FILLED_ROW.findall(content)) - 1)
        return _unpacked(rows, lambda: content.decode(errors="replace"))
    is_wide = content.startswith((b"\xff\xfe", b"\xfe\xff"))
    if not is_wide and (b"\0" in content[:4096] or content.startswith(b"%PDF")):
        return 0
    text = content.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")
    if name.lower().endswith((".csv", ".tsv")):
        with suppress(csv.Error):
            rows = max(0, sum(map(any, csv.reader(io.StringIO(text, newline="")))) - 1)
            return _unpacked(rows, lambda: text)
    return rows_in(text)


def _unpacked(rows: int, text: Callable[[], str]) -> int:
    """Records are rows also when they are run together in one cell, line or paragraph."""
    if rows > _MAX_SEARCHED_ROWS:
        return rows
    written = text()
    people = max(len(set(kind.findall(written))) for kind in _PERSONAL)
    return people if people > max(_SHORT_LIST, rows * _PERSONAL_IN_A_ROW) else rows


def _rows_in_text(text: str) -> int:
    """JSON, a table in markup, or lines that are split alike. Prose has none."""
    if text.lstrip().startswith(("[", "{")):
        with suppress(msgspec.DecodeError, RecursionError):
            return rows_in(codec.decode(text))
    if marked := len(_MARKUP_ROW.findall(text)):
        return marked - 1
    lines = [line for line in text.splitlines() if line.strip()]
    if len(lines) <= _SHORT_LIST:
        return 0
    shapes = Counter(chain.from_iterable(map(_shapes, lines)))
    alike = max(shapes.values(), default=0)
    return alike - 1 if alike >= 0.8 * len(lines) else 0


def _shapes(line: str) -> list[tuple[str, int]]:
    """Each separator with its count. A lone value, such as an id, is a row of one column."""
    bare = re.sub(r'"[^"]*"', "", line)
    shapes = [(mark, bare.count(mark)) for mark in _SEPARATORS if mark in bare]
    if shapes or not re.search(r"[\d@]", line):
        return shapes
    return [(" ", max(3, len(line.split())))]
