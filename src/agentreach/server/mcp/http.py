"""The gateway as an ASGI app. The app around it checks the token and its scope, Host and Origin."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, get_args

from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp_types import INVALID_REQUEST
from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from agentreach.api.types import MAX_NAME_CHARACTERS
from agentreach.core.inputs import MAX_REQUEST_BYTES
from agentreach.reach import Reach
from agentreach.server.auth import caller_of
from agentreach.server.mcp.caller import DEFAULT_SESSION, Listing, McpCaller
from agentreach.server.mcp.server import Context, Gateway, open_gateway

_CALLER = "agentreach.mcp_caller"


class HttpGateway:
    def __init__(self, gateway: Gateway, manager: StreamableHTTPSessionManager) -> None:
        self._gateway = gateway
        self._manager = manager

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            caller = _mcp_caller(scope)
        except HTTPException as refused:
            error = {"code": INVALID_REQUEST, "message": refused.detail}
            response = JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, refused.status_code)
            await response(scope, receive, send)
            return
        # The SDK lets only this user into a connection, where one could read replies and answer forms.
        token = AccessToken(
            token="", client_id=caller.principal.id, subject=str(caller.may_confirm), scopes=[]
        )
        await self._manager.handle_request(
            {**scope, _CALLER: caller, "user": AuthenticatedUser(token)}, receive, send
        )

    def end_subscriptions(self) -> None:
        """They never end by themselves, so call this before waiting for open requests at shutdown."""
        self._gateway.listening.close()


@asynccontextmanager
async def http_gateway(reach: Reach) -> AsyncIterator[HttpGateway]:
    """The app for /mcp. It takes the caller from `scope["state"]["caller"]`."""
    async with open_gateway(reach, _caller_in) as gateway:
        manager = StreamableHTTPSessionManager(gateway, max_request_body_size=MAX_REQUEST_BYTES)
        async with manager.run():
            yield HttpGateway(gateway, manager)


def _mcp_caller(scope: Scope) -> McpCaller:
    caller = caller_of(scope)
    query = QueryParams(scope["query_string"])
    session = query.get("session") or DEFAULT_SESSION
    listing: Any = query.get("tools", "auto")
    if len(session) > MAX_NAME_CHARACTERS:
        raise HTTPException(400, f"`session` is over {MAX_NAME_CHARACTERS} characters. Shorten it.")
    if listing not in get_args(Listing):
        raise HTTPException(400, "`tools` is auto, all or search.")
    return McpCaller(caller.principal, "settle" in caller.scopes, session, listing)


def _caller_in(context: Context) -> McpCaller:
    assert context.request is not None
    caller: McpCaller = context.request.scope[_CALLER]
    return caller
