"""The cells of one sheet of a workbook."""

import zipfile
from contextlib import suppress
from datetime import date, time, timedelta
from itertools import islice
from pathlib import Path
from typing import Any

from python_calamine import CalamineWorkbook, MergedCellsNotSupported, SheetTypeEnum, SheetVisibleEnum

from agentreach.isolated.common import MAX_CELLS, Grid, Note, Refusal, only_table
from agentreach.isolated.sheet_xml import Struck, check_calculated, ods_marks, sheet_part, xlsx_struck

_EXPORTED = b">Agent-Reach</dc:description>"
_MAX_NAMED_LINES = 20
_LEFT_OUT = ("Struck-out text is left out", "已略去带删除线的文字")
_KEPT = ("Cells that are struck out whole are kept", "整格带删除线的单元格已保留")


def rows(path: str, wanted: str) -> Grid:
    name, sheet, ranges = _chosen_sheet(path, wanted)
    if (sheet.total_height + 1) * (sheet.total_width + 1) > MAX_CELLS:
        raise Refusal(
            "too_large",
            f"spans over {MAX_CELLS:,} cells. Delete stray far cells, or split it.",
            f"的范围超过 {MAX_CELLS:,} 个单元格。请删除远处多余的单元格，或拆分文件。",
        )
    merged = [(*start, *end) for start, end in ranges or ()]
    notes: list[Note] = []
    struck: Struck = {}
    is_exported = False
    with suppress(zipfile.BadZipFile, KeyError), zipfile.ZipFile(path) as archive:  # xls and xlsb lack these
        parts = {part.replace("\\", "/").lower(): part for part in archive.namelist()}
        if "content.xml" in parts:
            merged, struck = ods_marks(archive, name)
        else:
            part, is_stale = sheet_part(archive, parts, name)
            notes = check_calculated(archive, part, is_stale)
            struck = xlsx_struck(archive, parts, part)
            is_exported = _EXPORTED in archive.read(parts["docprops/core.xml"])
    cells = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    notes += _strike_out(cells, struck)
    texts = _text_columns(cells) if is_exported else None
    for row in cells:
        row[:] = map(_exact_cell if is_exported else _cell, row)
    return Grid(cells, merged, notes, texts)


def _chosen_sheet(path: str, wanted: str) -> tuple[str, Any, Any]:
    """Its name, the sheet, and its merged ranges."""

    def load(name: str) -> tuple[Any, Any]:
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
    chosen = only_table({name: (it.height, it.width) for name, (it, _) in sheets.items()})
    return chosen, *sheets[chosen]


def _text_columns(cells: list[list[Any]]) -> list[int]:
    width = len(cells[0]) if cells else 0
    return [at for at in range(width) if all(isinstance(row[at], str) for row in cells)]


def _strike_out(cells: list[list[Any]], struck: Struck) -> list[Note]:
    """A cell that is struck out whole is kept, as that may mean "done" as well as "void"."""
    lines: dict[Note, dict[int, None]] = {}
    for (row, column), rest in struck.items():
        if row < len(cells) and column < len(cells[row]) and cells[row][column] != "":
            cells[row][column] = rest.strip() or cells[row][column]
            lines.setdefault(_LEFT_OUT if rest.strip() else _KEPT, {})[row + 1] = None
    notes = []
    for (english, chinese), own in lines.items():
        named = ", ".join(map(str, islice(own, _MAX_NAMED_LINES)))
        more, more_in_chinese = (" and more", "等") if len(own) > _MAX_NAMED_LINES else ("", "")
        notes.append((f"{english}: line {named}{more}.", f"{chinese}：第 {named} 行{more_in_chinese}。"))
    return notes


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
