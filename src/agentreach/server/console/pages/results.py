"""One call: what the model wrote, what it was shown, and the whole result."""

import asyncio
from itertools import islice
from typing import Any

from starlette.responses import Response

from agentreach.context.rendering import render_turn
from agentreach.core import codec
from agentreach.core.calls import CallState
from agentreach.core.errors import NotFound
from agentreach.core.messages import ToolMessage
from agentreach.core.state import TaskState
from agentreach.core.views import receipt_entry
from agentreach.i18n import phrase
from agentreach.results.reading import StoredResult
from agentreach.server.console.downloads import attachment
from agentreach.server.console.request import ROWS_ON_A_PAGE, PageRequest, Pages
from agentreach.server.console.templating import pretty
from agentreach.server.routes.results import download_result
from agentreach.text.formats import csv_chunks

pages = Pages()

_MAX_COLUMNS = 100
_MAX_BYTES_SHOWN = 200_000


@pages.get("/tasks/{task_id}/calls/{call_id}")
async def show_call(visit: PageRequest) -> Response:
    state, offset = await visit.task(), visit.number("offset")
    if (call := state.calls.get(visit.given("call_id"))) is None:
        raise NotFound(phrase("task.no_such_call"))
    try:
        result = await visit.reach.runtime.results.of_call(state.id, call) if call.stored else None
    except NotFound as gone:
        result, visit.error = None, str(gone)
    return await visit.render(
        "call.html",
        state=state,
        call=call,
        receipt=receipt_entry(state, call),
        shown=_shown_to_the_model(state, call),
        result=result,
        content=result and await asyncio.to_thread(_content, result, offset),
        offset=offset,
        most_rows=ROWS_ON_A_PAGE,
        most_columns=_MAX_COLUMNS,
    )


@pages.get("/tasks/{task_id}/results/{handle}")
async def download(visit: PageRequest) -> Response:
    """A table as CSV if that is asked for, and all else as the API gives it."""
    task_id, handle = visit.given("task_id"), visit.given("handle")
    result = await visit.reach.result(task_id, handle, principal=visit.who)
    if visit.given("format") != "csv" or result.stored.kind != "table":
        return await download_result(task_id, handle, visit.reach, visit.who)
    name = f"{result.handle.removeprefix('$')}.csv"
    return attachment(name, csv_chunks(list(result.stored.columns), result))


def _shown_to_the_model(state: TaskState, call: CallState) -> Any:
    """As it first read it. None if no model made the call, or its turn has not ended."""
    if call.raw is None or any(other.outcome is None for other in call.turn.calls):
        return None
    messages = render_turn(state, state.turns.index(call.turn))
    return next(
        codec.decode(it.content) for it in messages if isinstance(it, ToolMessage) and it.call is call.raw
    )


def _content(result: StoredResult, offset: int) -> Any:
    """Some rows of a table, or the start of a text or of JSON, with whether that is all of it."""
    if result.stored.kind == "table":
        return list(islice(result.rows(offset), ROWS_ON_A_PAGE))
    if result.stored.kind == "file":
        return None
    if result.stored.size_bytes > _MAX_BYTES_SHOWN:
        return next(result.chunks())[:_MAX_BYTES_SHOWN].decode(errors="ignore"), False
    return result.value() if result.stored.kind == "text" else pretty(result.value()), True
