"""Reaching the server, and riding out the times when it is away."""

import logging
import math
import re
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from agentreach.core.errors import ConfigError
from agentreach.i18n import phrase
from agentreach.net.databases import POSTGRES_ADVICE, is_about_tls, with_libpq_defaults
from agentreach.store.database import StoreError, T

Connection = psycopg.Connection[Any]

SCHEMA = "reach"
OUTAGE_SECONDS = 60  # a restart or a failover takes less, and then costs no task anything

# A node that freezes, or whose machine vanishes, must not keep its locks or back up the notifications.
_SETTINGS = f"""
    SET search_path = {SCHEMA}; SET jit = off; SET default_transaction_isolation = 'read committed';
    SET idle_in_transaction_session_timeout = '5s'; SET tcp_user_timeout = '30s';
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'
"""
_UNLESS_GIVEN: dict[str, Any] = {
    "application_name": "agent-reach",
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "tcp_user_timeout": 15_000,
}
_MAX_CONNECTIONS = 8
_POOLER_PROBES = 10


class Server:
    def __init__(self, url: str) -> None:
        given = _parsed(url)
        self.conninfo = make_conninfo(
            **_UNLESS_GIVEN | with_libpq_defaults(given) | {"client_encoding": "UTF8"}
        )
        self.password = str(given.get("password", ""))
        address = ":".join(str(given[key]) for key in ("host", "port") if key in given)
        self.place = f"postgresql://{address}/{given.get('dbname', '')}"
        self._away_since = self._missed_at = math.inf
        self._is_checked = False
        self.pool: ConnectionPool[Connection] = ConnectionPool(
            self.conninfo,
            kwargs={"autocommit": True},
            configure=_configure,
            min_size=0,
            max_size=_MAX_CONNECTIONS,
            open=False,
            num_workers=1,
            reconnect_timeout=1,  # we try again ourselves, with no growing pause
        )

    def connect(self) -> Connection:
        if not self._is_checked:
            self._check_route()
            self._is_checked = True
        connection = psycopg.connect(self.conninfo, autocommit=True)
        _configure(connection)
        return connection

    def _check_route(self) -> None:
        """Before any setting is made: through a pooler, it would pass to other applications."""
        connect = partial(psycopg.connect, self.conninfo, autocommit=True, prepare_threshold=None)
        try:
            if not _shares_sessions(connect):
                return
        except psycopg.OperationalError as error:
            if not is_about_tls(cause_of(error)):
                raise
            raise ConfigError(
                phrase("store.cannot_open", place=self.place, cause=cause_of(error), advice=POSTGRES_ADVICE)
            ) from None
        raise ConfigError(
            f"The store {self.place} is behind a pooler in transaction or statement mode, which cannot carry "
            "its locks and notifications. Give `store` the server's own address, or a pool in session mode."
        )

    async def configure(self, connection: psycopg.AsyncConnection[Any]) -> None:
        await connection.set_autocommit(True)
        await connection.execute(_SETTINGS)

    def pool_for_jobs(self) -> AsyncConnectionPool[Any]:
        """Procrastinate's. Its commits need no sync: one that is lost only makes a job come again."""

        async def configure(connection: psycopg.AsyncConnection[Any]) -> None:
            await self.configure(connection)
            await connection.execute("SET synchronous_commit = off")

        return AsyncConnectionPool(
            self.conninfo,
            configure=configure,
            min_size=1,
            max_size=2,
            open=False,
            timeout=2,
            reconnect_timeout=1,
        )

    def patiently(self, work: Callable[[Connection], T]) -> T:
        """Runs it again after a lost connection or a deadlock. Other errors are raised as they are."""
        began = time.monotonic()
        while True:
            connection = None
            try:
                with self.connect() if self.pool.closed else self.pool.connection(timeout=1) as connection:
                    result = work(connection)
                self._away_since = math.inf
                return result
            except psycopg.Error as error:
                if connection and not (
                    connection.broken or isinstance(error, psycopg.errors.DeadlockDetected)
                ):
                    raise
                if not connection:
                    self._note_absence()
                if time.monotonic() > min(began, self._away_since) + OUTAGE_SECONDS:
                    raise self.failure(error) from error
                time.sleep(0.05)

    def _note_absence(self) -> None:
        if time.monotonic() > self._missed_at + OUTAGE_SECONDS or self._away_since == math.inf:
            self._away_since = time.monotonic()
            logging.getLogger("agentreach").warning("Waiting for the store %s.", self.place)
        self._missed_at = time.monotonic()

    def reliably(self, work: Callable[[Connection], T]) -> T:
        try:
            return self.patiently(work)
        except psycopg.Error as error:
            raise self.failure(error) from error

    def failure(self, error: psycopg.Error) -> StoreError:
        return StoreError(f"The store {self.place} failed: {cause_of(error)}. Check the server.")


def cause_of(error: psycopg.Error) -> str:
    """Without the lines that quote the statement, and with it a task's data."""
    return str(error).partition("\n")[0].rstrip(". ")


def _shares_sessions(connect: Callable[[], Connection]) -> bool:
    """Whether a client does not keep its session, or another client gets it too."""

    def session_of(connection: Connection) -> Any:
        return connection.execute("SELECT pg_backend_pid()").fetchone()

    with connect() as first:
        if session_of(first) == (first.info.backend_pid,):  # a pooler greets with a number of its own
            return False
        with connect() as second:
            own = {session_of(first) for _ in range(_POOLER_PROBES)}
            return len(own) > 1 or session_of(second) in own


def _configure(connection: Connection) -> None:
    connection.execute(_SETTINGS)


def _parsed(url: str) -> dict[str, Any]:
    """A misread URL has parts of its password in other fields, so no error quotes any."""
    try:
        given = conninfo_to_dict(url.replace("postgresql+psycopg://", "postgresql://", 1))
    except psycopg.Error:
        given = {"port": "?"}
    if (
        re.fullmatch(r"[\d,]*", str(given.get("port", "")))
        and "@" not in f"{given.get('host')}{given.get('dbname')}"
    ):
        return given
    raise ConfigError(
        'store: this is not a PostgreSQL URL. Write "postgresql://USER:PASSWORD@HOST:PORT/NAME", '
        "with %40 for an @ in the password, %2F for a / and %25 for a %."
    )
