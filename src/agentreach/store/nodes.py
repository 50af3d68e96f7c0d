"""Signs of life. Each process that has the store open is a node."""

import secrets
import threading
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout

from agentreach.store.database import Transaction

# stalled: it is there but silent, and may come back. lost: nobody can tell whether it is still there.
Life = Literal["alive", "stalled", "lost", "gone"]
LIVING: tuple[Life, ...] = ("alive", "stalled")


class Nodes(ABC):
    def __init__(self) -> None:
        self.own = secrets.token_hex(8)
        self._reasons_to_stay, self._counting = 1, threading.Lock()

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
    """Each holds a file's lock, which the operating system drops the moment the process dies."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self._lock = FileLock(folder / self.own, thread_local=False)
        self._lock.acquire()

    def life(self, tx: Transaction, name: str) -> Life:
        return "alive" if name == self.own or is_locked(self._folder / name) else "gone"

    def _vanish(self) -> None:
        self._lock.release()
        with suppress(OSError):
            (self._folder / self.own).unlink()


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
