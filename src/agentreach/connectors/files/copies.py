"""Saves a file or a table that was given by its handle as a new file in a shared folder."""

import hashlib
import shutil
import tempfile
from io import BufferedReader
from pathlib import Path
from typing import Any, cast

from agentreach import File, Table, ToolError
from agentreach.connectors.common import saving
from agentreach.connectors.export.csv import write_csv
from agentreach.connectors.export.excel import Sheet, write_excel
from agentreach.connectors.files.documents import opened
from agentreach.i18n import phrase


def save(source: File | Table, target: Path) -> dict[str, Any]:
    with saving(target, replace=False) as draft:
        if isinstance(source, File):
            facts = _copy(source, draft)
        else:
            facts = _write_table(source, draft, target.suffix.lower())
        return facts | {"bytes": draft.stat().st_size}


def described(source: File | Table) -> dict[str, Any]:
    if isinstance(source, File):
        return {"file": source.name, "bytes": source.path.stat().st_size}
    return {"rows": len(source), "columns": source.columns}


def sha256_of(path: Path) -> str:
    with opened(File(path)) as stream:
        return hashlib.file_digest(cast(BufferedReader, stream), "sha256").hexdigest()


def _copy(file: File, draft: Path) -> dict[str, Any]:
    shutil.copyfile(file.path, draft)
    sha256 = sha256_of(draft)
    if file.sha256 not in ("", sha256):
        raise ToolError(phrase("files.changed_since", file=file.name), code="file_changed")
    return {"sha256": sha256}


def _write_table(table: Table, draft: Path, suffix: str) -> dict[str, Any]:
    """As the export connector writes it, so a spreadsheet runs none of it."""
    rows = (list(map(row.get, table.columns)) for row in table.raw())
    facts: dict[str, Any] = {"rows": len(table)}
    if suffix == ".csv":
        facts |= write_csv(draft, table, rows)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            write_excel(draft, [Sheet("", table.raw(), rows)], Path(scratch))
    return facts | {"sha256": sha256_of(draft)}
