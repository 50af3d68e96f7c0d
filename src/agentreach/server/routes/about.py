"""The service about itself: probes, the OpenAPI page and where to get a token."""

from importlib.resources import files
from typing import Literal

from fastapi import Request, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import FileResponse, PlainTextResponse

from agentreach import api
from agentreach.api.keys import DEFAULT_SCOPES
from agentreach.core.errors import NotFound
from agentreach.server import shapes
from agentreach.server.dependencies import Reader, TheReach, json_router, service_of
from agentreach.server.guard import PUBLIC_FILES, RESOURCE_METADATA, base_url
from agentreach.server.responses import Json
from agentreach.server.shapes import ok

router = json_router("Service")

_PAGE_POLICY = "default-src 'self' 'unsafe-inline'; img-src 'self' data:; frame-ancestors 'none'"


@router.get("/healthz", responses=ok(shapes.Health, "The service takes requests."))
async def check_health(reach: TheReach) -> Json:
    """Needs no token. Answers 503 while the service stops, or its store cannot take tasks."""
    await api.operations.check_health(reach)
    return Json(shapes.Health("ok"))


@router.get("/metrics", response_class=PlainTextResponse)
async def read_metrics(request: Request, who: Reader) -> Response:
    """For Prometheus. They tell of everyone's tasks, so they take the role `auditor`."""
    content, media_type = await service_of(request).read_metrics(who)
    return Response(content, media_type=media_type)


@router.get("/docs", include_in_schema=False)
async def docs_page() -> Response:
    page = get_swagger_ui_html(  # relative addresses hold under any prefix
        openapi_url="openapi.json",
        title="Agent-Reach",
        swagger_js_url="docs/files/swagger-ui-bundle.js",
        swagger_css_url="docs/files/swagger-ui.css",
        swagger_favicon_url="docs/files/favicon-32x32.png",
        swagger_ui_parameters={"validatorUrl": None},
    )
    page.headers["Content-Security-Policy"] = _PAGE_POLICY
    return page


@router.get(PUBLIC_FILES + "{name}", include_in_schema=False)
async def docs_file(name: Literal["swagger-ui-bundle.js", "swagger-ui.css", "favicon-32x32.png"]) -> Response:
    return FileResponse(str(files("fastapi_swagger.resources") / name))


@router.get(RESOURCE_METADATA, include_in_schema=False)
@router.get(f"{RESOURCE_METADATA}/mcp", include_in_schema=False)
async def resource_metadata(request: Request) -> Json:
    """RFC 9728. It offers no `settle`, since an MCP client asks for all that is offered."""
    service = service_of(request)
    resource = request.scope["path"].rpartition(RESOURCE_METADATA)[2]
    if (oidc := service.settings.oidc) is None:
        raise NotFound("This server has no identity provider. Use a key from `reach keys create`.")
    metadata = {
        "resource": base_url(request.scope, service) + resource,
        "authorization_servers": [oidc.issuer],
        "scopes_supported": [f"reach:{scope}" for scope in sorted(DEFAULT_SCOPES)],
        "bearer_methods_supported": ["header"],
    }
    return Json(metadata)
