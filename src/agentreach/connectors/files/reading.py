"""The tools of the `files` connector that read what is in a file."""

import secrets
import threading
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath
from typing import Annotated

from pydantic import Field

from agentreach import File, Table, Tool, ToolContext, ToolError, tool
from agentreach.connectors.common import MB, disk_error, file_name, widened
from agentreach.connectors.files import logs
from agentreach.connectors.files.dates import DateOrder
from agentreach.connectors.files.documents import check_running, kind_of, opened, text_of, text_with_scans
from agentreach.connectors.files.folders import SharedFolders
from agentreach.connectors.files.numbers import DecimalMark
from agentreach.connectors.files.tables import TableReader, Totals
from agentreach.i18n import phrase

MAX_ARCHIVED_BYTES = 4000 * MB

_RELEASED_ENCODINGS = ["utf-8", "gb18030", "big5", "utf-16", "cp1252"]  # all that 0.1.0 took


@dataclass(frozen=True)
class Reading:
    folders: SharedFolders

    def tools(self, outside_text: bool) -> list[Tool]:
        local = partial(tool, category="files", risk="L0", destinations="local", timeout=120, retries=0)
        make = partial(local, outside_text=outside_text)
        judged = partial(make, result_policy="decision")
        readers = [
            make(
                self.read_file,
                purpose="Read text, PDF, Word and image files, shared or attached.",
                receipt={"en": "Read {path}", "zh": "已读取 {path}"},
            ),
            make(
                self.read_table,
                purpose="Turn a spreadsheet into typed rows.",
                receipt={"en": "Read {path}: {result}", "zh": "已读取 {path}：{result}"},
                timeout=300,
            ),
            judged(
                self.search_file,
                purpose="Find lines in a log of any size.",
                receipt={"en": "Searched {path} for “{text}”", "zh": "已在 {path} 中查找“{text}”"},
            ),
            judged(
                self.read_file_tail,
                purpose="Show the end of a log of any size.",
                receipt={"en": "Read the end of {path}", "zh": "已读取 {path} 的末尾"},
                timeout=10,
            ),
        ]
        archive = local(self.create_archive, purpose="Pack files for another tool to send.", timeout=600)
        return [*map(_as_released, readers), archive]

    def read_file(
        self, path: File, context: ToolContext, encoding: str | None = None, first_page: int = 1
    ) -> str | File:
        """Read a text, PDF, Word or image file. 读取文件、查看文档内容、合同、图片。
        Use it when asked what a file says. Not for Excel or CSV (use read_table), or to attach a file.

        Args:
            path: The file's path, or its handle, such as $r2.
            encoding: Leave it out, unless the text comes out garbled.
            first_page: Of a long scan.
        """
        file = self.folders.admit(path)
        kind = kind_of(file)
        if kind == "image":
            if not context.can_show:  # the caller's own model may see it, as over MCP
                return file
            context.show(file, first_page)
            return f'"{file.name}" is an image.'
        if kind == "pdf" and context.can_show:
            return text_with_scans(file, first_page, context)
        return text_of(file, encoding, context.stopped, context.remark)

    def read_table(
        self,
        path: File,
        context: ToolContext,
        sheet: str = "",
        header_lines: Sequence[int] | None = None,
        text_columns: Sequence[str] = (),
        date_order: DateOrder | None = None,
        decimal_mark: DecimalMark | None = None,
        totals: Totals | None = None,
        encoding: str | None = None,
    ) -> Table:
        """Read the rows of an Excel or CSV file, or of a table in Word. 读取表格、打开 Excel、导入 CSV 数据。
        Use it when asked about a spreadsheet. Give only path, unless an error asks for more.
        Not for prose or PDF (use read_file).

        Args:
            path: The file's path, or its handle, such as $r2.
            sheet: A sheet's name, or a Word table's number.
            header_lines: The lines that hold column names, from 1.
            text_columns: Columns to leave as they are written.
            date_order: How to read 01/02/2026.
            decimal_mark: How to read 1.234.
            totals: What to do with total rows.
            encoding: Of a CSV file.
        """
        options = sheet, header_lines, text_columns, date_order, decimal_mark, totals, encoding
        return TableReader(self.folders.admit(path), context, *options).read()

    def search_file(
        self,
        path: str,
        text: Annotated[str, Field(min_length=1, max_length=1000)],
        context: ToolContext,
        regex: bool = False,
        limit: Annotated[int, Field(ge=1, le=1000)] = 20,
        lines_after: Annotated[int, Field(ge=0, le=50)] = 0,
        encoding: str | None = None,
    ) -> logs.Matches:
        """Count and show the lines of a log or text file that hold a text. 搜索日志、查找报错、关键字。
        Use it to grep a file of any size for errors or ids. Not for finding files by name (use list_files).

        Args:
            path: The file's path. It may be gzipped.
            text: What to find, in any letter case.
            regex: Whether text is a regular expression.
            limit: How many of the last matches to show.
            lines_after: Lines to show after each, as for a stack trace.
            encoding: Leave it out, unless the text comes out garbled.
        """
        file = File(self.folders.locate(path))
        return logs.search(file, text, regex, limit, lines_after, encoding, context)

    def read_file_tail(
        self,
        path: str,
        context: ToolContext,
        lines: Annotated[int, Field(ge=1, le=10_000)] = 50,
        encoding: str | None = None,
    ) -> str:
        """Read the last lines of a log of any size. 查看日志末尾、最后几行、最新日志。
        Use it when asked for the latest entries. Not for finding a text (use search_file).

        Args:
            path: The file's path.
            lines: How many.
            encoding: Leave it out, unless the text comes out garbled.
        """
        return logs.tail(File(self.folders.locate(path)), lines, encoding, context.remark)

    def create_archive(
        self,
        files: Annotated[list[File], Field(min_length=1, max_length=1000)],
        context: ToolContext,
        filename: str = "archive",
    ) -> File:
        """Compress files into one zip archive. 压缩、打包文件、压缩包。
        Use it when asked to zip or pack logs or exports. It sends nothing: attach the handle that it returns.

        Args:
            files: Paths of files, or their handles.
            filename: A name for the archive, with no folder.
        """
        target = context.scratch() / secrets.token_hex(8)
        names = write_archive(target, [self.folders.admit(file) for file in files], context.stopped)
        return File(target, file_name(filename, ".zip"), {"path": None, "files": names})


@tool(
    name="search_file",
    category="files",
    risk="L0",
    destinations="local",
    timeout=120,
    retries=0,
    outside_text=True,
    result_policy="decision",
    receipt={
        "en": ["Searched {path} for “{text}”", "Read the end of {path}"],
        "zh": ["已在 {path} 中查找“{text}”", "已读取 {path} 的末尾"],
    },
)
def search_attached_file(
    path: File,
    context: ToolContext,
    text: Annotated[str, Field(max_length=1000)] | None = None,
    regex: bool = False,
    limit: Annotated[int, Field(ge=1, le=1000)] = 20,
    lines_after: Annotated[int, Field(ge=0, le=50)] = 0,
    encoding: str | None = None,
) -> logs.Matches | str:
    """Count the lines of an attached log that hold a text, and show the last. It may be gzipped.

    Args:
        path: The file's handle.
        text: What to find. Leave it out to read the last lines.
    """
    # A tool of its own, since a path that is given as a `File` is hashed whole, and a log may be huge.
    if not text:
        return logs.tail(path, limit, encoding, context.remark)
    return logs.search(path, text, regex, limit, lines_after, encoding, context)


def _as_released(reader: Tool) -> Tool:
    encoding = reader.parameters["properties"]["encoding"]
    choices = [{"enum": _RELEASED_ENCODINGS, "type": "string"}, {"type": "null"}]
    return widened(reader, encoding=encoding | {"anyOf": choices}, first_page=None)


def write_archive(target: Path, files: Sequence[File], stopped: threading.Event) -> list[str]:
    """Returns the names inside. A file that is still growing goes in as long as it was at the start."""
    if sum(file.path.stat().st_size for file in files) > MAX_ARCHIVED_BYTES:
        message = phrase("files.archive_too_large", most=MAX_ARCHIVED_BYTES // MB)
        raise ToolError(message, code="too_large")
    names = _names(files)
    try:
        with zipfile.ZipFile(target, "w") as archive:
            for file, name in zip(files, names, strict=True):
                entry = zipfile.ZipInfo.from_file(file.path, name, strict_timestamps=False)
                entry.compress_type = zipfile.ZIP_DEFLATED
                left = entry.file_size
                with opened(file) as source, archive.open(entry, "w") as packed:
                    while chunk := source.read(min(left, MB)):
                        check_running(stopped)
                        left -= packed.write(chunk)
    except OSError as error:
        raise disk_error("The archive", error) from None
    return names


def _names(files: Sequence[File]) -> list[str]:
    """Each file's own name. Those that share one get their folder's name too, or else a number."""
    names = [PurePath(file.name.replace("\\", "/")).name for file in files]
    folders = [file.path.parent.name if file.name == file.path.name else "" for file in files]
    for prefixes in (folders, [str(number) for number in range(1, len(files) + 1)]):
        names = [
            f"{prefix}/{name}" if prefix and names.count(name) > 1 else name
            for prefix, name in zip(prefixes, names, strict=True)
        ]
    return names
