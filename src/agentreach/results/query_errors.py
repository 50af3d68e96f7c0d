"""A failed query, told so that a model can put it right."""

import re
from collections.abc import Mapping
from difflib import get_close_matches

from agentreach.core.codec import clip
from agentreach.core.errors import ToolError
from agentreach.results.query_job import MOST_ROW_BYTES, Failure, quoted
from agentreach.results.query_names import without_aliases

_COLUMN_CHARACTERS = 900  # for all tables together, so that the whole stays within an error's length
_PLAIN_NAME = re.compile(r"[^\W\d]\w*")
_TOO_MUCH_MEMORY = "The query needs too much memory. Filter or aggregate earlier, or select fewer columns."
_BY_KIND = {
    "NotOneSelect": ("read_only", "Send exactly one SELECT. A PIVOT needs its values: ON x IN ('a', 'b')."),
    "PermissionException": ("read_only", "A query reads results only, such as r1: no file or address."),
    "OutOfMemoryException": ("too_large", _TOO_MUCH_MEMORY),
    "MemoryError": ("too_large", _TOO_MUCH_MEMORY),
}


def too_wide() -> ToolError:
    return ToolError(f"A row is over {MOST_ROW_BYTES // 1024**2} MB. Ask for less.", code="too_large")


def explained(failure: Failure, aliases: Mapping[str, str], not_tables: Mapping[str, str]) -> ToolError:
    """`not_tables` says why each of the other handles in the query cannot be one."""
    if failure.kind in _BY_KIND:
        code, message = _BY_KIND[failure.kind]
        return ToolError(message, code=code)
    if "maximum_object_size" in failure.message:
        return too_wide()
    if failure.kind in ("IOException", "OSError", "FatalException"):
        return ToolError(f"The query's cache failed: {failure.message}. Check the disk.", code="disk_error")
    said = without_aliases(failure.message.partition("\n")[0], aliases)
    if missing := re.search(r"Table with name (.*?) does not exist", said):
        name = missing[1].strip('"')
        about = not_tables.get(
            name.lower(), f'There is no table "{clip(name, 80)}". Name a handle, as in FROM r1.'
        )
        return ToolError(about, code="unknown_handle")
    room = _COLUMN_CHARACTERS // max(1, len(failure.tables))
    tables = [_described(name, columns, aliases, said, room) for name, columns in failure.tables.items()]
    if failure.kind == "ParserException" or aliases:
        tables.append("Put a column's exact name in double quotes if it is odd or a keyword.")
    return ToolError("\n".join([clip(said, 400), *tables]), code="bad_query")


def _described(
    table: str, columns: Mapping[str, str], aliases: Mapping[str, str], said: str, room: int
) -> str:
    if not columns:
        return f"{table} has no rows, and so no columns."
    shown = {
        name: f"{name if _PLAIN_NAME.fullmatch(name) and name not in aliases else quoted(name)} {kind}"
        for name, kind in columns.items()
    }
    if len(whole := ", ".join(shown.values())) <= room:
        return f"{table}({whole})"
    near = [
        name for word in re.findall(r'"([^"]{1,80})"', said)[:2] for name in get_close_matches(word, shown)
    ]
    listed = clip(", ".join(shown[name] for name in dict.fromkeys([*near, *shown])), room)
    return f"{table}({listed}) has {len(columns)} columns; DESCRIBE {table} lists all."
