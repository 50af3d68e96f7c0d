"""Taking in what a handler returned: scrub it, check it, store it and decide what is shown of it."""

import asyncio
import concurrent.futures
import dataclasses
import io
import threading
from collections import defaultdict
from collections.abc import AsyncIterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from itertools import chain, islice
from types import NoneType
from typing import IO, Any, Literal

import msgspec

from agentreach.core import codec
from agentreach.core.frames import is_frame
from agentreach.core.masking import HIDDEN, Scrubber
from agentreach.core.outcome import Stored
from agentreach.core.schemas import Schema
from agentreach.credentials.files import FileScrubbing, Withheld
from agentreach.i18n import phrase
from agentreach.results import summaries
from agentreach.results.spool import ROW_BYTES, ResultError, Spool
from agentreach.results.statistics import Statistics
from agentreach.toolkit.files import File
from agentreach.toolkit.table import Table
from agentreach.toolkit.tools import Tool

_BATCH_ROWS = 2000
_MANY_ROWS = 100  # then a model is better served by their statistics
_MAX_COLUMNS = 16_384
_PLAIN = {dict, list, str}  # the usual results, which are neither frames nor lazy
_LOST_IN_JSON = {Decimal, date, datetime, time}

ON_DEFAULTS = Tool(name="given", handler=print, risk="L0")  # for a value that comes from no handler


@dataclass(slots=True)
class Captured:
    stored: Stored
    data: Any = None
    summary: Any = None
    body: bytes | None = None  # to be committed with the outcome
    mismatch: str = ""  # how it breaks the tool's result schema
    is_shown: bool = False  # a file that a model should see, if it is an image


def is_lazy(value: Any) -> bool:
    """Whether the handler's work goes on while we read the value."""
    return type(value) not in _PLAIN and isinstance(value, Iterator | AsyncIterable | Table)


class Capture:
    """For one result. Raises ResultError for our troubles, and lets the handler's own errors through."""

    def __init__(
        self, tool: Tool, scrubber: Scrubber, spool: Spool, stopped: threading.Event, window_tokens: int = 0
    ) -> None:
        self._tool = tool
        self._scrubber = scrubber
        self._spool = spool
        self._stopped = stopped
        self._window_tokens = window_tokens  # of the model that asked, if one did
        self._statistics = Statistics()
        self._sample: list[dict[str, Any]] = []
        self._mismatch = ""
        self._is_scrubbed = self._has_placeholder = False

    async def take_async(self, value: Any) -> Captured:
        if isinstance(value, AsyncIterable):
            value = _pulled(value, asyncio.get_running_loop(), self._stopped)
        is_long = isinstance(value, list | tuple) and len(value) > 500
        is_table = type(value) not in _PLAIN and is_frame(value)
        encoded = None
        if not (is_long or is_lazy(value) or isinstance(value, File | bytes) or is_table):
            # Rows may still do, and `take` says why not.
            with suppress(TypeError, ValueError, RecursionError):
                encoded = codec.encode(value)
        if encoded is None or len(encoded) > ROW_BYTES:
            return await asyncio.to_thread(self.take, value, encoded)
        return self.take(value, encoded)

    def take(self, value: Any, encoded: bytes | None = None) -> Captured:
        try:
            if isinstance(value, File | bytes):
                return self._file(value)
            if type(value) not in _PLAIN and is_frame(value):
                with _our_trouble():
                    value = Table.from_frame(value)
            if not (
                is_lazy(value) or (isinstance(value, list | tuple) and value and all(map(_is_row, value)))
            ):
                return self._value(value, encoded)
            rows = iter(value.raw() if isinstance(value, Table) else value)
            first = list(islice(rows, 1))
            if first and not _is_row(first[0]):
                return self._value([item for batch in self._batches(chain(first, rows)) for item in batch])
            return self._table(chain(first, rows), value)
        except BaseException:
            with suppress(OSError):
                self._spool.discard()
            raise

    def take_upload(self, name: str, source: IO[bytes]) -> Stored:
        try:
            return self._stored_file(name, source)
        except BaseException:
            with suppress(OSError):
                self._spool.discard()
            raise

    def _batches(self, rows: Iterator[Any]) -> Iterator[list[Any]]:
        while batch := list(islice(rows, _BATCH_ROWS)):
            if self._stopped.is_set() and not self._tool.writes:  # a late write's result is still wanted
                raise ResultError(phrase("result.stopped"))
            yield batch

    def _value(self, value: Any, encoded: bytes | None = None) -> Captured:
        with _our_trouble():
            encoded = codec.check_nesting(encoded or codec.encode(value))
            plain = codec.decode(encoded)
            if self._scrubber.finds(encoded):
                plain = self._scrubbed(plain)
                encoded = codec.encode(plain)
            self._check(self._tool.result_schema, plain)
            if codec.has_infinity(value, encoded):
                plain = self._scrubbed(codec.as_json(codec.with_infinity_as_text(value)))
                encoded = codec.encode(plain)
            self._write(encoded)
            self._spool.finish()
        if isinstance(plain, str):
            return self._shown("text", plain, lambda: summaries.of_text(plain, self._tool.shown_characters))
        with _our_trouble():
            columns = self._scrubbed(_typed_columns(value))
        return self._shown(
            "json", plain, lambda: summaries.of_json(plain, self._tool.shown_characters), columns=columns
        )

    def _table(self, rows: Iterator[Any], source: Any) -> Captured:
        self._statistics = Statistics(
            map(self._scrubbed, source.columns) if isinstance(source, Table) else ()
        )
        for batch in self._batches(rows):
            with _our_trouble():
                self._add(batch)
        with _our_trouble():
            self._spool.finish()
        given = source.types if isinstance(source, Table) else {}
        declared = {name: it for name, it in given.items() if isinstance(it, str)}  # a driver's codes are not
        types = {str(name): declared.get(name, it.type) for name, it in self._statistics.columns.items()}
        whole = codec.decode_lines(self._spool.body) if self._is_small("table") else None
        schema = self._tool.returns or {}
        count = self._statistics.rows
        if not schema.get("minItems", 0) <= count <= schema.get("maxItems", count):
            self._mismatch = self._mismatch or f"{count} rows is outside minItems and maxItems"
        return self._shown(
            "table",
            whole,
            lambda: summaries.of_table(self._statistics, self._sample),
            rows=count,
            columns=types,
        )

    def _add(self, batch: list[Any]) -> None:
        batch = [row if type(row) is dict else _as_dict(row) for row in batch]
        lines = checked = codec.check_nesting(codec.encode_lines(batch))
        if codec.has_infinity(batch, lines):
            lines = codec.encode_lines(codec.with_infinity_as_text(batch))
        if self._scrubber.finds(lines):
            batch = self._scrubbed(codec.decode_lines(lines))
            lines = checked = codec.encode_lines(batch)
        self._write(lines)
        shown_whole = self._tool.result_policy == "auto" and self._spool.size_bytes < summaries.WHOLE_BYTES
        self._statistics.add(batch, measure=not shown_whole or len(batch) == _BATCH_ROWS)
        if len(self._statistics.columns) > _MAX_COLUMNS:
            raise ResultError(f"its rows have over {_MAX_COLUMNS} different fields.")
        if not self._sample and not shown_whole:
            self._sample = codec.as_json(codec.with_infinity_as_text(batch[: summaries.SAMPLE_ROWS]))
        if self._tool.rows_schema:
            self._check(self._tool.rows_schema, codec.decode_lines(checked))

    def _scrubbed(self, value: Any) -> Any:
        scrubbed = self._scrubber.json(value)
        self._is_scrubbed |= scrubbed is not value
        return scrubbed

    def _write(self, content: bytes) -> None:
        self._has_placeholder |= HIDDEN.encode() in content
        self._spool.write(content)

    def _check(self, schema: Schema | None, value: Any) -> None:
        if schema and not self._mismatch:
            self._mismatch = "; ".join(schema.problems(value))

    def _file(self, value: File | bytes) -> Captured:
        facts = {}
        with _our_trouble():
            if isinstance(value, bytes):
                stored = self._stored_file("result.bin", io.BytesIO(value))
            else:
                facts = self._scrubbed(codec.as_json({"path": value.path} | (value.facts or {})))
                with value.path.open("rb") as source:
                    stored = self._stored_file(value.name, source)
        facts = facts if summaries.fits(facts, 3000) else summaries.outline(facts, 200, 1, 1)
        about = stored.file_facts | facts | {"sha256": stored.sha256}
        return Captured(stored, about, is_shown=isinstance(value, bytes) or value.shown)

    def _stored_file(self, name: str, source: IO[bytes]) -> Stored:
        spool = self._spool
        scrubbing = FileScrubbing(self._scrubber)
        name = self._scrubbed(name)
        with _our_trouble():
            spool.spill()
            for chunk in scrubbing.chunks(source):
                self._write(chunk)
            spool.finish()
        return Stored(
            "file",
            spool.size_bytes,
            spool.sha256,
            file=spool.file_name,
            name=name,
            is_scrubbed=self._is_scrubbed or scrubbing.has_changed,
            has_placeholder=self._has_placeholder or scrubbing.has_changed,
        )

    def _is_small(self, kind: str, value: Any = None) -> bool:
        """Whether the result is shown whole. Reading the rest of a few records would cost a model turn."""
        policy = self._tool.result_policy
        size = self._spool.size_bytes
        if policy == "decision":
            return size < summaries.MAX_BYTES - summaries.TABLE_BYTES
        if policy != "auto" or size < summaries.WHOLE_BYTES:
            return policy == "auto"
        if kind == "text" or size >= min(self._window_tokens // 4, summaries.MAX_BYTES):
            return False
        return (self._statistics.rows if kind == "table" else _most_records(value)) < _MANY_ROWS

    def _shown(
        self, kind: Literal["table", "text", "json"], whole: Any, summarise: Any, **about: Any
    ) -> Captured:
        spool = self._spool
        policy = self._tool.result_policy
        is_whole = self._is_small(kind, whole) and not self._tool.summarise
        in_row = not is_whole and not spool.file_name
        stored = Stored(
            kind,
            spool.size_bytes,
            spool.sha256[:32],
            in_row,
            spool.file_name,
            is_scrubbed=self._is_scrubbed,
            has_placeholder=self._has_placeholder,
            **about,
        )
        if policy == "large":
            facts = about if kind == "table" else {}
            summary = {"kind": kind, "bytes": spool.size_bytes} | summaries.outline(facts, 40, 3, 2)
        else:
            summary = summarise() if not is_whole or (policy == "decision" and kind == "table") else None
        body = spool.body if in_row else None
        return Captured(stored, whole if is_whole else None, summary, body, self._mismatch)


def _most_records(value: Any) -> int:
    """In any one list, such as the page of items in an API's envelope."""
    if isinstance(value, dict):
        return max(map(_most_records, value.values()), default=0)
    return sum(isinstance(it, dict) for it in value) if isinstance(value, list) else 0


@contextmanager
def _our_trouble() -> Iterator[None]:
    try:
        yield
    except Withheld as error:
        raise ResultError(str(error)) from None
    except OSError as error:
        raise ResultError(phrase("result.not_stored", error=error)) from error
    except (TypeError, ValueError, ArithmeticError, RecursionError, msgspec.MsgspecError) as error:
        raise ResultError(phrase("result.not_json", error=error)) from error


def _is_row(item: Any) -> bool:
    if isinstance(item, dict):
        return True
    has_fields = any(hasattr(item, name) for name in ("keys", "_asdict", "model_dump"))
    return has_fields or dataclasses.is_dataclass(item)


def _as_dict(row: Any) -> dict[str, Any]:
    if hasattr(row, "_asdict"):  # a named tuple, or a row from SQLAlchemy
        return dict(row._asdict())
    if hasattr(row, "keys") and hasattr(row, "__getitem__"):  # a mapping, or a row from sqlite3
        return dict(row)
    plain = codec.decode(codec.encode(row))
    if not isinstance(plain, dict):
        raise ResultError(f"one of its rows is a {type(row).__name__}, while the first is an object.")
    for name, value in _fields(row).items():  # so that their columns get their types
        if isinstance(value, Decimal | date | time) and plain.get(name) == codec.as_json(value):
            plain[name] = value
    return plain


def _fields(row: Any) -> dict[str, Any]:
    if hasattr(row, "model_dump"):
        return dict(row.model_dump(by_alias=True))
    fields = dataclasses.fields(row) if dataclasses.is_dataclass(row) else ()
    return {field.name: getattr(row, field.name) for field in fields}


def _typed_columns(value: Any) -> dict[str, str]:
    """Of the rows inside an object, as in `{"items": rows}`: the columns whose types JSON would lose."""
    rows = list(chain.from_iterable(_tables_inside(value)))
    if set(map(type, rows)) - {dict}:
        rows = [dict(row) if isinstance(row, dict) else _fields(row) for row in rows]
    cells = chain.from_iterable(map(dict.values, rows))
    if _LOST_IN_JSON.isdisjoint(map(type, cells)):  # the usual case, which one quick pass settles
        return {}
    kinds: defaultdict[str, set[type]] = defaultdict(set)
    for row in rows:
        for name, cell in row.items():
            kinds[str(name)].add(type(cell))
    return {
        name: kind.__name__.lower()
        for name, found in kinds.items()
        for kind in _LOST_IN_JSON
        if found - {int, NoneType} == {kind}
    }


def _tables_inside(value: Any) -> Iterator[Sequence[Any]]:
    for item in (value if isinstance(value, dict) else _fields(value)).values():
        if isinstance(item, dict):
            yield from _tables_inside(item)
        elif isinstance(item, (list, tuple)) and item and _is_row(item[0]):
            yield item


def _pulled(
    rows: AsyncIterable[Any], loop: asyncio.AbstractEventLoop, stopped: threading.Event
) -> Iterator[Any]:
    """An async generator's rows for a thread, fetched from the loop a batch at a time."""
    source = aiter(rows)

    async def next_batch() -> list[Any]:
        batch = []
        async for row in source:
            batch.append(row)
            if len(batch) == _BATCH_ROWS:
                break
        return batch

    while True:
        coming = asyncio.run_coroutine_threadsafe(next_batch(), loop)
        while not concurrent.futures.wait([coming], timeout=0.1).done:
            if stopped.is_set() or loop.is_closed():
                coming.cancel()
                raise ResultError(phrase("result.stopped"))
        if not (batch := coming.result()):
            return
        yield from batch
