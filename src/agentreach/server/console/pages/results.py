"""Whole results, and the data behind a call that waits: to read, to look at and to download."""

import asyncio
from typing import Any

from starlette.responses import FileResponse, Response

from agentreach import api
from agentreach.api.types import StoredResult
from agentreach.core.errors import NotFound
from agentreach.core.masking import mask, mask_json
from agentreach.core.task_tree import TaskTree
from agentreach.core.views import receipt_entry
from agentreach.i18n import phrase
from agentreach.server.console.request import PageRequest, Pages
from agentreach.server.console.tables import table_page
from agentreach.server.routes.cards import download_data
from agentreach.server.routes.results import INERT, download_result
from agentreach.text.formats import TableFormat
from agentreach.toolkit.files import File
from agentreach.toolkit.table import Table

pages = Pages()

_MAX_BYTES_SHOWN = 200_000
_TABLE_FORMATS: dict[str, TableFormat] = {"csv": "csv", "xlsx": "xlsx"}


@pages.get("/tasks/{task_id}/calls/{call_id}")
async def show_call(page: PageRequest) -> Response:
    state = await page.task()
    if (call := state.calls.get(page.given("call_id"))) is None:
        raise NotFound(phrase("task.no_such_call"))
    try:
        result = await api.results.of_call(page.reach, state, call) if call.stored else None
    except NotFound as gone:
        result = None
        page.error = str(gone)
    content = await _content(page, result) if result else {}
    return await page.render(
        "call.html",
        state=state,
        call=call,
        receipt=receipt_entry(state, call, await api.tasks.undone_in(page.reach, TaskTree(state))),
        shown=mask(api.results.shown_to_the_model(state, call)),
        result=result,
        **{"table": None, "start": None} | content,
    )


@pages.download("/tasks/{task_id}/results/{handle}")
async def download(page: PageRequest) -> Response:
    """A table in the format that is asked for, a text as text, and all else as the API gives it."""
    kind = (await _result(page)).stored.kind
    place = page.given("task_id"), page.given("handle"), page.reach, page.who
    if kind == "text" and page.given("format") != "json":
        return await download_result(*place, "txt")
    return await download_result(*place, _table_format(page) if kind == "table" else "json")


@pages.get("/tasks/{task_id}/results/{handle}/image")
async def show_image(page: PageRequest) -> Response:
    result = await _result(page)
    return await _image(result.file() if result.stored.kind == "file" else None)


@pages.get("/inbox/{wait_id}/rows")
async def show_data(page: PageRequest) -> Response:
    data = await _data(page)
    about = {"wait_id": page.given("wait_id"), "name": page.values.get("name", "")}
    if isinstance(data, Table):
        return await page.render("data.html", table=await table_page(page, data), file=None, **about)
    if await api.results.image_type(data):
        return await page.render("data.html", file=data, **about)
    return await download_wait_data(page)


@pages.download("/inbox/{wait_id}/download")
async def download_wait_data(page: PageRequest) -> Response:
    name = page.values.get("name")
    return await download_data(
        page.given("wait_id"), page.reach, page.who, name, _table_format(page), page.language.code
    )


@pages.get("/inbox/{wait_id}/image")
async def show_wait_image(page: PageRequest) -> Response:
    data = await _data(page)
    return await _image(data if isinstance(data, File) else None)


async def _result(page: PageRequest) -> StoredResult:
    return await page.reach.result(page.given("task_id"), page.given("handle"), principal=page.who)


async def _data(page: PageRequest) -> Table | File:
    return await page.reach.wait_data(
        page.given("wait_id"), page.values.get("name"), language=page.language.code, principal=page.who
    )


def _table_format(page: PageRequest) -> TableFormat:
    return _TABLE_FORMATS.get(page.given("format"), "json")


async def _image(file: File | None) -> Response:
    media_type = await api.results.image_type(file) if file else None
    if not (file and media_type):
        raise NotFound(phrase("result.no_image"))
    return FileResponse(file.path, headers=INERT, media_type=media_type)


async def _content(page: PageRequest, result: StoredResult) -> dict[str, Any]:
    if result.stored.kind == "table":
        return {"table": await table_page(page, result)}
    if result.stored.kind == "file":
        return {"is_image": await api.results.image_type(result.file())}
    if result.stored.size_bytes > _MAX_BYTES_SHOWN:
        return {"start": await asyncio.to_thread(_start_of, result)}
    return {"value": await asyncio.to_thread(result.value)}


def _start_of(result: StoredResult) -> str:
    if result.stored.kind == "text":
        return str(result.value()).encode()[:_MAX_BYTES_SHOWN].decode(errors="ignore")
    return mask_json(next(result.chunks())[:_MAX_BYTES_SHOWN].decode(errors="ignore"))
