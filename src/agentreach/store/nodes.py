"""Signs of life. Each process that has the store open is a node."""

import os
import secrets
import struct
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal
from zlib import crc32

from filelock import FileLock, Timeout

from agentreach.store.database import Transaction

if sys.platform == "linux":
    import fcntl

# stalled: it is there but silent, and may come back. lost: nobody can tell whether it is still there.
Life = Literal["alive", "stalled", "lost", "gone"]
LIVING: tuple[Life, ...] = ("alive", "stalled")

_FLOCK = struct.Struct("hhqqi4x")  # type, whence, start, length, pid
_BYTES_OF_A_STORE = 2**32


class Nodes(ABC):
    def __init__(self) -> None:
        self.own = secrets.token_hex(8)
        self._reasons_to_stay = 1
        self._counting = threading.Lock()

    @abstractmethod
    def life(self, tx: Transaction, name: str) -> Life: ...

    def stay(self) -> None:
        """Until one more `leave`. A write that outlives its timeout may outlive the store, too."""
        with self._counting:
            self._reasons_to_stay += 1

    def leave(self) -> None:
        with self._counting:
            self._reasons_to_stay -= 1
            if not self._reasons_to_stay:
                self._vanish()

    @abstractmethod
    def _vanish(self) -> None: ...


class LocalNodes(Nodes):
    """Each holds a file's lock, which the operating system drops the moment the process dies.

    A file can be removed, so on Linux each also locks one byte of the folder that holds the database.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self._lock = FileLock(folder / self.own, thread_local=False)
        self._lock.acquire()
        self._folder_lock = ExitStack()
        if sys.platform == "linux":
            with suppress(OSError):  # some file systems have no such locks
                descriptor = self._folder_lock.enter_context(_folder_of_database(folder))
                fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _byte_range(fcntl.F_RDLCK, folder, self.own))

    def life(self, tx: Transaction, name: str) -> Life:
        is_alive = name == self.own or is_locked(self._folder / name) or _locks_a_byte(self._folder, name)
        return "alive" if is_alive else "gone"

    def _vanish(self) -> None:
        self._folder_lock.close()
        self._lock.release()
        with suppress(OSError):
            (self._folder / self.own).unlink()


def is_any_alive(folder: Path) -> bool:
    return any(map(is_locked, folder.glob("*"))) or _locks_a_byte(folder, None)


def _locks_a_byte(folder: Path, name: str | None) -> bool:
    if sys.platform == "linux":
        with suppress(OSError), _folder_of_database(folder) as descriptor:
            holder = fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, _byte_range(fcntl.F_WRLCK, folder, name))
            return bool(_FLOCK.unpack(holder)[0] != fcntl.F_UNLCK)
    return False


@contextmanager
def _folder_of_database(locks: Path) -> Iterator[int]:
    descriptor = os.open(locks.parent.parent, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _byte_range(kind: int, locks: Path, name: str | None) -> bytes:
    """A node's byte, or all of its store's. Stores that share a folder have ranges of their own."""
    start = (crc32(os.fsencode(locks.parent.name)) >> 2) * _BYTES_OF_A_STORE
    if name is None:
        return _FLOCK.pack(kind, os.SEEK_SET, start, _BYTES_OF_A_STORE, 0)
    return _FLOCK.pack(kind, os.SEEK_SET, start + crc32(name.encode()), 1, 0)


def is_locked(path: Path) -> bool:
    """Asking removes the file of a dead owner."""
    if not path.exists():
        return False
    try:
        with FileLock(path, blocking=False), suppress(OSError):
            path.unlink()
    except Timeout:
        return True
    return False
