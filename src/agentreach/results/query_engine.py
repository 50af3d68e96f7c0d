"""The process that runs queries, one at a time.

It is a process because DuckDB's own limits on memory and time do not hold inside a function such as
`repeat` or `range`. The tables are attached first; then files, extensions and settings are locked away,
and only then is the model's SQL looked at.
"""

import os
import sys
import threading
from contextlib import closing
from pathlib import Path
from queue import SimpleQueue

import duckdb
import msgspec

from agentreach.results import query_columns
from agentreach.results.query_job import (
    MAX_ROW_BYTES,
    READY,
    Header,
    QueryFailure,
    QueryInput,
    QueryJob,
    quoted,
)
from agentreach.results.query_ordering import misordering

Connection = duckdb.DuckDBPyConnection

_MAX_THREADS = 4
_BATCH_ROWS = 2048
_MAX_IDLE_BYTES = 200 * 1024**2
_TABLE_TYPES = {
    **dict.fromkeys(("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT", "BIGNUM"), "integer"),
    **dict.fromkeys(("UTINYINT", "USMALLINT", "UINTEGER", "UBIGINT", "UHUGEINT"), "integer"),
    **dict.fromkeys(("FLOAT", "DOUBLE"), "number"),
    **dict.fromkeys(("TIMESTAMP", "TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP WITH TIME ZONE"), "datetime"),
    **dict.fromkeys(("TIME", "TIME WITH TIME ZONE"), "time"),
    **dict.fromkeys(("JSON", "STRUCT", "TUPLE", "MAP", "VARIANT"), "json"),
    "DECIMAL": "decimal",
    "BOOLEAN": "boolean",
    "DATE": "date",
    '"NULL"': "null",
}


def main() -> None:
    jobs: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_read_jobs, args=[jobs], daemon=True).start()
    while _run(msgspec.json.decode(jobs.get(), type=QueryJob)) and _is_small():
        sys.stdout.buffer.write(READY)
        sys.stdout.buffer.flush()
    sys.stdout.buffer.flush()
    os._exit(0)


def _read_jobs(jobs: SimpleQueue[bytes]) -> None:
    for line in sys.stdin.buffer:
        jobs.put(line)
    os._exit(1)  # the parent has gone


class _OutOfDigitsError(Exception):
    """Exact arithmetic needs more digits than a DECIMAL has."""


def _run(job: QueryJob, *, is_exact: bool = True) -> bool:
    _limit_memory(2 * job.memory_bytes)  # the second half is for what DuckDB does not count
    tables: dict[str, dict[str, str]] = {}
    try:
        with _connect(":memory:", job) as db:  # a database of its own, so nothing is left of the last job
            offsets: set[str] = set()
            for number, source in enumerate(job.sources):
                tables[source.name] = _add(db, f"source{number}", source, job, offsets, is_exact)
            _lock(db, offsets, job.zone)
            _answer(db, job, tables)
    except _OutOfDigitsError:
        return _run(job, is_exact=False)
    except (duckdb.Error, MemoryError, OSError) as error:
        _send(QueryFailure(type(error).__name__, str(error), tables))
        return False
    return True


def _is_small() -> bool:
    """One that has grown would keep its memory while it idles."""
    if sys.platform != "linux":
        return False
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") < _MAX_IDLE_BYTES


def _limit_memory(size_bytes: int) -> None:
    if sys.platform == "linux":
        import resource

        allowed, _ = resource.getrlimit(resource.RLIMIT_DATA)
        if allowed == resource.RLIM_INFINITY or allowed > size_bytes:
            resource.setrlimit(resource.RLIMIT_DATA, (size_bytes, size_bytes))


def _connect(path: str, job: QueryJob) -> Connection:
    return duckdb.connect(
        path,
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "allow_community_extensions": False,
            "allow_persistent_secrets": False,
            "python_enable_replacements": False,
            "temp_directory": "",
            "memory_limit": f"{job.memory_bytes}B",
            "threads": min(os.cpu_count() or 1, _MAX_THREADS),
        },
    )


def _add(
    db: Connection, place: str, source: QueryInput, job: QueryJob, offsets: set[str], is_exact: bool
) -> dict[str, str]:
    """Makes a view with the source's name, and gives its columns with their types."""
    if source.path:
        _attach_cache(db, place, source, job)
    else:
        db.execute(f"ATTACH ':memory:' AS {place}")
        _load(db, f"{place}.", source)
    offsets.update(offset for (offset,) in db.execute(f"FROM {place}.offsets").fetchall())
    stored = [] if is_exact else db.execute(f"DESCRIBE {place}.data").fetchall()
    doubles = {name: f"{name}::DOUBLE" for name, kind, *_ in stored if query_columns.is_long_decimal(kind)}
    columns = []
    for number, (name, declared) in enumerate(source.types.items(), 1):
        # An untyped NULL suits any function, so a sum over an empty table is no error.
        value = "NULL" if declared == "null" else doubles.get(f"c{number}", f"c{number}")
        columns.append(f"{value} AS {quoted(job.aliases.get(name, name))}")
    db.execute(
        f"CREATE VIEW {quoted(source.name)} AS SELECT {', '.join(columns) or 'NULL'} FROM {place}.data"
    )
    described = db.execute(f"DESCRIBE {quoted(source.name)}").fetchall()
    return {name: row[1].strip('"') for name, row in zip(source.types, described, strict=False)}


def _attach_cache(db: Connection, place: str, source: QueryInput, job: QueryJob) -> None:
    cache = f"{source.path}.duckdb"
    attach = f"ATTACH {_literal(cache)} AS {place} (TYPE duckdb, READ_ONLY)"
    try:
        db.execute(attach)
    except duckdb.Error:  # there is none yet, or none that this version reads
        with closing(_connect(source.draft, job)) as building:
            _load(building, "", source)
            building.execute("CHECKPOINT")  # which syncs it
        Path(source.draft).replace(cache)
        db.execute(attach)


def _load(db: Connection, place: str, source: QueryInput) -> None:
    """Makes the table `data`, with columns c1, c2 and so on, and the table `offsets`."""
    if source.path:
        options = (
            f"compression = 'uncompressed', hive_partitioning = false, maximum_object_size = {MAX_ROW_BYTES}"
        )
        rows = f"read_ndjson_objects($1, {options})"
        given = _unglobbed(source.path)
    else:
        rows = "(FROM unnest(string_split($1, chr(10))) AS lines(json) WHERE json <> '')"
        given = source.lines
    types = source.types or {"": "null"}
    pointers = ["/" + name.replace("~", "~0").replace("/", "~1") for name in types]
    texts = f"(SELECT json_extract_string(json, $2) AS cells FROM {rows})"
    measured = dict(db.execute(query_columns.measuring(texts, types.values()), [given, pointers]).fetchall())
    casts = [
        f"cells[{number}]::{query_columns.sql_type(declared, measured.get(number, {}))} AS c{number}"
        for number, declared in enumerate(types.values(), 1)
    ]
    db.execute(f"CREATE TABLE {place}data AS SELECT {', '.join(casts)} FROM {texts}", [given, pointers])
    offsets = list(filter(None, map(query_columns.offset_of, measured.values())))
    db.execute(f"CREATE TABLE {place}offsets AS FROM unnest($1::VARCHAR[])", [offsets])


def _lock(db: Connection, offsets: set[str], task_zone: str) -> None:
    # Days begin where the data's own times say, or else where they do for the person who asks.
    zone = f"GMT{min(offsets)}" if len(offsets) == 1 else task_zone
    db.execute(f"SET TimeZone = {_literal(zone)}")
    # x / 0 is NULL, as JSON has no infinity.
    db.execute("SET ieee_floating_point_ops = false; SET error_on_division_by_zero = false")
    db.execute("SET enable_external_access = false")
    db.execute("SET disabled_filesystems = 'LocalFileSystem'")  # or the attached files would stay readable
    db.execute("SET lock_configuration = true")
    db.execute("BEGIN TRANSACTION READ ONLY")


def _answer(db: Connection, job: QueryJob, tables: dict[str, dict[str, str]]) -> None:
    sql = job.sql
    if [statement.type for statement in db.extract_statements(sql)] != [duckdb.StatementType.SELECT]:
        _send(QueryFailure("NotOneSelect", "Send exactly one SELECT statement."))
        return
    if any(query_columns.is_long_decimal(kind) for own in tables.values() for kind in own.values()):
        try:  # in full, since a row that has been sent cannot be taken back
            db.execute("SELECT max(hash(COLUMNS(*))) FROM query($1)", [sql]).fetchall()
        except (duckdb.OutOfRangeException, duckdb.ConversionException):
            raise _OutOfDigitsError from None
    relation = db.sql(sql)
    in_sql = {
        table: {job.aliases.get(it, it): kind for it, kind in own.items()} for table, own in tables.items()
    }
    if problem := misordering(db, sql, in_sql):
        _send(QueryFailure("RankedByLetters", problem, tables))
        return
    types = [_table_type(str(kind)) for kind in relation.types]
    # As text, since DuckDB's Python values lose nanoseconds, months and some time zones.
    texts = [
        f"to_json(#{n})::VARCHAR" if kind == "json" else f"#{n}::VARCHAR" for n, kind in enumerate(types, 1)
    ]
    header = Header(list(zip(relation.columns, types, strict=True)))
    rows = db.execute(f"SELECT to_json([{', '.join(texts)}]) FROM query($1)", [sql])
    batch = rows.fetchmany(_BATCH_ROWS)
    _send(header)
    while batch:
        sys.stdout.buffer.write("".join(f"{row}\n" for (row,) in batch).encode())
        batch = rows.fetchmany(_BATCH_ROWS)


def _table_type(sql_type: str) -> str:
    return "json" if sql_type.endswith("]") else _TABLE_TYPES.get(sql_type.partition("(")[0], "text")


def _send(message: Header | QueryFailure) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(message) + b"\n")
    sys.stdout.buffer.flush()


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _unglobbed(path: str) -> str:
    return "".join(f"[{character}]" if character in "*?[" else character for character in path)


if __name__ == "__main__":
    main()
