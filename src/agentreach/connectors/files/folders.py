"""A connector's folders: what is in them, and what to call it."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from agentreach import ConfigError, File, Folders, ToolError


class SharedFolders(Folders):
    def check(self) -> None:
        for root in self.roots:
            if not (root.is_dir() and os.access(root, os.R_OK | os.X_OK)):
                raise ConfigError(f"{root} is not a folder that can be read. Create it, or correct folders.")

    def admit(self, file: File) -> File:
        """A handle, or a path in these folders. As a `File`, a path may also be in another connector's."""
        is_handle = file.name != file.path.name  # the store gives its copies names of its own
        return file if is_handle else File(self.locate(str(file.path)))

    def walk(self, starts: Iterable[Path], *, deep: bool) -> Iterator[Path]:
        for start in starts:
            if not start.is_dir():
                message = f'"{self.label(start)}" is not a folder. Leave path out to see what there is.'
                raise ToolError(message, code="not_found")
            for parent, folders, names in os.walk(start):
                folders[:] = sorted(name for name in folders if not name.startswith("."))
                entries = (Path(parent, name) for name in folders + sorted(names) if not name.startswith("."))
                yield from filter(self._reachable, entries)
                if not deep:
                    break

    def label(self, path: Path) -> str:
        """The spelling that `locate` takes back: from its folder's name, if no other has that name."""
        root = next(root for root in self.roots if path.is_relative_to(root))
        if root.name and sum(other.name == root.name for other in self.roots) == 1:
            path = path.relative_to(root.parent)
        return os.fsencode(path.as_posix()).decode(errors="replace")

    def _reachable(self, path: Path) -> bool:
        if not (path.is_file() or path.is_dir()):
            return False
        return not path.is_symlink() or self.contains(path.resolve())
