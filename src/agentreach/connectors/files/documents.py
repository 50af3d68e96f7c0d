"""What a file is, and its text. The content decides: a stored file has no extension, and a name can lie."""

import re
import subprocess
import sys
import threading
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby, islice
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple, get_args

import msgspec

from agentreach import File, ToolError
from agentreach.connectors.common import MB, excerpt

MAX_TEXT_BYTES = 20 * MB
MAX_DOCUMENT_BYTES = 100 * MB
MAX_UNPACKED_BYTES = 1024 * MB
PARSE_SECONDS = 100

Encoding = Literal["utf-8", "gb18030", "big5", "utf-16", "cp1252"]
Kind = Literal["text", "pdf", "word", "workbook"]

_UNITS = {"pdf": "page", "word": "paragraph"}
_NOT_ASCII = re.compile(rb"[A-Za-z]{0,8}+[\x80-\xff][0-9@-~\x80-\xff]*")
# What a tiny GBK file can pass for, and by which bytes: in UTF-8, those of 女 are the rare letter Ů.
_LIKE_GBK = {
    "utf-8": rb"(?=.*[\xc4-\xcd\xcf-\xdf])(?:[\xc2-\xdf][\xa1-\xbf]| )+",
    "cp1252": rb"(?:[\xb0-\xf7][\xa1-\xfe]| )+",
    "big5": rb".+",
}
_CHINESE = re.compile("[ -~\u3000-\u303f\u4e00-\u9fff\uff01-\uff5e]+")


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
        problem = "is not a regular file" if file.path.exists() else "does not exist"
        raise ToolError(f'"{file.name}" {problem}. Use list_files to see what there is.', code="not_found")
    try:
        if most_bytes:
            check_size(file.path.stat().st_size, most_bytes)
        with file.path.open("rb") as stream:
            yield stream
    except OSError as error:
        message = f'"{file.name}" cannot be read: {error.strerror or error}.'
        raise ToolError(message, code="disk_error") from None


def check_size(size: int, most_bytes: int) -> None:
    if size > most_bytes:
        raise ToolError(
            f"The file is {size:,} bytes, and the limit is {most_bytes // MB} MB. Split it, "
            "or read a log with search_file or read_file_tail.",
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
            return "text"
        try:
            with zipfile.ZipFile(stream) as archive:
                parts = {part.filename: part.file_size for part in archive.infolist()}
        except (zipfile.BadZipFile, ValueError, NotImplementedError):
            raise ToolError(
                f'"{file.name}" is damaged or cut short. Get it again.', code="bad_file"
            ) from None
    if sum(parts.values()) > MAX_UNPACKED_BYTES:
        message = f'"{file.name}" unpacks to over {MAX_UNPACKED_BYTES // MB:,} MB. Split it.'
        raise ToolError(message, code="too_large")
    if any(name.startswith("word/") for name in parts):
        return "word"
    if "content.xml" in parts or any(name.startswith("xl/") for name in parts):
        return "workbook"
    raise ToolError(f'"{file.name}" is an archive or slides. Unpack it, or save it as PDF.', code="not_text")


def encoding_of(file: File, content: bytes) -> str:
    """Raises where chardet's answer and GBK are both credible."""
    if content.isascii():
        return "utf-8"
    from chardet import detect

    # chardet judges by the first 16 KB that it is given, and in those, English would outvote a few names.
    words = b"".join(word[0] + b" " for word in islice(_NOT_ASCII.finditer(content), 2000))
    codec = (
        detect(words, include_encodings=[*get_args(Encoding), "utf-8-sig"])["encoding"] or "utf-8"
    ).lower()
    name = codec.removesuffix("hkscs").replace("windows-", "cp")
    if name in _LIKE_GBK and re.fullmatch(_LIKE_GBK[name], words):
        readings = {it: words.decode(it, errors="replace").strip() for it in ("gb18030", name, "cp1252")}
        if _CHINESE.fullmatch(readings["gb18030"]):
            choices = " or ".join(f'"{it}" for "{excerpt(text, 20)}"' for it, text in readings.items())
            message = f'"{file.name}" can be read in more than one way. Pass encoding {choices}.'
            raise Doubt(message, list(readings))
    return codec


def plain_text(file: File, encoding: Encoding | None, most_bytes: int = MAX_TEXT_BYTES) -> str:
    with opened(file, most_bytes) as stream:
        content = stream.read()
    codec = encoding or encoding_of(file, content)
    with suppress(UnicodeError):
        text = content.decode(codec).removeprefix("\ufeff")
        if text.count("\0") <= len(text) // 100:  # some exports pad a value with NUL
            return text
    raise ToolError(
        f'"{file.name}" is not {codec} text. If it is text, pass its encoding: "gb18030" for a file '
        'from Chinese Windows, "utf-16" for one saved as Unicode.',
        code="not_text",
    )


def text_of(file: File, encoding: Encoding | None, stopped: threading.Event) -> str:
    if (kind := kind_of(file)) == "text":
        return plain_text(file, encoding)
    unit, numbered = _document_lines(file, kind, stopped)
    return "\n\n".join(
        f"[page {number}]\n" * (unit == "page") + "\n".join(text for _, text in lines)
        for number, lines in groupby(numbered, key=lambda line: line[0])
    )


def lines_of(file: File, stopped: threading.Event) -> Lines:
    if (kind := kind_of(file)) != "text":
        return _document_lines(file, kind, stopped)
    text = plain_text(file, None).replace("\r\n", "\n").replace("\r", "\n")
    return Lines("line", list(enumerate(text.split("\n"), 1)))


def _document_lines(file: File, kind: Kind, stopped: threading.Event) -> Lines:
    if kind == "workbook":
        message = f'"{file.name}" is a workbook: use read_table. If it is an old .doc, save it as .docx.'
        raise ToolError(message, code="not_text")
    return Lines(_UNITS[kind], [(number, text) for number, text in parsed(file, f"{kind}_lines", stopped)])


def parsed(file: File, job: str, stopped: threading.Event, *arguments: str) -> list[Any]:
    """What that function of parsers.py gives."""
    command = [sys.executable, "-P", str(Path(__file__).with_name("parsers.py")), job, str(file.path)]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        [*command, *arguments], stdin=quiet, stdout=subprocess.PIPE, stderr=quiet
    ) as process:
        try:
            output = _output_of(process, file, stopped)
        finally:
            process.kill()
    if process.returncode:
        message = f'"{file.name}" is damaged, or needs over 2 GB of memory. Save it again, or split it.'
        raise ToolError(message, code="too_large")
    answer = msgspec.json.decode(output)
    if isinstance(answer, dict):
        message = f'"{file.name}" {answer["problem"]}'
        choices = answer.get("choices")
        raise Doubt(message, choices) if choices else ToolError(message, code=answer["code"])
    return list(answer)


def _output_of(process: subprocess.Popen[bytes], file: File, stopped: threading.Event) -> bytes:
    for _ in range(PARSE_SECONDS * 10):
        check_running(stopped)
        with suppress(subprocess.TimeoutExpired):
            return process.communicate(timeout=0.1)[0]
    raise ToolError(f'"{file.name}" takes over {PARSE_SECONDS} s to read. Split it.', code="too_large")


def check_running(stopped: threading.Event) -> None:
    if stopped.is_set():
        raise ToolError("The call was stopped.", code="timeout")
