"""Rows by key on MySQL and MariaDB, many to a statement."""

import re
import struct
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any

import pymysql
from pymysql.cursors import SSCursor

from agentreach import ToolError
from agentreach.connectors.sql.confinement import parts_of
from agentreach.connectors.sql.database import BadQuery, lost_at_commit, no_such_table
from agentreach.connectors.sql.layout import Column, Layout, Link, kind_of, sizes_of
from agentreach.connectors.sql.session import BadRow, Columns, Row, Session, batches

_LISTED_ROWS = 10_000
_CASES = 200  # the server tries a CASE's branches one by one

_HERE = "{0}_schema = COALESCE(NULLIF(%s, ''), DATABASE()) AND {0}_{1} = %s"
_OF_TABLE = _HERE.format("table", "name")
_TABLE = f"""
SELECT table_schema, table_name, table_type = 'BASE TABLE', IF(transactions != 'YES', engine, NULL)
FROM information_schema.tables LEFT JOIN information_schema.engines USING (engine) WHERE {_OF_TABLE}"""
_COLUMNS = f"""
SELECT column_name, column_type, is_nullable = 'NO', column_default IS NOT NULL, LOWER(extra),
  COALESCE(generation_expression, '') != '', privileges LIKE '%%select%%'
FROM information_schema.columns WHERE {_OF_TABLE} ORDER BY ordinal_position"""
_KEYS = f"""
SELECT index_name, column_name, non_unique FROM information_schema.statistics
WHERE {_OF_TABLE} ORDER BY index_name != 'PRIMARY', index_name, seq_in_index"""
# An account that can only read is not shown a foreign key's rules, so it must assume that they cascade.
_LINKS = f"""
SELECT k.table_schema, k.table_name, k.constraint_name, column_name, referenced_column_name,
  delete_rule, update_rule
FROM information_schema.key_column_usage k LEFT JOIN information_schema.referential_constraints r
  ON r.constraint_schema = k.table_schema AND r.constraint_name = k.constraint_name
  AND r.table_name = k.table_name
WHERE {_HERE.format("k.referenced_table", "name")} ORDER BY 1, 2, 3, ordinal_position"""
_TRIGGERS = f"""
SELECT LOWER(event_manipulation) FROM information_schema.triggers
WHERE {_HERE.format("event_object", "table")}"""
# Otherwise the server would cut a value to fit, and would take an id of 0 as a request for a new one.
_EXACT = (
    "SET SESSION sql_mode = CONCAT_WS(',', NULLIF(@@sql_mode, ''), 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO')"
)
_GRANT = re.compile(r"GRANT (.+?) ON (.+?) TO ")
_ALL = "ALL PRIVILEGES"
_STAYS = ("NO ACTION", "RESTRICT")
_SHAPES = ("geom", "point", "linestring", "polygon", "multi")


class MySQLSession(Session):
    locking = " FOR UPDATE"
    returns_rows = False
    faults = (pymysql.Error,)

    def __init__(
        self, cursor: SSCursor, explain: Callable[[Any], Exception], screen: Callable[[str], None]
    ) -> None:
        super().__init__(explain, screen)
        self._cursor = cursor

    def rows(self, sql: str, parameters: Sequence[str] | None = None) -> list[Row]:
        self._cursor.execute(sql, parameters)
        return list(self._cursor.fetchall())

    def layout(self, table: Sequence[str]) -> Layout:
        if not (found := self.rows(_TABLE, ["", *table][-2:])):
            raise no_such_table(table[-1])
        *table, is_plain, engine = found[0]
        if engine:
            raise ToolError(
                f"A {engine} table cannot roll back, so it is left alone. Convert it to InnoDB.",
                code="no_transactions",
            )
        columns = {it[0]: _column(*it) for it in self.rows(_COLUMNS, table)}
        indexed = self.rows(_KEYS, table)
        indexes = groupby((it for it in indexed if not it[2]), lambda it: it[0])
        unique = [[it[1] for it in parts] for _, parts in indexes]
        keys = [key for key in unique if all(it in columns and columns[it].is_required for it in key)]
        triggers = {action for (action,) in self.rows(_TRIGGERS, table)}
        on_database, on_table = self._rights(table)
        return Layout(
            table,
            columns,
            keys,
            list(self._links(table)),
            triggers,
            bool(is_plain),
            shows_triggers=bool({_ALL, "TRIGGER"} & (on_database | on_table)) or self._shows_every_trigger(),
            unseen_targets=() if {_ALL, "SELECT"} & on_database else {it[1] for it in indexed},
        )

    def _rights(self, table: Sequence[str]) -> tuple[set[str], set[str]]:
        """On its whole database, and on the table alone. The catalogue omits what an account may not use."""
        on_database: set[str] = set()
        on_table: set[str] = set()
        for (grant,) in self.rows("SHOW GRANTS"):
            if found := _GRANT.match(grant):
                place = parts_of(found[2].replace("\\", ""))
                if place in (["*", "*"], [table[0], "*"]):
                    on_database.update(found[1].split(", "))
                elif place == list(table):
                    on_table.update(found[1].split(", "))
        return on_database, on_table

    def _shows_every_trigger(self) -> bool:
        version = re.match(r"(\d+)\.(\d+).*MariaDB", self.rows("SELECT VERSION()")[0][0])
        return version is not None and (int(version[1]), int(version[2])) >= (10, 11)

    def _links(self, table: Sequence[str]) -> Iterator[Link]:
        for (*other, _), group in groupby(self.rows(_LINKS, table), lambda it: it[:3]):
            *_, own, targets, on_delete, on_update = zip(*group, strict=True)
            yield Link(other, own, targets, on_delete[0] not in _STAYS, on_update[0] not in _STAYS)

    def run(self, sql: str) -> int:
        return self._cursor.execute(sql)

    def tells_new_keys(self, key: Columns) -> bool:
        return len(key) == 1 and key[0].is_serial

    def run_insert(self, sql: str, layout: Layout, key: Columns) -> tuple[int, list[Row]]:
        """Of the rows with later ids, the transaction's snapshot holds only its own."""
        count = self.run(sql)
        [(first,)] = self.rows("SELECT LAST_INSERT_ID()")
        if not (first and self.tells_new_keys(key)):
            return count, []
        serial = self.names(key)
        return count, self.rows(f"SELECT {serial} FROM {self.name(*layout.table)} WHERE {serial} >= {first}")

    def reading(self, column: Column) -> str:
        name = self.name(column.name)
        if column.kind == "float":  # a FLOAT would be sent with six digits
            return f"{name} + 0e0"
        if column.kind == "decimal":  # without the zeros of ZEROFILL
            return f"CAST({name} + 0 AS CHAR)"
        return name if column.kind in ("integer", "text", "binary") else f"CAST({name} AS CHAR)"

    def as_stored(self, column: Column, values: Sequence[Any]) -> list[Any]:
        stored = []
        for place, value in enumerate(values):
            try:
                stored.append(None if value is None else _as_stored(value, column))
            except OverflowError as error:
                raise BadRow(place, BadQuery(str(error))) from None
        return stored

    def find(
        self, table: Sequence[str], columns: Columns, key: Columns, keys: Sequence[Row], lock: bool = False
    ) -> list[Row]:
        start = f"SELECT {self.readings(columns)} FROM {self.name(*table)} WHERE ({self.names(key)}) IN"
        end = self.locking if lock else ""
        return [row for listed in self._lists(keys) for row in self.rows(f"{start} ({listed}){end}")]

    def insert(self, layout: Layout, columns: Columns, rows: Sequence[Row], key: Columns = ()) -> list[Row]:
        self.run(_EXACT)
        [(step,)] = self.rows("SELECT @@auto_increment_increment")
        numbered: list[Row] = []
        for listed in self._lists(rows):
            count = self.run(
                f"INSERT INTO {self.name(*layout.table)} ({self.names(columns)}) VALUES {listed}"
            )
            first = self._cursor.lastrowid  # the ids of one plain INSERT follow each other
            numbered += [(first + n * step,) for n in range(count)]
        if not set(key) <= set(columns):
            return numbered
        places = [columns.index(it) for it in key]
        return [tuple(row[n] for n in places) for row in rows] if key else []

    def update(self, layout: Layout, key: Columns, columns: Columns, rows: Sequence[Row]) -> int:
        self.run(_EXACT)
        names = self.names(key)
        count = 0
        literals = ([self._tuple(row[: len(key)]), *map(self._literal, row[len(key) :])] for row in rows)
        for batch in batches(literals, _CASES, lambda row: sum(map(len, row))):
            assigned = ", ".join(
                f"{self.name(column.name)} = CASE "
                + " ".join(f"WHEN ({names}) = {row[0]} THEN {row[n]}" for row in batch)
                + " END"
                for n, column in enumerate(columns, 1)
            )
            listed = ",".join(row[0] for row in batch)
            count += self.run(
                f"UPDATE {self.name(*layout.table)} SET {assigned} WHERE ({names}) IN ({listed})"
            )
        return count

    def delete(self, layout: Layout, key: Columns, keys: Sequence[Row]) -> int:
        start = f"DELETE FROM {self.name(*layout.table)} WHERE ({self.names(key)}) IN"
        return sum(self.run(f"{start} ({listed})") for listed in self._lists(keys, _CASES))

    def _lists(self, rows: Sequence[Row], count: int = _LISTED_ROWS) -> Iterator[str]:
        return map(",".join, batches(map(self._tuple, rows), count, len))

    def _tuple(self, row: Row) -> str:
        return f"({','.join(map(self._literal, row))})"

    def _literal(self, value: Any) -> str:
        if type(value) is int:
            return str(value)
        return f"X'{value.hex()}'" if isinstance(value, bytes) else self._cursor.mogrify("%s", (value,))

    def commit(self) -> None:
        try:
            self.run("COMMIT")
        except pymysql.Error:
            raise lost_at_commit() from None


def _column(
    name: str,
    declared: str,
    is_required: int,
    has_default: int,
    extra: str,
    is_computed: int,
    is_readable: int,
) -> Column:
    kind = kind_of(declared)
    if declared.startswith(("bit(", "year")):
        kind = "integer"
    elif declared.startswith(_SHAPES):
        kind = "binary"
    return Column(
        name,
        declared,
        kind,
        sizes_of(declared) if kind != "other" else (),
        is_required=bool(is_required),
        has_default=bool(has_default) or declared.startswith("enum"),
        is_serial="auto_increment" in extra,
        is_computed=bool(is_computed),
        is_stamped="on update" in extra,
        is_readable=bool(is_readable),
    )


def _as_stored(value: Any, column: Column) -> Any:
    if column.kind == "datetime":
        digits = column.sizes[0] if column.sizes else 0
        return value[: 20 + digits].rstrip(".")
    if column.declared.startswith("float"):
        return struct.unpack("f", struct.pack("f", value))[0]
    return str(value) if column.kind == "other" else value  # a number would be taken as a place in an ENUM
