"""Who is alive, across machines.

A node keeps a connection that holds a lock, and beats on it. A killed node loses the lock; a frozen one
keeps it and stops beating. But a lock is also lost to a restart of the server, or to a long break in the
network. So a node counts as gone only if its lock is found free soon after its last beat.
"""

import threading
import time
from contextlib import suppress

import psycopg
from sqlalchemy import Double, bindparam, cast, column, delete, extract, func, select, table
from sqlalchemy.dialects.postgresql import insert

from agentreach.store.database import Query, Transaction
from agentreach.store.leases import attempts_of
from agentreach.store.nodes import Life, Nodes
from agentreach.store.postgres.schema import nodes, now, writers
from agentreach.store.postgres.server import Connection, Server
from agentreach.store.postgres.transaction import PostgresTransaction
from agentreach.store.schema import holds

BEAT_SECONDS = 1.0
RECONNECT_SECONDS = 3.0  # for a node whose connection alone was lost
STALL_SECONDS = 10.0
_FORGET_SECONDS = 86400
_LEAVE_SECONDS = 3.0  # how long closing waits for the node to sign off

_key = func.hashtextextended(bindparam("name"), 1)
# The statistics start again after a crash, which the server's own start time does not show.
_reset_at = select(table("pg_stat_bgwriter", column("stats_reset")).c.stats_reset).scalar_subquery()
_up_since = cast(extract("epoch", func.greatest(func.pg_postmaster_start_time(), _reset_at)), Double)

_HOLD = Query(select(func.pg_advisory_lock(_key)))
_BEAT = Query(
    insert(nodes)
    .values(name=bindparam("name"), seen_at=now)
    .on_conflict_do_update(index_elements=[nodes.c.name], set_={"seen_at": now})
)
_SIGNS = Query(
    select(now - nodes.c.seen_at, now - _up_since, func.pg_try_advisory_xact_lock_shared(_key)).where(
        nodes.c.name == bindparam("name")
    )
)
_SILENT = Query(select(nodes.c.name, now - nodes.c.seen_at).where(nodes.c.seen_at < now - RECONNECT_SECONDS))
_FORGET = [
    Query(delete(nodes).where(nodes.c.name == bindparam("name"))),
    Query(delete(holds).where(holds.c.node == bindparam("name"), ~holds.c.name.startswith(attempts_of("")))),
    Query(delete(writers).where(writers.c.at < now - _FORGET_SECONDS)),
]


class ClusterNodes(Nodes):
    """It beats in a thread, so a tool that blocks the event loop does not pass for a stall."""

    def __init__(self, server: Server) -> None:
        super().__init__()
        self._server = server
        self._has_left = threading.Event()
        self._beaten_at = time.monotonic()
        self._thread = threading.Thread(
            target=self._beat, args=[self._appear()], name="reach-node", daemon=True
        )
        self._thread.start()

    def life(self, tx: Transaction, name: str) -> Life:
        if name == self.own:
            return "alive"
        if (signs := tx.first(_SIGNS, name=name)) is None:
            return "gone"
        silent_seconds, up_seconds, is_unlocked = signs
        if not is_unlocked:
            return "alive" if silent_seconds < STALL_SECONDS else "stalled"
        if silent_seconds < min(up_seconds, STALL_SECONDS):
            return "alive" if silent_seconds < RECONNECT_SECONDS else "gone"
        return "alive" if up_seconds < min(silent_seconds, STALL_SECONDS) else "lost"

    def beat_if_late(self, tx: PostgresTransaction) -> None:
        """After a freeze we must not take on work while we still look stalled."""
        if time.monotonic() > self._beaten_at + 2 * BEAT_SECONDS and not self._has_left.is_set():
            tx.send_first(_BEAT, name=self.own)

    def dead(self, tx: Transaction) -> list[str]:
        lives = ((name, seconds, self.life(tx, name)) for name, seconds in tx.all(_SILENT))
        return [
            name
            for name, seconds, life in lives
            if life == "gone" or (life == "lost" and seconds > _FORGET_SECONDS)
        ]

    def forget(self, tx: Transaction, names: list[str]) -> None:
        """While we can still tell that they are dead."""
        for name in set(names).intersection(self.dead(tx)):
            for removal in _FORGET:
                tx.run(removal, name=name)

    def _appear(self) -> Connection:
        connection = self._server.connect()
        PostgresTransaction(connection).all(_HOLD, name=self.own)
        self._run(connection, _BEAT)
        return connection

    def _beat(self, connection: Connection) -> None:
        while not self._has_left.wait(BEAT_SECONDS / 4 if connection.closed else BEAT_SECONDS):
            with suppress(psycopg.Error):
                connection = self._appear() if connection.closed else connection
                began = time.monotonic()
                self._run(connection, _BEAT)
                self._beaten_at = began
        with connection, suppress(psycopg.Error):
            self._run(connection, *_FORGET)

    def _run(self, connection: Connection, *statements: Query) -> None:
        tx = PostgresTransaction(connection, b"BEGIN")
        for statement in statements:
            tx.run(statement, name=self.own)
        try:
            tx.commit()
        except psycopg.Error:
            connection.close()
            raise

    def _vanish(self) -> None:
        self._has_left.set()
        self._thread.join(timeout=_LEAVE_SECONDS)
