"""Creating a store, or bringing an older one up to date. Nodes that start together take turns at it."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from functools import cache
from pathlib import Path

from filelock import FileLock
from sqlalchemy import Connection, Dialect, MetaData
from sqlalchemy.schema import CreateIndex, CreateTable

from agentreach.core.errors import ConfigError
from agentreach.store.documents import Documents, Kind
from agentreach.store.schema import metadata
from agentreach.store.sqlite import DIALECT, SqliteTransaction, connect
from agentreach.store.sqlite_file import give_id

REVISION = "0002"

about_store = Documents("", Kind.STORE, str)  # no app has that name


def data_folder(path: Path) -> Path:
    return path.with_name(path.name + ".data")


def prepare_file(path: Path, even_if_moved: bool = False) -> None:
    lock = data_folder(path) / "schema.lock"
    try:
        path.touch(mode=0o600, exist_ok=True)  # results and requests are for the owner's eyes
        with FileLock(lock), closing(connect(path)) as connection:
            tables = {row[0] for row in connection.execute("SELECT name FROM sqlite_master")}
            if not tables:
                connection.executescript(_creation_script())
            elif "reach_version" not in tables:
                raise ConfigError(f"{path} is some other database. Give `store` a file of its own.")
            elif connection.execute("SELECT version_num FROM reach_version").fetchone()[0] != REVISION:
                upgrade_file(path)
            give_id(connection)
            connection.execute("PRAGMA journal_mode=WAL")
            if not even_if_moved and (place := about_store.get(SqliteTransaction(connection), "moved to")):
                raise ConfigError(  # were both used, each would make the writes of the open tasks
                    f"The store {path} has moved to {place}. Set `store` to that URL. "
                    "To go back instead, run `reach backup` on the new store and use the backup."
                )
    except (OSError, sqlite3.Error) as error:
        raise ConfigError(f"Cannot open the store {path}: {error}. Check `store` in reach.toml.") from None


@cache
def _creation_script() -> str:
    return ";".join(["BEGIN IMMEDIATE", *creation(DIALECT, metadata), "COMMIT"])


def creation(dialect: Dialect, *parts: MetaData) -> Iterator[str]:
    """The same schema as the migrations give, without the half second that loading Alembic takes."""
    for table in (table for part in parts for table in part.sorted_tables):
        yield str(CreateTable(table).compile(dialect=dialect))
        for index in table.indexes:
            yield str(CreateIndex(index).compile(dialect=dialect))
    yield "INSERT INTO numbering VALUES (0)"
    yield "CREATE TABLE reach_version (version_num VARCHAR(32) NOT NULL)"
    yield f"INSERT INTO reach_version VALUES ('{REVISION}')"


def upgrade_file(path: Path, revision: str = "head") -> None:
    from sqlalchemy import URL, create_engine

    engine = create_engine(URL.create("sqlite", database=str(path)))
    try:
        with engine.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")  # the driver would commit each DDL on its own
            upgrade(connection, str(path), revision)
    finally:
        engine.dispose()


def upgrade(connection: Connection, place: str, revision: str = "head") -> None:
    from alembic import command
    from alembic.config import Config
    from alembic.util import CommandError

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "agentreach.store:migrations")
    try:
        command.upgrade(config, revision)
    except CommandError:
        raise ConfigError(f"{place} was written by a newer Agent-Reach. Upgrade to open it.") from None
