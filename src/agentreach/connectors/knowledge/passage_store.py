"""The passages of the folders' documents, kept on disk, so that only a changed file is read again."""

import os
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from agentreach import File, ToolError
from agentreach.connectors.files.documents import check_running, lines_of
from agentreach.connectors.files.folders import SharedFolders
from agentreach.connectors.knowledge.passages import Passage, passages_of
from agentreach.i18n import phrase

SUFFIXES = {".txt", ".md", ".markdown", ".rst", ".pdf", ".docx"}
# Documents that may hold the answer too, so a search says that it has left them out.
UNREAD_SUFFIXES = set(".doc .wps .odt .rtf .epub .html .htm .ppt .pptx .xls .xlsx .et .ods .csv".split())  # noqa: SIM905
MAX_PASSAGES = 200_000

_FORMAT = 2  # raise it when passages are cut differently


class IndexedFile(NamedTuple):
    stamp: str  # changes with the file
    passages: list[Passage]
    problem: str = ""  # why it could not be read


class PassageStore:
    """Its methods block. Several connectors and processes may share the database."""

    def __init__(self, folders: SharedFolders, database: Path) -> None:
        self._folders = folders
        self._database = database
        self._scope = os.fsencode("\n".join(map(str, folders.roots)))
        self._entries: dict[Path, IndexedFile] | None = None
        self.unread: list[Path] = []

    def stamps(self) -> dict[Path, str]:
        """Of the documents that can be read. It notes the others in `unread`."""
        found = {}
        unread = []
        for path in self._folders.walk(self._folders.roots, deep=True):
            if path.name.startswith("~$"):  # the lock file that Word keeps beside an open document
                continue
            if path.suffix.lower() in UNREAD_SUFFIXES:
                unread.append(path)
            elif path.suffix.lower() in SUFFIXES and path.is_file():
                with suppress(FileNotFoundError):
                    status = path.stat()
                    found[path] = f"{_FORMAT} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        self.unread = unread
        return found

    def refresh(self, stopped: threading.Event, progress: Callable[[str], None]) -> dict[Path, IndexedFile]:
        """The same object as last time, if nothing has changed. Each file is saved as soon as it is read."""
        stamps = self.stamps()
        if self._entries is not None and stamps == {path: it.stamp for path, it in self._entries.items()}:
            return self._entries
        with self._connection() as database:
            known = self._entries or self._saved(database)
            gone = [(self._scope, bytes(path)) for path in known.keys() - stamps.keys()]
            database.executemany("DELETE FROM documents WHERE scope = ? AND path = ?", gone)
            entries = {}
            passages = 0
            for number, (path, stamp) in enumerate(stamps.items(), 1):
                entry = known.get(path)
                if not entry or entry.stamp != stamp:
                    progress(f"Reading document {number:,} of {len(stamps):,}")
                    entry = _read(File(path, self._folders.label(path)), stamp, stopped)
                    if not entry.problem:  # which may pass, so a restart tries again
                        row = self._scope, bytes(path), msgspec.json.encode(entry)
                        database.execute("REPLACE INTO documents VALUES (?, ?, ?)", row)
                entries[path] = entry
                if (passages := passages + len(entry.passages)) > MAX_PASSAGES:
                    message = phrase("knowledge.too_large", most=MAX_PASSAGES)
                    raise ToolError(message, code="too_large")
        self._entries = entries
        return entries

    def _saved(self, database: sqlite3.Connection) -> dict[Path, IndexedFile]:
        rows = database.execute("SELECT path, entry FROM documents WHERE scope = ?", [self._scope])
        return {Path(os.fsdecode(path)): msgspec.json.decode(entry, type=IndexedFile) for path, entry in rows}

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        try:
            self._database.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._database.touch(mode=0o600)
            with closing(sqlite3.connect(self._database, timeout=30, isolation_level=None)) as database:
                database.execute("PRAGMA synchronous = OFF")  # it can always be made again
                database.execute("PRAGMA secure_delete = ON")
                database.execute(
                    "CREATE TABLE IF NOT EXISTS documents (scope, path, entry, PRIMARY KEY (scope, path))"
                )
                yield database
        except (OSError, sqlite3.Error, msgspec.DecodeError) as error:
            message = phrase("knowledge.bad_index", path=self._database, error=error)
            raise ToolError(message, code="disk_error") from None


def _read(file: File, stamp: str, stopped: threading.Event) -> IndexedFile:
    check_running(stopped)
    try:
        return IndexedFile(stamp, list(passages_of(lines_of(file, stopped))))
    except ToolError as error:
        check_running(stopped)
        return IndexedFile(stamp, [], str(error) if file.name in str(error) else f'"{file.name}": {error}')
