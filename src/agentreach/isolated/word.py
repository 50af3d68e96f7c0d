"""The text and the tables of a Word file."""

import io
import re
import zipfile
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from docx import Document
from docx.oxml import parse_xml
from docx.oxml.ns import qn

from agentreach.isolated.common import Grid, Line, Refusal, bounded, only_table

_STRUCK_OUT = ("Struck-out text is left out.", "已略去带删除线的文字。")
# Deleted text, and what repeats other text.
_SHOWN = "[not(ancestor::*[contains(' del moveFrom Fallback ', concat(' ', local-name(), ' '))])]"
_W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_STRICT_NAMESPACE = re.compile(rb"http://purl\.oclc\.org/ooxml/(\w+)/")
# How the parts of an equation are joined, so that its digits do not run together.
_MATH = {
    "num": "({})/",
    "den": "({})",
    "sup": "^({})",
    "sub": "_({})",
    "d": "({})",
    "rad": "√({})",
    "deg": "{};",
}


def rows(path: str, wanted: str) -> Grid:
    document = _document(path)
    text = _WordText(document, shows_struck=False)
    found = document.element.body.xpath(".//w:tbl[not(ancestor::w:tbl)]")
    tables = {str(number): _table_grid(table, text) for number, table in enumerate(found, 1)}
    if wanted and wanted not in tables:
        raise Refusal(
            "not_found",
            f'has no table "{wanted}". It has {len(tables)}, counted from 1.',
            f"中没有表格“{wanted}”。它有 {len(tables)} 个表格，从 1 开始编号。",
        )
    sizes = {name: (len(it.rows), max(map(len, it.rows), default=0)) for name, it in tables.items()}
    grid = tables[wanted or only_table(sizes)]
    return grid._replace(notes=[_STRUCK_OUT]) if text.has_struck else grid


def lines(path: str) -> list[Line]:
    return bounded(_lines(path))


def _document(path: str) -> Any:
    """Strict Open XML differs from the usual kind, for our purposes, only in its namespaces."""
    usual = io.BytesIO()
    with zipfile.ZipFile(path) as archive, zipfile.ZipFile(usual, "w") as copy:
        for name in archive.namelist():
            xml = archive.read(name) if name.endswith((".xml", ".rels")) else b""  # pictures are not read
            xml = _STRICT_NAMESPACE.sub(rb"http://schemas.openxmlformats.org/\1/2006/", xml)
            copy.writestr(name.replace("\\", "/"), xml)
    return Document(usual)


def _lines(path: str) -> Iterator[Line]:
    """As Markdown. A table counts as one paragraph, and empty ones do not count."""
    document = _document(path)
    text_of = _WordText(document, shows_struck=True)
    styles = {style.style_id: style.name or "" for style in document.styles}
    number = 0
    for block in document.element.body.xpath(
        ".//*[self::w:p or self::w:tbl][not(ancestor::w:p or ancestor::w:tbl)]"
    ):
        if block.tag.endswith("}tbl"):
            lines = [
                "| " + " | ".join(row).replace("\n", " ") + " |" for row in _table_grid(block, text_of).rows
            ]
        elif text := text_of(block):
            heading = re.fullmatch(r"Heading (\d)", styles.get(block.style, ""))
            lines = [f"{'#' * int(heading[1])} {text}" if heading else text]
        else:
            continue
        number += 1
        yield from ((number, line) for line in lines)
    yield from enumerate(_footnotes(document, text_of), number + 1)


def _footnotes(document: Any, text_of: "_WordText") -> Iterator[str]:
    """Footnotes and endnotes, which python-docx keeps as bare XML. Those with a type are only rules."""
    for link in document.part.rels.values():
        if link.reltype.endswith(("/footnotes", "/endnotes")):
            for note in parse_xml(link.target_part.blob):
                if note.get(qn("w:type"), "normal") == "normal":
                    yield "Note: " + " ".join(map(text_of, note.iter(qn("w:p"))))


def _table_grid(table: Any, text_of: "_WordText") -> Grid:
    rows: list[list[str]] = []
    tops: dict[int, int] = {}  # by column, the row where its last cell began
    merged = {}
    for row in table.xpath("(./w:tr | ./w:sdt/w:sdtContent/w:tr)[not(w:trPr/w:del)]"):
        cells = [""] * row.grid_before
        for cell in row.xpath("./w:tc | ./w:sdt/w:sdtContent/w:tc"):
            left = len(cells)
            if is_covered := cell.vMerge == "continue" and left in tops:
                merged[tops[left], left] = (tops[left], left, len(rows), left)
            else:
                tops[left] = len(rows)
            cells += ["" if is_covered else text_of(cell)] + [""] * (cell.grid_span - 1)
        rows.append(cells)
    if text_of.shows_struck:  # as prose, where a label is repeated and nothing is added up
        for top, left, bottom, _ in merged.values():
            for cells in rows[top + 1 : bottom + 1] if re.search(r"[^\W\d元万]", rows[top][left]) else ():
                cells[left : left + 1] = [rows[top][left]]
    return Grid(rows, list(merged.values()))


class _WordText:
    """With tracked insertions, form fields, text boxes and equations, which python-docx leaves out."""

    def __init__(self, document: Any, *, shows_struck: bool) -> None:
        self.shows_struck = shows_struck
        self.has_struck = False
        self._styles = {style.style_id: style.element for style in document.styles}

    def __call__(self, element: Any) -> str:
        parts = element.xpath(f"(.//w:p | .//w:r | .//m:oMath){_SHOWN}[not(ancestor::m:oMath)]")
        text = ""
        for mark, run in groupby(parts, self._mark):
            words = "".join(map(self._words, run))
            if mark == "struck" and words.strip():
                self.has_struck = True
                text += f"~~{words}~~" if self.shows_struck else ""
            elif mark == "superscript" and re.match(r"[-+−]?\d", words):
                text += f"^{words}"
            elif mark == "subscript" and text[-1:].isdigit():
                text += f"_{words}"
            elif mark != "hidden":
                text += words
        return text.strip()

    def _words(self, part: Any) -> str:
        if part.tag == f"{_W}p":
            return "\n"
        return str(part.text) if part.tag == f"{_W}r" else _equation(part)

    def _mark(self, part: Any) -> str:
        if part.tag != f"{_W}r":
            return ""
        settings: dict[str, str] = {}
        for formats in self._formats(part):
            for setting in formats:
                settings.setdefault(str(setting.tag).removeprefix(_W), setting.get(f"{_W}val", "on"))
        on = {name for name, value in settings.items() if value not in ("0", "false", "off")}
        if "vanish" in on:
            return "hidden"
        return "struck" if on & {"strike", "dstrike"} else settings.get("vertAlign", "")

    def _formats(self, run: Any) -> Iterator[Any]:
        """The run's own, and then those of its style and its paragraph's, each with what it is based on."""
        yield from run.iterfind(f"{_W}rPr")
        for name in (run.style, getattr(next(run.iterancestors(f"{_W}p"), None), "style", None)):
            seen = set()
            while name in self._styles and name not in seen:
                seen.add(name)
                yield from self._styles[name].iterfind(f"{_W}rPr")
                name = self._styles[name].basedOn_val


def _equation(element: Any) -> str:
    name = str(element.tag).rpartition("}")[2]
    if name in ("t", "del"):
        return element.text or ""
    if name == "chr":  # such as the sign of a sum
        return "".join(element.attrib.values())
    inside = "".join(map(_equation, element))
    return inside and _MATH.get(name, "{}").format(inside)
