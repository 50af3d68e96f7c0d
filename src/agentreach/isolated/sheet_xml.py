"""What calamine does not tell of a sheet: struck-out text, formulas with no result, merged cells in ODS."""

import re
import zipfile
from collections.abc import Iterator
from functools import partial, reduce
from xml.etree import ElementTree

from agentreach.isolated.common import Area, Note, Refusal

# A formula, and the result that is stored with it, if any.
_FORMULA = re.compile(rb"(?:</(?:\w+:)?f>|<(?:\w+:)?f [^<>]*/>)\s*(?:<(?:\w+:)?v(?: [^<>/]*)?>([^<]*))?")
_CELL = re.compile(rb"<(?:\w+:)?c( [^<>]*)?>\s*(?:<(?:\w+:)?f\b[^<]*)?$")
_STRIKE = re.compile(rb'strike(?: ?/?>| val="(?:1|true)")')
_ODS_MARKS = re.compile(rb'rows-spanned="(?!1")|line-through-(?:style|type)="(?!none)')
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:%s:1.0}%s"

# By row and column from 0: the text that a cell has beside what is struck out in it.
Struck = dict[tuple[int, int], str]


def xlsx_struck(archive: zipfile.ZipFile, parts: dict[str, str], sheet: str) -> Struck:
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


def ods_marks(archive: zipfile.ZipFile, sheet: str) -> tuple[list[Area], Struck]:
    """The merged and the struck-out cells, neither of which calamine tells."""

    def count(element: ElementTree.Element, what: str) -> int:
        return int(element.get(_ODS % ("table", f"number-{what}"), 1))

    def pieces(element: ElementTree.Element, is_struck: bool) -> Iterator[tuple[str, bool]]:
        is_struck = styles.get(element.get(_ODS % ("text", "style-name")), is_struck)
        yield " " if element.tag == _ODS % ("text", "s") else element.text or "", is_struck
        for child in element:
            yield from pieces(child, is_struck)
            yield child.tail or "", is_struck

    merged: list[Area] = []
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


def sheet_part(archive: zipfile.ZipFile, parts: dict[str, str], sheet: str) -> tuple[str, bool]:
    """Its name in the archive, and whether the workbook asks to be calculated when it is opened."""
    book = ElementTree.fromstring(archive.read(parts["xl/workbook.xml"]))
    links = ElementTree.fromstring(archive.read(parts["xl/_rels/workbook.xml.rels"]))
    entry = {it.get("name"): it for it in book.iterfind(".//{*}sheet")}[sheet]
    link = next(value for key, value in entry.items() if key.endswith("}id"))
    target = {it.get("Id"): it.get("Target", "") for it in links}[link].lower()
    is_stale = any(it.get("fullCalcOnLoad") in ("1", "true") for it in book.iterfind("{*}calcPr"))
    return parts[target[1:] if target.startswith("/") else f"xl/{target}"], is_stale


def check_calculated(archive: zipfile.ZipFile, part: str, is_stale: bool) -> list[Note]:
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
        advice = "If that is wrong, recalculate it in Excel."
        english = f"The formula in {zero} has 0 as its saved result. {advice}"
        return [(english, f"{zero} 中公式保存的结果为 0。如有误，请在 Excel 中重新计算。")]
    return []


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
