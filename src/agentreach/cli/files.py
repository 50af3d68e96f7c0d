"""Handing data over: to standard output, or to a new file."""

import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from agentreach import Folders, ReachError, Table
from agentreach.cli.output import note, printable
from agentreach.connectors.export.csv import write_csv


def deliver(chunks: Iterable[bytes], target: Path | None) -> None:
    """A pipe or a file gets the exact bytes. A terminal gets text that cannot steer it."""
    if target is None:
        for chunk in chunks:
            if sys.stdout.isatty():
                chunk = printable(chunk.decode("utf-8-sig", "replace").replace("\r\n", "\n")).encode()
            sys.stdout.buffer.write(chunk)
        sys.stdout.buffer.flush()
        return
    if target.exists():
        raise ReachError(f"{target} exists. Choose another name, or remove it first.")
    with Folders.writing(target, replace=False) as draft, draft.open("wb") as file:
        file.writelines(chunks)
    note(f"Wrote {target} ({target.stat().st_size:,} bytes).")


def as_csv(columns: Sequence[str], rows: Iterable[dict[str, Any]]) -> Iterator[bytes]:
    """As the export connector writes it, so that a spreadsheet runs none of the text."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.csv")
        write_csv(path, Table([], list(columns)), ([row.get(name) for name in columns] for row in rows))
        with path.open("rb") as file:
            yield from map(b"".join, iter(partial(file.readlines, 1024**2), []))


def as_json_array(lines: Iterable[bytes]) -> Iterator[bytes]:
    """From chunks of whole JSON lines."""
    yield b"["
    for number, chunk in enumerate(filter(None, lines)):
        yield b"," * bool(number) + chunk.rstrip(b"\n").replace(b"\n", b",")
    yield b"]\n"
