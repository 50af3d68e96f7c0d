"""Handing data over: to standard output, or to a new file."""

import sys
from collections.abc import Iterable
from pathlib import Path

from agentreach import Folders, ReachError
from agentreach.cli.output import note, printable


def deliver(chunks: Iterable[bytes], target: Path | None) -> None:
    """A pipe or a file gets the exact bytes. A terminal gets text that cannot steer it."""
    if target is None:
        for chunk in chunks:
            if sys.stdout.isatty():
                chunk = printable(chunk.decode("utf-8-sig", "replace")).encode()
            sys.stdout.buffer.write(chunk)
        sys.stdout.buffer.flush()
        return
    if target.exists():
        raise ReachError(f"{target} exists. Choose another name, or remove it first.")
    with Folders.writing(target, replace=False) as draft, draft.open("wb") as file:
        file.writelines(chunks)
    note(f"Wrote {target} ({target.stat().st_size:,} bytes).")
