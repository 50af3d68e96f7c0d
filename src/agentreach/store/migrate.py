"""Creating a store, or bringing an older one up to date."""

import sqlite3
from contextlib import closing
from pathlib import Path

from filelock import FileLock
from sqlalchemy.schema import CreateIndex, CreateTable

from agentreach.core.errors import ConfigError
from agentreach.store.database import DIALECT, connect
from agentreach.store.schema import metadata

REVISION = "0001"


def prepare(path: Path, lock: Path) -> None:
    try:
        path.touch(mode=0o600, exist_ok=True)  # results and requests are for the owner's eyes
        with FileLock(lock), closing(connect(path)) as connection:
            tables = {row[0] for row in connection.execute("SELECT name FROM sqlite_master")}
            if not tables:
                _create(connection)
            elif "reach_version" not in tables:
                raise ConfigError(f"{path} is some other database. Give `store` a file of its own.")
            elif connection.execute("SELECT version_num FROM reach_version").fetchone()[0] != REVISION:
                upgrade(path)
            connection.execute("PRAGMA journal_mode=WAL")
    except (OSError, sqlite3.Error) as error:
        raise ConfigError(f"Cannot open the store {path}: {error}. Check `store` in reach.toml.") from None


def _create(connection: sqlite3.Connection) -> None:
    """The same schema as the migrations give, without the half second that loading Alembic takes."""
    connection.execute("BEGIN IMMEDIATE")
    for table in metadata.sorted_tables:
        connection.execute(str(CreateTable(table).compile(dialect=DIALECT)))
        for index in table.indexes:
            connection.execute(str(CreateIndex(index).compile(dialect=DIALECT)))
    connection.execute("CREATE TABLE reach_version (version_num VARCHAR(32) NOT NULL)")
    connection.execute("INSERT INTO reach_version VALUES (?)", [REVISION])
    connection.execute("COMMIT")


def upgrade(path: Path) -> None:
    from alembic import command
    from alembic.config import Config
    from alembic.util import CommandError
    from sqlalchemy import URL, create_engine

    config = Config()
    config.set_main_option("script_location", "agentreach.store:migrations")
    engine = create_engine(URL.create("sqlite", database=str(path)))
    try:
        with engine.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")  # the driver would commit each DDL on its own
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
    except CommandError:
        raise ConfigError(f"{path} was written by a newer Agent-Reach. Upgrade to open it.") from None
    finally:
        engine.dispose()
