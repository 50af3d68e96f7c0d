"""The forms in which the interfaces hand a result over."""

import mimetypes
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import IO, Any, Literal

from agentreach import extras
from agentreach.connectors.export.csv import write_csv
from agentreach.connectors.export.excel import Sheet, write_excel
from agentreach.core import codec
from agentreach.core.errors import ReachError, ToolError
from agentreach.i18n import phrase
from agentreach.toolkit.table import Table

BYTES = "application/octet-stream"
XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"

TableFormat = Literal["json", "jsonl", "csv", "xlsx"]
Rows = Iterable[Mapping[str, Any]]

_ROWS_AT_A_TIME = 5000
_CHUNK_BYTES = 1024**2


def media_type(file_name: str) -> str:
    kind, packing = mimetypes.guess_type(file_name)
    return kind.replace("audio/x-wav", "audio/wav") if kind and not packing else BYTES


def json_array(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """From chunks of whole JSON lines. They hold no other line breaks, so they need no parsing."""
    yield b"["
    for number, lines in enumerate(filter(None, chunks)):
        yield b"," * bool(number) + lines.rstrip(b"\n").replace(b"\n", b",")
    yield b"]\n"


def csv_chunks(columns: Sequence[str], rows: Rows) -> Iterator[bytes]:
    """The header, then the rows, as the export connector writes them: a spreadsheet runs none of it."""
    yield (header := _csv(columns, []))
    left = iter(rows)
    while batch := list(islice(left, _ROWS_AT_A_TIME)):
        yield _csv(columns, batch).removeprefix(header)


def xlsx_chunks(table: Table) -> Iterator[bytes]:
    """As the export connector writes it. Blocks until the workbook is whole, so no error comes half way."""
    extras.require("files", phrase("extra.for_excel"), phrase("extra.csv_works"))
    table = table.raw()
    rows = ([row.get(name) for name in table.columns] for row in table)
    with ExitStack() as on_failure, tempfile.TemporaryDirectory() as scratch:
        file = on_failure.enter_context(tempfile.TemporaryFile())
        try:
            write_excel(file, [Sheet("", table, rows)], Path(scratch))
        except ToolError as error:
            raise ReachError(str(error)) from None
        on_failure.pop_all()
    return _read_once(file)


def table_chunks(table: Table, form: TableFormat) -> Iterator[bytes]:
    """Blocks for xlsx."""
    table = table.raw()
    if form == "xlsx":
        return xlsx_chunks(table)
    if form == "csv":
        return csv_chunks(table.columns, table)
    left = iter(table)
    lines = map(codec.encode_lines, iter(lambda: list(islice(left, _ROWS_AT_A_TIME)), []))
    return json_array(lines) if form == "json" else lines


def _read_once(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk


def _csv(columns: Sequence[str], rows: Rows) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.csv")
        write_csv(path, Table([], list(columns)), ([row.get(name) for name in columns] for row in rows))
        return path.read_bytes()
