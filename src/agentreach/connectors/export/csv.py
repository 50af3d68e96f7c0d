"""Rows as CSV that a spreadsheet opens without running any of it."""

import csv
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from agentreach import Table

# Excel in East Asian locales takes the full-width signs too. Text that looks escaped is escaped again,
# so that it reads back as it was.
_FORMULA = re.compile(r"'*(?:[\t\r\n\0]|\s*[=+\-@＝＋－＠])")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?")


def write_csv(path: Path, table: Table, rows: Iterable[list[Any]]) -> dict[str, Any]:
    escaped = 0

    def cell(value: Any) -> Any:
        nonlocal escaped
        if isinstance(value, str):
            if _needs_escape(value):
                escaped += 1
                return "'" + value
        elif isinstance(value, bool | dict | list):
            return json.dumps(value, ensure_ascii=False)
        return value

    # Without the byte order mark, Excel reads Chinese in the system's legacy encoding.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(cell, table.columns))
        writer.writerows(map(cell, row) for row in rows)
    return {"cells_escaped_with_apostrophe": escaped} if escaped else {}


def unescaped(text: str) -> str:
    """A cell without the apostrophe that `write_csv` put before it."""
    return text[1:] if text.startswith("'") and _needs_escape(text[1:]) else text


def _needs_escape(text: str) -> bool:
    return bool(_FORMULA.match(text)) and not _NEGATIVE_NUMBER.fullmatch(text)
