"""SQLite, held to reading by its authorizer.

`mode=ro` alone lets VACUUM INTO and ATTACH write files, and a PRAGMA can switch `query_only` off.
"""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from agentreach import ToolError
from agentreach.connectors.common import MB
from agentreach.connectors.sql import sqlite_confinement
from agentreach.connectors.sql.confinement import Catalog, Confinement
from agentreach.connectors.sql.database import (
    LOCK_SECONDS,
    BadQuery,
    Schema,
    Selection,
    only_reads,
    was_stopped,
)
from agentreach.connectors.sql.schema import about_column, quoted
from agentreach.connectors.sql.sqlite_session import SQLiteSession, strict_names
from agentreach.i18n import phrase

MAX_VALUE_BYTES = 10 * MB

_READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_RECURSIVE}
_UNSAFE_FUNCTIONS = {"load_extension", "fts3_tokenizer"}
# These only report. Full-text search asks for data_version by itself.
_PRAGMAS = {"table_info", "table_xinfo", "table_list", "foreign_key_list", "index_list", "data_version"}


class SQLite:
    grammar = "sqlite"
    dialect = phrase("sql.dialect.sqlite")
    schema_query = "SELECT name, sql FROM sqlite_master WHERE sql LIKE '%word%'"

    def __init__(self, path: Path) -> None:
        self.path = path

    def schema(self, stopped: threading.Event) -> Schema:
        schema: Schema = {}
        with self._connection(stopped) as connection:
            for (table,) in connection.execute(
                "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') "
                "AND name NOT GLOB 'sqlite_*' ORDER BY name"
            ).fetchall():
                with suppress(sqlite3.OperationalError):  # a broken view must not hide the rest
                    schema[quoted(table, '"')] = _columns(connection, table)
        return schema

    def catalog(self, stopped: threading.Event) -> Catalog:
        with self._connection(stopped) as connection:
            return sqlite_confinement.read_catalog(connection)

    @contextmanager
    def select(
        self, sql: str, stopped: threading.Event, confinement: Confinement | None = None
    ) -> Iterator[Selection]:
        with self._connection(stopped) as connection:
            if confinement:
                sqlite_confinement.confine(connection, strict_names(sql), confinement)
            connection.set_authorizer(_authorize)
            with closing(connection.execute(strict_names(sql))) as cursor:
                if cursor.description is None:
                    raise BadQuery(phrase("sql.no_select"))
                yield [column[0] for column in cursor.description], cursor

    @contextmanager
    def transaction(
        self, stopped: threading.Event, writes: bool, confinement: Confinement | None = None
    ) -> Iterator[SQLiteSession]:
        with self._connection(stopped, "rw" if writes else "ro") as connection:
            connection.execute("PRAGMA foreign_keys = ON")
            connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            yield SQLiteSession(connection, self._explain)

    def safer_account(self, stopped: threading.Event) -> list[str]:
        return []

    @contextmanager
    def _connection(self, stopped: threading.Event, mode: str = "ro") -> Iterator[sqlite3.Connection]:
        if not self.path.is_file():
            message = phrase("sql.no_file", path=self.path)
            raise ToolError(message, code="unavailable")
        try:
            # Any thread may close it, since a half-read result is closed by whoever drops it.
            connection = sqlite3.connect(
                f"{self.path.as_uri()}?mode={mode}",
                uri=True,
                timeout=LOCK_SECONDS,
                isolation_level=None,
                check_same_thread=False,
            )
            with closing(connection):
                connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
                connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)
                connection.set_progress_handler(stopped.is_set, 20_000)
                yield connection
        except sqlite3.Error as error:
            raise self._explain(error) from None

    def _explain(self, error: sqlite3.Error) -> Exception:
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF
        if code == sqlite3.SQLITE_AUTH or str(error).startswith("not authorized"):
            return only_reads()
        match code:
            case (
                sqlite3.SQLITE_ERROR
                | sqlite3.SQLITE_SCHEMA
                | sqlite3.SQLITE_MISMATCH
                | sqlite3.SQLITE_CONSTRAINT
            ):
                return BadQuery(str(error), missing_table=str(error).partition("no such table: ")[2])
            case sqlite3.SQLITE_INTERRUPT:
                return was_stopped()
            case sqlite3.SQLITE_TOOBIG:
                message = phrase("sql.value_too_large", most=MAX_VALUE_BYTES // MB)
                return ToolError(message, code="too_large")
            case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED:
                return ToolError(phrase("sql.locked"), code="unavailable", retryable=True)
        return ToolError(phrase("sql.bad_file", path=self.path, problem=error), code="unavailable")


def _authorize(action: int, first: str | None, second: str | None, *_: str | None) -> int:
    if action == sqlite3.SQLITE_UPDATE and first == "sqlite_master":
        return sqlite3.SQLITE_IGNORE  # asked, but never done, on opening a virtual table such as json_each
    allowed = (
        action in _READING
        or (action == sqlite3.SQLITE_FUNCTION and second not in _UNSAFE_FUNCTIONS)
        or (action == sqlite3.SQLITE_PRAGMA and str(first).lower() in _PRAGMAS)
    )
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


def _columns(connection: sqlite3.Connection, table: str) -> dict[str, str]:
    keys = connection.execute('SELECT "from", "table", "to" FROM pragma_foreign_key_list(?)', [table])
    links = {column: f"{other}.{key}" if key else other for column, other, key in keys}
    columns = connection.execute(
        "SELECT name, type, pk FROM pragma_table_xinfo(?) WHERE hidden != 1", [table]
    )
    return {
        quoted(name, '"'): about_column(kind, primary, links.get(name)) for name, kind, primary in columns
    }
