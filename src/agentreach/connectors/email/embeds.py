"""The tables and images that a formatted mail shows in its body."""

import hashlib
import json
import re
from html import escape
from itertools import islice
from typing import Any, NamedTuple

from agentreach import File, Table, ToolError
from agentreach.i18n import phrase
from agentreach.secret_names import is_secret_name

MAX_ROWS = 200
MAX_COLUMNS = 30
MAX_CELL_CHARACTERS = 1000
MAX_IMAGE_WIDTH = 720  # in pixels, as shown

_FIRST_ROWS = {  # part of the mail, so in the language of its body
    "en": "Only the first {shown:,} of {total:,} rows are shown.",
    "zh": "仅显示前 {shown:,} 行，共 {total:,} 行。",
}
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif")  # those that all mail programs show
# Controls, and the marks that would turn the text around them back to front.
_UNSEEN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\u202a-\u202e\u2066-\u2069]")


class Grid(NamedTuple):
    """The first rows of a table, as text."""

    columns: list[str]
    alignments: list[str]
    rows: list[list[str]]
    rows_left_out: int
    note: str  # tells the reader of those

    @classmethod
    def of(cls, table: Table, language: str) -> "Grid":
        first = list(islice(table.raw(), MAX_ROWS))
        columns = table.columns or list(dict.fromkeys(name for row in first for name in row))
        if len(columns) > MAX_COLUMNS:
            message = phrase("mail.table_too_wide", most=MAX_COLUMNS)
            raise ToolError(message, code="too_large")
        numeric = [table.types.get(name) in ("integer", "number", "decimal") for name in columns]
        left_out = len(table) - len(first)
        note = _FIRST_ROWS[language].format(shown=len(first), total=len(table)) if left_out else ""
        return cls(
            list(map(_cell_text, columns)),
            ["right" if it else "" for it in numeric],
            [[_cell_text(row.get(name)) for name in columns] for row in first],
            left_out,
            note,
        )

    def text(self, title: str) -> str:
        lines = (
            " | ".join(cell.replace("|", r"\|").replace("\n", " ") for cell in row)
            for row in (self.columns, *self.rows)
        )
        return "\n".join(filter(None, [title, *lines, self.note]))

    def shown(self) -> list[dict[str, str]]:
        """For the approval, which is stored, and so must not hold a column of passwords."""
        hidden = {name: "[redacted]" for name in self.columns if is_secret_name(name)}
        return [dict(zip(self.columns, row, strict=True)) | hidden for row in self.rows]


class Picture(NamedTuple):
    file: File
    media_type: str
    width: int | None

    @classmethod
    def of(cls, file: File) -> "Picture":
        if not file.path.is_file():
            raise ToolError(phrase("mail.image_missing", file=file.name), code="not_found")
        media_type = file.image_type()
        if media_type is None or media_type not in _IMAGE_TYPES:
            raise ToolError(phrase("mail.not_an_image", file=file.name), code="param_error")
        return cls(file, media_type, _png_width(file) if media_type == "image/png" else None)

    @property
    def content_id(self) -> str:
        return f"{hashlib.sha256(bytes(self.file.path)).hexdigest()[:16]}@image"

    def html(self, title: str) -> str:
        # Outlook heeds only the attribute.
        width = f' width="{min(self.width, MAX_IMAGE_WIDTH)}"' if self.width else ""
        alt = escape(title or self.file.name)
        return f'<img src="cid:{self.content_id}" alt="{alt}"{width} style="max-width:100%;height:auto">'

    def text(self, title: str) -> str:
        return f"[{title}: {self.file.name}]" if title else f"[{self.file.name}]"


def _png_width(file: File) -> int:
    with file.path.open("rb") as stream:
        return int.from_bytes(stream.read(20)[16:])


def _cell_text(value: Any) -> str:
    if isinstance(value, float):
        text = f"{value:.15g}"  # as a spreadsheet shows it, without the noise of binary fractions
    elif isinstance(value, bool | dict | list):
        text = json.dumps(value, ensure_ascii=False, default=str)
    else:
        text = _UNSEEN.sub("", "" if value is None else str(value))
    return text if len(text) <= MAX_CELL_CHARACTERS else f"{text[:MAX_CELL_CHARACTERS]}…"
