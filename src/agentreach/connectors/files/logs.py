"""Searching a text file of any size, and reading its end, in bounded memory."""

import gzip
import io
import os
import threading
import zlib
from collections import deque
from collections.abc import Iterator
from typing import Any

from typing_extensions import TypedDict

from agentreach import File, ToolError
from agentreach.connectors.common import MB, excerpt
from agentreach.connectors.files.documents import Encoding, check_running, opened

CHUNK_CHARACTERS = MB
MAX_LINE_CHARACTERS = 16 * MB
SHOWN_CHARACTERS = 2000  # of one line
TAIL_BYTES = 4 * MB

_GZIP = b"\x1f\x8b"


class Match(TypedDict):
    line: int
    text: str


class Matches(TypedDict):
    matching_lines: int
    last_matches: list[Match]


def search(
    file: File, text: str, regex: bool, most: int, after: int, encoding: Encoding, stopped: threading.Event
) -> Matches:
    pattern = _compiled(text, regex)
    total, first_line = 0, 1
    kept: deque[tuple[int, list[str]]] = deque(maxlen=most)
    for chunk in _chunks(file, encoding):
        check_running(stopped)
        _check_decoded(chunk, file, encoding, strictly=not text.isascii())
        if kept:  # what follows a match may lie in the next chunk
            head = chunk.removesuffix("\n").split("\n", after)[:after]
            for _, shown in kept:
                shown += (_shown(line) for line in head[: after + 1 - len(shown)])
        found = list(_matching_lines(pattern, chunk.encode()))
        lines = chunk.removesuffix("\n").split("\n") if found else []
        for at in found[-most:]:
            following = map(_shown, lines[at + 1 : at + 1 + after])
            kept.append((first_line + at, [_shown(lines[at], pattern), *following]))
        total, first_line = total + len(found), first_line + chunk.count("\n")
    return Matches(matching_lines=total, last_matches=[Match(line=n, text="\n".join(it)) for n, it in kept])


def tail(file: File, count: int, encoding: Encoding) -> str:
    with opened(file) as stream:
        if stream.read(2) == _GZIP:
            raise ToolError(f'"{file.name}" is compressed. Use search_file.', code="not_text")
        size = stream.seek(0, os.SEEK_END)
        for window in (TAIL_BYTES // 64, TAIL_BYTES):
            stream.seek(start := max(size - window, 0) // 2 * 2)  # UTF-16 comes in pairs
            with io.TextIOWrapper(io.BytesIO(stream.read(window + 1)), _codec(encoding), "replace") as ending:
                lines = ending.read().removeprefix("\ufeff").removesuffix("\n").split("\n")
            if not start or len(lines) > count:
                break
        else:
            message = f"The last {count:,} lines are over {TAIL_BYTES // MB} MB. Ask for fewer."
            raise ToolError(message, code="too_large")
    text = "\n".join(lines[-count:])
    _check_decoded(text, file, encoding, strictly=False)
    return text


def _codec(encoding: Encoding) -> str:
    return "utf-16-le" if encoding == "utf-16" else encoding  # as Windows writes it; the end has no BOM


def _compiled(text: str, regex: bool) -> Any:
    """RE2 takes linear time, whatever the pattern."""
    import re2

    options = re2.Options()
    options.case_sensitive, options.never_nl, options.never_capture = False, True, True
    options.log_errors, options.literal = False, not regex
    try:
        return re2.compile(("(?m)" * regex + text).encode(), options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
        message = f"text is not a regular expression ({reason}). Look-arounds and \\1 are not supported."
        raise ToolError(message, code="param_error") from None


def _chunks(file: File, encoding: Encoding) -> Iterator[str]:
    """Whole lines, each ending in \\n, of a plain or gzipped file."""
    with opened(file) as raw:
        is_gzip = raw.read(2) == _GZIP
        raw.seek(0)
        stream: Any = gzip.GzipFile(fileobj=raw) if is_gzip else raw
        with io.TextIOWrapper(stream, _codec(encoding), "replace") as text:
            try:
                while chunk := text.read(CHUNK_CHARACTERS):
                    rest = text.readline(MAX_LINE_CHARACTERS)
                    if len(rest) == MAX_LINE_CHARACTERS:
                        message = (
                            f"A line is over {MAX_LINE_CHARACTERS:,} characters. Split the file's lines."
                        )
                        raise ToolError(message, code="too_large")
                    yield (chunk + rest).removeprefix("\ufeff").removesuffix("\n") + "\n"
            except (EOFError, zlib.error) as error:
                raise ToolError(f'"{file.name}" is damaged: {error}.', code="bad_file") from None


def _matching_lines(pattern: Any, content: bytes) -> Iterator[int]:
    line = position = 0
    while (found := pattern.search(content, position)) and (start := found.start()) < len(content):
        line += content.count(b"\n", position, start)
        yield line
        line, position = line + 1, content.index(b"\n", start) + 1


def _shown(line: str, pattern: Any = None) -> str:
    """Of a long line, the part with the match."""
    if pattern and len(line) > SHOWN_CHARACTERS and (found := pattern.search(content := line.encode())):
        start = len(content[: found.start()].decode(errors="ignore"))
        if start > SHOWN_CHARACTERS // 2:  # from a word's start: half a credential would escape scrubbing
            line = "…" + excerpt(line[:start][::-1], 200)[::-1].lstrip("…") + line[start:]
    return excerpt(line, SHOWN_CHARACTERS)


def _check_decoded(text: str, file: File, encoding: Encoding, *, strictly: bool) -> None:
    """A stray byte is common in a log. In the wrong encoding, a search would find nothing and seem right."""
    is_wide = text.count("\n\0") > text.count("\n") // 2  # UTF-16, read byte by byte
    lost = text.count("\ufffd") if strictly else 0
    if is_wide or (lost > 2 and lost * 4 > len(text) - len(text.encode("ascii", errors="ignore"))):
        raise ToolError(
            f'"{file.name}" is not {encoding} text. Pass its encoding: "gb18030" for a file from Chinese '
            'Windows, "utf-16" for one from PowerShell.',
            code="not_text",
        )
