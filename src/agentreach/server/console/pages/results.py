"""One call: what the model wrote, what it was shown, and the whole result."""

import asyncio
from itertools import islice
from typing import Any

from starlette.responses import Response

from agentreach import api
from agentreach.api.types import StoredResult
from agentreach.core.errors import NotFound
from agentreach.core.masking import mask, mask_json
from agentreach.core.task_tree import TaskTree
from agentreach.core.views import receipt_entry
from agentreach.i18n import phrase
from agentreach.server.console.request import ROWS_ON_A_PAGE, PageRequest, Pages, attachment
from agentreach.server.console.templating import pretty
from agentreach.server.routes.results import download_result
from agentreach.text.formats import csv_chunks

pages = Pages()

_MAX_COLUMNS = 100
_MAX_BYTES_SHOWN = 200_000


@pages.get("/tasks/{task_id}/calls/{call_id}")
async def show_call(page: PageRequest) -> Response:
    state = await page.task()
    offset = page.number("offset")
    if (call := state.calls.get(page.given("call_id"))) is None:
        raise NotFound(phrase("task.no_such_call"))
    try:
        result = await api.results.of_call(page.reach, state, call) if call.stored else None
    except NotFound as gone:
        result = None
        page.error = str(gone)
    return await page.render(
        "call.html",
        state=state,
        call=call,
        receipt=receipt_entry(state, call, await api.tasks.undone_in(page.reach, TaskTree(state))),
        shown=mask(api.results.shown_to_the_model(state, call)),
        result=result,
        content=result and await asyncio.to_thread(_content, result, offset),
        offset=offset,
        most_rows=ROWS_ON_A_PAGE,
        most_columns=_MAX_COLUMNS,
    )


@pages.download("/tasks/{task_id}/results/{handle}")
async def download(page: PageRequest) -> Response:
    """A table as CSV or Excel if that is asked for, and all else as the API gives it."""
    task_id = page.given("task_id")
    handle = page.given("handle")
    result = await page.reach.result(task_id, handle, principal=page.who)
    if page.given("format") == "xlsx":
        return await download_result(task_id, handle, page.reach, page.who, "xlsx")
    if page.given("format") != "csv" or result.stored.kind != "table":
        return await download_result(task_id, handle, page.reach, page.who)
    name = f"{result.handle.removeprefix('$')}.csv"
    return attachment(name, csv_chunks(list(result.stored.columns), result))


def _content(result: StoredResult, offset: int) -> Any:
    """Some rows of a table, or the start of a text or of JSON, with whether that is all of it."""
    if result.stored.kind == "table":
        return mask(list(islice(result.rows(offset), ROWS_ON_A_PAGE)))
    if result.stored.kind == "file":
        return None
    if result.stored.size_bytes > _MAX_BYTES_SHOWN:
        return mask_json(next(result.chunks())[:_MAX_BYTES_SHOWN].decode(errors="ignore")), False
    return result.value() if result.stored.kind == "text" else pretty(mask(result.value())), True
