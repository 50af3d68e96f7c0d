"""The `export` connector: tables as Excel files, CSV files and charts.

A file is built in a hidden scratch folder and then linked under the first free name. Just before that,
a note is kept under the call's idempotency key, so a call run again after a crash finds its own file.
"""

import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from agentreach import (
    ConfigError,
    ConfigPath,
    Connector,
    File,
    Table,
    Tool,
    ToolContext,
    ToolError,
    extras,
    tool,
)
from agentreach.connectors.common import disk_error, file_name, saving
from agentreach.connectors.export.csv import write_csv
from agentreach.connectors.export.excel import Sheet, write_excel
from agentreach.connectors.export.excel_charts import NativeChart, with_sums
from agentreach.connectors.export.plot import Kind, read_plot, refusal
from agentreach.i18n import phrase

NOTES = ".calls"
MAX_SHEETS = 100
MAX_CHARTS = 50

# Writes a file, in a scratch folder that is its own, and returns facts about it.
Writer = Callable[[Path], dict[str, Any]]


class ExportConnector(Connector):
    folder: ConfigPath = Path("exports")
    """Where the files are saved."""

    async def open(self) -> list[Tool]:
        make = partial(
            tool,
            category="export",
            risk="L1",
            destinations="local",
            idempotent=True,
            confirm_repeats=False,
            timeout=600,
            retries=2,  # an export that ran out of time will most likely do so again
            undo=self._remove,
        )
        variant = partial(make, variant_of="export_to_excel")
        for_people = "Turn a result of any size into a workbook for people."
        for_programs = "Turn a result of any size into CSV for other programs."
        for_reports = "Put several results, and charts of them, into one workbook."
        for_a_glance = "Show a result as a picture, for mail, chat or the console."
        exported = {"en": ["Exported {rows} to {result}"], "zh": ["已将 {rows}导出到 {result}"]}
        saved = {"en": ["Saved the workbook {result}"], "zh": ["已保存工作簿 {result}"]}
        drawn = {"en": ["Drew the chart {result}"], "zh": ["已绘制图表 {result}"]}
        return [
            make(
                self.export_to_excel, purpose=for_people, preview=partial(_preview, ".xlsx"), receipt=exported
            ),
            make(
                self.export_to_csv, purpose=for_programs, preview=partial(_preview, ".csv"), receipt=exported
            ),
            variant(self.export_workbook, purpose=for_reports, preview=_preview_workbook, receipt=saved),
            variant(self.draw_chart, purpose=for_a_glance, preview=_preview_chart, receipt=drawn),
        ]

    async def check(self) -> str:
        nearest = next(path for path in (self.folder, *self.folder.parents) if path.exists())
        if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
            raise ConfigError(f"{nearest} is not a folder that can be written to. Correct folder.")
        report = f"{self.folder} is writable, with {shutil.disk_usage(nearest).free / 1e9:.1f} GB free"
        needs = {"files": "Excel needs the extra `files`", "charts": "pictures need the extra `charts`"}
        return "; ".join([report, *(text for extra, text in needs.items() if not extras.is_installed(extra))])

    def export_to_excel(self, rows: Table, context: ToolContext, filename: str = "export") -> File:
        """Save a table as an Excel file. 导出 Excel、生成表格、报表。
        Use it when asked to export rows that another tool gave. The user gets the file, so quote no path.
        Not for a file that a program will load (use export_to_csv).

        Args:
            rows: The handle of the table, such as $r1. Do not copy the rows.
            filename: A name for the file, with no folder.
        """
        _require("files", phrase("extra.for_excel"), phrase("extra.csv_works"))

        def write(path: Path) -> dict[str, Any]:
            names = write_excel(path, [Sheet("", rows.raw(), _watched(rows, context))], path.parent)
            return {"rows": len(rows), "sheets": len(names)}

        return self._export(write, file_name(filename, ".xlsx"), context)

    def export_to_csv(self, rows: Table, context: ToolContext, filename: str = "export") -> File:
        """Save a table as a CSV file. 导出 CSV、逗号分隔、数据文件。
        Use it when CSV is asked for. The user gets the file.
        Not for people's workbooks (use export_to_excel).

        Args:
            rows: The handle of the table, such as $r1. Do not copy the rows.
            filename: A name for the file, with no folder.
        """

        def write(path: Path) -> dict[str, Any]:
            return {"rows": len(rows)} | write_csv(path, rows, _watched(rows, context))

        return self._export(write, file_name(filename, ".csv"), context)

    def export_workbook(
        self,
        sheets: Annotated[dict[str, Table], Field(min_length=1, max_length=MAX_SHEETS)],
        context: ToolContext,
        charts: Annotated[Sequence[NativeChart], Field(max_length=MAX_CHARTS)] = (),
        filename: str = "export",
    ) -> File:
        """Save an Excel file of several sheets, or with charts. 多个工作表、带图表的 Excel。
        Use it for several tables. The user gets the file. Not for one plain table.

        Args:
            sheets: Such as {"Sales": "$r1"}.
            charts: As in draw_chart.
            filename: With no folder.
        """
        _require("files", phrase("extra.for_excel"), phrase("extra.csv_works"))
        if lost := [chart.sheet for chart in charts if chart.sheet and chart.sheet not in sheets]:
            raise refusal(phrase("export.no_sheet", sheet=lost[0], sheets=", ".join(sheets)))
        first = next(iter(sheets))
        parts = []
        for name, rows in sheets.items():
            own = [it for it in charts if (it.sheet or first) == name]
            for title, table, drawn in with_sums(name, rows.raw(), own):
                parts.append(Sheet(title, table, _watched(table, context), drawn))

        def write(path: Path) -> dict[str, Any]:
            names = write_excel(path, parts, path.parent)
            return {"rows": sum(map(len, sheets.values())), "sheet_names": names, "charts": len(charts)}

        return self._export(write, file_name(filename, ".xlsx"), context)

    def draw_chart(
        self,
        rows: Table,
        kind: Kind,
        x: str,
        y: list[str] | str,
        context: ToolContext,
        by: str = "",
        title: str = "",
    ) -> File:
        """Draw a chart as a PNG picture. 画图、图表、柱状图、折线图、饼图、散点图。
        Use it to plot or graph rows. Those with the same x are summed. Not for sending.
        The user gets the picture, so quote no path.

        Args:
            rows: The data.
            kind: Of chart.
            x: The column of labels or x values.
            y: The columns of numbers.
            by: A column that splits y into series.
            title: Also names the file.
        """
        _require("charts", "`draw_chart`")
        from agentreach.connectors.export.picture import write_picture

        def write(path: Path) -> dict[str, Any]:
            return {"rows": len(rows)} | write_picture(path, read_plot(rows, kind, x, y, by), title)

        # The model has the rows, so it gains nothing by paying for a look at the picture.
        return replace(self._export(write, file_name(title or "chart", ".png"), context), shown=False)

    def _export(self, write: Writer, name: str, context: ToolContext) -> File:
        key = hashlib.sha256((context.idempotency_key or secrets.token_hex()).encode()).hexdigest()[:32]
        note = self.folder / NOTES / key
        scratch = self.folder / f".{key}.partial"
        try:
            if made := self._made_before(note):
                return made
            shutil.rmtree(scratch, ignore_errors=True)
            try:
                scratch.mkdir(parents=True)
                facts = write(scratch / name)
            except OSError as error:
                raise disk_error(name, error) from None
            _check_running(context)
            return self._publish(scratch / name, facts, note)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def _made_before(self, note: Path) -> File | None:
        if not note.exists():
            return None
        name, sha256, facts = json.loads(note.read_bytes())
        target = self.folder / name
        return File(target, facts=facts) if target.is_file() and _sha256(target) == sha256 else None

    def _publish(self, built: Path, facts: dict[str, Any], note: Path) -> File:
        sha256 = _sha256(built)
        names = (built.name if n == 1 else f"{built.stem}-{n}{built.suffix}" for n in count(1))
        while True:
            target = next(self.folder / name for name in names if not os.path.lexists(self.folder / name))
            with saving(note, replace=True) as draft:
                draft.write_text(json.dumps([target.name, sha256, facts]))
            try:
                with saving(target, replace=False) as draft:
                    draft.hardlink_to(built)
                return File(target, facts=facts)
            except ToolError as error:
                if error.code != "file_exists":  # else another export just took the name
                    raise

    def _remove(self, result: dict[str, Any] | None) -> None:
        if not result:
            raise ToolError(phrase("export.name_unknown", folder=self.folder))
        target = self.folder / Path(result["file"]).name
        if target.exists() and _sha256(target) != result["sha256"]:
            message = phrase("files.edited_since", file=target.name)
            raise ToolError(message, code="file_changed")
        notes = (self.folder / NOTES).glob("*")
        if not (target.exists() or any(result["sha256"] in it.read_text() for it in notes)):
            raise ToolError(phrase("export.elsewhere", file=target.name))
        target.unlink(missing_ok=True)


def _require(extra: str, what: str, otherwise: str = "") -> None:
    if not extras.is_installed(extra):
        raise ToolError(extras.advice(extra, what, otherwise), code="missing_extra")


def _watched(table: Table, context: ToolContext) -> Iterator[list[Any]]:
    for number, row in enumerate(table.raw(), 1):
        if number % 1000 == 0:
            _check_running(context)
        if number % 50_000 == 0:
            context.progress(f"{number:,} of {len(table):,} rows")
        yield list(map(row.get, table.columns))


def _check_running(context: ToolContext) -> None:
    if context.stopped.is_set():
        raise ToolError(phrase("export.stopped"), code="timeout")


def _preview(suffix: str, rows: Table, filename: str = "export") -> dict[str, Any]:
    after = {"file": file_name(filename, suffix), "rows": len(rows), "columns": rows.columns}
    return {"before": None, "after": after}


def _preview_workbook(sheets: dict[str, Table], filename: str = "export") -> dict[str, Any]:
    rows = {name: len(table) for name, table in sheets.items()}
    return {"before": None, "after": {"file": file_name(filename, ".xlsx"), "rows": rows}}


def _preview_chart(rows: Table, title: str = "") -> dict[str, Any]:
    return _preview(".png", rows, title or "chart")


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
