"""Running the suite on PostgreSQL: each SQLite file that a test would make becomes a database instead."""

import os
from pathlib import Path

from agentreach import runtime
from agentreach.store import schema
from agentreach.store.store import Store, file_of
from tests.support.tasks import until

SERVER = "TEST_POSTGRESQL"  # the variable by which a test's own processes find the server


def connect(url):
    import psycopg

    return psycopg.connect(url, autocommit=True)


def database_for(server_url, name):
    """The same one for the same name, until `empty_all`. Making one is slow, so they are used again."""
    with connect(server_url) as admin:
        admin.execute(
            "SELECT pg_advisory_lock(1); CREATE TABLE IF NOT EXISTS places (name text, number serial)"
        )
        known = [name for (name,) in admin.execute("SELECT name FROM places ORDER BY number")]
        if name not in known:
            admin.execute("INSERT INTO places VALUES (%s)", [name])
        database = f"store_{[*known, name].index(name)}"
        if not admin.execute("SELECT FROM pg_database WHERE datname = %s", [database]).rowcount:
            admin.execute(f"CREATE DATABASE {database}")
    return f"{server_url}/{database}"


def empty_all(server_url):
    tables = [*schema.metadata.tables.keys() - {"numbering"}, "nodes", "chunks", "procrastinate_jobs"]
    emptying = "".join(f"DELETE FROM reach.{table};" for table in [*tables, "procrastinate_workers"])
    with connect(server_url) as admin:
        if admin.execute("SELECT to_regclass('places')").fetchone() == (None,):
            return
        admin.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname LIKE 'store%'")
        for number in range(admin.execute("DELETE FROM places").rowcount):
            with connect(f"{server_url}/store_{number}") as store:
                if store.execute("SELECT to_regclass('reach.procrastinate_jobs')").fetchone() != (None,):
                    store.execute(f"SET search_path = reach; {emptying} UPDATE numbering SET last = 0")


def stored_bytes(folder):
    """All that a test has stored, in files under its folder or on the server."""
    found = [path.read_bytes() for path in folder.rglob("*") if path.is_file()]
    if server_url := os.environ.get(SERVER):
        with connect(f"{server_url}/store_0") as store:
            rows = [
                row
                for table in [*schema.metadata.tables, "chunks"]
                for row in store.execute(f"TABLE reach.{table}")
            ]
        found += [cell if isinstance(cell, bytes) else str(cell).encode() for row in rows for cell in row]
    return b"".join(found)


async def listeners(url, channel, count):
    """Returns once so many listen on a channel that begins like this."""
    with connect(url) as connection:
        query = "SELECT FROM pg_stat_activity WHERE query LIKE %s AND state = 'idle'"
        await until(lambda: connection.execute(query, [f'LISTEN "{channel}%']).rowcount >= count)


def store_for_tests(url, folder, clock):
    """A URL that a test has chosen itself is left alone."""
    if url == "sqlite:///.reach/reach.db" and SERVER in os.environ:
        url = database_for(os.environ[SERVER], str(file_of(url, Path(folder))))
    return Store(url, folder, clock)


def install():
    from agentreach.store.postgres import nodes, pubsub

    # Tests that move the clock, or kill a process, expect it to be noticed as soon as on SQLite.
    pubsub.PostgresPubSub.poll_seconds, nodes.RECONNECT_SECONDS = 0.2, 0
    runtime.Store = store_for_tests
