"""A transaction that makes few round trips.

Writes are held back until a read needs them, or until the commit, and then go as one message. For that,
psycopg quotes the values into the statements.
"""

import re
import secrets
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

import psycopg
from psycopg.adapt import Transformer
from sqlalchemy import Table, Text, any_, bindparam, func, select, union
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.dialects.postgresql.base import PGDialect
from sqlalchemy.sql.visitors import iterate

from agentreach.core.codec import valid_text
from agentreach.store import journal
from agentreach.store.database import Query, Row, Transaction
from agentreach.store.postgres import jobs
from agentreach.store.postgres.server import Connection
from agentreach.store.schema import tasks

DIALECT = PGDialect(paramstyle="pyformat")  # type: ignore[no-untyped-call]

_PLACEHOLDER = re.compile(r"%\((\w+)\)s")
_MAX_UNSENT_BYTES = 4 * 1024**2
_MAX_ANSWERS = 100

_of_ids = tasks.c.id == any_(bindparam("ids"))
_names = union(
    select(func.coalesce(tasks.c.session, tasks.c.id).label("name")).where(_of_ids),
    select(func.unnest(bindparam("names").cast(ARRAY(Text)))),
).subquery()
_in_order = select(_names.c.name).order_by(_names.c.name).subquery()  # or two batches could deadlock
_LOCK_ALL = Query(select(func.pg_advisory_xact_lock(func.hashtextextended(_in_order.c.name, 0))))
_LOCK = Query(select(func.pg_advisory_xact_lock(func.hashtextextended(bindparam("name"), 0))))
_HEADS = Query(journal.HEADS.where(_of_ids))


class PostgresTransaction(Transaction):
    def __init__(self, connection: Connection, begin: bytes = b"", may_write: bool = False) -> None:
        super().__init__()
        self._connection = connection
        self._may_write = may_write
        self._cursor = connection.cursor(row_factory=_row_type)
        self._literal = Transformer(connection).as_literal
        self._first = [begin] if begin else []  # goes before whatever is sent next
        self._writes: list[bytearray] = []
        self._last_writes: dict[str, tuple[Query, bytearray]] = {}  # among those, by table
        self._unsent_bytes = 0
        self._answers: dict[bytes, list[Row]] = {}  # the jobs of a batch ask much the same
        self._locks: set[str] = set()
        self._wakes: list[jobs.Wake] = []

    def lock_ahead(self, task_ids: Collection[str], names: Collection[str]) -> None:
        """Take all the locks of a batch, and fetch its tasks' rows, in one round trip."""
        self.send_first(_LOCK_ALL, ids=list(task_ids), names=list(names))
        self.heads = {row["id"]: row for row in self.all(_HEADS, ids=list(task_ids))}
        self._locks = {*names, *map(journal.lock_of, self.heads.values())}

    @property
    def lane(self) -> int:
        return self._connection.info.backend_pid

    def lock(self, name: str) -> bool:
        if name in self._locks or not self._may_write:
            return False
        self._locks.add(name)
        self._answers.clear()
        self.send_first(_LOCK, name=name)
        return True

    def wake(self, task_id: str, app: str, queue: str, *, is_new: bool, after_seconds: float = 0) -> None:
        self._wakes.append(jobs.Wake(task_id, app, queue, is_new, after_seconds))

    def send_first(self, query: Query, **values: Any) -> None:
        self._first.append(self._sql(query, values))

    def run(self, query: Query, **values: Any) -> None:
        self.run_many(query, [values])

    def run_many(self, query: Query, rows: Iterable[Mapping[str, Any]]) -> None:
        self.has_written = True
        tables = _tables(query)
        for row in rows:
            sql = self._sql(query, row)
            (last_query, last) = self._last_writes.get(tables[0], (None, None))
            if last and last_query is query and len(tables) == 1 and sql.startswith(b"INSERT"):
                last += b"," + sql.partition(b" VALUES ")[2]  # one statement is planned only once
            else:
                self._writes.append(last := bytearray(sql))
                self._last_writes |= dict.fromkeys(tables, (query, last))
            self._unsent_bytes += len(sql)
            if self._unsent_bytes > _MAX_UNSENT_BYTES:
                self._send(b"SELECT", with_writes=True)

    def all(self, query: Query, **values: Any) -> list[Row]:
        sql = self._sql(query, values)
        is_affected = not self._last_writes.keys().isdisjoint(_tables(query))
        if is_affected or sql not in self._answers:
            rows = self._send(sql, with_writes=is_affected)
            if len(rows) > 1 or len(self._answers) > _MAX_ANSWERS or not _tables(query):
                return rows
            self._answers[sql] = rows
        return self._answers[sql]

    def each(self, query: Query, **values: Any) -> Iterator[Row]:
        self._send(b"SELECT", with_writes=True)
        with self._connection.cursor(secrets.token_hex(8), row_factory=_row_type) as cursor:
            cursor.itersize = 1000
            yield from cursor.execute(self._sql(query, values))

    def commit(self) -> None:
        if self._wakes:
            if self._first:
                self._send(b"SELECT", with_writes=False)
            jobs.enqueue(self._connection, self._wakes)
        self._send(b"COMMIT", with_writes=True)

    def _send(self, sql: bytes, with_writes: bool) -> list[Row]:
        message = b";".join([*self._first, *(self._writes if with_writes else ()), sql])
        self._first = []
        if with_writes:
            self._writes = []
            self._last_writes = {}
            self._answers = {}
            self._unsent_bytes = 0
        cursor = self._cursor.execute(message, prepare=False).set_result(-1)
        return [] if cursor.rownumber is None else cursor.fetchall()

    def _sql(self, query: Query, values: Mapping[str, Any]) -> bytes:
        template, names, constants = _template(query)
        given = [values[name] if name in values else constants[name] for name in names]
        try:
            return template % tuple(map(self._literal, given))
        except (psycopg.DataError, UnicodeEncodeError):
            return template % tuple(self._literal(_storable(value)) for value in given)


def _storable(value: Any) -> Any:
    """PostgreSQL's text cannot hold a NUL. Only indexes are touched: JSON, and so the journal, escapes it."""
    if isinstance(value, list):
        return [_storable(item) for item in value]
    return valid_text(value).replace("\0", "\N{SYMBOL FOR NULL}") if isinstance(value, str) else value


@lru_cache(maxsize=512)
def _template(query: Query) -> tuple[bytes, list[str], dict[str, Any]]:
    sql, constants = query.compiled(DIALECT)
    return _PLACEHOLDER.sub("%s", sql).encode(), _PLACEHOLDER.findall(sql), constants


@lru_cache(maxsize=512)
def _tables(query: Query) -> list[str]:
    found = (getattr(element, "table", element) for element in iterate(query.statement))
    return list({table.name for table in found if isinstance(table, Table)})


def _row_type(cursor: psycopg.Cursor[Any]) -> Any:
    result = cursor.pgresult
    return _tuple_with(tuple(map(result.fname, range(result.nfields))) if result else ())


@lru_cache(maxsize=512)
def _tuple_with(names: tuple[bytes, ...]) -> Any:
    places = {name.decode(): place for place, name in enumerate(names)}

    class NamedRow(tuple[Any, ...]):
        __slots__ = ()

        def __getitem__(self, key: Any) -> Any:
            return tuple.__getitem__(self, places[key] if isinstance(key, str) else key)

        def keys(self) -> list[str]:
            return list(places)

    return NamedRow
