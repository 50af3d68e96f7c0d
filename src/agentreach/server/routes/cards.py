"""Cards: a turn's similar calls with fresh previews, the data behind them, and one decision for all."""

import asyncio
from typing import Annotated

from fastapi import Query, Response
from fastapi.responses import FileResponse, StreamingResponse

from agentreach import api
from agentreach.api.types import Window
from agentreach.core.cards import Card
from agentreach.core.errors import ReachError
from agentreach.core.waits import task_of
from agentreach.i18n import phrase
from agentreach.server import shapes
from agentreach.server.bodies import CardDecision, Cursor, Limit
from agentreach.server.dependencies import Reader, SettlingCaller, TheReach, json_router
from agentreach.server.paging import page, place_of
from agentreach.server.responses import Json
from agentreach.server.routes.results import INERT, Sort
from agentreach.server.shapes import ok
from agentreach.text.formats import BYTES, TableFormat, table_chunks
from agentreach.toolkit.files import File

router = json_router("Oversight")

DataName = Annotated[
    str | None, Query(max_length=1000, description="From the call's `data`. Optional if there is only one.")
]


@router.get("/agent/cards", responses=ok(shapes.Page[shapes.Card], "Oldest first, with stored previews."))
async def list_cards(reach: TheReach, who: Reader, cursor: Cursor = None, limit: Limit = 100) -> Json:
    """What waits for a person, with a turn's similar calls on one card."""
    found = await reach.cards(after=place_of(cursor, tuple[float, str]), limit=limit + 1, principal=who)
    return page(found, limit, lambda card: card.place, Card.to_json)


@router.post("/agent/cards", responses=ok(shapes.Decided, "The task goes on in the background."))
async def decide_card(body: CardDecision, reach: TheReach, who: SettlingCaller) -> Json:
    """Approve or deny the calls of a card. If one is already settled, nothing changes: the answer is 409."""
    await reach.decide(body.calls, body.decision, leave_out=body.leave_out, reason=body.reason, principal=who)
    approved = [it for it in body.calls if body.decision == "approve" and it not in body.leave_out]
    denied = [it for it in body.calls if it not in approved]
    return Json(shapes.Decided(task_of(next(iter(body.calls))), approved, denied))


@router.get("/agent/wait/{wait_id}", responses=ok(shapes.Card, "With its previews taken now."))
async def open_card(wait_id: str, reach: TheReach, who: Reader) -> Json:
    """The card that holds an open wait."""
    return Json((await reach.card(wait_id, principal=who)).to_json())


@router.get(
    "/agent/wait/{wait_id}/data",
    response_class=Response,
    responses={200: {"description": "An attachment.", "content": {BYTES: {}}}},
)
async def download_data(
    wait_id: str,
    reach: TheReach,
    who: Reader,
    name: DataName = None,
    format: TableFormat = "json",
    language: str = "en",
) -> Response:
    """All the rows behind a call that waits, or a file as it is."""
    found = await reach.wait_data(wait_id, name, language=language, principal=who)
    if isinstance(found, File):
        return FileResponse(found.path, headers=INERT, media_type=BYTES, filename=found.name)
    disposition = {"Content-Disposition": f'attachment; filename="{wait_id}.{format}"'}
    chunks = await asyncio.to_thread(table_chunks, found, format)
    return StreamingResponse(chunks, 200, INERT | disposition, BYTES)


@router.get("/agent/wait/{wait_id}/rows", responses=ok(shapes.Rows, "Some of the rows."))
async def read_data_rows(
    wait_id: str,
    reach: TheReach,
    who: Reader,
    name: DataName = None,
    offset: Annotated[int, Query(ge=0, lt=2**53)] = 0,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
    sort: Sort = None,
    descending: bool = False,
) -> Json:
    """The rows behind a call that waits, a page at a time."""
    found = await reach.wait_data(wait_id, name, principal=who)
    if isinstance(found, File):
        raise ReachError(phrase("card.is_a_file", file=found.name))
    rows = list((await api.results.rows(reach, found, Window(offset, limit, sort, descending))).values())
    columns = {column: found.types.get(column, "mixed") for column in found.columns}
    return Json(
        shapes.Rows(columns, len(found), rows, offset + limit if offset + limit < len(found) else None)
    )
