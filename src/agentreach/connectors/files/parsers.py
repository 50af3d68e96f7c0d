"""Workbooks, PDF and Word files, parsed in a process of their own: `parsers.py JOB PATH [SHEET]`.

A small file can make these libraries take all memory, or never return. Here that ends only this process.
It prints JSON, and imports nothing of ours, so that it starts quickly.
"""

import io
import json
import re
import sys
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, time, timedelta
from functools import partial, reduce
from itertools import groupby, islice
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

MAX_MEMORY_BYTES = 2 * 1024**3
MAX_CELLS = 10_000_000
MAX_CHARACTERS = 20_000_000

# A formula, and the result that is stored with it, if any.
_FORMULA = re.compile(rb"(?:</(?:\w+:)?f>|<(?:\w+:)?f [^<>]*/>)\s*(?:<(?:\w+:)?v(?: [^<>/]*)?>([^<]*))?")
_CELL = re.compile(rb"<(?:\w+:)?c( [^<>]*)?>\s*(?:<(?:\w+:)?f\b[^<]*)?$")
_EXPORTED = b">Agent-Reach</dc:description>"
_STRIKE = re.compile(rb'strike(?: ?/?>| val="(?:1|true)")')
_ODS_MARKS = re.compile(rb'rows-spanned="(?!1")|line-through-(?:style|type)="(?!none)')
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:%s:1.0}%s"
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


class Grid(NamedTuple):
    rows: list[list[Any]]
    merged: list[tuple[int, int, int, int]]  # top, left, bottom and right, from 0
    remark: str = ""
    texts: list[int] | None = None  # in a workbook that we exported: the columns that hold text


# By row and column from 0: the text that a cell has beside what is struck out in it.
Struck = dict[tuple[int, int], str]


class Refusal(Exception):
    """Its arguments are a code, what follows the name of the file in English and in Chinese, and choices."""


def workbook_rows(path: str, wanted: str) -> Grid:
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
        listed = ", ".join(book.sheet_names)
        raise Refusal(
            "not_found",
            f'has no sheet "{wanted}". Its sheets are: {listed}.',
            f"没有工作表“{wanted}”。现有工作表：{listed}。",
        )
    sheets = {name: load(name) for name in ([wanted] if wanted else visible)}
    chosen = _only_table({name: (it.height, it.width) for name, (it, _) in sheets.items()})
    sheet, merged = sheets[chosen]
    if (sheet.total_height + 1) * (sheet.total_width + 1) > MAX_CELLS:
        raise Refusal(
            "too_large",
            f"spans over {MAX_CELLS:,} cells. Delete stray far cells, or split it.",
            f"的范围超过 {MAX_CELLS:,} 个单元格。请删除远处多余的单元格，或拆分文件。",
        )
    merged = [(*start, *end) for start, end in merged or ()]
    remark = ""
    struck: Struck = {}
    is_exported = False
    with suppress(zipfile.BadZipFile, KeyError), zipfile.ZipFile(path) as archive:  # xls and xlsb lack these
        parts = {name.replace("\\", "/").lower(): name for name in archive.namelist()}
        if "content.xml" in parts:
            merged, struck = _ods_marks(archive, chosen)
        else:
            part, is_stale = _sheet_part(archive, parts, chosen)
            remark = _check_calculated(archive, part, is_stale)
            struck = _xlsx_struck(archive, parts, part)
            is_exported = _EXPORTED in archive.read(parts["docprops/core.xml"])
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    remark = f"{remark} {_strike_out(rows, struck)}".strip()
    texts = None
    if is_exported:
        texts = [
            at for at in range(len(rows[0]) if rows else 0) if all(isinstance(it[at], str) for it in rows)
        ]
    for row in rows:
        row[:] = map(_exact_cell if is_exported else _cell, row)
    return Grid(rows, merged, remark, texts)


def _strike_out(rows: list[list[Any]], struck: Struck) -> str:
    """A cell that is struck out whole is kept, as that may mean "done" as well as "void". Gives a remark."""
    lines: dict[str, dict[int, None]] = {}
    for (row, column), rest in struck.items():
        if row < len(rows) and column < len(rows[row]) and rows[row][column] != "":
            rows[row][column] = rest.strip() or rows[row][column]
            what = (
                "Struck-out text is left out" if rest.strip() else "Cells that are struck out whole are kept"
            )
            lines.setdefault(what, {})[row + 1] = None
    return " ".join(
        f"{what}: line {', '.join(map(str, islice(own, 20)))}{' and more' * (len(own) > 20)}."
        for what, own in lines.items()
    )


def _xlsx_struck(archive: zipfile.ZipFile, parts: dict[str, str], sheet: str) -> Struck:
    def is_struck(font: ElementTree.Element) -> bool:
        return any(it.get("val") not in ("0", "false") for it in font.iterfind("{*}strike"))

    strings = parts.get("xl/sharedstrings.xml")
    styles = parts["xl/styles.xml"]
    if not any(_holds(archive, name, _STRIKE) for name in (styles, strings, sheet) if name):
        return {}
    looks = ElementTree.fromstring(archive.read(styles))
    fonts = {str(at) for at, font in enumerate(looks.iterfind("{*}fonts/*")) if is_struck(font)}
    formats = {str(at) for at, it in enumerate(looks.iterfind("{*}cellXfs/*")) if it.get("fontId") in fonts}
    shared = ElementTree.fromstring(archive.read(strings)) if strings else ()
    rich = {str(at): text for at, text in enumerate(shared) if text.find("{*}r") is not None}
    struck = {}
    number = 0
    for row in _elements(archive, sheet, "row"):
        number = int(row.get("r", number + 1))
        for at, cell in enumerate(row):
            is_whole = cell.get("s", "0") in formats
            text = rich.get(cell.findtext("{*}v", "")) if cell.get("t") == "s" else cell.find("{*}is")
            runs = [] if text is None else text.findall("{*}r")
            # A run with no font of its own has the cell's.
            left = [it for it in runs if not any(map(is_struck, it.findall("{*}rPr")))]
            left = [it for it in left if not is_whole or it.find("{*}rPr") is not None]
            if len(left) < len(runs) or (is_whole and not runs):
                letters = cell.get("r", "").rstrip("0123456789")
                column = reduce(lambda before, it: before * 26 + ord(it) - 64, letters, 0) or at + 1
                struck[number - 1, column - 1] = "".join(it.findtext("{*}t", "") for it in left)
    return struck


def _ods_marks(archive: zipfile.ZipFile, sheet: str) -> tuple[list[tuple[int, int, int, int]], Struck]:
    """The merged and the struck-out cells, neither of which calamine tells."""

    def count(element: ElementTree.Element, what: str) -> int:
        return int(element.get(_ODS % ("table", f"number-{what}"), 1))

    def pieces(element: ElementTree.Element, is_struck: bool) -> Iterator[tuple[str, bool]]:
        is_struck = styles.get(element.get(_ODS % ("text", "style-name")), is_struck)
        yield " " if element.tag == _ODS % ("text", "s") else element.text or "", is_struck
        for child in element:
            yield from pieces(child, is_struck)
            yield child.tail or "", is_struck

    merged: list[tuple[int, int, int, int]] = []
    struck: Struck = {}
    styles: dict[str | None, bool] = {}
    is_marked = _holds(archive, "content.xml", _ODS_MARKS)
    top = 0
    for element in _elements(archive, "content.xml", "style", "table-row", "table") if is_marked else ():
        if element.tag.endswith("}table"):  # its rows came first
            if element.get(_ODS % ("table", "name")) == sheet:
                break
            merged.clear()
            struck.clear()
            top = 0
        elif element.tag.endswith("}style"):
            settings = (it for font in element for it in font.items())
            if strokes := [it for key, it in settings if key.endswith(("through-style", "through-type"))]:
                styles[element.get(_ODS % ("style", "name"))] = "none" not in strokes
        else:
            left = 0
            for cell in element:
                if (height := count(cell, "rows-spanned")) > 1:
                    merged.append((top, left, top + height - 1, left + count(cell, "columns-spanned") - 1))
                is_whole = styles.get(cell.get(_ODS % ("table", "style-name")), False)
                lines = [list(pieces(line, is_whole)) for line in cell.iterfind("{*}p")]
                if any(text and is_struck for line in lines for text, is_struck in line):
                    kept = ("".join(text for text, is_struck in line if not is_struck) for line in lines)
                    struck[top, left] = "\n".join(kept)
                left += count(cell, "columns-repeated")
            top += count(element, "rows-repeated")
    return merged, struck


def _holds(archive: zipfile.ZipFile, name: str, pattern: re.Pattern[bytes]) -> bool:
    return any(map(pattern.search, _whole_rows(archive, name)))


def _elements(archive: zipfile.ZipFile, name: str, *tags: str) -> Iterator[ElementTree.Element]:
    """Each as it ends. It is emptied afterwards, so that a large sheet is never in memory whole."""
    with archive.open(name) as part:
        for _, element in ElementTree.iterparse(part):
            if element.tag.rpartition("}")[2] in tags:
                yield element
                element.clear()


def _sheet_part(archive: zipfile.ZipFile, parts: dict[str, str], sheet: str) -> tuple[str, bool]:
    """Its name in the archive, and whether the workbook asks to be calculated when it is opened."""
    book = ElementTree.fromstring(archive.read(parts["xl/workbook.xml"]))
    links = ElementTree.fromstring(archive.read(parts["xl/_rels/workbook.xml.rels"]))
    entry = {it.get("name"): it for it in book.iterfind(".//{*}sheet")}[sheet]
    link = next(value for key, value in entry.items() if key.endswith("}id"))
    target = {it.get("Id"): it.get("Target", "") for it in links}[link].lower()
    is_stale = any(it.get("fullCalcOnLoad") in ("1", "true") for it in book.iterfind("{*}calcPr"))
    return parts[target[1:] if target.startswith("/") else f"xl/{target}"], is_stale


def _check_calculated(archive: zipfile.ZipFile, part: str, is_stale: bool) -> str:
    """Excel stores each formula's result. Libraries store none, or 0 with a request to calculate."""
    zero = ""
    has_results = False
    for xml in _whole_rows(archive, part):
        for formula in _FORMULA.finditer(xml):
            if formula[1] and (formula[1] != b"0" or zero):
                has_results = has_results or formula[1] != b"0"
                continue
            two_tags_back = xml.rfind(b"<", 0, xml.rfind(b"<", 0, formula.start()))
            cell = _CELL.search(xml, max(two_tags_back, 0), formula.start())
            attributes = dict(re.findall(r'(\w+)="(\w*)"', (cell[1] or b"").decode() if cell else ""))
            if formula[1]:
                zero = attributes.get("r", "a cell")
            elif cell and attributes.get("t") != "str":
                raise _uncalculated(attributes.get("r", "a cell"))
    if zero and is_stale and not has_results:
        raise _uncalculated(zero)
    if zero and (is_stale or not has_results):
        return f"The formula in {zero} has 0 as its saved result. If that is wrong, recalculate it in Excel."
    return ""


def _uncalculated(cell: str) -> Refusal:
    return Refusal(
        "bad_file",
        f"has a formula with no result in {cell}. Open it in Excel, and save it.",
        f"的 {cell} 中有未算出结果的公式。请在 Excel 中打开并保存。",
    )


def _whole_rows(archive: zipfile.ZipFile, name: str) -> Iterator[bytes]:
    with archive.open(name) as part:
        rest = b""
        for chunk in iter(partial(part.read, 1024**2), b""):
            xml, _, rest = (rest + chunk).rpartition(b"row>" if b"row>" in chunk else b"<")
            yield xml
        yield rest


def _only_table(sizes: dict[str, tuple[int, int]]) -> str:
    """Passes over empty sheets and notes, which have one column."""
    filled = [name for name, size in sizes.items() if min(size) > 0]
    tables = [name for name in filled if sizes[name][1] > 1] or filled or list(sizes)[:1]
    if not tables:
        raise Refusal(
            "not_found", "holds no table. Use read_file for text.", "中没有表格。文本请用 read_file 读取。"
        )
    if len(tables) > 1:
        listed = ", ".join(f'"{name}" ({sizes[name][0]:,} rows)' for name in tables)
        raise Refusal(
            "ambiguous",
            f"holds {len(tables)} tables: {listed}. Pass one name as sheet.",
            f"中有 {len(tables)} 个表格：{'、'.join(tables)}。请用 sheet 指定其一。",
            *tables,
        )
    return tables[0]


def _exact_cell(value: Any) -> str | int | float:
    """What we exported has no stray spaces, and no noise in its last digits."""
    if isinstance(value, float):
        return int(value) if value.is_integer() and abs(value) < 2**53 else value
    return value if isinstance(value, str) else _cell(value)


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


def _document(path: str) -> Any:
    """Strict Open XML differs from the usual kind, for our purposes, only in its namespaces."""
    from docx import Document

    usual = io.BytesIO()
    with zipfile.ZipFile(path) as archive, zipfile.ZipFile(usual, "w") as copy:
        for name in archive.namelist():
            xml = archive.read(name) if name.endswith((".xml", ".rels")) else b""  # pictures are not read
            xml = _STRICT_NAMESPACE.sub(rb"http://schemas.openxmlformats.org/\1/2006/", xml)
            copy.writestr(name.replace("\\", "/"), xml)
    return Document(usual)


def word_rows(path: str, wanted: str) -> Grid:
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
    grid = tables[wanted or _only_table(sizes)]
    return grid._replace(remark="Struck-out text is left out.") if text.has_struck else grid


def word_lines(path: str) -> Iterator[tuple[int, str]]:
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
    yield from enumerate(_word_notes(document, text_of), number + 1)


def _word_notes(document: Any, text_of: "_WordText") -> Iterator[str]:
    """Footnotes and endnotes, which python-docx keeps as bare XML. Those with a type are only rules."""
    from docx.oxml import parse_xml
    from docx.oxml.ns import qn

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
        raise Refusal(
            "not_text",
            "holds no text, as in a scan. Run it through OCR first.",
            "中没有文字，可能是扫描件。请先做 OCR。",
        )


def _bounded(lines: Iterator[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    characters = 0
    for line in lines:
        if (characters := characters + len(line[1])) > MAX_CHARACTERS:
            raise Refusal(
                "too_large",
                f"holds over {MAX_CHARACTERS:,} characters. Split it.",
                f"超过 {MAX_CHARACTERS:,} 个字符。请拆分。",
            )
        yield line


def main(job: str, *arguments: str) -> None:
    with suppress(ImportError, ValueError):  # Windows and macOS have no such limit
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    try:
        found = globals()[job](*arguments)
        answer: Any = found if isinstance(found, list | Grid) else list(_bounded(found))
    except Refusal as refusal:
        answer = {"code": refusal.args[0], "problem": refusal.args[1:3], "choices": refusal.args[3:]}
    except ImportError as error:
        problem = f"cannot be read: {error}. Reinstall Agent-Reach."
        answer = {
            "code": "unavailable",
            "problem": [problem, f"无法读取（{error}）。请重新安装 Agent-Reach。"],
        }
    except MemoryError:
        sys.exit(1)
    except Exception as error:
        advice = "Save it again as xlsx, docx or PDF, with no password and no stray far cells."
        problem = f"cannot be read ({str(error)[:200]}). {advice}"
        chinese = (
            f"无法读取（{str(error)[:200]}）。请去掉密码和远处多余的单元格，重新保存为 xlsx、docx 或 PDF。"
        )
        answer = {"code": "bad_file", "problem": [problem, chinese]}
    sys.stdout.write(json.dumps(answer))


if __name__ == "__main__":
    main(*sys.argv[1:])
