"""One bounded page of a stored result, or of the places where a text occurs in it."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from agentreach.core import codec
from agentreach.core.errors import ToolError
from agentreach.results import summaries
from agentreach.results.reading import StoredResult
from agentreach.results.references import Reference

_TEXT_CHARACTERS = 5000
_TEXT_BYTES = 11_000
_AROUND_MATCH = 100
_MAX_FILE_BYTES = 256 * 1024**2


def page_of(result: StoredResult, reference: Reference, offset: int, limit: int, find: str) -> dict[str, Any]:
    if result.stored.kind == "table" and not reference.path:
        return _items(result.rows(offset), len(result), offset, limit, find)
    value = (
        _text_of(result) if result.stored.kind == "file" and not reference.path else result.part(reference)
    )
    if isinstance(value, list):
        return _items(value[offset:], len(value), offset, limit, find)
    text = codec.as_text(value)
    if find:
        return _page("matches", _matches(text, find, offset), limit, {"characters": len(text)})
    piece = summaries.fitting(text[offset : offset + min(limit, _TEXT_CHARACTERS)], _TEXT_BYTES)
    end = offset + len(piece)
    return {"characters": len(text), "text": piece, "next_offset": end if end < len(text) else None}


def _items(items: Iterable[Any], total: int, offset: int, limit: int, find: str) -> dict[str, Any]:
    numbered: Iterable[tuple[int, Any]] = enumerate(items, offset)
    if find:
        needle = codec.to_text(find)[1:-1].casefold()
        numbered = ((place, item) for place, item in numbered if needle in codec.to_text(item).casefold())
    return _page("rows", numbered, limit, {"searched" if find else "total": total})


def _matches(text: str, find: str, offset: int) -> Iterator[tuple[int, Any]]:
    line = 1
    counted = 0
    for match in re.compile(re.escape(find), re.IGNORECASE).finditer(text, offset):
        line += text.count("\n", counted, match.start())
        counted = match.start()
        around = text[max(0, match.start() - _AROUND_MATCH) : match.end() + _AROUND_MATCH]
        yield match.start(), {"offset": match.start(), "line": line, "text": around}


def _page(key: str, numbered: Iterable[tuple[int, Any]], limit: int, about: dict[str, Any]) -> dict[str, Any]:
    """As many as fit. `next_offset` is where the first of the others is."""
    items: list[Any] = []
    room = summaries.TABLE_BYTES
    for place, item in numbered:
        room -= len(codec.encode(item)) + 1
        if len(items) == limit or (room < 0 and items):
            return about | {key: items, "next_offset": place}
        if room < 0:
            item = summaries.of_json(item, 400)
            about |= {"note": f"Item {place} is cut short. Add [{place}] to the handle to read all of it."}
        items.append(item)
    return about | {key: items, "next_offset": None}


def _text_of(result: StoredResult) -> str:
    if result.stored.size_bytes <= _MAX_FILE_BYTES:
        with suppress(UnicodeDecodeError):
            return b"".join(result.chunks()).decode("utf-8-sig")
    raise ToolError(
        f"{result.handle} is not a UTF-8 text file under 256 MB. Pass it to a tool that takes files.",
        code="param_error",
    )
