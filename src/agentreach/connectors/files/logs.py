"""Searching a text file of any size, and reading its end, in bounded memory."""

import gzip
import io
import os
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from typing_extensions import TypedDict

from agentreach import File, ToolContext, ToolError
from agentreach.connectors.common import MB, excerpt
from agentreach.connectors.files.documents import Remark, check_running, opened
from agentreach.connectors.files.encodings import encoding_of, remark_on
from agentreach.i18n import phrase

CHUNK_CHARACTERS = MB
MAX_LINE_CHARACTERS = 16 * MB
SHOWN_CHARACTERS = 2000  # of one line
TAIL_BYTES = 4 * MB
SAMPLE_BYTES = 64 * 1024

_GZIP = b"\x1f\x8b"


class Match(TypedDict):
    line: int
    text: str


class Matches(TypedDict):
    matching_lines: int
    last_matches: list[Match]


def search(
    file: File, text: str, regex: bool, most: int, after: int, encoding: str | None, context: ToolContext
) -> Matches:
    pattern = _compiled(text, regex)
    encoding = _encoding(file, encoding, context.remark)
    total = 0
    first_line = 1
    kept: deque[tuple[int, list[str]]] = deque(maxlen=most)
    for chunk in _chunks(file, encoding):
        check_running(context.stopped)
        if not text.isascii() and _is_garbled(chunk):  # the search would find nothing, and seem right
            message = phrase("files.not_all_text", file=file.name, encoding=encoding)
            raise ToolError(message, code="not_text")
        if kept:  # what follows a match may lie in the next chunk
            head = chunk.removesuffix("\n").split("\n", after)[:after]
            for _, shown in kept:
                shown += (_shown(line) for line in head[: after + 1 - len(shown)])
        found = list(_matching_lines(pattern, chunk.encode()))
        lines = chunk.removesuffix("\n").split("\n") if found else []
        for at in found[-most:]:
            following = map(_shown, lines[at + 1 : at + 1 + after])
            kept.append((first_line + at, [_shown(lines[at], pattern), *following]))
        total += len(found)
        first_line += chunk.count("\n")
    return Matches(matching_lines=total, last_matches=[Match(line=n, text="\n".join(it)) for n, it in kept])


def tail(file: File, count: int, encoding: str | None, remark: Remark) -> str:
    encoding = _encoding(file, encoding, remark)
    with opened(file) as stream:
        if stream.read(2) == _GZIP:
            raise ToolError(phrase("files.compressed", file=file.name), code="not_text")
        size = stream.seek(0, os.SEEK_END)
        for window in (SAMPLE_BYTES, TAIL_BYTES):
            stream.seek(start := max(size - window, 0) // 4 * 4)  # whole units of UTF-16 and UTF-32
            with io.TextIOWrapper(io.BytesIO(stream.read(window + 3)), _codec(encoding), "replace") as ending:
                lines = ending.read().removeprefix("\ufeff").removesuffix("\n").split("\n")
            if not start or len(lines) > count:
                break
        else:
            message = phrase("files.tail_too_large", lines=count, most=TAIL_BYTES // MB)
            raise ToolError(message, code="too_large")
    return "\n".join(lines[-count:])


def _encoding(file: File, given: str | None, remark: Remark) -> str:
    """Judged by its start. A stray byte is common in a log, and does not make it another encoding."""
    with _unpacked(file) as stream:
        start = stream.read(SAMPLE_BYTES)
    if not given and b"\0" not in start and not _is_garbled(start.decode(errors="replace")):
        return "utf-8"
    remark(remark_on(encoding := encoding_of(start, given)))
    return encoding


def _codec(encoding: str) -> str:
    return "utf-16-le" if encoding == "utf-16" else encoding  # as Windows writes it; the end has no BOM


def _compiled(text: str, regex: bool) -> Any:
    """RE2 takes linear time, whatever the pattern."""
    import re2

    options = re2.Options()
    options.case_sensitive = False
    options.never_nl = True
    options.never_capture = True
    options.log_errors = False
    options.literal = not regex
    try:
        return re2.compile(("(?m)" * regex + text).encode(), options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
        message = phrase("files.bad_pattern", problem=reason)
        raise ToolError(message, code="param_error") from None


@contextmanager
def _unpacked(file: File) -> Iterator[Any]:
    with opened(file) as raw:
        is_gzip = raw.read(2) == _GZIP
        raw.seek(0)
        try:
            yield gzip.GzipFile(fileobj=raw) if is_gzip else raw
        except (EOFError, zlib.error) as error:
            raise ToolError(
                phrase("files.damaged_because", file=file.name, problem=error), code="bad_file"
            ) from None


def _chunks(file: File, encoding: str) -> Iterator[str]:
    """Whole lines, each ending in \\n."""
    with _unpacked(file) as stream, io.TextIOWrapper(stream, _codec(encoding), "replace") as text:
        while chunk := text.read(CHUNK_CHARACTERS):
            rest = text.readline(MAX_LINE_CHARACTERS)
            if len(rest) == MAX_LINE_CHARACTERS:
                message = phrase("files.line_too_long", most=MAX_LINE_CHARACTERS)
                raise ToolError(message, code="too_large")
            yield (chunk + rest).removeprefix("\ufeff").removesuffix("\n") + "\n"


def _matching_lines(pattern: Any, content: bytes) -> Iterator[int]:
    line = position = 0
    while (found := pattern.search(content, position)) and (start := found.start()) < len(content):
        line += content.count(b"\n", position, start)
        yield line
        line += 1
        position = content.index(b"\n", start) + 1


def _shown(line: str, pattern: Any = None) -> str:
    """Of a long line, the part with the match."""
    if pattern and len(line) > SHOWN_CHARACTERS and (found := pattern.search(content := line.encode())):
        start = len(content[: found.start()].decode(errors="ignore"))
        if start > SHOWN_CHARACTERS // 2:  # from a word's start: half a credential would escape scrubbing
            line = "…" + excerpt(line[:start][::-1], 200)[::-1].lstrip("…") + line[start:]
    return excerpt(line, SHOWN_CHARACTERS)


def _is_garbled(text: str) -> bool:
    """Whether much of what is not ASCII was lost in decoding."""
    lost = text.count("\ufffd")
    return lost > 2 and lost * 4 > len(text) - len(text.encode("ascii", errors="ignore"))
