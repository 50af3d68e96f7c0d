"""The first stage: references in the arguments become the results that they name, in the right types."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from agentreach.core import codec
from agentreach.core.calls import CallState
from agentreach.core.errors import NotFound, ToolError
from agentreach.core.schemas import Schema
from agentreach.core.state import TaskState
from agentreach.execution import kept
from agentreach.execution.invocation import Arguments, Invocation, Proceed, Services, StageResult
from agentreach.execution.stages.validate import refuse_if_early
from agentreach.i18n import phrase
from agentreach.registry.task_tools import TaskTool
from agentreach.results import references
from agentreach.results.reading import StoredResult
from agentreach.results.references import Reference
from agentreach.results.statistics import Statistics
from agentreach.results.summaries import WHOLE_BYTES
from agentreach.toolkit.files import File
from agentreach.toolkit.table import Table
from agentreach.toolkit.tools import Tool

MAX_DEPTH = 64
_FRAMES = ("properties", "arguments", "parameters")
_ROWS = Schema({"items": {"type": "array"}}, "A table")  # its own schema takes any text, for the handle


class Resolved(NamedTuple):
    """One value in the forms of `Arguments`."""

    checked: Any
    value: Any
    shown: Any
    content: Any


async def resolve(invocation: Invocation, proceed: Proceed) -> StageResult:
    if invocation.writer.has_unsaved_results:  # references and policy read them from the store
        await invocation.writer.flush()
    state = invocation.state
    call = invocation.call
    if undoes := call.call.undoes:  # an undo gets the arguments of the call it undoes
        state = await invocation.services.store.load(undoes[0])
        call = state.calls[undoes[1]]
        invocation.context.records = call.intent.records if call.intent else 0
    if state.notes:
        invocation.context.kept = await kept.path_of(invocation.services.store, state, call.id)
    try:
        invocation.arguments = await Resolver(invocation.services, state, call).arguments(invocation.tool)
    except ToolError:
        await refuse_if_early(invocation)  # then that is why the result is missing
        raise
    return await proceed(invocation)


def parse_arguments(written: Any) -> dict[str, Any]:
    try:
        parsed = codec.decode(written.strip() or "{}") if isinstance(written, str) else written
        if isinstance(parsed, str) and parsed.startswith("{"):  # some gateways encode them twice
            parsed = codec.decode(parsed)
    except (msgspec.DecodeError, RecursionError) as error:
        raise _bad(phrase("arguments.not_json", error=error)) from None
    if not isinstance(parsed, dict):
        raise _bad(phrase("arguments.not_an_object"))
    return parsed


class Resolver:
    """Only what the caller wrote is expanded. What a reference brings in is data, and stays as it is."""

    def __init__(self, services: Services, state: TaskState, call: CallState) -> None:
        self._services = services
        self._state = state
        self._call = call
        self._found: dict[str, StoredResult] = {}  # so that a handle which is written often is read once
        self.followed: list[Reference] = []  # each by its handle, even if it led nowhere

    async def arguments(self, tool: Tool) -> Arguments:
        arguments = Arguments()
        given = _unwrapped(tool, parse_arguments(self._call.arguments))
        reply = self._call.turn.reply
        if reply and reply.stop == "length" and self._call.raw is reply.calls[-1]:
            # Some providers close the JSON for the model, so what is missing would take its default.
            raise _bad(phrase("arguments.cut_off"))
        resolved = {}
        for name, written in tool.arguments_schema.converted(given).items():
            try:
                resolved[name] = await self._argument(tool, name, written)
            except (ToolError, NotFound) as error:
                raise ToolError(
                    f"{name}: " + str(error), code=getattr(error, "code", "unknown_handle")
                ) from None
        if self._found:
            resolved = _converted(tool, resolved)
        if self._call.part and self._call.part[0] in resolved:
            name, start, stop = self._call.part
            resolved[name] = _part_of(resolved[name], start, stop)
        for name, found in resolved.items():
            (
                arguments.checked[name],
                arguments.values[name],
                arguments.shown[name],
                arguments.content[name],
            ) = found
        return arguments

    async def _argument(self, tool: Tool, name: str, written: Any) -> Resolved:
        has_dollar = _has_dollar(written, MAX_DEPTH)
        if name in tool.signature.table_lists and isinstance(written, list | dict):
            found = await _each(self._table, written)
        elif name in tool.signature.tables:
            found = await self._table(written)
        elif name in tool.signature.files:
            found = await self._files(written)
        elif has_dollar and not isinstance(tool, TaskTool):
            found = await self._data(written)
        else:
            found = _plain(written)
        return found

    async def _data(self, written: Any) -> Resolved:
        if isinstance(written, list | dict):
            return await _each(self._data, written)
        if not isinstance(written, str):
            return _plain(written)
        if (reference := references.parse(written)) is None:
            return _plain(references.unescape(written))
        result = await self._result(reference)
        reference = Reference(result.handle, reference.path)

        def read() -> Resolved:
            return _described(str(reference), result.part(reference))

        return await asyncio.to_thread(read) if result.path else read()

    async def _table(self, written: Any) -> Resolved:
        reference = references.parse(written) if isinstance(written, str) else None
        if (result := await self._whole(reference, "table")) is not None:
            about = {"rows": len(result), "sha256": result.stored.sha256}
            shown = {"handle": result.handle, "columns": list(result.stored.columns)[:50]} | about
            return Resolved(result.handle, result.table(), shown, about)
        if written is None:
            return _plain(None)
        if isinstance(written, str) and isinstance(rows := _ROWS.converted([written])[0], list):
            _has_dollar(rows, MAX_DEPTH)
            written = rows
        found = await self._data(written)
        if not isinstance(found.value, list) or not all(isinstance(row, dict) for row in found.value):
            what = phrase("arguments.no_table", written=written) if reference else phrase("arguments.no_rows")
            raise _bad(phrase("arguments.give_table", problem=what))
        table = _table_of(found.value)
        if reference:  # some rows of a table have its types
            whole = (await self._result(reference)).stored.columns or {}
            table.types |= {
                name: whole[name]
                for name, kind in table.types.items()
                if kind == "text" and whole.get(name) in ("decimal", "date", "datetime", "time")
            }
        return found._replace(value=table)

    async def _files(self, written: Any) -> Resolved:
        if isinstance(written, list | dict):
            return await _each(self._files, written)
        if not isinstance(written, str):
            return _plain(written)  # for the schema to refuse
        reference = references.parse(written) or self._attached(written)
        if (result := await self._whole(reference, "file")) is not None:
            file = result.file()
            where = {"handle": result.handle}
            size = result.stored.size_bytes
        else:
            path = (await self._data(written)).value
            if not isinstance(path, str):
                raise _bad(phrase("arguments.not_a_file", written=written))
            located = self._services.folders.of(self._state).locate(path)
            file = File(located, sha256=await asyncio.to_thread(_hash_of, located))
            where = {"path": str(located)}
            size = located.stat().st_size
        content = {"file": file.name, "sha256": file.sha256}
        return Resolved(next(iter(where.values())), file, where | content | {"bytes": size}, content)

    def _attached(self, path: str) -> Reference | None:
        """Models give an attached file's name in place of its handle, or make up a folder for it."""
        name = Path(path).name
        handles = [
            it.handle for it in self._state.uploads if it.handle and it.stored and it.stored.name == name
        ]
        if len(handles) != 1:
            return None
        with suppress(ToolError):
            if path != name and self._services.folders.of(self._state).locate(path).is_file():
                return None
        return Reference(handles[0])

    async def _whole(self, reference: Reference | None, kind: str) -> StoredResult | None:
        """The result, if the reference names all of one of this kind."""
        result = await self._result(reference) if reference and not reference.path else None
        return result if result is not None and result.stored.kind == kind else None

    async def _result(self, reference: Reference) -> StoredResult:
        handle = self._previous() if reference.handle == references.PREVIOUS else reference.handle
        self.followed.append(Reference(handle, reference.path))
        if handle not in self._found:
            self._found[handle] = await self._services.results.find(self._state, handle)
        return self._found[handle]

    def _previous(self) -> str:
        call = self._call
        while call.call.part and (whole := call.before()):  # the rest of a batch refers to what the batch did
            call = whole
        calls = [other for turn in self._state.turns for other in turn.calls]
        for earlier in reversed(calls[: calls.index(call)]):
            if earlier.handle:
                return earlier.handle
            if earlier.rehearsed or (earlier.turn is call.turn and not earlier.succeeded):
                raise NotFound(phrase("arguments.previous_gave_nothing", tool=earlier.tool))
        raise NotFound(phrase("arguments.no_previous"))


def _unwrapped(tool: Tool, given: dict[str, Any]) -> dict[str, Any]:
    """Small models copy the schema's or the call's own frame: {"properties": {"id": 7}}."""
    if len(given) == 1 and (frame := next(iter(given))) in _FRAMES:
        known = tool.parameters.get("properties")
        inner = given[frame]
        if (
            known is not None
            and frame not in known
            and isinstance(inner, dict)
            and inner.keys() <= known.keys()
        ):
            return inner
    return given


def _converted(tool: Tool, resolved: dict[str, Resolved]) -> dict[str, Resolved]:
    """What references brought in: a result holds a decimal, and often a long id, as text."""
    checked = {name: found.checked for name, found in resolved.items()}
    converted = {}
    for name, value in tool.arguments_schema.converted(checked, written=False).items():
        found = resolved[name]
        if value is not found.checked and name not in tool.signature.tables | tool.signature.files:
            found = Resolved(value, value, _shown_again(found.shown, found.checked, value), value)
        converted[name] = found
    return converted


def _shown_again(shown: Any, before: Any, after: Any) -> Any:
    """What people see of a converted value. A large part of it is still only described."""
    if shown == before:
        return after
    if isinstance(shown, list):
        return list(map(_shown_again, shown, before, after))
    if isinstance(before, dict) and shown.keys() == before.keys():
        return {key: _shown_again(shown[key], before[key], item) for key, item in after.items()}
    return _described(shown["handle"], after).shown


def _plain(value: Any) -> Resolved:
    return Resolved(value, value, value, value)


async def _each(
    resolved: Callable[[Any], Awaitable[Resolved]], written: list[Any] | dict[str, Any]
) -> Resolved:
    if isinstance(written, dict):
        forms = await _each(resolved, list(written.values()))
        return Resolved(*(dict(zip(written, form, strict=True)) for form in forms))
    items = [await resolved(item) for item in written]
    return Resolved(*([item[form] for item in items] for form in range(4)))


def _described(source: str, value: Any) -> Resolved:
    size = len(codec.encode(value))
    if size < WHOLE_BYTES:
        return _plain(value)
    shown = {"handle": source, "bytes": size, "sha256": codec.digest(value)}
    return Resolved(value, value, shown | ({"items": len(value)} if isinstance(value, list) else {}), value)


def _part_of(found: Resolved, start: int, stop: int) -> Resolved:
    items = list(found.value.raw() if isinstance(found.value, Table) else found.value)[start:stop]
    if isinstance(found.value, Table):
        return _described(f"rows {start + 1} to {stop}", items)._replace(
            value=Table(items, found.value.columns, found.value.types)
        )
    return _described(f"items {start + 1} to {stop}", found.checked[start:stop])._replace(value=items)


def _table_of(rows: list[dict[str, Any]]) -> Table:
    statistics = Statistics()
    statistics.add(rows, measure=False)
    return Table(rows, list(statistics.columns), {name: c.type for name, c in statistics.columns.items()})


def _has_dollar(value: Any, depth: int) -> bool:
    if isinstance(value, str):
        return value.startswith("$")
    if not isinstance(value, dict | list):
        return False
    if not depth:
        raise _bad(phrase("arguments.too_deep", most=MAX_DEPTH))
    return True in [
        _has_dollar(item, depth - 1) for item in (value.values() if isinstance(value, dict) else value)
    ]


def _hash_of(path: Path) -> str:
    if not path.is_file():
        raise ToolError(phrase("arguments.no_file", path=path), code="file_not_found")
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _bad(message: str) -> ToolError:
    return ToolError(message, code="param_error")
