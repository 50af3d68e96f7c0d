"""Rows by key on PostgreSQL. Each column travels as one array of text, which the server casts.

The transaction is REPEATABLE READ, so a row that someone else changes after it was read fails the write.
Locking the rows would need the right to update them, which an account that only deletes lacks.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

import psycopg

from agentreach.connectors.sql.database import lost_at_commit, no_such_table
from agentreach.connectors.sql.layout import Column, Layout, Link, kind_of, sizes_of
from agentreach.connectors.sql.postgres_confinement import Connection
from agentreach.connectors.sql.session import Columns, Row, Session

_TABLE = """
SELECT c.oid, nspname, relname, relkind = 'p' OR relkind = 'r' AND NOT relhassubclass AND NOT relhasrules
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = to_regclass($1)"""
_COLUMNS = """
SELECT attname, format_type(atttypid, atttypmod), attnotnull,
  atthasdef OR attidentity != '' OR (SELECT typdefault IS NOT NULL FROM pg_type WHERE oid = atttypid),
  attidentity != '' OR coalesce(pg_get_expr(adbin, adrelid) LIKE 'nextval(%', false), attgenerated != '',
  has_column_privilege(attrelid, attnum, 'SELECT')
FROM pg_attribute LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
WHERE attrelid = $1::oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""
_KEYS = """
SELECT array_agg(attname::text ORDER BY place)
FROM pg_index, unnest(indkey) WITH ORDINALITY AS k(number, place), pg_attribute
WHERE indrelid = $1::oid AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
  AND place <= indnkeyatts AND attrelid = indrelid AND attnum = number
GROUP BY indexrelid, indisprimary HAVING bool_and(attnotnull) ORDER BY NOT indisprimary, indexrelid"""
_NAMES = """ARRAY(SELECT attname::text FROM unnest({0}key) WITH ORDINALITY AS k(number, place)
  JOIN pg_attribute ON attrelid = {0}relid AND attnum = number ORDER BY place)"""
_WITH_PARTITIONS = "(SELECT $1::oid UNION SELECT relid FROM pg_partition_tree($1::oid))"
_LINKS = f"""
SELECT ARRAY[nspname::text, relname::text], {_NAMES.format("con")}, {_NAMES.format("conf")},
  confdeltype NOT IN ('a', 'r'), confupdtype NOT IN ('a', 'r'),
  has_table_privilege(conrelid, 'SELECT') AND NOT row_security_active(conrelid)
FROM pg_constraint JOIN pg_class c ON c.oid = conrelid JOIN pg_namespace n ON n.oid = relnamespace
WHERE contype = 'f' AND confrelid IN {_WITH_PARTITIONS}"""
_TRIGGERS = f"""
SELECT action, CASE WHEN tgtype = 19 THEN prosrc ELSE '' END FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid,
  (VALUES ('insert', 4), ('delete', 8), ('update', 16)) AS a(action, bit)
WHERE tgrelid IN {_WITH_PARTITIONS} AND NOT tgisinternal AND tgenabled IN ('O', 'A') AND tgtype & bit > 0"""
# The whole body of the usual trigger for `updated_at`. Type 19 is BEFORE UPDATE, for each row.
_TOUCH = re.compile(
    r'\s*BEGIN\s+NEW\.(?:(\w+)|"([^"]+)")\s*:?=\s*(?:now\(\)|clock_timestamp\(\)|current_timestamp)\s*;'
    r"\s*RETURN\s+NEW\s*;\s*END\s*;?\s*",
    re.IGNORECASE,
)


class PostgresSession(Session):
    mark = '"'
    faults = (psycopg.Error,)

    def __init__(
        self, connection: Connection, explain: Callable[[Any], Exception], screen: Callable[[str], None]
    ) -> None:
        super().__init__(explain, screen)
        self._connection = connection

    def _run(self, sql: str, *parameters: Any) -> psycopg.RawCursor[Row]:
        """Binary results select the extended protocol, in which the server refuses a second statement."""
        return psycopg.RawCursor(self._connection).execute(sql.encode(), parameters or None, binary=True)

    def layout(self, table: Sequence[str]) -> Layout:
        if not (found := self._run(_TABLE, self.name(*table)).fetchone()):
            raise no_such_table(table[-1])
        oid, schema, name, is_plain = found
        columns = {it[0]: _column(*it) for it in self._run(_COLUMNS, oid)}
        keys = [key for (key,) in self._run(_KEYS, oid)]
        links = [Link(*it) for it in self._run(_LINKS, oid)]
        found_triggers = [(action, _TOUCH.fullmatch(body)) for action, body in self._run(_TRIGGERS, oid)]
        triggers = {action for action, touch in found_triggers if not touch}
        touched = {touch[2] or touch[1].lower() for _, touch in found_triggers if touch}
        return Layout([schema, name], columns, keys, links, triggers, is_plain, touched)

    def rows(self, sql: str) -> list[Row]:
        cursor = self._run(sql)
        return cursor.fetchall() if cursor.description else []

    def run(self, sql: str) -> int:
        return self._run(sql).rowcount

    def run_insert(self, sql: str, layout: Layout, key: Columns) -> tuple[int, list[Row]]:
        keys = self.rows(f"{sql}\nRETURNING {self.readings(key)}")
        return len(keys), keys

    def reading(self, column: Column) -> str:
        return _as_read(self.name(column.name), column)

    def as_stored(self, column: Column, values: Sequence[Any]) -> list[Any]:
        if column.kind in ("text", "binary", "boolean"):
            return list(values)
        sql = f"SELECT {_as_read(f'CAST(it AS {column.declared})', column)} FROM unnest($1::text[]) AS it"
        parts = self.in_order(lambda some: self._run(sql, _texts(some)).fetchall(), values)
        return [value for part in parts for (value,) in part]

    def find(
        self, table: Sequence[str], columns: Columns, key: Columns, keys: Sequence[Row], lock: bool = False
    ) -> list[Row]:
        start = f"SELECT {self.readings(columns)} FROM {self.name(*table)}"
        return self._with_rows(f"{start} WHERE ({self.names(key)}) IN ({_given(key)})", key, keys).fetchall()

    def insert(self, layout: Layout, columns: Columns, rows: Sequence[Row], key: Columns = ()) -> list[Row]:
        given = f"SELECT FROM generate_series(1, {len(rows)})"
        if columns:
            given = f"({self.names(columns)}) OVERRIDING SYSTEM VALUE {_given(columns)}"
        returning = f" RETURNING {self.readings(key)}" if key else ""
        cursor = self._with_rows(f"INSERT INTO {self.name(*layout.table)} {given}{returning}", columns, rows)
        return cursor.fetchall() if key else []

    def update(self, layout: Layout, key: Columns, columns: Columns, rows: Sequence[Row]) -> int:
        assigned = ", ".join(f"{self.name(it.name)} = given.c{n}" for n, it in enumerate(columns, len(key)))
        matching = " AND ".join(f"target.{self.name(it.name)} = given.c{n}" for n, it in enumerate(key))
        both = [*key, *columns]
        start = f"UPDATE {self.name(*layout.table)} AS target SET {assigned}"
        return self._with_rows(
            f"{start} FROM ({_given(both)}) AS given WHERE {matching}", both, rows
        ).rowcount

    def delete(self, layout: Layout, key: Columns, keys: Sequence[Row]) -> int:
        sql = f"DELETE FROM {self.name(*layout.table)} WHERE ({self.names(key)}) IN ({_given(key)})"
        return self._with_rows(sql, key, keys).rowcount

    def _with_rows(self, sql: str, columns: Columns, rows: Sequence[Row]) -> psycopg.RawCursor[Row]:
        return self._run(sql, *(_texts([row[n] for row in rows]) for n in range(len(columns))))

    def commit(self) -> None:
        try:
            self._connection.commit()
        except psycopg.Error as error:
            # A deferred constraint or a conflict is the server's word that it has rolled back.
            if (error.sqlstate or "")[:2] in ("23", "P0") or error.sqlstate in ("40001", "40P01"):
                raise
            raise lost_at_commit() from None


def _column(
    name: str,
    declared: str,
    is_required: bool,
    has_default: bool,
    is_serial: bool,
    is_computed: bool,
    is_readable: bool,
) -> Column:
    return Column(
        name,
        declared,
        kind_of(declared),
        sizes_of(declared),
        is_required=is_required,
        has_default=has_default,
        is_serial=is_serial,
        is_computed=is_computed,
        is_readable=is_readable,
    )


def _as_read(expression: str, column: Column) -> str:
    return expression if column.kind in ("integer", "boolean", "binary") else f"{expression}::text"


def _given(columns: Columns) -> str:
    """A query of the rows in the parameters."""
    values = ", ".join(f"CAST(c{n} AS {it.declared}) AS c{n}" for n, it in enumerate(columns))
    arrays = ", ".join(f"${n + 1}::text[]" for n in range(len(columns)))
    names = ", ".join(f"c{n}" for n in range(len(columns)))
    return f"SELECT {values} FROM unnest({arrays}) AS arrays({names})"


def _texts(values: Sequence[Any]) -> list[str | None]:
    return [it if it is None else f"\\x{it.hex()}" if isinstance(it, bytes) else str(it) for it in values]
