"""PostgreSQL, held to reading in layers, since a read-only transaction alone is not enough.

- A query is declared as a cursor, which takes one SELECT and nothing else: no COMMIT, COPY or DO.
- A superuser's query runs as pg_read_all_data, which has no right to files or programs.
- It may not name a native function with side effects. `set_config` could take the role back.
"""

import re
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import chain
from typing import Any

import psycopg
from psycopg import errors
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.types.string import TextLoader

from agentreach import ToolError
from agentreach.connectors.sql import postgres_confinement
from agentreach.connectors.sql.confinement import Catalog, Confinement
from agentreach.connectors.sql.database import (
    CONNECT_SECONDS,
    LOCK_SECONDS,
    BadQuery,
    Schema,
    Selection,
    forbidden_function,
    interrupting,
    no_connection,
    only_reads,
    was_stopped,
)
from agentreach.connectors.sql.postgres_confinement import Connection
from agentreach.connectors.sql.postgres_session import PostgresSession
from agentreach.connectors.sql.schema import about_column
from agentreach.i18n import phrase
from agentreach.net.databases import POSTGRES_ADVICE, with_libpq_defaults

_DECLARE = "DECLARE result NO SCROLL CURSOR FOR "
_FETCH = "FETCH 500 FROM result"
# Their Python types lose something (a month is not 30 days) or have no JSON form.
_AS_TEXT = ["interval", "inet", "cidr"] + [
    base + kind for base in ("int4", "int8", "num", "date", "ts", "tstz") for kind in ("range", "multirange")
]
_TIMES = ["date", "time", "timetz", "timestamp", "timestamptz"]
# Volatile, yet harmless. A read-only transaction refuses nextval by itself.
_HARMLESS = (
    "^(random.*|.*uuid.*|gen_salt|gen_random_bytes|clock_timestamp|timeofday|nextval|currval|pg_sleep.*"
    "|pg_.*_size|pg_is_in_recovery|pg_blocking_pids|pg_partition_tree|system|bernoulli|plpgsql_.*)$"
)
_SIDE_EFFECTS = """
SELECT proname FROM pg_proc JOIN pg_language l ON l.oid = prolang
WHERE proname = ANY(%s::name[]) AND provolatile = 'v' AND proname !~ %s
  AND (lanname IN ('c', 'internal') OR pronamespace = 'pg_catalog'::regnamespace)"""
# All are local to the transaction, as a pooler hands the session on to other clients.
# With the last, the server notices that this process has died.
_SETTINGS = f"""
SET LOCAL datestyle = 'ISO'; SET LOCAL cursor_tuple_fraction = 1; SET LOCAL lock_timeout = '{LOCK_SECONDS}s';
SELECT set_config('client_connection_check_interval', '1s', true)
WHERE version() ~ 'linux' AND current_setting('server_version_num')::int >= 140000"""
# Row security is off, so that rows which it would now hide are an error and not a wrong total.
_LEAVE_SUPERUSER = """
SELECT set_config('search_path', replace(current_setting('search_path'), '$user', current_user), true),
  set_config('row_security', 'off', true), set_config('role', 'pg_read_all_data', true)
WHERE to_regrole('pg_read_all_data') IS NOT NULL AND current_setting('is_superuser') = 'on'"""
_TABLES = """
SELECT c.oid, relnamespace FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT relispartition
  AND nspname !~ '^(pg_|information_schema$)' AND has_schema_privilege(n.oid, 'USAGE')"""
_COLUMNS = f"""
SELECT t.oid::regclass::text, quote_ident(attname),
  coalesce((SELECT 'enum(' || string_agg(quote_literal(enumlabel), ',' ORDER BY enumsortorder) || ')'
            FROM pg_enum WHERE enumtypid = atttypid), format_type(atttypid, atttypmod)),
  EXISTS (SELECT FROM pg_constraint WHERE conrelid = t.oid AND contype = 'p' AND attnum = ANY(conkey)),
  (SELECT confrelid::regclass || '.' || quote_ident(o.attname) FROM pg_constraint JOIN pg_attribute o
     ON o.attrelid = confrelid AND o.attnum = confkey[array_position(conkey, a.attnum)]
   WHERE conrelid = t.oid AND contype = 'f' LIMIT 1),
  col_description(t.oid, attnum)
FROM ({_TABLES}) t JOIN pg_attribute a ON attrelid = t.oid
WHERE attnum > 0 AND NOT attisdropped AND has_column_privilege(t.oid, attnum, 'SELECT')
ORDER BY NOT pg_table_is_visible(t.oid), 1, attnum"""
_RIGHTS = f"""
SELECT current_setting('is_superuser') = 'on'
    OR pg_has_role('pg_write_server_files', 'MEMBER') OR pg_has_role('pg_execute_server_program', 'MEMBER')
    OR bool_or(has_table_privilege(oid, 'DELETE, TRUNCATE'))
    OR bool_or(has_any_column_privilege(oid, 'INSERT, UPDATE')),
  quote_ident(current_database()),
  coalesce(string_agg(DISTINCT relnamespace::regnamespace::text, ', '), 'public')
FROM ({_TABLES}) t"""


class Server:
    grammar = "postgres"
    dialect = phrase("sql.dialect.postgresql")
    schema_query = (
        "SELECT table_schema, table_name, column_name, data_type FROM information_schema.columns "
        "WHERE table_name ILIKE '%word%'"
    )

    def __init__(self, database: str, login: dict[str, Any]) -> None:
        defaults = {"dbname": database, "connect_timeout": CONNECT_SECONDS, "application_name": "agentreach"}
        self._login = with_libpq_defaults(defaults | login | {"client_encoding": "UTF8"})

    def schema(self, stopped: threading.Event) -> Schema:
        schema: Schema = {}
        with self._transaction(stopped) as connection:
            for table, column, *about in connection.execute(_COLUMNS):
                schema.setdefault(table, {})[column] = about_column(*about)
        return schema

    def catalog(self, stopped: threading.Event) -> Catalog:
        with self._transaction(stopped) as connection:
            return postgres_confinement.read_catalog(connection)

    @contextmanager
    def select(
        self, sql: str, stopped: threading.Event, confinement: Confinement | None = None
    ) -> Iterator[Selection]:
        with self._transaction(stopped) as connection:
            if confinement:
                sql = _confined(connection, sql, confinement)
            else:
                _refuse_side_effects(connection, sql)
                connection.execute(_LEAVE_SUPERUSER)
            _declare(connection, sql)
            cursor = connection.execute(_FETCH)
            names = [column.name for column in cursor.description or ()]
            first = cursor.fetchall()
            rest = iter(lambda: cursor.execute(_FETCH).fetchall(), [])
            yield names, chain(first, chain.from_iterable(rest))

    @contextmanager
    def transaction(
        self, stopped: threading.Event, writes: bool, confinement: Confinement | None = None
    ) -> Iterator[PostgresSession]:
        details = not confinement
        with self._transaction(stopped, read_only=not writes, details=details, steady=True) as connection:
            if confinement:
                postgres_confinement.identify(connection, confinement.identity)
                postgres_confinement.require_row_security(connection, confinement)
            connection.execute("SET LOCAL extra_float_digits = 3")
            explain = partial(_explain, details=details)
            yield PostgresSession(connection, explain, partial(_refuse_side_effects, connection))

    def safer_account(self, stopped: threading.Event) -> list[str]:
        with self._transaction(stopped) as connection:
            [(can_write, database, schemas)] = connection.execute(_RIGHTS)
        statements = [
            "CREATE ROLE reach_reader LOGIN PASSWORD '…';",
            f"GRANT CONNECT ON DATABASE {database} TO reach_reader;",
            f"GRANT USAGE ON SCHEMA {schemas} TO reach_reader;",
            f"GRANT SELECT ON ALL TABLES IN SCHEMA {schemas} TO reach_reader;",
            f"ALTER DEFAULT PRIVILEGES IN SCHEMA {schemas} GRANT SELECT ON TABLES TO reach_reader;",
        ]
        return statements if can_write else []

    @contextmanager
    def _transaction(
        self, stopped: threading.Event, *, read_only: bool = True, details: bool = True, steady: bool = False
    ) -> Iterator[Connection]:
        """On a connection of its own, which is closed without a commit. Error details may quote a row."""
        try:
            connection = psycopg.connect(prepare_threshold=None, **self._login)
        except psycopg.Error as error:
            raise no_connection(str(error).partition("\n")[0], POSTGRES_ADVICE) from None
        try:
            with closing(connection), interrupting(stopped, lambda: connection.cancel_safe(timeout=2)):
                connection.read_only = read_only
                if steady:
                    connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
                for name in _AS_TEXT:
                    connection.adapters.register_loader(name, TextLoader)
                for name in _TIMES:
                    connection.adapters.register_loader(name, _TimeLoader)
                connection.execute(_SETTINGS)
                yield connection
        except psycopg.Error as error:
            raise was_stopped() if stopped.is_set() else _explain(error, details) from None


class _TimeLoader(Loader):
    """Text for what Python cannot hold, such as 'infinity'."""

    def __init__(self, oid: int, context: Any = None) -> None:
        usual = psycopg.adapters.get_loader(oid, self.format)
        assert usual
        self._load = usual(oid, context).load

    def load(self, data: Buffer) -> Any:
        try:
            return self._load(data)
        except psycopg.DataError:
            return bytes(data).decode()


def _confined(connection: Connection, sql: str, confinement: Confinement) -> str:
    postgres_confinement.identify(connection, confinement.identity)
    with connection.transaction(force_rollback=True):  # `confine` needs a transaction that holds no lock
        _refuse_side_effects(connection, sql)
    connection.execute(_LEAVE_SUPERUSER)
    if confinement.identity:
        connection.execute("SET LOCAL row_security = on")
    return postgres_confinement.confine(connection, sql, confinement)


def _refuse_side_effects(connection: Connection, sql: str) -> None:
    """Every word counts, in text and comments too, so that no way of quoting can hide a name."""
    if 'u&"' in sql.lower():
        raise BadQuery(phrase("sql.plain_names"))
    words = list(set(re.findall(r"\w+", sql.lower(), re.ASCII)))
    if found := connection.execute(_SIDE_EFFECTS, [words, _HARMLESS]).fetchone():
        raise forbidden_function(found[0])


def _declare(connection: Connection, sql: str) -> None:
    try:
        _one_statement(connection, _DECLARE + sql.lstrip())
    except psycopg.Error as error:
        at_first_word = error.diag.statement_position == str(len(_DECLARE) + 1)
        if at_first_word or "DECLARE CURSOR" in (error.diag.message_primary or ""):
            raise only_reads() from None
        raise


def _one_statement(connection: Connection, sql: str) -> psycopg.Cursor[Any]:
    """Asking for binary results selects the extended protocol, in which the server refuses a second one."""
    return connection.execute(sql.encode(), binary=True)


def _explain(error: psycopg.Error, details: bool) -> Exception:
    said = error.diag
    parts = said.message_primary, said.message_detail if details else None, said.message_hint
    message = " ".join(filter(None, parts)) or str(error)
    match error:
        case errors.ReadOnlySqlTransaction():
            return ToolError(phrase("sql.connection_only_reads", problem=message), code="read_only")
        case errors.InsufficientPrivilege():
            return ToolError(phrase("sql.account_refused", problem=message), code="forbidden")
        case errors.QueryCanceled():
            return was_stopped()
        case errors.UndefinedTable():
            return BadQuery(message, missing_table="".join(re.findall(r'"(.*?)"', message)[:1]))
        case psycopg.OperationalError() | psycopg.InterfaceError():
            return ToolError(phrase("sql.broke_off", problem=message), code="unavailable", retryable=True)
    return BadQuery(message)
