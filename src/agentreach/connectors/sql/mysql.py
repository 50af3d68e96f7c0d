"""MySQL and MariaDB, held to reading in layers, since a read-only transaction lets DROP through.

- The whole session is read-only. It lasts for one statement, so none can set it back for the next.
- The server must first accept the statement as a subquery. That leaves out INTO OUTFILE, SET, CALL,
  and MariaDB's SET STATEMENT and BEGIN blocks, which could lift the first rule.
- An account cannot put down its FILE right, so LOAD_FILE is refused by name.
"""

import json
import re
import ssl
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import date, datetime, time
from functools import cache, cached_property, partial
from typing import Any

import pymysql
from pymysql.constants import CLIENT, FIELD_TYPE
from pymysql.converters import conversions
from pymysql.cursors import SSCursor

from agentreach import ConfigError, ToolError, UnknownOutcome
from agentreach.connectors.common import MB
from agentreach.connectors.sql import mysql_confinement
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
from agentreach.connectors.sql.mysql_session import MySQLSession
from agentreach.connectors.sql.schema import about_column, quoted
from agentreach.i18n import phrase
from agentreach.net.databases import MYSQL_ADVICE, is_local

_TLS_OPTIONS = {"ssl_mode", "ssl_ca", "ssl_cert", "ssl_key"}
_OPTIONS = {"host", "port", "user", "password", "unix_socket", "charset", *_TLS_OPTIONS}
_SSL_MODES = ("VERIFY_IDENTITY", "VERIFY_CA", "REQUIRED", "PREFERRED", "DISABLED")
# By default GROUP_CONCAT silently cuts its result at 1,024 bytes.
_SETTINGS = (
    f"SET SESSION group_concat_max_len = {100 * MB}, sql_select_limit = 18446744073709551615, "
    f"lock_wait_timeout = {LOCK_SECONDS}, innodb_lock_wait_timeout = {LOCK_SECONDS}"
)
_FILE_FUNCTION = re.compile(r"load_file\b|sys_(exec|eval)\b", re.IGNORECASE)
_DESCRIBING = re.compile(r"\s*(SHOW\s.*|DESC(RIBE)?\s+[\w.`]+\s*)", re.IGNORECASE | re.DOTALL)
_LAST_SEMICOLON = re.compile(r""";\s*+(--[^\n'"`;]*+\s*+)?\Z""")
_WRITING_GRANT = re.compile(r"GRANT (?!((USAGE|SELECT( \(.*?\))?|SHOW VIEW|SHOW DATABASES),? )+ON )")

_NO_SUCH_TABLE = 1146
_NO_DATABASE = 1046
_DUPLICATE = {1062, 1586, 1761, 1762}
_READ_ONLY = 1792
_NOT_ROLLED_BACK = 1196
_FORBIDDEN = {1044, 1045, 1142, 1143, 1227, 1370}
_STOPPED = {1317, 1969, 3024}
_TRANSIENT = {0, 1040, 1053, 1205, 1213, 1927, *range(2000, 2100)}

_COLUMNS = """
SELECT table_name, column_name, column_type, column_key = 'PRI', column_comment
FROM information_schema.columns WHERE table_schema = DATABASE() ORDER BY table_name, ordinal_position"""
_LINKS = """
SELECT table_name, column_name, CONCAT(referenced_table_name, '.', referenced_column_name)
FROM information_schema.key_column_usage
WHERE table_schema = DATABASE() AND referenced_table_name IS NOT NULL"""


class Server:
    grammar = "mysql"
    dialect = phrase("sql.dialect.mysql")
    schema_query = (
        "SELECT table_name, column_name, column_type FROM information_schema.columns "
        "WHERE table_schema = DATABASE() AND table_name LIKE '%word%'"
    )

    def __init__(self, database: str, login: dict[str, Any]) -> None:
        login = {option.replace("-", "_"): value for option, value in login.items()}  # as in ssl-mode
        if unknown := login.keys() - _OPTIONS:
            option = min(unknown)
            raise ConfigError(f'url has no option "{option}". Choose from: {", ".join(sorted(_OPTIONS))}.')
        self._name = database
        self._ssl_mode = _ssl_mode(login)
        self._tls_files = {option: login.pop(option, None) for option in _TLS_OPTIONS}
        self._login: dict[str, Any] = login | {
            "password": login.get("password", "").encode(),
            "charset": "utf8mb4",
            "ssl_disabled": self._ssl_mode == "DISABLED",
        }

    def schema(self, stopped: threading.Event) -> Schema:
        schema: Schema = {}
        with self._session(stopped) as cursor:
            links = {(table, column): link for table, column, link in _rows(cursor, _LINKS)}
            for table, column, kind, is_key, comment in _rows(cursor, _COLUMNS):
                about = about_column(kind, is_key, links.get((table, column)), comment)
                schema.setdefault(quoted(table, "`"), {})[quoted(column, "`")] = about
        return schema

    def catalog(self, stopped: threading.Event) -> Catalog:
        with self._session(stopped) as cursor:
            return mysql_confinement.read_catalog(partial(_rows, cursor))

    @contextmanager
    def select(
        self, sql: str, stopped: threading.Event, confinement: Confinement | None = None
    ) -> Iterator[Selection]:
        sql = _LAST_SEMICOLON.sub("", sql)
        _refuse_file_functions(sql)
        with self._session(stopped, in_database=not confinement) as cursor:
            if confinement:
                sql = mysql_confinement.confine(partial(_rows, cursor), self._name, sql, confinement)
            if confinement or not _DESCRIBING.fullmatch(sql):
                _require_query(cursor, sql)
            cursor.execute(sql)
            yield [column[0] for column in cursor.description or ()], iter(cursor.fetchone, None)

    @contextmanager
    def transaction(
        self, stopped: threading.Event, writes: bool, confinement: Confinement | None = None
    ) -> Iterator[MySQLSession]:
        def explain(error: pymysql.Error) -> Exception:
            if confinement and error.args[0] in _DUPLICATE:  # which quotes the whole key
                return BadQuery(phrase("sql.duplicate_key"))
            return was_stopped() if stopped.is_set() else _explain(error)

        access = "READ WRITE" if writes else "READ ONLY"
        with self._session(stopped, f"{access}, ISOLATION LEVEL REPEATABLE READ") as cursor:
            cursor.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT")
            try:
                yield MySQLSession(cursor, explain, _refuse_file_functions)
            except (ToolError, BadQuery):
                _roll_back(cursor)
                raise
            except pymysql.Error as error:
                _roll_back(cursor)
                raise explain(error) from None

    def safer_account(self, stopped: threading.Event) -> list[str]:
        with self._session(stopped) as cursor:
            can_write = any(_WRITING_GRANT.match(grant) for (grant,) in _rows(cursor, "SHOW GRANTS"))
        statements = [
            "CREATE USER 'reach_reader'@'%' IDENTIFIED BY '…';",
            f"GRANT SELECT, SHOW VIEW ON {quoted(self._name, '`')}.* TO 'reach_reader'@'%';",
        ]
        return statements if can_write else []

    @contextmanager
    def _session(
        self, stopped: threading.Event, access: str = "READ ONLY", *, in_database: bool = True
    ) -> Iterator[SSCursor]:
        connection = self._connect(self._name if in_database else None)
        connection._read_timeout = None  # it was for the greeting
        number = connection.thread_id()
        cursor = SSCursor(connection)
        try:
            with interrupting(stopped, lambda: self._kill(number)):
                cursor.execute(_SETTINGS)
                cursor.execute(f"SET SESSION TRANSACTION {access}")
                yield cursor
        except pymysql.Error as error:
            raise was_stopped() if stopped.is_set() else _explain(error) from None
        finally:
            self._close(connection)

    def _close(self, connection: Any) -> None:
        with closing(connection), suppress(ToolError, pymysql.Error):
            if connection._result and connection._result.unbuffered_active:
                connection._result.unbuffered_active = False  # or the driver would read on to the last row
                if connection.open:
                    self._kill(connection.thread_id())

    def _kill(self, number: int) -> None:
        """The connection, not the query: a killed SLEEP() or BENCHMARK() returns as if it had finished."""
        with closing(self._connect()) as other:
            other.query(f"KILL CONNECTION {number}")

    def _connect(self, database: str | None = None) -> Any:
        try:
            return _Connection(
                database=database,
                connect_timeout=CONNECT_SECONDS,
                read_timeout=CONNECT_SECONDS,
                conv=_conversions(),
                client_flag=CLIENT.FOUND_ROWS,  # count the rows matched, as the preview does
                ssl=self._required_tls,
                **self._login,
            )
        except (pymysql.Error, OSError) as error:
            raise no_connection(error.args[-1], MYSQL_ADVICE) from None

    @cached_property
    def _required_tls(self) -> ssl.SSLContext | None:
        if self._ssl_mode in ("PREFERRED", "DISABLED"):
            return None
        files = self._tls_files
        try:
            context = ssl.create_default_context(cafile=files["ssl_ca"])
            if files["ssl_cert"]:
                context.load_cert_chain(files["ssl_cert"], files["ssl_key"])
        except OSError as error:
            raise no_connection(f"ssl_ca, ssl_cert or ssl_key cannot be read ({error.strerror})") from None
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # which the certificates that MySQL makes would fail
        context.check_hostname = self._ssl_mode == "VERIFY_IDENTITY"
        context.verify_mode = ssl.CERT_NONE if self._ssl_mode == "REQUIRED" else ssl.CERT_REQUIRED
        return context


class _Connection(pymysql.Connection):
    def _create_ssl_ctx(self, sslp: Any) -> Any:
        """With no TLS options the driver verifies nothing, yet would load every certificate each time."""
        return super()._create_ssl_ctx(sslp or _unverified())  # type: ignore[misc]


def _ssl_mode(login: dict[str, Any]) -> str:
    if mode := str(login.get("ssl_mode", "")).upper():
        if mode not in _SSL_MODES:
            raise ConfigError(f'url has no ssl_mode "{mode}". Choose from: {", ".join(_SSL_MODES)}.')
        return mode
    if "ssl_ca" in login or not (login.get("unix_socket") or is_local(login.get("host", ""))):
        return "VERIFY_IDENTITY"
    return "REQUIRED" if "ssl_cert" in login else "PREFERRED"


def _conversions() -> dict[Any, Any]:
    times = {FIELD_TYPE.DATE: date, FIELD_TYPE.TIME: time}
    times |= dict.fromkeys([FIELD_TYPE.DATETIME, FIELD_TYPE.TIMESTAMP], datetime)
    own: dict[Any, Any] = {field: partial(_moment, kind) for field, kind in times.items()}
    return conversions | own | {FIELD_TYPE.JSON: json.loads, FIELD_TYPE.BIT: int.from_bytes}


def _moment(kind: Any, text: str) -> Any:
    """Several times faster than the driver's own. Text for what Python cannot hold, such as 100:00:00."""
    try:
        return kind.fromisoformat(text)
    except ValueError:
        return text


@cache
def _unverified() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


def _rows(cursor: SSCursor, sql: str, parameters: tuple[str, ...] | None = None) -> list[Any]:
    cursor.execute(sql, parameters)
    return list(cursor.fetchall())


def _refuse_file_functions(sql: str) -> None:
    if found := _FILE_FUNCTION.search(sql):
        raise forbidden_function(found[0])


def _require_query(cursor: SSCursor, sql: str) -> None:
    """PREPARE runs nothing."""
    try:
        cursor.execute("PREPARE probe FROM %s", [f"SELECT EXISTS ({sql}\n)"])
    except pymysql.Error:
        cursor.execute("PREPARE probe FROM %s", [sql])  # for the statement's own fault, if it has one
        raise only_reads() from None


def _roll_back(cursor: SSCursor) -> None:
    with suppress(pymysql.Error):  # a lost connection rolls back too
        cursor.execute("ROLLBACK")
        if any(code == _NOT_ROLLED_BACK for _, code, _ in _rows(cursor, "SHOW WARNINGS")):
            raise UnknownOutcome(phrase("sql.not_rolled_back"))


def _explain(error: pymysql.Error) -> Exception:
    code = error.args[0]
    message = str(error.args[-1])
    if code == _READ_ONLY:
        return only_reads()
    if code == _NO_DATABASE:
        return BadQuery(phrase("sql.not_available"))
    if code in _FORBIDDEN:
        return ToolError(phrase("sql.account_refused", problem=message), code="forbidden")
    if code in _STOPPED:
        return was_stopped()
    if code in _TRANSIENT:
        return ToolError(phrase("sql.broke_off", problem=message), code="unavailable", retryable=True)
    missing = re.findall(r"'(.*)'", message) if code == _NO_SUCH_TABLE else []
    return BadQuery(message, missing_table="".join(missing))
