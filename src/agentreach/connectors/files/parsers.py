"""Workbooks, PDF and Word files, parsed in a process of their own: `parsers.py JOB PATH [SHEET]`.

A small file can make these libraries take all memory, or never return. Here that ends only this process.
It prints JSON, and imports nothing of ours, so that it starts quickly.
"""

import json
import re
import sys
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, time, timedelta
from functools import partial
from pathlib import Path
from typing import Any

MAX_MEMORY_BYTES = 2 * 1024**3
MAX_CELLS = 10_000_000
MAX_CHARACTERS = 20_000_000

# Excel stores each formula's result. Libraries that write workbooks often leave it out.
_UNCALCULATED = re.compile(rb"</f>(?:<v ?/>|<v></v>)?</c>")
_SHOWN = "[not(ancestor::w:moveFrom or ancestor::*[local-name()='Fallback'])]"  # both repeat other text


class Refusal(Exception):
    """Its arguments are an error code, what follows the file's name in the message, and any choices."""


def workbook_rows(path: str, wanted: str) -> list[list[Any]]:
    from python_calamine import CalamineWorkbook, MergedCellsNotSupported, SheetTypeEnum, SheetVisibleEnum

    def load(name: str) -> Any:
        try:
            sheet = book.get_sheet_by_name(name, load_merged_cells=True)
            return sheet, sheet.merged_cell_ranges
        except MergedCellsNotSupported:
            return book.get_sheet_by_name(name, load_merged_cells=False), []

    with Path(path).open("rb") as file:  # not by its path, as a stored file has no extension
        book = CalamineWorkbook.from_filelike(file)
    visible = [
        each.name
        for each in book.sheets_metadata
        if each.typ == SheetTypeEnum.WorkSheet and each.visible == SheetVisibleEnum.Visible
    ]
    if wanted and wanted not in book.sheet_names:
        raise Refusal("not_found", f'has no sheet "{wanted}". Its sheets are: {", ".join(book.sheet_names)}.')
    sheets = {name: load(name) for name in ([wanted] if wanted else visible)}
    sheet, merged = sheets[_only_table({name: (it.height, it.width) for name, (it, _) in sheets.items()})]
    if (sheet.total_height + 1) * (sheet.total_width + 1) > MAX_CELLS:
        raise Refusal("too_large", f"spans over {MAX_CELLS:,} cells. Delete stray far cells, or split it.")
    _check_calculated(path)
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    for row in rows:
        row[:] = map(_cell, row)
    for (top, left), (bottom, _) in merged:
        # A merged label holds for each of its rows. A merged amount would be counted again.
        for row in rows[top + 1 : bottom + 1]:
            if left < len(row) and isinstance(rows[top][left], str):
                row[left] = rows[top][left]
    return list(rows)


def _check_calculated(path: str) -> None:
    """A formula with no result would read as an empty cell."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        for name in filter(re.compile(r"xl/worksheets/[^/]+\.xml").fullmatch, archive.namelist()):
            with archive.open(name) as part:
                xml = b""
                for chunk in iter(partial(part.read, 1024**2), b""):
                    xml = xml[-10_000:] + chunk
                    for found in _UNCALCULATED.finditer(xml):
                        start = xml.rfind(b"<c ", 0, found.start())
                        cell = re.match(rb'<c r="(\w+)"(?![^>]*t="str")', xml[start : found.start()])
                        if cell:
                            problem = f"has a formula with no result in {cell[1].decode()}."
                            raise Refusal("bad_file", f"{problem} Open it in Excel, and save it.")


def _only_table(sizes: dict[str, tuple[int, int]]) -> str:
    """Passes over empty sheets and notes, which have one column."""
    filled = [name for name, size in sizes.items() if min(size) > 0]
    tables = [name for name in filled if sizes[name][1] > 1] or filled or list(sizes)[:1]
    if not tables:
        raise Refusal("not_found", "holds no table. Use read_file for text.")
    if len(tables) > 1:
        listed = ", ".join(f'"{name}" ({sizes[name][0]:,} rows)' for name in tables)
        raise Refusal("ambiguous", f"holds {len(tables)} tables: {listed}. Pass one name as sheet.", *tables)
    return tables[0]


def _cell(value: Any) -> str | int | float:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        if abs(value) >= 2**53:  # a long id of which Excel has lost the end: no digits are made up
            return f"{value:.15G}"
        return int(value) if value == int(value) else float(f"{value:.15g}")
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
        return f"{'-' * (value.days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return str(value.value)  # an error, such as #N/A


def word_rows(path: str, wanted: str) -> list[list[str]]:
    from docx import Document

    found = Document(path).element.body.xpath(".//w:tbl[not(ancestor::w:tbl)]")
    tables = {str(number): _table_rows(table) for number, table in enumerate(found, 1)}
    if wanted and wanted not in tables:
        raise Refusal("not_found", f'has no table "{wanted}". It has {len(tables)}, counted from 1.')
    sizes = {name: (len(rows), max(map(len, rows), default=0)) for name, rows in tables.items()}
    return tables[wanted or _only_table(sizes)]


def word_lines(path: str) -> Iterator[tuple[int, str]]:
    """As Markdown. A table counts as one paragraph, and empty ones do not count."""
    from docx import Document

    document = Document(path)
    styles = {style.style_id: style.name or "" for style in document.styles}
    number = 0
    for block in document.element.body.xpath(
        ".//*[self::w:p or self::w:tbl][not(ancestor::w:p or ancestor::w:tbl)]"
    ):
        if block.tag.endswith("}tbl"):
            lines = ["| " + " | ".join(row).replace("\n", " ") + " |" for row in _table_rows(block)]
        elif text := _word_text(block):
            heading = re.fullmatch(r"Heading (\d)", styles.get(block.style, ""))
            lines = [f"{'#' * int(heading[1])} {text}" if heading else text]
        else:
            continue
        number += 1
        yield from ((number, line) for line in lines)
    yield from enumerate(_word_notes(document), number + 1)


def _word_notes(document: Any) -> Iterator[str]:
    """Footnotes and endnotes, which python-docx keeps as bare XML. Those with a type are only rules."""
    from docx.oxml import parse_xml
    from docx.oxml.ns import qn

    for link in document.part.rels.values():
        if link.reltype.endswith(("/footnotes", "/endnotes")):
            for note in parse_xml(link.target_part.blob):
                if note.get(qn("w:type"), "normal") == "normal":
                    yield "Note: " + " ".join(map(_word_text, note.iter(qn("w:p"))))


def _table_rows(table: Any) -> list[list[str]]:
    rows: list[list[str]] = []
    for row in table.tr_lst:
        cells = [""] * row.grid_before
        for cell in row.xpath("./w:tc | ./w:sdt/w:sdtContent/w:tc"):
            above = rows[-1][len(cells) : len(cells) + 1] if rows and cell.vMerge == "continue" else []
            labels = [text for text in above if re.search(r"[^\W\d]", text)]
            cells += (labels or [_word_text(cell)]) + [""] * (cell.grid_span - 1)
        rows.append(cells)
    return rows


def _word_text(element: Any) -> str:
    """With tracked insertions, form fields and text boxes, which python-docx's own `text` leaves out."""
    parts = element.xpath(f"(.//w:p | .//w:r){_SHOWN}")
    return "".join(part.text if part.tag.endswith("}r") else "\n" for part in parts).strip()


def pdf_lines(path: str) -> Iterator[tuple[int, str]]:
    from pypdfium2 import PdfDocument

    pages = (page.get_textpage().get_text_range() for page in PdfDocument(path))
    has_text = False
    for number, text in enumerate(pages, 1):
        has_text = has_text or bool(text.strip())
        # PDFium marks a hyphen at a line's end with U+FFFE.
        for line in text.replace("\ufffe", "-").strip().splitlines() or ["(no text on this page)"]:
            yield number, line
    if not has_text:
        raise Refusal("not_text", "holds no text, as in a scan. Run it through OCR first.")


def _bounded(lines: Iterator[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    characters = 0
    for line in lines:
        if (characters := characters + len(line[1])) > MAX_CHARACTERS:
            raise Refusal("too_large", f"holds over {MAX_CHARACTERS:,} characters. Split it.")
        yield line


def main(job: str, *arguments: str) -> None:
    with suppress(ImportError, ValueError):  # Windows and macOS have no such limit
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    try:
        found = globals()[job](*arguments)
        answer: Any = found if isinstance(found, list) else list(_bounded(found))
    except Refusal as refusal:
        answer = {"code": refusal.args[0], "problem": refusal.args[1], "choices": refusal.args[2:]}
    except ImportError as error:
        answer = {"code": "unavailable", "problem": f"cannot be read: {error}. Reinstall Agent-Reach."}
    except MemoryError:
        sys.exit(1)
    except Exception as error:
        advice = "Save it again as xlsx, docx or PDF, with no password and no stray far cells."
        problem = f"cannot be read ({str(error)[:200]}). {advice}"
        answer = {"code": "bad_file", "problem": problem}
    sys.stdout.write(json.dumps(answer))


if __name__ == "__main__":
    main(*sys.argv[1:])
