"""Transactions on PostgreSQL.

Writes take turns by advisory locks, and a lost connection costs them nothing: they are run again. If it
was lost during a commit, the writer's mark tells whether that went through. So an intent is never
stored without its handler starting, and no outcome is stored twice.
"""

import asyncio
import secrets
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

import psycopg
from sqlalchemy import bindparam, column, func, select
from sqlalchemy.dialects.postgresql import insert

from agentreach.store import schema
from agentreach.store.database import (
    CommitBatcher,
    Database,
    DatabaseJob,
    Query,
    StoreError,
    T,
    Transaction,
    run_jobs,
)
from agentreach.store.postgres.nodes import ClusterNodes
from agentreach.store.postgres.pubsub import PostgresPubSub
from agentreach.store.postgres.schema import chunks, now, writers
from agentreach.store.postgres.server import Connection, Server
from agentreach.store.postgres.transaction import PostgresTransaction

_THE_REST = "the rest"  # the lock of the writes that name none
_SNAPSHOT = (
    b"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL idle_in_transaction_session_timeout = 0"
)
_MAX_SCANS = 3

_marking = insert(writers).values(name=bindparam("name"), mark=bindparam("mark"), at=now)
_MARK = Query(
    _marking.on_conflict_do_update(
        index_elements=[writers.c.name], set_={"mark": _marking.excluded.mark, "at": now}
    )
)
# As an update, it waits for a transaction that has yet to learn that its connection is lost.
_LAST_MARK = Query(
    _marking.on_conflict_do_update(index_elements=[writers.c.name], set_={"at": now}).returning(
        writers.c.mark
    )
)

_id_row = (
    (schema.documents.c.app == "")
    & (schema.documents.c.kind == "store")
    & (schema.documents.c.owner == "")
    & (schema.documents.c.key == "id")
)
# A new store has another id. A restored dump has the same, in another table.
_identity = func.concat(column("tableoid"), schema.documents.c.body)
IDENTITY = Query(select(_identity).where(_id_row))
# It divides by zero in another store, which stops the transaction at the cost of no round trip.
_FAIL_IF_REPLACED = Query(select(1 // func.count()).where(_id_row, _identity == bindparam("identity")))


class PostgresDatabase(Database):
    pubsub: PostgresPubSub

    def __init__(self, server: Server, channel: str, nodes: ClusterNodes, identity: str) -> None:
        super().__init__()
        self._nodes = nodes
        self._identity = identity
        self.server = server
        self.place = server.place
        self.pubsub = PostgresPubSub(server, channel, self.read)
        self.password = server.password
        server.pool.open()
        self._reads = CommitBatcher(self.pubsub, self._read_together)
        # Apart, so that steps never queue behind a lock that the whole cluster shares.
        self._named, self._rest = (
            CommitBatcher(self.pubsub, partial(self._commit, secrets.token_hex(8))) for _ in range(2)
        )
        self._scans = ThreadPoolExecutor(_MAX_SCANS, "reach-scan")

    async def read(self, work: Callable[[Transaction], T]) -> T:
        result: T = await self._reads.add(self._job(work))
        return result

    async def check(self) -> None:
        if await self.read(lambda tx: tx.scalar(IDENTITY)) != self._identity:
            raise self._replaced()

    async def scan(self, work: Callable[[Transaction], T]) -> T:
        self._check_open()
        return await self._loop.run_in_executor(self._scans, self.scan_blocking, work)

    def scan_blocking(self, work: Callable[[Transaction], T]) -> T:
        # The pool ends the transaction.
        return self.server.reliably(lambda connection: work(PostgresTransaction(connection, _SNAPSHOT)))

    def write_blocking(self, work: Callable[[Transaction], T]) -> T:
        job = DatabaseJob(work, asyncio.Future(loop=self._loop))
        self._commit(secrets.token_hex(8), [job])
        if job.error:
            raise job.error
        for topic, item in job.pubsub:
            with suppress(RuntimeError):  # the loop is gone
                self._loop.call_soon_threadsafe(self.pubsub.publish, topic, item)
        result: T = job.result
        return result

    def erase(self, whatever_size: bool) -> bool:
        """A full vacuum stops every node while it runs, so it is done only when asked for."""
        tables = ", ".join([*schema.metadata.tables, chunks.name])
        try:
            with self.server.connect() as connection:
                connection.execute("SET lock_timeout = '5s'")  # all nodes queue behind it while it waits
                connection.execute(f"VACUUM (FULL {whatever_size}) {tables}")
        except psycopg.Error as error:
            raise self.server.failure(error) from error
        return whatever_size

    async def close(self) -> None:
        for lane in (self._named, self._rest):
            await lane.close()
        await self.pubsub.close()
        self._closed = True
        await self._reads.close()
        self._scans.shutdown(wait=False)
        self.server.pool.close()

    def _submit(self, job: DatabaseJob) -> "asyncio.Future[Any]":
        """Always synced: the server may crash and forget a commit, while we live on and build on it."""
        return (self._named if job.task_id or job.lock else self._rest).add(job)

    def _read_together(self, batch: list[DatabaseJob]) -> None:
        self._or_apart(
            batch, lambda it: run_jobs(PostgresTransaction(it), batch, psycopg.Error), self._read_together
        )

    def _commit(self, writer: str, batch: list[DatabaseJob]) -> None:
        mark = secrets.token_hex(8)
        is_in_doubt = False

        def commit(connection: Connection) -> None:
            nonlocal is_in_doubt
            if (
                is_in_doubt
                and PostgresTransaction(connection).scalar(_LAST_MARK, name=writer, mark="") == mark
            ):
                return
            is_in_doubt = False
            while jobs := [job for job in batch if job.error is None]:
                tx = PostgresTransaction(connection, b"BEGIN", may_write=True)
                tx.send_first(_FAIL_IF_REPLACED, identity=self._identity)
                self._nodes.beat_if_late(tx)
                tx.send_first(_MARK, name=writer, mark=mark)
                locks = {job.lock or _THE_REST for job in jobs if job.lock or not job.task_id}
                tx.lock_ahead({job.task_id for job in jobs if job.task_id}, locks)
                if run_jobs(tx, jobs, psycopg.Error):
                    is_in_doubt = True
                    with self.commit_hook() if jobs[0].task_id or jobs[0].lock else nullcontext():
                        tx.commit()
                    return
                connection.rollback()

        self._or_apart(batch, commit, partial(self._commit, writer))

    def _or_apart(
        self,
        batch: list[DatabaseJob],
        run: Callable[[Connection], object],
        run_apart: Callable[[list[DatabaseJob]], None],
    ) -> None:
        """If the server refuses a statement, we cannot tell whose it was."""
        try:
            self.server.patiently(run)
        except (psycopg.errors.DivisionByZero, psycopg.errors.UndefinedTable):
            for job in batch:
                job.error = self._replaced()
        except psycopg.Error as error:
            for job in batch:
                if len(batch) > 1 and job.error is None:
                    run_apart([job])
                elif len(batch) == 1:
                    job.error = self.server.failure(error)
        except StoreError as error:
            for job in batch:
                job.error = error
