"""Whole results, by handle. They are streamed from the store, and never shown by a browser."""

import asyncio
from typing import Annotated, Literal

from fastapi import Path, Query, Response
from fastapi.responses import FileResponse, StreamingResponse

from agentreach import api
from agentreach.api.types import StoredResult, Window
from agentreach.core.errors import ReachError
from agentreach.server import shapes
from agentreach.server.dependencies import Reader, TheReach, json_router
from agentreach.server.responses import Json
from agentreach.server.shapes import ok
from agentreach.text.formats import BYTES, XLSX, csv_chunks, json_array

router = json_router("Results")

Handle = Annotated[str, Path(description="Such as `$r1` or `r1`, of this task or of its session.")]
Sort = Annotated[str | None, Query(description="A column to sort all the rows by. Empty cells come last.")]

_MEDIA_TYPES = {
    "json": "application/json",
    "jsonl": "application/jsonl",
    "csv": "text/csv",
    "xlsx": XLSX,
    "txt": "text/plain",
    "file": BYTES,
}
INERT = {
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "sandbox; default-src 'none'",
    "Cache-Control": "private, no-store",
}


@router.get(
    "/agent/task/{task_id}/results/{handle}",
    response_class=Response,
    responses={
        200: {"description": "An attachment.", "content": {kind: {} for kind in _MEDIA_TYPES.values()}}
    },
)
async def download_result(
    task_id: str,
    handle: Handle,
    reach: TheReach,
    who: Reader,
    format: Annotated[
        Literal["json", "jsonl", "csv", "xlsx", "txt"],
        Query(description="A table may also be `jsonl`, `csv` or `xlsx`, and a text `txt`."),
    ] = "json",
) -> Response:
    """A file as it is, and any other result as JSON."""
    result = await reach.result(task_id, handle, principal=who)
    if format == "txt" and result.stored.kind != "text":
        raise ReachError(f"{result.handle} is {result.stored.kind}, not text. Leave out `format`.")
    if format not in ("json", "txt"):
        _require_table(result)
    if result.stored.kind == "file":
        file = result.file()
        return FileResponse(file.path, headers=INERT, media_type=BYTES, filename=file.name)
    if format == "xlsx":
        chunks = await api.results.as_xlsx(result)
    elif format == "csv":
        chunks = csv_chunks(list(result.stored.columns), result)
    elif format == "txt":
        chunks = iter([await asyncio.to_thread(lambda: result.value().encode())])
    else:
        is_array = result.stored.kind == "table" and format == "json"
        chunks = json_array(result.chunks()) if is_array else result.chunks()
    disposition = f'attachment; filename="{result.handle.removeprefix("$")}.{format}"'
    return StreamingResponse(chunks, 200, INERT | {"Content-Disposition": disposition}, _MEDIA_TYPES[format])


@router.get("/agent/task/{task_id}/results/{handle}/rows", responses=ok(shapes.Rows, "Some of its rows."))
async def read_rows(
    task_id: str,
    handle: Handle,
    reach: TheReach,
    who: Reader,
    offset: Annotated[int, Query(ge=0, lt=2**53)] = 0,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
    sort: Sort = None,
    descending: bool = False,
) -> Json:
    """A table, a page at a time."""
    result = await reach.result(task_id, handle, principal=who)
    _require_table(result)
    rows = await api.results.rows(reach, result, Window(offset, limit, sort, descending))
    following = offset + limit if offset + limit < len(result) else None
    return Json(shapes.Rows(result.stored.columns, len(result), list(rows.values()), following))


def _require_table(result: StoredResult) -> None:
    if result.stored.kind != "table":
        raise ReachError(f"{result.handle} is {result.stored.kind}, so it has no rows. Download it whole.")
