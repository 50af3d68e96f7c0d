"""Finding a result by its handle, and reading it whole or bit by bit."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agentreach.core import codec
from agentreach.core.calls import CallState
from agentreach.core.errors import NotFound
from agentreach.core.outcome import Stored
from agentreach.core.state import TaskState
from agentreach.i18n import phrase
from agentreach.results.query_process import Engines
from agentreach.results.references import Reference, follow
from agentreach.store import journal, sessions
from agentreach.store.store import Store
from agentreach.toolkit.files import File
from agentreach.toolkit.table import Table

_HANDLE = re.compile(r"\$?r(\d{1,9})")
_CHUNK_BYTES = 1024**2


@dataclass(frozen=True, slots=True)
class StoredResult:
    """The whole of what a call returned. Reading one that has a `path` touches the disk."""

    handle: str
    stored: Stored
    data: Any = None
    body: bytes | None = None
    path: Path | None = None

    def value(self) -> Any:
        """As JSON. For a file, that is its name, size and other facts."""
        if self.stored.kind == "table":
            return list(self)
        return self.data if self.stored.kind == "file" else codec.decode(b"".join(self.chunks()))

    def part(self, reference: Reference) -> Any:
        """What the reference's path leads to. Of a table, only the rows that it needs are kept in memory."""
        return follow(reference, self if reference.path and self.stored.kind == "table" else self.value())

    def as_argument(self) -> Any:
        """As a hook gets it."""
        return self.table() if self.stored.kind == "table" else self.value()

    def table(self) -> Table:
        return Table(self, list(self.stored.columns), self.stored.columns, self.handle)

    def file(self) -> File:
        assert self.path is not None
        return File(self.path, self.stored.name, sha256=self.stored.sha256, handle=self.handle)

    def chunks(self) -> Iterator[bytes]:
        """The stored bytes: a file's content, a table's JSON lines (whole lines each), or JSON."""
        if self.path is None:
            encode = codec.encode_lines if self.stored.kind == "table" else codec.encode
            yield encode(self.data) if self.body is None else self.body
            return
        with self.path.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                yield chunk + file.readline() if self.stored.kind == "table" else chunk

    def rows(self, offset: int = 0) -> Iterator[dict[str, Any]]:
        for chunk in self.chunks():
            if offset and offset >= (count := chunk.count(b"\n")):
                offset -= count
            else:
                yield from codec.decode_lines(chunk)[offset:]
                offset = 0

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return self.rows()

    def __len__(self) -> int:
        return self.stored.rows

    def __bool__(self) -> bool:
        return True


class Results:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.engines = Engines()

    async def find(self, state: TaskState, handle: str) -> StoredResult:
        """A result of this task or of its session."""
        return await self.of_call(*await self.call_with(state, handle))

    async def call_with(self, state: TaskState, handle: str) -> tuple[str, CallState]:
        """The call that gave a handle, and the id of its task."""
        match = _HANDLE.fullmatch(handle.strip())
        handle = f"$r{int(match[1])}" if match else handle
        holder = state
        session = state.session_key
        if match and session and handle not in state.handles:
            task_id = await self._store.db.read(lambda tx: sessions.task_with_handle(tx, session, handle))
            holder = await self._store.load(task_id) if task_id else state
        if handle not in holder.handles:
            known = ", ".join(list(state.handles)[-10:])
            hint = phrase("result.recent_handles", handles=known) if known else phrase("result.no_handles")
            raise NotFound(phrase("result.no_handle", handle=codec.clip(handle, 40), hint=hint))
        return holder.id, holder.handles[handle]

    async def of_call(self, task_id: str, call: CallState) -> StoredResult:
        stored = call.stored
        outcome = call.outcome
        if stored is None or outcome is None:
            raise NotFound(phrase("result.none_left", call=call.id, tool=call.tool))
        body = None
        if stored.in_row:
            body = await self._store.db.read(lambda tx: journal.result_body(tx, task_id, call.id))
        path = await self._store.files.fetch(task_id, stored.file) if stored.file else None
        if stored.file and path is None:
            raise NotFound(phrase("result.file_gone", handle=outcome.handle))
        return StoredResult(outcome.handle or call.id, stored, outcome.data, body, path)
