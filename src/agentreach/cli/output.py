"""Writing to the terminal. Whatever a model or a tool wrote stays text: no markup, no escape sequences."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import agentreach
from agentreach.core.errors import ReachError
from agentreach.i18n import Phrase, language_of_locale
from agentreach.text.printable import printable as printable
from agentreach.text.quantities import counted as counted

if TYPE_CHECKING:
    from rich.console import Console

Piece = str | tuple[str, str]  # text, or text and its style

_STATUS_STYLES = {
    **dict.fromkeys(("success", "active", "ok"), "green"),
    **dict.fromkeys(("waiting", "running", "unknown", "denied", "warning", "nothing_done"), "yellow"),
    **dict.fromkeys(("failed", "error", "timeout"), "red"),
}


def as_text(value: Any, indent: int = 0) -> str:
    """Text as it is, and anything else as JSON."""
    from msgspec import json

    from agentreach.core import codec

    return retold(value) if isinstance(value, str) else json.format(codec.to_text(value), indent=indent)


def retold(text: str) -> str:
    """A message of the runtime in the locale's language. Any other text stays as it is."""
    return language_of_locale().retell(text) if isinstance(text, Phrase) else text


def one_line(value: Any) -> str:
    return printable(" ".join(as_text(value).split()))


def local_time(moment: datetime | float) -> str:
    seconds = moment.timestamp() if isinstance(moment, datetime) else moment
    return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M:%S}"


def styled_status(status: str) -> tuple[str, str]:
    return status.replace("_", " "), _STATUS_STYLES.get(status, "dim")


@cache
def console(stderr: bool) -> "Console":
    from rich.console import Console

    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def say(*pieces: Piece, stderr: bool = False, prose: bool = False) -> None:
    """Only prose is wrapped, and only in a terminal, so that a command or a path can be copied whole."""
    parts = [(piece, "") if isinstance(piece, str) else piece for piece in pieces]
    parts = [(printable(retold(text)), style) for text, style in parts]
    out = console(stderr)
    if not out.is_terminal:  # where Rich would be slow, and add nothing
        print("".join(text for text, _ in parts), file=out.file, flush=True)
        return
    from rich.text import Text

    out.print(Text.assemble(*parts), soft_wrap=not prose)


def note(*pieces: Piece) -> None:
    say(*pieces, stderr=True)


def print_json(value: Any) -> None:
    from agentreach.core import codec

    sys.stdout.buffer.write(printable(codec.to_text(value)).encode() + b"\n")
    sys.stdout.buffer.flush()


def print_table(
    columns: Sequence[str], rows: Iterable[Sequence[Any]], empty: str = "", indent: int = 0
) -> None:
    """A line for each row, or `empty` if there is none. Only the last column is cut to fit a terminal.

    A cell is any JSON value, or a pair of text and style.
    """
    from rich.cells import cell_len
    from rich.text import Text

    lines = [[_cell(value) for value in row] for row in rows]
    if not lines:
        return say(empty) if empty else None
    if any(columns):
        lines.insert(0, [(name.upper(), "bold") for name in columns])
    widths = [max(cell_len(text) for text, _ in column) for column in zip(*lines, strict=True)]
    out = console(False)
    shown = []
    for cells in lines:
        line = Text(" " * indent)
        for (text, style), width in zip(cells, widths, strict=True):
            line.append(text, style).append(" " * (width - cell_len(text) + 2) if width else "")
        line.rstrip()
        if out.is_terminal:
            line.truncate(max(out.width, sum(widths[:-1]) + 2 * len(widths) + 8), overflow="ellipsis")
        shown.append(line)
    if out.is_terminal:
        return out.print(Text("\n").join(shown), soft_wrap=True)
    return say("\n".join(line.plain for line in shown))


def print_list(
    found: Sequence[Any], as_json: bool, columns: Sequence[str], rows: Iterable[Sequence[Any]], empty: str
) -> None:
    return print_json(found) if as_json else print_table(columns, rows, empty)


def _cell(value: Any) -> tuple[str, str]:
    text, style = value if isinstance(value, tuple) else (value, "")
    return "" if text is None else one_line(text), style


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
    with agentreach.Folders.writing(target, replace=False) as draft, draft.open("wb") as file:
        file.writelines(chunks)
    note(f"Wrote {target} ({target.stat().st_size:,} bytes).")


@contextmanager
def stdout_kept_clear() -> Iterator[None]:
    """Meanwhile, what a user's tools and their child processes print goes to stderr."""
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)
