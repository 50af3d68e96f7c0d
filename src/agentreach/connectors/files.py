"""The `files` connector: text files inside configured folders.

Creating and overwriting are separate tools, because only the second can destroy something.
"""

import hashlib
import os
import shutil
from collections.abc import Iterator
from datetime import datetime
from fnmatch import fnmatchcase
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from agentreach import ConfigError, ConfigPath, Connector, Folders, Table, Tool, ToolContext, ToolError, tool
from agentreach.connectors.common import MB, excerpt, saving, with_notes

MAX_FILE_BYTES = 20 * MB
MAX_LISTED = 100_000
PREVIEW_CHARACTERS = 2000
REPLACED = ".replaced"  # beside an overwritten file; hidden, so out of every tool's reach

Encoding = Literal["utf-8", "gb18030", "big5", "utf-16", "cp1252"]


class FilesConnector(Connector):
    folders: list[ConfigPath] = Field(min_length=1)

    @cached_property
    def _folders(self) -> Folders:
        return Folders(self.folders)

    def shared_folders(self) -> list[Path]:
        return self.folders

    async def open(self) -> list[Tool]:
        where = "Folders: " + ", ".join(map(self._label, self._folders.roots))
        make = partial(tool, category="files")
        tools = [
            make(
                self.read_file,
                purpose="Let the agent read text files in the shared folders.",
                risk="L0",
            ),
            make(
                self.list_files,
                purpose="Let the agent find files in the shared folders.",
                risk="L0",
            ),
            make(
                self.write_file,
                purpose="Create a text file; never touches an existing one.",
                risk="L1",
                preview=self._preview_new,
                reconcile=self._reconcile,
                undo=self._remove,
            ),
            make(
                self.overwrite_file,
                purpose="Replace a text file after confirmation, keeping the old version.",
                risk="L2",
                preview=self._preview_change,
                reconcile=self._reconcile,
                undo=self._restore,
            ),
        ]
        return [with_notes(each, where) for each in tools]

    async def check(self) -> str:
        for root in self._folders.roots:
            if not (root.is_dir() and os.access(root, os.R_OK | os.X_OK)):
                raise ConfigError(f"{root} is not a folder that can be read. Create it, or correct folders.")
        return ", ".join(
            f"{root} ({'writable' if os.access(root, os.W_OK) else 'read-only'})"
            for root in self._folders.roots
        )

    def read_file(self, path: str, encoding: Encoding = "utf-8") -> str:
        """Read a text file, such as a note, log or config. 读取文件、查看内容、日志。
        Not for Excel, PDF or images, and not needed to attach a file.

        Args:
            path: The file's path, as list_files gives it.
            encoding: Leave it out, unless an error asks for it.
        """
        content = _read(self._folders.locate(path))
        try:
            text = content.decode(encoding).removeprefix("\ufeff")
        except UnicodeDecodeError:
            text = None
        if text is None or "\0" in text:
            raise ToolError(
                f'"{path}" is not {encoding} text. If it is text, pass its encoding: "gb18030" for a file '
                'from Chinese Windows, "utf-16" for one saved as Unicode.',
                code="not_text",
            )
        return text

    def list_files(self, context: ToolContext, path: str = "", pattern: str = "") -> Table:
        """List a folder, or find files by name, when you do not know a path. 列出目录、查找文件、文件夹。
        It does not search inside files.

        Args:
            path: The folder to list. Leave it out for all the folders.
            pattern: A file name to look for in subfolders too, such as *.log or 报告.
        """
        starts = self._folders.roots if path in ("", ".") else [self._folders.locate(path)]
        wanted = pattern.casefold().removeprefix("**/")
        rows = []
        for found in self._walk(starts, deep=bool(pattern)):
            name = found.name.casefold()
            if wanted in name or fnmatchcase(name, wanted):
                rows.append(self._entry(found))
            if len(rows) > MAX_LISTED or context.stopped.is_set():
                message = f"There are too many files (the limit is {MAX_LISTED:,}). Narrow path or pattern."
                raise ToolError(message, code="too_large")
        return Table(rows, ["path", "type", "bytes", "modified"])

    def write_file(self, path: str, content: str) -> dict[str, Any]:
        """Save text as a new file. 新建文件、写入、保存。
        Not for a file that exists (use overwrite_file), or for exporting a table.

        Args:
            path: The new file's path. Missing subfolders are made.
            content: The whole text.
        """
        target = self._folders.locate(path)
        if target.exists():
            message = f'"{path}" exists. Choose another name, or replace it with overwrite_file.'
            raise ToolError(message, code="file_exists")
        return self._save(target, _encode(content), replace=False)

    def overwrite_file(self, path: str, content: str) -> dict[str, Any]:
        """Replace the whole content of an existing text file. Read it first. 修改文件、覆盖、更新内容。
        Not for a new file (use write_file).

        Args:
            path: The file's path, as list_files gives it.
            content: The whole new text.
        """
        target, new = self._folders.locate(path), _encode(content)
        old = _read(target)
        kept = target.parent / REPLACED / hashlib.sha256(old).hexdigest()[:32]
        with saving(kept, replace=True) as draft:
            draft.touch()
            shutil.copymode(target, draft)
            draft.write_bytes(old)
        return self._save(target, new, replace=True) | {"old_version": f"{REPLACED}/{kept.name}"}

    def _save(self, target: Path, content: bytes, *, replace: bool) -> dict[str, Any]:
        with saving(target, replace=replace) as draft:
            draft.write_bytes(content)
        return {"path": self._label(target), "bytes": len(content)}

    def _preview_new(self, path: str, content: str) -> dict[str, Any]:
        label = self._label(self._folders.locate(path))
        return {"path": label, "before": None, "after": excerpt(content, PREVIEW_CHARACTERS)}

    def _preview_change(self, path: str, content: str) -> dict[str, Any]:
        """From the first line that differs, so that a change deep in a long file is seen."""
        target = self._folders.locate(path)
        old = _read(target).decode(errors="replace")
        same = os.path.commonprefix([old, content])  # noqa: RUF071 (texts, not paths)
        start = same.rfind("\n") + 1
        return {
            "path": self._label(target),
            "from_line": old.count("\n", 0, start) + 1,
            "before": excerpt(old[start:], PREVIEW_CHARACTERS),
            "after": excerpt(content[start:], PREVIEW_CHARACTERS),
            "characters": {"before": len(old), "after": len(content)},
        }

    def _reconcile(self, path: str, content: str) -> bool | None:
        target = self._folders.locate(path)
        if not target.exists():
            return False
        return _read(target) == content.encode() or None  # other content may be a later edit

    def _remove(self, path: str, content: str) -> None:
        self._unchanged(path, content).unlink()

    def _restore(self, path: str, content: str, result: dict[str, Any] | None) -> None:
        if not result:  # the call was settled after a crash
            raise ToolError(f'The old version was not recorded. Look in {REPLACED} beside "{path}".')
        target = self._unchanged(path, content)
        self._save(target, _read(target.parent / result["old_version"]), replace=True)

    def _unchanged(self, path: str, content: str) -> Path:
        target = self._folders.locate(path)
        if _read(target) != content.encode():
            raise ToolError(f'"{path}" has been edited since, so it was left alone.', code="file_changed")
        return target

    def _walk(self, starts: list[Path], *, deep: bool) -> Iterator[Path]:
        for start in starts:
            if not start.is_dir():
                message = f'"{self._label(start)}" is not a folder. Leave path out to see what there is.'
                raise ToolError(message, code="not_found")
            for parent, folders, names in os.walk(start):
                folders[:] = sorted(name for name in folders if not name.startswith("."))
                entries = (Path(parent, name) for name in folders + sorted(names) if not name.startswith("."))
                yield from filter(self._reachable, entries)
                if not deep:
                    break

    def _reachable(self, path: Path) -> bool:
        if not (path.is_file() or path.is_dir()):
            return False
        return not path.is_symlink() or self._folders.contains(path.resolve())

    def _entry(self, path: Path) -> dict[str, Any]:
        status, is_folder = path.stat(), path.is_dir()
        return {
            "path": self._label(path),
            "type": "folder" if is_folder else "file",
            "bytes": None if is_folder else status.st_size,
            "modified": datetime.fromtimestamp(int(status.st_mtime)).astimezone(),
        }

    def _label(self, path: Path) -> str:
        """The spelling that `locate` takes back: from its folder's name, if no other has that name."""
        roots = self._folders.roots
        root = next(root for root in roots if path.is_relative_to(root))
        if root.name and sum(other.name == root.name for other in roots) == 1:
            path = path.relative_to(root.parent)
        return os.fsencode(path.as_posix()).decode(errors="replace")


def _read(target: Path) -> bytes:
    if not target.is_file():  # opening a pipe or a device could block for ever
        problem = "is not a regular file" if target.exists() else "does not exist"
        raise ToolError(f'"{target.name}" {problem}. Use list_files to see what there is.', code="not_found")
    try:
        _check_size(target.stat().st_size)
        return target.read_bytes()
    except OSError as error:
        raise ToolError(f'"{target.name}" cannot be read: {error.strerror}.', code="disk_error") from None


def _encode(content: str) -> bytes:
    encoded = content.encode()
    _check_size(len(encoded))
    return encoded


def _check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        message = f"The file is {size:,} bytes, and the limit is {MAX_FILE_BYTES // MB} MB. Split it."
        raise ToolError(message, code="too_large")
