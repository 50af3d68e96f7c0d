"""SQL over stored results. The engine runs in a process of its own, which a cancel or a timeout kills."""

import json
import re
import secrets
import threading
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import AbstractContextManager
from datetime import date, datetime, time
from decimal import Decimal
from difflib import get_close_matches
from functools import partial
from typing import Any

import msgspec

from agentreach.core import codec
from agentreach.core.codec import clip
from agentreach.core.errors import ToolError
from agentreach.i18n import joined, phrase, retold_as
from agentreach.results import query_names
from agentreach.results.query_job import MAX_ROW_BYTES, Header, QueryFailure, QueryInput, QueryJob, quoted
from agentreach.results.query_process import Engines, QueryProcess
from agentreach.results.reading import StoredResult
from agentreach.results.references import Reference
from agentreach.results.statistics import Statistics
from agentreach.toolkit.table import Table

_COLUMN_CHARACTERS = 900  # for all tables together, so that the whole stays within an error's length
_PLAIN_NAME = re.compile(r"[^\W\d]\w*")
_TOO_MUCH_MEMORY = phrase("query.out_of_memory")
_BY_KIND = {
    "NotOneSelect": ("read_only", phrase("query.one_select")),
    "PermissionException": ("read_only", phrase("query.results_only")),
    "OutOfMemoryException": ("too_large", _TOO_MUCH_MEMORY),
    "MemoryError": ("too_large", _TOO_MUCH_MEMORY),
}
MEMORY_BYTES = 1024**3

_decode_line = msgspec.json.Decoder(list[str | None] | Header | QueryFailure).decode


def run_query(
    engines: Engines, sql: str, found: Mapping[str, StoredResult | str], zone: str, stopped: threading.Event
) -> Table:
    """`found` has, for each handle in the query, its result or why there is none. This blocks."""
    sources, tables, not_tables = _sources(sql, found)
    aliases = query_names.aliases_for(source.types for source in sources)
    sql = query_names.with_aliases(query_names.with_tables(sql, tables), aliases)
    job = QueryJob(sql, sources, aliases, MEMORY_BYTES, zone)
    lines = _lines(engines.running(job, stopped), lambda failure: _explained(failure, aliases, not_tables))
    header: Header = next(lines)
    names = Table.distinct(query_names.without_aliases(name, aliases) for name, _ in header.columns)
    types = dict(zip(names, (kind for _, kind in header.columns), strict=True))
    return Table(_rows(lines, types), names, types)


def _sources(
    sql: str, found: Mapping[str, StoredResult | str]
) -> tuple[list[QueryInput], dict[Reference, Reference], dict[str, str]]:
    sources: dict[Reference, QueryInput] = {}
    tables: dict[Reference, Reference] = {}
    not_tables: dict[str, str] = {}
    values: dict[str, Any] = {}
    for mention in query_names.mentions(sql):
        table = Reference(mention.handle)
        result = found[mention.handle]
        try:
            if isinstance(result, str):
                raise ToolError(result)
            if result.stored.kind == "table":
                sources[table] = sources.get(table) or _stored(table, result)
                continue
            if mention.handle not in values:
                values[mention.handle] = result.value()
            table, rows = query_names.rows_at(mention, values[mention.handle])
            sources[table] = sources.get(table) or _listed(table, rows)
            tables[mention] = table
        except ToolError as error:
            for named in (mention, table):
                not_tables[query_names.table_name(named).lower()] = str(error)
    return list(sources.values()), tables, not_tables


def _stored(table: Reference, result: StoredResult) -> QueryInput:
    name = query_names.table_name(table)
    types = result.stored.columns
    if result.path is None:
        return QueryInput(name, types, lines=b"".join(result.chunks()).decode())
    return QueryInput(name, types, str(result.path), draft=f"{result.path}.{secrets.token_hex(4)}.partial")


def _listed(table: Reference, rows: list[dict[str, Any]]) -> QueryInput:
    statistics = Statistics()
    statistics.add(rows, measure=False)
    types = {name: column.type for name, column in statistics.columns.items()}
    return QueryInput(query_names.table_name(table), types, lines=codec.encode_lines(rows).decode())


def _lines(
    running: AbstractContextManager[QueryProcess], explain: Callable[[QueryFailure], ToolError]
) -> Generator[Any, None, None]:
    with running as engine:
        while (line := engine.next_line()).endswith(b"\n"):
            if isinstance(decoded := _decode_line(line), QueryFailure):
                raise explain(decoded)
            yield decoded
        if len(line) == MAX_ROW_BYTES:
            raise _too_wide()
        if not engine.is_ready and (status := engine.process.wait()):  # the rows so far are not all of them
            message = phrase("query.killed", status=status)
            raise ToolError(message, code="query_failed")


def _rows(lines: Iterator[list[str | None]], types: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    readers = [(name, _READERS.get(kind, str)) for name, kind in types.items()]
    for line in lines:
        yield {
            name: None if text is None else read(text)
            for (name, read), text in zip(readers, line, strict=True)
        }


def _moment(parse: Callable[[str], Any], text: str) -> Any:
    try:
        return parse(text)
    except ValueError:  # "infinity", or a year that Python lacks
        return text


def _nested_number(text: str) -> float | Decimal:
    return number if Decimal(repr(number := float(text))) == Decimal(text) else Decimal(text)


_READERS: dict[str, Callable[[str], Any]] = {
    "integer": int,
    "number": float,
    "decimal": Decimal,
    "boolean": "true".__eq__,
    "date": partial(_moment, date.fromisoformat),
    "time": partial(_moment, time.fromisoformat),
    "datetime": partial(_moment, datetime.fromisoformat),
    "json": json.JSONDecoder(parse_float=_nested_number).decode,
}


def _too_wide() -> ToolError:
    return ToolError(phrase("query.row_too_large", most=MAX_ROW_BYTES // 1024**2), code="too_large")


def _explained(failure: QueryFailure, aliases: Mapping[str, str], not_tables: Mapping[str, str]) -> ToolError:
    """`not_tables` says why each of the other handles in the query cannot be one."""
    if failure.kind in _BY_KIND:
        code, message = _BY_KIND[failure.kind]
        return ToolError(message, code=code)
    if "maximum_object_size" in failure.message:
        return _too_wide()
    if failure.kind in ("IOException", "OSError", "FatalException"):
        return ToolError(phrase("query.cache_failed", problem=failure.message), code="disk_error")
    said = query_names.without_aliases(failure.message.partition("\n")[0], aliases)
    if missing := re.search(r"Table with name (.*?) does not exist", said):
        name = missing[1].strip('"')
        about = not_tables.get(name.lower(), phrase("query.no_table", name=clip(name, 80)))
        return ToolError(about, code="unknown_handle")
    said_in_short = clip(said, 400)
    problem = retold_as(said_in_short, phrase("query.not_run", problem=said_in_short))
    room = _COLUMN_CHARACTERS // max(1, len(failure.tables))
    tables = [_described(name, columns, aliases, said, room) for name, columns in failure.tables.items()]
    if failure.kind == "ParserException" or aliases:
        tables.append(phrase("query.quote_names"))
    return ToolError(joined([problem, *tables], "\n"), code="bad_query")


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
