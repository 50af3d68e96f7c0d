"""Large results live in the database. Each node's folder is a cache of those that it has used lately."""

import asyncio
import os
import secrets
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from sqlalchemy import bindparam, delete

from agentreach.store.database import Query, Transaction
from agentreach.store.files import Files
from agentreach.store.postgres.schema import chunks
from agentreach.store.postgres.server import Connection, Server

_ALL_FILES = "SELECT task_id, name FROM chunks WHERE position = 0"
# Chunks have no time, so those without a task get a row that says when they were first found so.
_NOTE_ORPHANS = """
    INSERT INTO chunks SELECT DISTINCT task_id, 'orphaned', -1, %s::bytea FROM chunks
    WHERE position = 0 AND NOT EXISTS (SELECT FROM tasks WHERE id = task_id) ON CONFLICT DO NOTHING
"""
_ORPHANS = "SELECT task_id, body FROM chunks WHERE position = -1"
_FORGET = Query(delete(chunks).where(chunks.c.task_id == bindparam("task_id")))
_CHUNK_BYTES = 1024**2
_CACHED_SECONDS = 86400
_MAX_TRANSFERS = 2  # the other connections are for the journal


class SharedFiles(Files):
    def __init__(self, root: Path, server: Server) -> None:
        super().__init__(root)
        self._server = server
        self._swept_at = 0.0
        self._transfers = threading.Semaphore(_MAX_TRANSFERS)

    def share(self, path: Path) -> None:
        with self._transfers:
            self._server.reliably(partial(_upload, path=path))
        self._sweep()

    async def fetch(self, task_id: str, name: str) -> Path | None:
        path = self.folder(task_id) / name
        with suppress(FileNotFoundError):
            os.utime(path.parent)
        return path if path.exists() or await asyncio.to_thread(self._download, path) else None

    def fetch_all(self, root: Path) -> Iterator[Path]:
        for task_id, name in self._server.reliably(lambda it: it.execute(_ALL_FILES).fetchall()):
            if self._server.reliably(partial(_download_to, path=root / task_id / name)):
                yield root / task_id / name

    def uploaded_before(self, cutoff: float) -> set[str]:
        """The node that crashed may never come back, and its folder with it."""
        self._server.reliably(lambda it: it.execute(_NOTE_ORPHANS, [str(time.time()).encode()]))
        noted = self._server.reliably(lambda it: it.execute(_ORPHANS).fetchall())
        return super().uploaded_before(cutoff) | {task_id for task_id, at in noted if float(at) < cutoff}

    def discard(self, task_id: str) -> None:
        super().discard(task_id)
        self._server.reliably(lambda it: it.execute("DELETE FROM chunks WHERE task_id = %s", [task_id]))

    def forget(self, tx: Transaction, task_id: str) -> None:
        tx.run(_FORGET, task_id=task_id)

    def _download(self, path: Path) -> bool:
        with self._transfers:
            is_there = self._server.reliably(partial(_download_to, path=path))
        self._sweep()
        return is_there

    def _sweep(self) -> None:
        if (now := time.time()) > self._swept_at + _CACHED_SECONDS / 24:
            self._swept_at = now
            for folder in self.root.glob("*"):
                with suppress(OSError):
                    if folder.stat().st_mtime < now - _CACHED_SECONDS:
                        shutil.rmtree(folder)


def _upload(connection: Connection, path: Path) -> None:
    """`path` is in its task's folder."""
    with connection.transaction(), connection.cursor() as cursor:
        cursor.execute("DELETE FROM chunks WHERE task_id = %s AND name = %s", [path.parent.name, path.name])
        with cursor.copy("COPY chunks FROM STDIN (FORMAT BINARY)") as copy:
            copy.set_types(["text", "text", "int4", "bytea"])
            for position, chunk in enumerate(_pieces(path)):
                copy.write_row((path.parent.name, path.name, position, chunk))


def _download_to(connection: Connection, path: Path) -> bool:
    query = "SELECT body FROM chunks WHERE task_id = %s AND name = %s ORDER BY position"
    draft = path.with_name(f"{path.name}.{secrets.token_hex(4)}.partial")
    is_there = False
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with draft.open("wb") as file:
            for (chunk,) in connection.cursor().stream(query, [path.parent.name, path.name], binary=True):
                file.write(chunk)
                is_there = True
            file.flush()
            os.fsync(file.fileno())  # or a power cut could leave half a file under its name
        if is_there:
            draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    return is_there


def _pieces(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield file.read(_CHUNK_BYTES)  # an empty file has one, too
        yield from iter(partial(file.read, _CHUNK_BYTES), b"")
