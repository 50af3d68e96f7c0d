"""The files that hold large results, in a folder for each task. A file never changes once it is named."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from agentreach.store.database import Transaction


class Files:
    """On one machine, every node sees the same folder."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def folder(self, task_id: str) -> Path:
        return self.root / task_id

    def share(self, path: Path) -> None:
        """Put a finished file within every node's reach. This blocks."""

    async def fetch(self, task_id: str, name: str) -> Path | None:
        """None if the file is gone."""
        path = self.folder(task_id) / name
        return path if path.exists() else None

    def fetch_all(self, root: Path) -> Iterator[Path]:
        """Write what was shared into another root, and yield each file. This blocks."""
        return iter(())

    def uploaded_before(self, cutoff: float) -> set[str]:
        """The ids of tasks whose attached files are that old, at least of those never stored. This blocks."""
        found = set()
        for first in self.root.glob("*/f1-*"):
            with suppress(FileNotFoundError):
                if first.stat().st_mtime < cutoff:
                    found.add(first.parent.name)
        return found

    def discard(self, task_id: str) -> None:
        """Remove the files of a task that was never stored. This blocks."""
        shutil.rmtree(self.folder(task_id), ignore_errors=True)

    def forget(self, tx: Transaction, task_id: str) -> None:
        """Remove what was shared of a task. Its folder is swept apart from that."""
