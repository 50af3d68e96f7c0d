"""A consistent copy of a store that is in use. Its open tasks are held: see restoring.py."""

import asyncio
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import Struct
from sqlalchemy import select

from agentreach.core.errors import Conflict, ReachError
from agentreach.core.views import timestamp
from agentreach.store import migrate
from agentreach.store.copying import copy_tables
from agentreach.store.database import Query, Transaction
from agentreach.store.restoring import hold_open_tasks
from agentreach.store.retention import sole_upkeep, task_folders
from agentreach.store.schema import tasks
from agentreach.store.sqlite import connect, transaction
from agentreach.store.sqlite_file import renew_id
from agentreach.store.store import Store
from agentreach.toolkit.files import sync_folder

_TASKS = Query(select(tasks.c.id).where(tasks.c.pruned_at.is_(None)))


class Backup(Struct):
    path: Path  # of the copied database
    tasks: int = 0
    held: int = 0  # open tasks that wait for a person in the copy
    files: int = 0


async def back_up(store: Store, folder: Path) -> Backup:
    """Of the whole store, whatever the app, into a folder that is new or empty. A backup is SQLite."""
    folder = folder.expanduser().resolve()
    if folder.is_relative_to(store.folder):
        raise ReachError(f"{folder} is inside the store's own folder. Choose one outside it.")
    async with sole_upkeep(store):
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if any(folder.iterdir()):
                raise Conflict(f"{folder} is not empty, and a backup never overwrites. Name a new folder.")
            with TemporaryDirectory(prefix=".partial-", dir=folder) as draft:
                database = Path(draft, "reach.db" if store.spans_machines else store.path.name)
                await _snapshot(store, database)
                return await asyncio.to_thread(_complete, store, database, folder)
        except (OSError, sqlite3.Error) as error:
            message = f"Cannot back up to {folder}: {error}. Check the path and the free space."
            raise ReachError(message) from None


async def _snapshot(store: Store, copy: Path) -> None:
    """Writers go on."""

    def by_sqlite() -> None:
        with closing(connect(store.path)) as source:
            source.execute("VACUUM INTO ?", [str(copy)])
        with closing(connect(copy)) as target:
            renew_id(target)

    def row_by_row(source: Transaction) -> None:
        migrate.prepare_file(copy)
        with transaction(copy) as target:
            copy_tables(source, target)

    copy.touch(mode=0o600)
    migrate.data_folder(copy).mkdir(mode=0o700)
    await (store.db.scan(row_by_row) if store.spans_machines else asyncio.to_thread(by_sqlite))


def _complete(store: Store, database: Path, folder: Path) -> Backup:
    done = Backup(folder / database.name)
    data = migrate.data_folder(database)
    now = store.clock()
    with transaction(database) as tx:
        done.held = hold_open_tasks(tx, f"a backup of {timestamp(now)}", now)
        task_ids = {row["id"] for row in tx.each(_TASKS)}
    _sync(database)
    # After the snapshot: a file is stored before the event that names it, and never changes.
    done.tasks = len(task_ids)
    done.files = sum(1 for _ in store.files.fetch_all(data / store.files.root.name))
    if not store.spans_machines:
        for source in task_folders(store):
            if source.name in task_ids:
                done.files += _copy_files(source, data / source.relative_to(store.folder))
    for inner, _, _ in os.walk(data):
        sync_folder(Path(inner))
    data.rename(folder / data.name)
    database.rename(done.path)  # last, so that a folder with a database in it is a whole backup
    sync_folder(folder)
    return done


def _copy_files(source: Path, target: Path) -> int:
    copied = 0
    for inner, _, names in os.walk(source):
        place = target / Path(inner).relative_to(source)
        place.mkdir(parents=True, exist_ok=True)
        for path in (Path(inner, name) for name in names):
            if path.is_file() and not path.is_symlink():
                copied += _copy_file(path, place / path.name)
    return copied


def _copy_file(source: Path, target: Path) -> bool:
    try:
        shutil.copyfile(source, target)
    except FileNotFoundError:  # scratch, or the result of an attempt that has failed since
        if source.exists():
            raise
        return False
    _sync(target)
    return True


def _sync(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())
