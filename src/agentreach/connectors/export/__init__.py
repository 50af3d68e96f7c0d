"""The `export` connector: tables as Excel and CSV files.

A file is built in a hidden scratch folder and then linked under the first free name. Just before that,
a note is kept under the call's idempotency key, so a call run again after a crash finds its own file.
"""

import hashlib
import json
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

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
from agentreach.connectors.common import disk_error, saving
from agentreach.connectors.export.csv import write_csv
from agentreach.connectors.export.excel import write_excel
from agentreach.i18n import phrase

NOTES = ".calls"
MAX_STEM_BYTES = 200

# Writes the rows, given in the order of the table's columns, and returns facts about the file.
Writer = Callable[[Path, Table, Iterable[list[Any]]], dict[str, Any]]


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
        for_people = "Turn a result of any size into a workbook for people."
        for_programs = "Turn a result of any size into CSV for other programs."
        return [
            make(self.export_to_excel, purpose=for_people, preview=partial(_preview, ".xlsx")),
            make(self.export_to_csv, purpose=for_programs, preview=partial(_preview, ".csv")),
        ]

    async def check(self) -> str:
        nearest = next(path for path in (self.folder, *self.folder.parents) if path.exists())
        if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
            raise ConfigError(f"{nearest} is not a folder that can be written to. Correct folder.")
        report = f"{self.folder} is writable, with {shutil.disk_usage(nearest).free / 1e9:.1f} GB free"
        return report if extras.is_installed("files") else f"{report}; Excel needs the extra `files`"

    def export_to_excel(self, rows: Table, context: ToolContext, filename: str = "export") -> File:
        """Save a table as an Excel file. 导出 Excel、生成表格、报表。
        Use it when asked to export rows that another tool gave. It sends nothing: attach its handle.
        Not for a file that a program will load (use export_to_csv).

        Args:
            rows: The handle of the table, such as $r1. Do not copy the rows.
            filename: A name for the file, with no folder.
        """
        if not extras.is_installed("files"):
            advice = extras.advice("files", phrase("extra.for_excel"), phrase("extra.csv_works"))
            raise ToolError(advice, code="missing_extra")
        return self._export(write_excel, rows, file_name(filename, ".xlsx"), context)

    def export_to_csv(self, rows: Table, context: ToolContext, filename: str = "export") -> File:
        """Save a table as a CSV file. 导出 CSV、逗号分隔、数据文件。
        Use it when CSV is asked for. It sends nothing. Not for people's workbooks (use export_to_excel).

        Args:
            rows: The handle of the table, such as $r1. Do not copy the rows.
            filename: A name for the file, with no folder.
        """
        return self._export(write_csv, rows, file_name(filename, ".csv"), context)

    def _export(self, write: Writer, table: Table, name: str, context: ToolContext) -> File:
        table = table.raw()
        key = hashlib.sha256((context.idempotency_key or secrets.token_hex()).encode()).hexdigest()[:32]
        note = self.folder / NOTES / key
        scratch = self.folder / f".{key}.partial"
        try:
            if made := self._made_before(note):
                return made
            shutil.rmtree(scratch, ignore_errors=True)
            try:
                scratch.mkdir(parents=True)
                facts = {"rows": len(table)} | write(scratch / name, table, _watched(table, context))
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
            raise ToolError(f"The file's name was not recorded. Remove it from {self.folder} by hand.")
        target = self.folder / Path(result["file"]).name
        if target.exists() and _sha256(target) != result["sha256"]:
            message = f'"{target.name}" has been edited since, so it was left alone.'
            raise ToolError(message, code="file_changed")
        notes = (self.folder / NOTES).glob("*")
        if not (target.exists() or any(result["sha256"] in it.read_text() for it in notes)):
            raise ToolError(f'"{target.name}" was not exported on this machine. Remove it where it is.')
        target.unlink(missing_ok=True)


def file_name(wanted: str, suffix: str) -> str:
    """A name that every system takes, and that is neither hidden nor a path."""
    stem = re.sub(r"\.(xlsx?|csv|zip)\Z", "", wanted.strip(), flags=re.IGNORECASE)
    stem = re.sub(r'[\x00-\x1f\x7f/\\:*?"<>|]+', "_", stem).strip("._ ")
    return (stem.encode()[:MAX_STEM_BYTES].decode(errors="ignore") or "export") + suffix


def _watched(table: Table, context: ToolContext) -> Iterator[list[Any]]:
    for number, row in enumerate(table, 1):
        if number % 1000 == 0:
            _check_running(context)
        if number % 50_000 == 0:
            context.progress(f"{number:,} of {len(table):,} rows")
        yield list(map(row.get, table.columns))


def _check_running(context: ToolContext) -> None:
    if context.stopped.is_set():
        raise ToolError("The export was stopped, and no file was made.", code="timeout")


def _preview(suffix: str, rows: Table, filename: str = "export") -> dict[str, Any]:
    after = {"file": file_name(filename, suffix), "rows": len(rows), "columns": rows.columns}
    return {"before": None, "after": after}


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
