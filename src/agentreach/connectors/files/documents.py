"""What a file is, and its text. The content decides: a stored file has no extension, and a name can lie."""

import threading
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import groupby
from typing import Any, BinaryIO, Literal, NamedTuple

from agentreach import File, ToolContext, ToolError
from agentreach.connectors.common import MB
from agentreach.connectors.files.encodings import encoding_of, remark_on
from agentreach.i18n import phrase, translated
from agentreach.isolated import process
from agentreach.isolated.common import MAX_SCAN_CHARACTERS, Refusal

MAX_TEXT_BYTES = 20 * MB
MAX_DOCUMENT_BYTES = 100 * MB
MAX_UNPACKED_BYTES = 1024 * MB
PARSE_SECONDS = 100

Kind = Literal["text", "pdf", "word", "workbook", "image"]
Remark = Callable[[str], None]  # tells the caller something about the result

_UNITS = {"pdf": "page", "word": "paragraph"}


class Doubt(ToolError):
    """What a file leaves unclear. `choices` are values of the option that settles it, the likeliest first."""

    def __init__(self, message: str, choices: Sequence[Any] = ()) -> None:
        super().__init__(message, code="ambiguous")
        self.choices = choices


class Lines(NamedTuple):
    unit: str  # what the numbers count: "line", "page" or "paragraph"
    numbered: list[tuple[int, str]]


@contextmanager
def opened(file: File, most_bytes: int | None = None) -> Iterator[BinaryIO]:
    if not file.path.is_file():  # opening a pipe or a device could block for ever
        problem = phrase("files.not_regular") if file.path.exists() else phrase("files.does_not_exist")
        raise ToolError(phrase("files.not_found", file=file.name, problem=problem), code="not_found")
    try:
        if most_bytes:
            check_size(file.path.stat().st_size, most_bytes)
        with file.path.open("rb") as stream:
            yield stream
    except OSError as error:
        message = phrase("files.unreadable", file=file.name, problem=error.strerror or error)
        raise ToolError(message, code="disk_error") from None


def check_size(size: int, most_bytes: int) -> None:
    if size > most_bytes:
        raise ToolError(
            phrase("files.too_large", size=size, most=most_bytes // MB),
            code="too_large",
        )


def kind_of(file: File) -> Kind:
    with opened(file, MAX_DOCUMENT_BYTES) as stream:
        start = stream.read(8)
        if start.startswith(b"%PDF-"):
            return "pdf"
        if start.startswith(b"\xd0\xcf\x11\xe0"):  # Office 97, or any Office file with a password
            return "workbook"
        if not start.startswith(b"PK\x03\x04"):
            return "image" if file.is_image() else "text"
        try:
            with zipfile.ZipFile(stream) as archive:
                parts = {part.filename.replace("\\", "/"): part.file_size for part in archive.infolist()}
        except (zipfile.BadZipFile, ValueError, NotImplementedError):
            raise ToolError(phrase("files.damaged", file=file.name), code="bad_file") from None
    if sum(parts.values()) > MAX_UNPACKED_BYTES:
        message = phrase("files.unpacks_too_large", file=file.name, most=MAX_UNPACKED_BYTES // MB)
        raise ToolError(message, code="too_large")
    if any(name.startswith("word/") for name in parts):
        return "word"
    if "content.xml" in parts or any(name.startswith("xl/") for name in parts):
        return "workbook"
    raise ToolError(phrase("files.archive", file=file.name), code="not_text")


def plain_text(file: File, encoding: str | None, remark: Remark, most_bytes: int = MAX_TEXT_BYTES) -> str:
    with opened(file, most_bytes) as stream:
        content = stream.read()
    codec = encoding_of(content, encoding)
    with suppress(UnicodeError):
        text = content.decode(codec).removeprefix("\ufeff")
        if text.count("\0") <= len(text) // 100:  # some exports pad a value with NUL
            if not (content.isascii() and len(text) == len(content)):
                remark(remark_on(codec))
            return text
    why = phrase("files.many_nul") if b"\0" in content else ""
    raise ToolError(
        phrase("files.not_text", file=file.name, encoding=codec, why=why),
        code="not_text",
    )


def text_of(file: File, encoding: str | None, stopped: threading.Event, remark: Remark) -> str:
    if (kind := kind_of(file)) == "text":
        return plain_text(file, encoding, remark)
    return _as_text(*_document_lines(file, kind, stopped))


def text_with_scans(file: File, first_page: int, context: ToolContext) -> str:
    """The text of a PDF. Its pages that have little or none are shown to the model."""
    try:
        unit, numbered = _document_lines(file, "pdf", context.stopped)
    except ToolError as error:
        if error.code != "not_text":
            raise
        context.show(file, first_page)
        return f'"{file.name}" is a scan: its pages hold no text.'
    wanted = [line for line in numbered if line[0] >= first_page]
    pages = groupby(wanted, key=lambda line: line[0])
    if any(sum(len(text) for _, text in lines) <= MAX_SCAN_CHARACTERS for _, lines in pages):
        context.show(file, first_page)
    return _as_text(unit, wanted)


def _as_text(unit: str, numbered: list[tuple[int, str]]) -> str:
    return "\n\n".join(
        f"[page {number}]\n" * (unit == "page") + "\n".join(text for _, text in lines)
        for number, lines in groupby(numbered, key=lambda line: line[0])
    )


def lines_of(file: File, stopped: threading.Event) -> Lines:
    if (kind := kind_of(file)) != "text":
        return _document_lines(file, kind, stopped)
    text = plain_text(file, None, lambda _: None).replace("\r\n", "\n").replace("\r", "\n")
    return Lines("line", list(enumerate(text.split("\n"), 1)))


def _document_lines(file: File, kind: Kind, stopped: threading.Event) -> Lines:
    if kind == "image":
        raise not_readable(file)
    if kind == "workbook":
        message = phrase("files.is_workbook", file=file.name)
        raise ToolError(message, code="not_text")
    return Lines(_UNITS[kind], [(number, text) for number, text in parsed(file, f"{kind}.lines", stopped)])


def not_readable(image: File) -> ToolError:
    return ToolError(phrase("files.is_image", file=image.name), code="not_text")


def parsed(file: File, job: str, stopped: threading.Event, *arguments: str) -> Any:
    """What that function of `isolated` gives."""
    check = partial(check_running, stopped)
    try:
        return process.run(job, str(file.path), *arguments, seconds=PARSE_SECONDS, check=check)
    except process.Crashed:
        raise ToolError(phrase("files.damaged_or_large", file=file.name), code="too_large") from None
    except TimeoutError:
        message = phrase("files.slow", file=file.name, seconds=PARSE_SECONDS)
        raise ToolError(message, code="too_large") from None
    except Refusal as refusal:
        code, english, chinese, choices = refusal.args
        message = translated(f'"{file.name}" {english}', zh=f"“{file.name}”{chinese}")
        raise (Doubt(message, choices) if choices else ToolError(message, code=code)) from None


def check_running(stopped: threading.Event) -> None:
    if stopped.is_set():
        raise ToolError(phrase("files.stopped"), code="timeout")
