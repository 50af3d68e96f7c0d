"""The routes of A2A. The SDK is an extra and slow to import, so it loads at the first request."""

import asyncio
from importlib import import_module
from typing import TYPE_CHECKING

from fastapi import APIRouter, Request, Response

from agentreach import extras
from agentreach.core.errors import ConfigError
from agentreach.net.a2a import require_sdk
from agentreach.server import a2a
from agentreach.server.dependencies import Reader
from agentreach.server.guard import AGENT_CARD
from agentreach.server.responses import Refusal

if TYPE_CHECKING:
    import agentreach.server.a2a.endpoint  # noqa: F401 - `_load_endpoint` imports it

router = APIRouter(include_in_schema=False)


@router.get(AGENT_CARD)
async def public_card(request: Request) -> Response:
    if not extras.is_installed("a2a"):  # the command names local paths, which a stranger must not learn
        raise Refusal(501, "not_installed", "A2A is not installed. `reach doctor` gives the command.")
    await _load_endpoint()
    return await a2a.endpoint.public_card(request)


@router.get("/a2a" + AGENT_CARD)
@router.get("/a2a/{agent}" + AGENT_CARD)
async def agent_card(request: Request, who: Reader) -> Response:
    await _load_endpoint()
    return await a2a.endpoint.agent_card(request)


@router.post("/a2a")
@router.post("/a2a/{agent}")
async def call(request: Request) -> Response:
    await _load_endpoint()
    return await a2a.endpoint.call(request)


async def _load_endpoint() -> None:
    try:
        require_sdk()
    except ConfigError as error:
        raise Refusal(501, "not_installed", str(error)) from None
    await asyncio.to_thread(import_module, "agentreach.server.a2a.endpoint")
