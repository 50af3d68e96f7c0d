"""The forms in which the interfaces hand a result over."""

import mimetypes
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from agentreach.connectors.export.csv import write_csv
from agentreach.core import codec
from agentreach.toolkit.table import Table

BYTES = "application/octet-stream"

TableFormat = Literal["json", "jsonl", "csv"]
Rows = Iterable[Mapping[str, Any]]

_ROWS_AT_A_TIME = 5000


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


def table_chunks(table: Table, form: TableFormat) -> Iterator[bytes]:
    table = table.raw()
    if form == "csv":
        return csv_chunks(table.columns, table)
    left = iter(table)
    lines = map(codec.encode_lines, iter(lambda: list(islice(left, _ROWS_AT_A_TIME)), []))
    return json_array(lines) if form == "json" else lines


def rows_between(table: Table, start: int, stop: int | None) -> list[dict[str, Any]]:
    return list(islice(table.raw(), start, stop))


def _csv(columns: Sequence[str], rows: Rows) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.csv")
        write_csv(path, Table([], list(columns)), ([row.get(name) for name in columns] for row in rows))
        return path.read_bytes()
