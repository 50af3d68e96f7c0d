"""The HTTP API as a FastAPI app, to serve alone or to mount in your own. See docs/reference/http.md."""

from agentreach import extras
from agentreach.i18n import phrase

extras.require("server", phrase("extra.for_server"))

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache, partial
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.routing import Route

from agentreach.core.errors import ReachError
from agentreach.reach import Reach
from agentreach.server.a2a import routes as a2a
from agentreach.server.guard import MCP_PATHS, Guard
from agentreach.server.login import Authenticate
from agentreach.server.openapi import document
from agentreach.server.responses import handle_error
from agentreach.server.routes import (
    about,
    calls,
    cards,
    events,
    oversight,
    personal,
    results,
    signed,
    tasks,
    tools,
    triggers,
)
from agentreach.server.service import Service


def create_app(reach: Reach, *, authenticate: Authenticate | None = None, **settings: Any) -> FastAPI:
    """The app's lifespan opens `reach`, unless it is open. `settings` win over the `[server]` table."""
    service = Service(reach, authenticate=authenticate, **settings)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with service.running():
            yield

    app = FastAPI(
        title="Agent-Reach",
        summary="Submit tasks and tool calls, follow them, and settle what they wait for.",
        version=version("agent-reach-runtime"),
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,  # or DELETE /agent/memory/ with an empty id would erase everything
        exception_handlers=dict.fromkeys(
            (ReachError, HTTPException, RequestValidationError, 500), handle_error
        ),
        telemetry={"logs": False},  # it would export exceptions that the scrubber has not seen
    )
    app.state.service = service
    app.openapi = cache(partial(document, app))  # type: ignore[method-assign]
    # These come first, since routes are tried in turn.
    app.router.routes += [Route(path, service.mcp) for path in MCP_PATHS]
    for module in (calls, tasks, events, results, oversight, cards, personal, triggers, signed, tools, about):
        app.include_router(module.router)
    app.include_router(tasks.form_router)
    app.include_router(triggers.events_router)
    app.include_router(a2a.router)
    app.add_middleware(Guard, service=service)
    if origins := service.settings.allowed_origins:
        exposed = ["Retry-After", "Content-Disposition", "WWW-Authenticate", "Mcp-Session-Id"]
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=exposed,
        )
    return app


def mount(
    parent: Starlette, prefix: str, reach: Reach, *, authenticate: Authenticate | None = None, **settings: Any
) -> FastAPI:
    """Serve the API under a prefix of your own app. It starts after your lifespan has, and stops before.

    `authenticate` tells who is signed in to your app, from a request. See docs/guides/applications.md.
    """
    app = create_app(reach, authenticate=authenticate, **settings)
    own_lifespan = parent.router.lifespan_context

    @asynccontextmanager
    async def lifespan(outer: Starlette) -> AsyncIterator[Any]:
        async with own_lifespan(outer) as state, app.router.lifespan_context(app):
            yield state

    parent.router.lifespan_context = lifespan
    parent.mount(prefix, app)
    return app
