"""Opening a store on PostgreSQL: its tables go into a schema of their own, beside whatever else is there."""

import secrets
import time
from pathlib import Path

import psycopg

from agentreach.core.errors import ConfigError
from agentreach.store import migrate, schema
from agentreach.store.postgres import schema as own_schema
from agentreach.store.postgres.database import IDENTITY, PostgresDatabase
from agentreach.store.postgres.files import SharedFiles
from agentreach.store.postgres.nodes import ClusterNodes
from agentreach.store.postgres.server import SCHEMA, Connection, Server, cause_of
from agentreach.store.postgres.transaction import DIALECT, PostgresTransaction
from agentreach.store.restoring import hold_open_tasks

_VERSION = "SELECT version_num FROM reach_version"


def prepared(url: str) -> tuple[Server, str]:
    """The server, and the store's id. That is a secret, since it names the channel for notifications."""
    server = Server(url)
    try:
        with server.connect() as connection:
            if connection.info.parameter_status("server_encoding") not in ("UTF8", "SQL_ASCII"):
                raise ConfigError(f"{server.place} cannot hold all text. Create it with ENCODING 'UTF8'.")
            connection.execute("SELECT pg_advisory_lock(hashtextextended('schema', 2))")
            if not _has(connection, "reach_version"):
                _create(connection, server)
            elif connection.execute(_VERSION).fetchone() != (migrate.REVISION,):
                upgrade(server)
            return server, _completed(connection)
    except psycopg.Error as error:
        raise ConfigError(
            f"Cannot open the store {server.place}: {cause_of(error)}. Check `store`, that the server runs, "
            "and that the database exists and the user may create in it."
        ) from None


def parts(server: Server, store_id: str, folder: Path) -> tuple[PostgresDatabase, ClusterNodes, SharedFiles]:
    try:
        with server.connect() as connection:
            identity = PostgresTransaction(connection).scalar(IDENTITY)
        nodes = ClusterNodes(server)
    except psycopg.Error as error:
        raise server.failure(error) from None
    database = PostgresDatabase(server, f"reach {store_id[8:]}", nodes, identity)
    return database, nodes, SharedFiles(folder / "results", server)


def upgrade(server: Server, revision: str = "head") -> None:
    from sqlalchemy import NullPool, create_engine

    engine = create_engine("postgresql+psycopg://", creator=server.connect, poolclass=NullPool)
    with engine.connect() as connection:
        connection.exec_driver_sql("BEGIN; SET LOCAL idle_in_transaction_session_timeout = 0")
        migrate.upgrade(connection, server.place, revision)
        connection.commit()


def _has(connection: Connection, table: str) -> bool:
    return connection.execute("SELECT to_regclass(%s) IS NULL", [table]).fetchone() == (False,)


def _create(connection: Connection, server: Server) -> None:
    with connection.transaction():
        if connection.execute("SELECT to_regnamespace(%s)", [SCHEMA]).fetchone() == (None,):
            connection.execute(f"CREATE SCHEMA {SCHEMA}")
        elif connection.execute("SELECT FROM pg_tables WHERE schemaname = %s", [SCHEMA]).rowcount:
            raise ConfigError(
                f'The schema "{SCHEMA}" of {server.place} holds other tables. Use another database.'
            )
        connection.execute(";".join(migrate.creation(DIALECT, schema.metadata, own_schema.metadata)))


def _completed(connection: Connection) -> str:
    if not _has(connection, "procrastinate_jobs"):
        from procrastinate.schema import SchemaManager

        connection.execute(SchemaManager.get_schema())
    tx = PostgresTransaction(connection, b"BEGIN")
    if (store_id := migrate.about_store.get(tx, "id")) is None:
        migrate.about_store.put(tx, "id", store_id := secrets.token_hex(20))
    identity = tx.scalar(IDENTITY)
    if (before := migrate.about_store.get(tx, "identity")) != identity:
        if before is not None:  # the same rows in other tables
            hold_open_tasks(tx, "a restored dump", time.time())
        migrate.about_store.put(tx, "identity", identity)
    tx.commit()
    return store_id
