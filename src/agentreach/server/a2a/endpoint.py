"""One HTTP request to the A2A interface. Nothing is kept between requests but the journal."""

from typing import Any

import msgspec
from a2a.server.jsonrpc_models import JSONParseError
from a2a.server.request_handlers.response_helpers import agent_card_to_dict, build_error_response
from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
from fastapi import Request, Response

from agentreach import api
from agentreach.core import codec
from agentreach.net.a2a import portable
from agentreach.server.a2a import cards
from agentreach.server.a2a.handler import Handler
from agentreach.server.a2a.request import A2aRequest
from agentreach.server.auth import caller_of, require_scope
from agentreach.server.dependencies import service_of
from agentreach.server.guard import base_url
from agentreach.server.responses import Json

# In 1.0, then in 0.3. Any other method needs the scope "run".
_READING = (
    *("GetTask", "ListTasks", "SubscribeToTask", "GetExtendedAgentCard"),
    *("tasks/get", "tasks/resubscribe", "agent/getAuthenticatedExtendedCard"),
)


async def public_card(request: Request) -> Response:
    return Json(agent_card_to_dict(cards.public_card(base_url(request.scope, service_of(request)))))


async def agent_card(request: Request) -> Response:
    return Json(agent_card_to_dict((await _opened(request)).card()))


async def call(request: Request) -> Response:
    body = flaw = None
    try:
        body = portable(codec.decode((await request.body()).decode("utf-8-sig")))
    except (UnicodeDecodeError, msgspec.DecodeError) as error:
        flaw = JSONParseError(message=f"The body is not JSON in UTF-8: {error}")
    only_reads = isinstance(body, dict) and body.get("method") in _READING
    require_scope(caller_of(request), "read" if only_reads else "run")
    if flaw:
        return Json(build_error_response(None, flaw))
    dispatcher = JsonRpcDispatcher(Handler(await _opened(request)), enable_v0_3_compat=True)
    return await dispatcher.handle_requests(_Parsed(request, body))


async def _opened(request: Request) -> A2aRequest:
    return A2aRequest(request, await api.tools.current(service_of(request).reach))


class _Parsed(Request):
    """So that the SDK acts on the very JSON whose method was checked."""

    def __init__(self, request: Request, parsed: Any) -> None:
        super().__init__(request.scope, request.receive)
        self._parsed = parsed

    async def json(self) -> Any:
        return self._parsed
