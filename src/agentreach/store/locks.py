"""Signs of life. The operating system drops a lock the moment its process dies."""

from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout


class Presence:
    """Held by a worker, or by an attempt that has outlived its timeout."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = FileLock(path, thread_local=False)
        self._lock.acquire()

    def release(self) -> None:
        self._lock.release()
        with suppress(OSError):
            self._path.unlink()


class Locks:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def hold(self, name: str) -> Presence:
        return Presence(self._folder / name)

    def is_held(self, name: str) -> bool:
        path = self._folder / name
        if not path.exists():
            return False
        try:
            with FileLock(path, blocking=False), suppress(OSError):
                path.unlink()
        except Timeout:
            return True
        return False
