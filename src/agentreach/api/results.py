"""Whole results, as the store has them."""

import asyncio
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agentreach.api import tasks
from agentreach.api.app import App, Who
from agentreach.context.pictures import images_of, load
from agentreach.context.rendering import render_turn
from agentreach.core import codec
from agentreach.core.calls import CallState
from agentreach.core.errors import ReachError
from agentreach.core.messages import Image, ToolMessage
from agentreach.core.principal import OPERATOR
from agentreach.core.state import TaskState
from agentreach.i18n import phrase
from agentreach.results import sorting
from agentreach.results.reading import StoredResult
from agentreach.toolkit.files import File
from agentreach.toolkit.table import Table

_SHOWN_BY_BROWSERS = ("image/png", "image/jpeg", "image/gif", "image/webp")


async def get(app: App, task_id: str, handle: str, *, principal: Who = OPERATOR) -> StoredResult:
    """By a handle of the task or of its session."""
    return await app.runtime.results.find(await tasks.load(app, task_id, principal), handle)


async def rows(app: App, table: StoredResult | Table, window: sorting.Window) -> sorting.NumberedRows:
    """A page of a result, or of the data behind a wait. Sorting covers the whole table."""
    return await sorting.rows_in(app.runtime.results.engines, table, window)


async def image_type(file: File) -> str | None:
    """Its media type if a page may show it. Its first bytes decide, and never its name."""
    found = await asyncio.to_thread(file.image_type)
    return found if found in _SHOWN_BY_BROWSERS else None


async def as_xlsx(result: StoredResult) -> Iterator[bytes]:
    """A table as the bytes of a workbook, the same that `export_to_excel` makes."""
    from agentreach.text.formats import xlsx_chunks

    if result.stored.kind != "table":
        raise ReachError(phrase("result.no_excel_form", handle=result.handle))
    return await asyncio.to_thread(xlsx_chunks, result.table())


async def of_call(app: App, task: TaskState, call: CallState) -> StoredResult:
    return await app.runtime.results.of_call(task.id, call)


async def pictures(app: App, task: TaskState) -> list[Image]:
    """Of a task with no model, for the model of whoever made its calls."""
    return [it for it in images_of(task.id, task.calls.values()) if await load(it, app.runtime.store.files)]


def shown_to_the_model(task: TaskState, call: CallState) -> Any:
    """As it first read it. None if no model made the call, or its turn has not ended."""
    if call.raw is None or any(other.outcome is None for other in call.turn.calls):
        return None
    messages = render_turn(task, task.turns.index(call.turn))
    return next(
        codec.decode(it.content) for it in messages if isinstance(it, ToolMessage) and it.call is call.raw
    )


async def linked_file(app: App, token: str, name: str) -> Path:
    """The file behind a link that a tool has made. The link's signature stands in for a principal."""
    urls = app.runtime.services.urls
    await urls.load()
    return await urls.file_of(token, name)
