"""Moving a store from SQLite to PostgreSQL, whole. Afterwards only the new one opens."""

import asyncio
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path

from msgspec import Struct
from sqlalchemy import Boolean, bindparam, delete, func, insert, select

from agentreach.core.errors import Conflict, ReachError
from agentreach.store import journal, migrate, schema, sqlite
from agentreach.store.database import Query, Row, Transaction
from agentreach.store.migrate import about_store
from agentreach.store.nodes import is_any_alive
from agentreach.store.store import Store, file_of, is_postgresql

_tasks = schema.tasks
_documents = schema.documents
_OF_NO_LASTING_USE = (schema.holds, schema.cache)
_ROWS_AT_A_TIME = 1000

_of_apps = _documents.c.app != ""
_DOCUMENT_KEYS = Query(select(*_documents.primary_key).where(_of_apps))
_ANY_DOCUMENT = Query(select(_documents.c.app).where(_of_apps).limit(1))
_DROP_DOCUMENT = Query(delete(_documents).where(*(it == bindparam(it.name) for it in _documents.primary_key)))
_ANY_TASK = Query(select(_tasks.c.id).limit(1))
_COUNT = Query(
    select(func.count(), func.count().filter((_tasks.c.status == "running") | (_tasks.c.status == "waiting")))
)
_RUNNING = Query(select(_tasks.c.id).where(_tasks.c.status == "running").order_by(_tasks.c.number))


class Copied(Struct):
    place: str
    tasks: int = 0
    open_tasks: int = 0
    files: int = 0


def copy_tables(source: Transaction, target: Transaction) -> None:
    """Into a store with no tasks. Its keys, grants and other documents stay, unless the source has them."""
    target.run(Query(delete(schema.numbering)))
    if target.first(_ANY_DOCUMENT):
        for row in source.each(_DOCUMENT_KEYS):
            target.run(_DROP_DOCUMENT, **row)
    for table in (it for it in schema.metadata.sorted_tables if it not in _OF_NO_LASTING_USE):
        every_row = select(table).where(_of_apps) if table is _documents else select(table)
        adding = Query(insert(table))
        flags = [it.name for it in table.c if isinstance(it.type, Boolean)]  # SQLite's are numbers
        rows = (
            dict(row) | {name: bool(row[name]) for name in flags} for row in source.each(Query(every_row))
        )
        while batch := list(islice(rows, _ROWS_AT_A_TIME)):
            target.run_many(adding, batch)


async def move_to_postgresql(url: str, folder: Path, target_url: str) -> Copied:
    if is_postgresql(url) or not is_postgresql(target_url):
        raise ReachError("This copies the SQLite store of reach.toml to a postgresql:// URL.")
    if not (path := file_of(url, folder)).exists():
        raise ReachError(f"There is no store at {path}. Check `store` in reach.toml.")
    target = Store(target_url, folder, time.time)
    try:
        if await target.db.read(lambda tx: tx.first(_ANY_TASK)):
            raise Conflict(
                f"{target.db.place} holds tasks already, and a copy never merges. Name a new database."
            )
        return await asyncio.to_thread(_move, path, target)
    finally:
        await target.close()


def _move(path: Path, target: Store) -> Copied:
    data = migrate.data_folder(path)
    done = Copied(target.db.place)
    with _marked_as_moved(path, target):
        if is_any_alive(data / "locks"):
            raise Conflict(
                "The store is in use. Stop `reach serve`, the workers and your programs, then copy."
            )
        for file in data.glob("results/*/*"):
            if not file.suffix:  # the others are the caches of queries
                target.files.share(file)
                done.files += 1
        if (data / "scratch").exists():
            shutil.copytree(data / "scratch", target.scratch_root, dirs_exist_ok=True)
        done.tasks, done.open_tasks = target.db.write_blocking(partial(_fill, path))
    return done


@contextmanager
def _marked_as_moved(path: Path, target: Store) -> Iterator[None]:
    """Before the copy, so that there is no moment at which both stores would run the open tasks."""
    migrate.data_folder(path).mkdir(mode=0o700, exist_ok=True)
    migrate.prepare_file(path, even_if_moved=True)  # as after a copy that was cut short
    with sqlite.transaction(path) as tx:
        if (before := about_store.get(tx, "moved to")) not in (None, target.db.place):
            raise Conflict(f"This store has moved to {before}. Copy a backup of that one instead.")
        about_store.put(tx, "moved to", target.db.place)
    try:
        yield
    except Exception:
        if before is None and not target.db.write_blocking(lambda tx: tx.first(_ANY_TASK)):
            with sqlite.transaction(path) as tx:
                about_store.delete(tx, "moved to")
        raise


def _fill(path: Path, target: Transaction) -> Row:
    if target.first(_ANY_TASK):
        raise Conflict("A task has arrived in the new store. Stop its nodes, empty it, and copy again.")
    with sqlite.transaction(path, "BEGIN") as source:
        copy_tables(source, target)
        running = source.all(_RUNNING)
    for (task_id,) in running:
        journal.release(target, target.all(journal.HEAD, task_id=task_id)[0])  # no lock: nobody sees it yet
    return target.all(_COUNT)[0]
