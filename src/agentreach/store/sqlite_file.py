"""Noticing that a SQLite store's file is not the one that we opened. SQLite itself would go on committing.

A file that was deleted or swapped has another inode. One that was overwritten in place, as by `cp`, shows
in two numbers of its header: an id, which a backup does not share, and a generation, which is raised after
each checkpoint and so is lower in an older copy.
"""

import os
import secrets
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import NamedTuple


class _Header(NamedTuple):
    id: int
    generation: int


class OpenedFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._name = str(path)  # it is looked at before each read and commit, and a Path is slow at that
        self._log = f"{path}-wal"
        self._status = _status_of(self._name)
        self._log_identity = _status_of(self._log)[:2]
        self._header = _header_of(path)
        self.needs_new_generation = True

    def is_in_place(self) -> bool:
        header = self._header
        found = _status_of(self._name)
        if not (found and header) or found[:2] != self._status[:2]:
            return False
        if found == self._status:
            return True
        now = _header_of(self._path)
        if now is None or header.id not in (0, now.id) or now.generation < header.generation:
            return False
        self._status = found
        self._header = now
        self.needs_new_generation = True  # it was a checkpoint
        return True

    def has_its_log(self) -> bool:
        """The log stays for as long as we are connected."""
        return _status_of(self._log)[:2] == self._log_identity


def raise_generation(connection: sqlite3.Connection) -> None:
    connection.execute(f"PRAGMA user_version={_number(connection, 'user_version') + 1}")


def give_id(connection: sqlite3.Connection) -> None:
    if not _number(connection, "application_id"):
        renew_id(connection)


def renew_id(connection: sqlite3.Connection) -> None:
    connection.execute(f"PRAGMA application_id={1 + secrets.randbelow(2**31 - 1)}")
    connection.execute("PRAGMA wal_checkpoint(PASSIVE)")


def _header_of(path: Path) -> _Header | None:
    """Of the file itself, without its log. Closing a descriptor of our own would drop SQLite's locks."""
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)) as connection:
            connection.execute("PRAGMA writable_schema=ON")  # in a checkpoint, the file may be short of pages
            return _Header(_number(connection, "application_id"), _number(connection, "user_version"))
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
            return None
        raise


def _number(connection: sqlite3.Connection, pragma: str) -> int:
    return int(connection.execute(f"PRAGMA {pragma}").fetchone()[0])


def _status_of(name: str) -> tuple[int, ...]:
    """Two numbers that identify the file, and two that change with it. Empty if it is gone."""
    try:
        found = os.stat(name)  # noqa: PTH116
    except OSError:
        return ()
    return found.st_dev, found.st_ino, found.st_mtime_ns, found.st_size
