"""What passes between a query's process and its parent: a job in, and JSON lines out.

The first line out is a `Header`, and each of the others a row of texts.
A `QueryFailure` may take any one's place.
"""

from msgspec import Struct

MAX_ROW_BYTES = 32 * 1024**2
READY = b"\n"  # after the last row, if the process will take another job. Otherwise it exits


class QueryInput(Struct):
    """One table of a query. Its JSON lines are in the file at `path`, or else in `lines`."""

    name: str
    types: dict[str, str]
    path: str = ""
    lines: str = ""
    draft: str = ""  # where to build its cache; the parent removes this, however the process ends


class QueryJob(Struct):
    sql: str
    sources: list[QueryInput]
    aliases: dict[str, str]  # for the columns whose own names SQL cannot tell apart
    memory_bytes: int
    zone: str  # the task's, for data that has none of its own


class Header(Struct, tag=True):
    columns: list[tuple[str, str]]  # each with the type that a `Table` would give it


class QueryFailure(Struct, tag=True):
    kind: str  # the name of DuckDB's exception
    message: str
    tables: dict[str, dict[str, str]] = {}  # their columns, each with its SQL type


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
