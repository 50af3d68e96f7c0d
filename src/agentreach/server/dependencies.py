"""What routes are made of.

    router = json_router("Tools")

    @router.post("/agent/tools/{name}/disable")
    async def disable(name: str, reach: TheReach, who: Admin) -> Response: ...

`Reader`, `Runner`, `SettlingCaller` and `Admin` give the caller's Principal once its token is found to
have that scope. What its roles allow is for the route, or the library, to check.
"""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Depends, Request, Response
from fastapi.routing import APIRoute

from agentreach.core import codec
from agentreach.core.keys import Scope
from agentreach.core.principal import Principal
from agentreach.reach import Reach
from agentreach.server.auth import caller_of, require_scope
from agentreach.server.responses import Json, Refusal
from agentreach.server.service import Service


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def get_reach(request: Request) -> Reach:
    return service_of(request).reach


class RequiredScope:
    def __init__(self, scope: Scope) -> None:
        self.scope = scope

    async def __call__(self, request: Request) -> Principal:
        require_scope(caller := caller_of(request), self.scope)
        return caller.principal


TheReach = Annotated[Reach, Depends(get_reach)]
Reader = Annotated[Principal, Depends(RequiredScope("read"))]
Runner = Annotated[Principal, Depends(RequiredScope("run"))]
SettlingCaller = Annotated[Principal, Depends(RequiredScope("settle"))]
Admin = Annotated[Principal, Depends(RequiredScope("admin"))]


class _JsonRequest(Request):
    async def json(self) -> Any:
        """Stricter than the standard library, which lets NaN and broken surrogates through."""
        try:
            return codec.decode((await self.body()).decode("utf-8-sig"))
        except UnicodeDecodeError:
            raise Refusal(400, "bad_json", "The body is not UTF-8, as JSON must be. Encode it so.") from None
        except msgspec.DecodeError as error:
            raise Refusal(
                400, "bad_json", f"The body is not valid JSON. {error}. Check its quoting."
            ) from None


class _JsonRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_as_json(request: Request) -> Response:
            # `curl -d` calls its JSON a form. No browser can forge a bearer token, so the label may go.
            scope = request.scope
            scope["headers"] = [header for header in scope["headers"] if header[0] != b"content-type"]
            return await handle(_JsonRequest(scope, request.receive))

        return handle_as_json


def json_router(tag: str) -> APIRouter:
    """Its routes read any body as JSON."""
    return APIRouter(
        tags=[tag], route_class=_JsonRoute, strict_content_type=False, default_response_class=Json
    )
