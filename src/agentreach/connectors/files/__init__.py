"""The `files` connector: files inside configured folders.

Creating and overwriting are separate tools, because only the second can destroy something.
"""

import hashlib
import os
import shutil
import stat
from datetime import datetime
from fnmatch import fnmatchcase
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from pydantic import Field

from agentreach import ConfigPath, Connector, File, Table, Tool, ToolContext, ToolError, extras, tool
from agentreach.connectors.common import excerpt, saving, widened, with_notes
from agentreach.connectors.files import copies
from agentreach.connectors.files.documents import MAX_TEXT_BYTES, check_size, kind_of, opened
from agentreach.connectors.files.encodings import encoding_of
from agentreach.connectors.files.folders import SharedFolders
from agentreach.connectors.files.reading import Reading
from agentreach.i18n import phrase

MAX_LISTED = 100_000
PREVIEW_CHARACTERS = 2000
REPLACED = ".replaced"  # beside an overwritten file; hidden, so out of every tool's reach
# An overwritten file keeps one of these, which hold any text, since other programs may count on it.
_KEPT_ENCODINGS = ("utf-8", "utf-8-sig", "gb18030", "utf-16")
_RELEASED_CONTENT = {"description": "The whole text.", "type": "string"}

Source = str | File | Table


class FilesConnector(Connector):
    folders: list[ConfigPath] = Field(min_length=1)
    """The folders whose files may be read and written, with their subfolders."""
    trusted: bool = False
    """Set it if no stranger can write these files. What they hold is then not outside text."""

    @cached_property
    def _folders(self) -> SharedFolders:
        return SharedFolders(self.folders)

    def shared_folders(self) -> list[Path]:
        return self.folders

    async def open(self) -> list[Tool]:
        extras.require("files", extras.connector("files"))
        where = "Folders: " + ", ".join(map(self._folders.label, self._folders.roots))
        make = partial(tool, category="files", destinations="local")
        write = make(
            self.write_file,
            purpose="Create a file from a text, a file or a table; never touches an existing one.",
            receipt={"en": "Created the file {path}", "zh": "已创建文件 {path}"},
            risk="L1",
            preview=self._preview_new,
            reconcile=self._reconcile_new,
            landing_seconds=0,
            undo=self._remove,
        )
        tools = [
            *Reading(self._folders).tools(outside_text=not self.trusted),
            make(
                self.list_files,
                purpose="Let the agent find files in the shared folders.",
                receipt={
                    "en": ["Listed the files in {path}: {result}", "Listed the shared files: {result}"],
                    "zh": ["已列出 {path} 中的文件：{result}", "已列出共享文件：{result}"],
                },
                risk="L0",
                outside_text=not self.trusted,
            ),
            widened(write, ["path", "content"], content=_RELEASED_CONTENT, file=None, rows=None),
            make(
                self.overwrite_file,
                purpose="Replace a text file after confirmation, keeping the old version.",
                receipt={"en": "Replaced the file {path}", "zh": "已覆盖文件 {path}"},
                risk="L2",
                preview=self._preview_change,
                reconcile=self._reconcile_change,
                undo=self._restore,
            ),
        ]
        return [with_notes(each, where) for each in tools]

    async def check(self) -> str:
        self._folders.check()
        return ", ".join(
            f"{root} ({'writable' if os.access(root, os.W_OK) else 'read-only'})"
            for root in self._folders.roots
        )

    def list_files(self, context: ToolContext, path: str = "", pattern: str = "") -> Table:
        """List the files in a folder, or find files by name. 列出目录、查找文件、文件夹里有哪些文件。
        Use it when asked what a folder or directory holds, or to find a path.
        Not for searching inside a file (use search_file).

        Args:
            path: The folder to list. Leave it out for all the folders.
            pattern: A file name to look for in subfolders too, such as *.log or 报告.
        """
        starts = self._folders.roots if path in ("", ".") else [self._folders.locate(path)]
        wanted = pattern.casefold().removeprefix("**/")
        rows = []
        for found in self._folders.walk(starts, deep=bool(pattern)):
            name = found.name.casefold()
            if wanted in name or fnmatchcase(name, wanted):
                rows.append(self._entry(found))
            if len(rows) > MAX_LISTED or context.stopped.is_set():
                message = phrase("files.too_many", most=MAX_LISTED)
                raise ToolError(message, code="too_large")
        return Table(rows, ["path", "type", "bytes", "modified"])

    def write_file(
        self, path: str, content: str | None = None, file: File | None = None, rows: Table | None = None
    ) -> dict[str, Any]:
        """Save text or a result as a new file. 新建文件、写入、保存。
        Use it when asked to save something. Not for a file that exists (use overwrite_file).

        Args:
            path: The new file's path. Missing subfolders are made.
            content: The whole text.
            file: Or a file's handle.
            rows: Or a table's, for .xlsx or .csv.
        """
        source = self._source(path, content, file, rows)
        target = self._folders.locate(path)
        if target.exists():
            message = phrase("files.exists_overwrite", path=path)
            raise ToolError(message, code="file_exists")
        if isinstance(source, str):
            return self._save(target, _encode(source), replace=False)
        return {"path": self._folders.label(target)} | copies.save(source, target)

    def _source(self, path: str, content: str | None, file: File | None, rows: Table | None) -> Source:
        """Some models send an empty text beside the argument that they mean."""
        given = [it for it in (content or None, file, rows) if it is not None]
        if len(given) > 1 or not (given or content == ""):
            raise ToolError(phrase("files.one_source"), code="param_error")
        if rows is not None and Path(path).suffix.lower() not in (".xlsx", ".csv"):
            raise ToolError(phrase("files.table_suffix", path=path), code="param_error")
        if file:
            self._folders.admit(file)
        return given[0] if given else ""

    def overwrite_file(self, path: str, content: str) -> dict[str, Any]:
        """Replace the whole content of an existing text file. 修改文件、覆盖、更新内容。
        Use it to edit a file that you have read. Not for a new file (use write_file).

        Args:
            path: The file's path, as list_files gives it.
            content: The whole new text.
        """
        target = self._folders.locate(path)
        old, encoding = _old_text(target)
        new = _encode(content, encoding if encoding in _KEPT_ENCODINGS else "utf-8")
        kept = target.parent / REPLACED / hashlib.sha256(old).hexdigest()[:32]
        with saving(kept, replace=True) as draft:
            draft.touch()
            shutil.copymode(target, draft)
            draft.write_bytes(old)
        return self._save(target, new, replace=True) | {"old_version": f"{REPLACED}/{kept.name}"}

    def _save(self, target: Path, content: bytes, *, replace: bool) -> dict[str, Any]:
        with saving(target, replace=replace) as draft:
            draft.write_bytes(content)
        return {"path": self._folders.label(target), "bytes": len(content)}

    def _preview_new(
        self, path: str, content: str | None = None, file: File | None = None, rows: Table | None = None
    ) -> dict[str, Any]:
        label = self._folders.label(self._folders.locate(path))
        source = self._source(path, content, file, rows)
        after = excerpt(source, PREVIEW_CHARACTERS) if isinstance(source, str) else copies.described(source)
        return {"path": label, "before": None, "after": after}

    def _preview_change(self, path: str, content: str) -> dict[str, Any]:
        """From the first line that differs, so that a change deep in a long file is seen."""
        target = self._folders.locate(path)
        old = bytes.decode(*_old_text(target), errors="replace")
        same = os.path.commonprefix([old, content])  # noqa: RUF071 (texts, not paths)
        start = same.rfind("\n") + 1
        return {
            "path": self._folders.label(target),
            "from_line": old.count("\n", 0, start) + 1,
            "before": excerpt(old[start:], PREVIEW_CHARACTERS),
            "after": excerpt(content[start:], PREVIEW_CHARACTERS),
            "characters": {"before": len(old), "after": len(content)},
        }

    def _reconcile_new(
        self, path: str, content: str | None = None, file: File | None = None, rows: Table | None = None
    ) -> bool | None:
        """A saved table cannot be recognised, since a workbook holds the time when it was made."""
        target = self._folders.locate(path)
        if not target.exists():
            return False
        if file:
            return copies.sha256_of(target) == file.sha256 or None
        return self._reconcile_change(path, content or "") if rows is None else None

    def _reconcile_change(self, path: str, content: str) -> bool | None:
        """Other content may be a later edit, and a missing file a later removal."""
        target = self._folders.locate(path)
        return (target.exists() and _holds(target, content)) or None

    def _remove(
        self,
        path: str,
        content: str | None = None,
        file: File | None = None,
        result: dict[str, Any] | None = None,
    ) -> None:
        target = self._folders.locate(path)
        saved = (result or {}).get("sha256") or (file and file.sha256)
        if not (copies.sha256_of(target) == saved if saved else _holds(target, content or "")):
            raise ToolError(phrase("files.edited_since", file=path), code="file_changed")
        target.unlink()

    def _restore(self, path: str, content: str, result: dict[str, Any] | None) -> None:
        if not result:  # the call was settled after a crash
            raise ToolError(phrase("files.old_version_unknown", folder=REPLACED, path=path))
        target = self._unchanged(path, content)
        self._save(target, _read(target.parent / result["old_version"]), replace=True)

    def _unchanged(self, path: str, content: str) -> Path:
        target = self._folders.locate(path)
        if not _holds(target, content):
            raise ToolError(phrase("files.edited_since", file=path), code="file_changed")
        return target

    def _entry(self, path: Path) -> dict[str, Any]:
        status = path.stat()
        is_folder = stat.S_ISDIR(status.st_mode)
        return {
            "path": self._folders.label(path),
            "type": "folder" if is_folder else "file",
            "bytes": None if is_folder else status.st_size,
            "modified": datetime.fromtimestamp(int(status.st_mtime)).astimezone(),
        }


def _read(target: Path) -> bytes:
    with opened(File(target), MAX_TEXT_BYTES) as stream:
        return stream.read()


def _old_text(target: Path) -> tuple[bytes, str]:
    """With its encoding."""
    if kind_of(file := File(target)) != "text":
        message = phrase("files.not_a_text_file", file=file.name)
        raise ToolError(message, code="not_text")
    content = _read(target)
    return content, encoding_of(content)


def _holds(target: Path, content: str) -> bool:
    return _read(target) in map(content.encode, _KEPT_ENCODINGS)


def _encode(content: str, encoding: str = "utf-8") -> bytes:
    encoded = content.encode(encoding)
    check_size(len(encoded), MAX_TEXT_BYTES)
    return encoded
