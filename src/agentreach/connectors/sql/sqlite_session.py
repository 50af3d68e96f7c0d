"""Rows by key on SQLite, where a statement for each row costs no round trip."""

import re
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from decimal import Decimal
from itertools import chain, groupby
from typing import Any

from agentreach.connectors.sql.database import BadQuery, lost_at_commit, no_such_table
from agentreach.connectors.sql.layout import ROWID, Column, Layout, Link, kind_of
from agentreach.connectors.sql.session import BadRow, Columns, Row, Session, batches
from agentreach.i18n import phrase

MAX_VARIABLES = 32_000

# Every kind of quoting and comment, so that a double quote inside one is passed over.
_QUOTED = re.compile(
    r"""'[^']*'?|`[^`]*`?|\[[^\]]*\]?|--[^\n]*|/\*.*?(?:\*/|\Z)|"((?:[^"]|"")*+)"|".*""", re.DOTALL
)
_TABLE = "SELECT name, sql FROM sqlite_master WHERE type IN ('table', 'view') AND name = ? COLLATE NOCASE"
_COLUMNS = 'SELECT name, type, "notnull", dflt_value, pk, hidden FROM pragma_table_xinfo(?) WHERE hidden != 1'
_TRIGGERS = "SELECT sql FROM sqlite_master WHERE type = 'trigger' AND tbl_name = ? COLLATE NOCASE"
_LINKS = """
SELECT m.name, k.id, k."from", k."to", k.on_delete, k.on_update
FROM sqlite_master m, pragma_foreign_key_list(m.name) k
WHERE m.type = 'table' AND k."table" = ? COLLATE NOCASE ORDER BY m.name, k.id, k.seq"""
_STAYS = ("NO ACTION", "RESTRICT")


class SQLiteSession(Session):
    faults = (sqlite3.Error,)

    def __init__(self, connection: sqlite3.Connection, explain: Callable[[Any], Exception]) -> None:
        super().__init__(explain)
        self._connection = connection

    def layout(self, table: Sequence[str]) -> Layout:
        run = self._connection.execute
        if not (found := run(_TABLE, table[-1:]).fetchone()):
            raise no_such_table(table[-1])
        name, definition = found
        words = _words(definition)
        described = run(_COLUMNS, [name]).fetchall()
        primary = [it[0] for it in sorted(described, key=lambda it: it[4]) if it[4]]
        has_rowid = "WITHOUT ROWID" not in words
        columns = {
            column: Column(
                column,
                declared,
                _kind(declared),
                is_required=bool(not_null or in_key),
                has_default=default is not None,
                is_serial=has_rowid and primary == [column] and declared.upper() == "INTEGER",
                is_computed=hidden > 1,
            )
            for column, declared, not_null, default, in_key, hidden in described
        }
        keys = [primary] if primary else []
        if has_rowid and not any(it.is_serial for it in columns.values()):
            keys.append([ROWID])
        events = (re.findall(r"\b(INSERT|UPDATE|DELETE)\b", _words(sql)) for (sql,) in run(_TRIGGERS, [name]))
        triggers = {it[0].lower() for it in events}
        is_plain = words.startswith("CREATE TABLE") and "ON CONFLICT REPLACE" not in words
        return Layout([name], columns, keys, list(self._links(name, primary, columns)), triggers, is_plain)

    def _links(self, table: str, primary: list[str], columns: dict[str, Column]) -> Iterator[Link]:
        spelling = {it.casefold(): it for it in columns}
        for (other, _), group in groupby(self._connection.execute(_LINKS, [table]), lambda it: it[:2]):
            _, _, own, targets, on_delete, on_update = zip(*group, strict=True)
            named = [spelling.get(it.casefold(), ROWID) for it in targets] if targets[0] else primary
            yield Link([other], own, named, on_delete[0] not in _STAYS, on_update[0] not in _STAYS)

    def rows(self, sql: str) -> list[Row]:
        return self._connection.execute(strict_names(sql)).fetchall()

    def run(self, sql: str) -> int:
        self.rows(sql)
        return int(self.rows("SELECT changes()")[0][0])

    def run_insert(self, sql: str, layout: Layout, key: Columns) -> tuple[int, list[Row]]:
        keys = self.rows(f"{sql}\nRETURNING {self.names(key)}")
        return len(keys), keys

    def as_stored(self, column: Column, values: Sequence[Any]) -> list[Any]:
        """A table in memory applies the column's affinity."""
        if column.kind in ("text", "binary"):
            return list(values)
        for place, value in enumerate(values):
            if isinstance(value, int) and not -(2**63) <= value < 2**63:
                raise BadRow(place, BadQuery(phrase("sql.number_too_large")))
        sent = map(_number, values) if column.kind == "decimal" else values
        with closing(sqlite3.connect(":memory:")) as scratch:
            declared = self.name(column.declared) if column.declared else ""
            scratch.execute(f"CREATE TABLE t (value {declared})")
            scratch.executemany("INSERT INTO t VALUES (?)", zip(sent))
            stored = [value for (value,) in scratch.execute("SELECT value FROM t ORDER BY rowid")]
        for place, (given, kept) in enumerate(zip(values, stored, strict=True)):
            if isinstance(given, str) and isinstance(kept, float) and Decimal(given) != Decimal(repr(kept)):
                raise BadRow(place, BadQuery(phrase("sql.loses_digits")))
        return stored

    def find(
        self, table: Sequence[str], columns: Columns, key: Columns, keys: Sequence[Row], lock: bool = False
    ) -> list[Row]:
        start = f"SELECT {self.names(columns)} FROM {self.name(*table)} WHERE ({self.names(key)})"
        found = []
        for batch in batches(keys, MAX_VARIABLES // len(key)):
            listed = ",".join([f"({_marks(key)})"] * len(batch))
            sql = f"{start} IN (SELECT * FROM (VALUES {listed}))"
            found += self._connection.execute(sql, list(chain.from_iterable(batch))).fetchall()
        return found

    def insert(self, layout: Layout, columns: Columns, rows: Sequence[Row], key: Columns = ()) -> list[Row]:
        given = f"({self.names(columns)}) VALUES ({_marks(columns)})" if columns else "DEFAULT VALUES"
        sql = f"INSERT OR ABORT INTO {self.name(*layout.table)} {given}"
        if not key:
            self._connection.executemany(sql, rows)
            return []
        sql += f" RETURNING {self.names(key)}"
        return [it for row in rows for it in self._connection.execute(sql, row)]

    def update(self, layout: Layout, key: Columns, columns: Columns, rows: Sequence[Row]) -> int:
        assigned = ", ".join(f"{self.name(it.name)} = ?{n}" for n, it in enumerate(columns, len(key) + 1))
        sql = f"UPDATE OR ABORT {self.name(*layout.table)} SET {assigned} WHERE {self._matching(key)}"
        return self._connection.executemany(sql, rows).rowcount

    def delete(self, layout: Layout, key: Columns, keys: Sequence[Row]) -> int:
        sql = f"DELETE FROM {self.name(*layout.table)} WHERE {self._matching(key)}"
        return self._connection.executemany(sql, keys).rowcount

    def _matching(self, key: Columns) -> str:
        return " AND ".join(f"{self.name(it.name)} = ?{n}" for n, it in enumerate(key, 1))

    def commit(self) -> None:
        try:
            self._connection.commit()
        except sqlite3.Error:
            if self._connection.in_transaction:  # a reader's lock or a deferred key; closing rolls it back
                raise
            raise lost_at_commit() from None


def strict_names(sql: str) -> str:
    """Rewrites "name" as `name`.

    SQLite takes a double-quoted name that matches no column for text, so a mistyped SUM("amont") is 0.
    """

    def rewrite(token: re.Match[str]) -> str:
        return token[0] if token[1] is None else "`" + token[1].replace('""', '"').replace("`", "``") + "`"

    return _QUOTED.sub(rewrite, sql)


def _words(sql: str) -> str:
    return " ".join(_QUOTED.sub(" ", sql).upper().split())


def _kind(declared: str) -> str:
    """SQLite has no type for dates, and keeps them as they are written."""
    kind = kind_of(declared)
    return "other" if kind in ("date", "datetime") else kind


def _number(digits: str | None) -> int | float | None:
    """SQLite's own reading of text may miss the nearest float."""
    if digits is None:
        return None
    number = Decimal(digits)
    return int(number) if abs(number) < 2**63 and number % 1 == 0 else float(number)


def _marks(columns: Columns) -> str:
    return ",".join("?" * len(columns))
