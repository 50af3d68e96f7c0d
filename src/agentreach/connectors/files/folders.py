"""A connector's folders: what is in them, and what to call it."""

import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from agentreach import ConfigError, File, Folders, ToolError
from agentreach.i18n import phrase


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
                message = phrase("files.not_a_folder", path=self.label(start))
                raise ToolError(message, code="not_found")
            yield from self._inside(start, deep)

    def label(self, path: Path) -> str:
        """The spelling that `locate` takes back: from its folder's name, if no other has that name."""
        text = path.as_posix()
        cut = next(cut for start, cut in self._starts if f"{text}/".startswith(start))
        return os.fsencode(text[cut:]).decode(errors="replace")

    @cached_property
    def _starts(self) -> list[tuple[str, int]]:
        """How the paths in each folder start, and how much of that a label leaves out."""
        names = [root.name for root in self.roots]
        starts = []
        for root in self.roots:
            is_named = root.name and names.count(root.name) == 1
            start = root.as_posix().removesuffix("/")
            starts.append((f"{start}/", len(start) - len(root.name) if is_named else 0))
        return starts

    def _inside(self, folder: Path, deep: bool) -> Iterator[Path]:
        """Its folders, its files, and then what its folders hold. Links to folders are not entered."""
        try:
            with os.scandir(folder) as found:
                entries = sorted(filter(self._reachable, found), key=lambda it: (not it.is_dir(), it.name))
        except OSError:
            return
        yield from (folder / entry.name for entry in entries)
        if deep:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    yield from self._inside(folder / entry.name, deep)

    def _reachable(self, entry: os.DirEntry[str]) -> bool:
        target = Path(entry) if entry.is_symlink() else entry  # a Path takes a loop of links for nothing
        if entry.name.startswith(".") or not (target.is_file() or target.is_dir()):
            return False
        return not isinstance(target, Path) or self.contains(target.resolve())
