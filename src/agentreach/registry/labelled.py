"""Reading a user's labelled requests: JSON Lines, a JSON array or CSV."""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from agentreach.core.errors import ReachError

MAX_REQUESTS = 20_000
MAX_BYTES = 64 * 1024**2

_REQUEST_KEYS = ("request", "query", "task", "question", "请求", "问题")
_TOOL_KEYS = ("tools", "tool", "expected", "工具")
_BETWEEN_NAMES = re.compile(r"[,;|，；、\n]")

Labelled = tuple[str, list[str]]  # a request, and the tools that it should find


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ReachError(f"{path} is over {MAX_BYTES // 1024**2} MB. Split it.")
        return content.decode(json.detect_encoding(content))
    except OSError as error:
        raise ReachError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ReachError(
            f'{path} is not UTF-8 text. Save it again as that; in Excel, as "CSV UTF-8".'
        ) from None


def parse_labelled(text: str) -> list[Labelled]:
    start = text.lstrip()[:1]
    if start == "[":
        items = _parsed(text, "The file", "Correct it.")
        return [labelled(item, f"Item {number}") for number, item in enumerate(items, 1)]
    return [labelled(row, where) for where, row in (_json_lines(text) if start == "{" else _csv_rows(text))]


def labelled(row: Any, where: str) -> Labelled:
    fields = {str(key).strip().lower(): value for key, value in row.items()} if isinstance(row, dict) else {}
    request = _first(fields, _REQUEST_KEYS)
    tools = _first(fields, _TOOL_KEYS)
    if not isinstance(request, str) or not request.strip():
        raise ReachError(f'{where} has no request. Put its text under "request".')
    if isinstance(tools, str):  # a list that was written into a cell has brackets and quotes
        tools = [name for part in _BETWEEN_NAMES.split(tools) if (name := part.strip(" \t\r[]\"'"))]
    if not (tools and isinstance(tools, list) and all(isinstance(name, str) for name in tools)):
        raise ReachError(f'{where} names no tool. Put one name or a list of them under "tools".')
    return request.strip().encode(errors="replace").decode(), tools


def _first(fields: Mapping[str, Any], keys: tuple[str, ...]) -> Any:
    return next((fields[key] for key in keys if key in fields), None)


def _json_lines(text: str) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if line.strip():
            yield f"Line {number}", _parsed(line, f"Line {number}", "Write one JSON object on each line.")


def _parsed(text: str, where: str, fix: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ReachError(f"{where} is not JSON: {error}. {fix}") from None


def _csv_rows(text: str) -> Iterator[tuple[str, Any]]:
    first_line = text.lstrip().partition("\n")[0]
    reader = csv.reader(
        io.StringIO(text, newline=None), delimiter=max(",;\t", key=first_line.count), skipinitialspace=True
    )
    rows = (row for row in reader if "".join(row).strip())
    try:
        header = [cell.strip().lower() for cell in next(rows, [])]
        if not (set(header) & set(_REQUEST_KEYS) and set(header) & set(_TOOL_KEYS)):
            raise ReachError("The first line must name the columns. Start the file with: request,tools")
        for row in rows:
            where = f"Line {reader.line_num}"
            if "".join(row[len(header) :]).strip():
                raise ReachError(
                    f"{where} has more cells than the header. Put quotes round a cell with commas."
                )
            yield where, dict(zip(header, row, strict=False))
    except csv.Error as error:
        raise ReachError(f"Line {reader.line_num} is not CSV: {error}. Check its quotes.") from None
