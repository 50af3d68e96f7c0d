"""Routes that take a signature in place of a token: callbacks, links to files, and webhooks."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse
from msgspec import Struct

from agentreach import api
from agentreach.api.types import WEBHOOK_PATH, BadSignature, payload_of
from agentreach.core.errors import NotFound
from agentreach.server.console.app import error_page
from agentreach.server.dependencies import TheReach
from agentreach.server.responses import Json, Refusal
from agentreach.server.routes.results import INERT
from agentreach.server.shapes import ok
from agentreach.text.formats import BYTES

router = APIRouter(tags=["Signed"], default_response_class=Json)

_ANY_BODY: dict[str, object] = {
    "requestBody": {"content": {"application/json": {"schema": {}}, "text/plain": {}}}
}


class Received(Struct):
    """It tells a caller without a token nothing of the tasks."""

    received: bool = True


@router.post("/agent/callback/{token}", responses=ok(Received, "Stored."), openapi_extra=_ANY_BODY)
async def receive_callback(token: str, request: Request, reach: TheReach) -> Json:
    """An outside job's result, as JSON or text. Answers 409 once the address is used or late."""
    value = payload_of(request.headers.get("content-type", ""), await request.body())
    await reach.receive_callback(token, value)
    return Json(Received())


@router.get(
    "/agent/link/{token}/{name:path}",
    response_class=Response,
    responses={200: {"description": "An attachment.", "content": {BYTES: {}}}},
)
async def download_link(token: str, name: str, request: Request, reach: TheReach) -> Response:
    """A file that a tool has linked to, for 24 hours."""
    try:
        file = await api.results.linked_file(reach, token, name)
    except NotFound as error:
        if "text/html" in request.headers.get("accept", ""):
            return await error_page(request, error)
        raise
    return FileResponse(file, headers=INERT, media_type=BYTES, filename=name)


@router.post(WEBHOOK_PATH + "{name:path}", responses=ok(Received, "Stored."), openapi_extra=_ANY_BODY)
async def receive_webhook(name: str, request: Request, reach: TheReach) -> Json:
    """An event from the sender that `[sources.NAME]` describes."""
    try:
        await api.triggers.receive_webhook(reach, name, request.headers, await request.body())
    except BadSignature as error:
        raise Refusal(401, "bad_signature", str(error)) from None
    return Json(Received())
