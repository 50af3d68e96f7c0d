"""The OpenAPI document: FastAPI's, with our answers' shapes, our errors and the scope of each route."""

from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from fastapi.routing import RouteContext, iter_route_contexts

from agentreach.core.keys import Scope
from agentreach.server.dependencies import RequiredScope
from agentreach.server.guard import PUBLIC_PATHS, SIGNED_PATHS
from agentreach.server.shapes import COMPONENTS, Error, answer

_TOKEN = {"type": "http", "scheme": "bearer", "description": "An API key, an OIDC JWT or the admin token."}


def document(app: FastAPI) -> dict[str, Any]:
    found = get_openapi(title=app.title, version=app.version, summary=app.summary, routes=app.routes)
    schemas = found["components"]["schemas"]
    for route in iter_route_contexts(app.routes):
        for method in route.methods or ():
            if operation := found["paths"].get(route.path_format, {}).get(method.lower()):
                _complete(operation, route, schemas)
    for name in ("HTTPValidationError", "ValidationError"):  # we answer 400, in our own shape
        schemas.pop(name, None)
    found["components"]["securitySchemes"] = {"token": _TOKEN}
    return found


def required_scope(route: RouteContext) -> Scope | None:
    needs = (needed.call for needed in getattr(getattr(route, "dependant", None), "dependencies", ()))
    return next((need.scope for need in needs if isinstance(need, RequiredScope)), None)


def _complete(operation: dict[str, Any], route: RouteContext, schemas: dict[str, Any]) -> None:
    responses = operation["responses"]
    responses.pop("422", None)
    responses["4XX"] = answer(Error, "Refused. The message gives the next move.")
    responses["503"] = answer(Error, "Not now. Send it again, with the same `Idempotency-Key`.")
    for response in responses.values():
        schemas.update(response.pop(COMPONENTS, {}))
    operation["operationId"] = route.name
    if route.path not in PUBLIC_PATHS and not (route.path or "").startswith(SIGNED_PATHS):
        operation["security"] = [{"token": []}]
    if scope := required_scope(route):
        operation["description"] = f"{operation.get('description', '')}\n\nScope: `{scope}`.".strip()
