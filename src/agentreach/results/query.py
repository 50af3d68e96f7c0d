"""SQL over stored results. The engine runs in a process of its own, which a cancel or a timeout kills."""

import json
import secrets
import threading
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import AbstractContextManager
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

import msgspec

from agentreach.core import codec
from agentreach.core.errors import ToolError
from agentreach.results import query_errors, query_names
from agentreach.results.query_job import MOST_ROW_BYTES, Failure, Header, Job, Source
from agentreach.results.query_process import Engine, Engines
from agentreach.results.reading import StoredResult
from agentreach.results.references import Reference
from agentreach.results.statistics import Statistics
from agentreach.toolkit.table import Table

MEMORY_BYTES = 1024**3

_decode_line = msgspec.json.Decoder(list[str | None] | Header | Failure).decode


def run_query(
    engines: Engines, sql: str, found: Mapping[str, StoredResult | str], zone: str, stopped: threading.Event
) -> Table:
    """`found` has, for each handle in the query, its result or why there is none. This blocks."""
    sources, tables, not_tables = _sources(sql, found)
    aliases = query_names.aliases_for(source.types for source in sources)
    sql = query_names.with_aliases(query_names.with_tables(sql, tables), aliases)
    job = Job(sql, sources, aliases, MEMORY_BYTES, zone)
    lines = _lines(
        engines.running(job, stopped), lambda failure: query_errors.explained(failure, aliases, not_tables)
    )
    header: Header = next(lines)
    names = Table.distinct(query_names.without_aliases(name, aliases) for name, _ in header.columns)
    types = dict(zip(names, (kind for _, kind in header.columns), strict=True))
    return Table(_rows(lines, types), names, types)


def _sources(
    sql: str, found: Mapping[str, StoredResult | str]
) -> tuple[list[Source], dict[Reference, Reference], dict[str, str]]:
    sources: dict[Reference, Source] = {}
    tables: dict[Reference, Reference] = {}
    not_tables: dict[str, str] = {}
    values: dict[str, Any] = {}
    for mention in query_names.mentions(sql):
        table, result = Reference(mention.handle), found[mention.handle]
        try:
            if isinstance(result, str):
                raise ToolError(result)
            if result.stored.kind == "table":
                sources[table] = sources.get(table) or _stored(table, result)
                continue
            if mention.handle not in values:
                values[mention.handle] = result.value()
            table, rows = query_names.rows_at(mention, values[mention.handle])
            sources[table], tables[mention] = sources.get(table) or _listed(table, rows), table
        except ToolError as error:
            for named in (mention, table):
                not_tables[query_names.table_name(named).lower()] = str(error)
    return list(sources.values()), tables, not_tables


def _stored(table: Reference, result: StoredResult) -> Source:
    name, types = query_names.table_name(table), result.stored.columns
    if result.path is None:
        return Source(name, types, lines=b"".join(result.chunks()).decode())
    return Source(name, types, str(result.path), draft=f"{result.path}.{secrets.token_hex(4)}.partial")


def _listed(table: Reference, rows: list[dict[str, Any]]) -> Source:
    statistics = Statistics()
    statistics.add(rows, measure=False)
    types = {name: column.type for name, column in statistics.columns.items()}
    return Source(query_names.table_name(table), types, lines=codec.encode_lines(rows).decode())


def _lines(
    running: AbstractContextManager[Engine], explain: Callable[[Failure], ToolError]
) -> Generator[Any, None, None]:
    with running as engine:
        while (line := engine.next_line()).endswith(b"\n"):
            if isinstance(decoded := _decode_line(line), Failure):
                raise explain(decoded)
            yield decoded
        if len(line) == MOST_ROW_BYTES:
            raise query_errors.too_wide()
        if not engine.is_ready and (status := engine.process.wait()):  # the rows so far are not all of them
            message = f"The query was stopped (status {status}), perhaps for lack of memory. Ask for less."
            raise ToolError(message, code="query_failed")


def _rows(lines: Iterator[list[str | None]], types: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    readers = [(name, _READERS.get(kind, str)) for name, kind in types.items()]
    for line in lines:
        yield {
            name: None if text is None else read(text)
            for (name, read), text in zip(readers, line, strict=True)
        }


def _moment(parse: Callable[[str], Any]) -> Callable[[str], Any]:
    def read(text: str) -> Any:
        try:
            return parse(text)
        except ValueError:  # "infinity", or a year that Python lacks
            return text

    return read


def _nested_number(text: str) -> float | Decimal:
    return number if Decimal(repr(number := float(text))) == Decimal(text) else Decimal(text)


_READERS: dict[str, Callable[[str], Any]] = {
    "integer": int,
    "number": float,
    "decimal": Decimal,
    "boolean": "true".__eq__,
    "date": _moment(date.fromisoformat),
    "time": _moment(time.fromisoformat),
    "datetime": _moment(datetime.fromisoformat),
    "json": json.JSONDecoder(parse_float=_nested_number).decode,
}
