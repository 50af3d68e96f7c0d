"""The real HTTP app on a free port of loopback, and the official client."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager, nullcontext

import httpx2
import mcp_types as types
import uvicorn
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from agentreach.api.keys import Keys
from agentreach.server.app import create_app

MODERN, LEGACY = "2026-07-28", "legacy"
AGENT, PERSON = ("read", "run"), ("read", "run", "settle")


class Served:
    def __init__(self, reach, url, mode):
        self.reach, self.url, self.mode = reach, url, mode

    async def token(self, who="buyer", scopes=AGENT):
        return (await Keys(self.reach).create(who, scopes=scopes))[1]

    @asynccontextmanager
    async def client(self, who="buyer", scopes=AGENT, query="", **options):
        headers = {"Authorization": f"Bearer {await self.token(who, scopes)}"}
        async with (
            httpx2.AsyncClient(headers=headers, timeout=60, verify=False, trust_env=False) as http,
            Client(
                streamable_http_client(self.url + query, http_client=http), mode=self.mode, **options
            ) as mcp,
        ):
            yield mcp


class _Server(uvicorn.Server):
    def capture_signals(self):
        return nullcontext()  # they are pytest's


@asynccontextmanager
async def serving(reach, mode=MODERN, wrap=lambda app: app):
    app = create_app(reach)
    config = uvicorn.Config(wrap(app), lifespan="off", log_config=None, timeout_graceful_shutdown=1)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        async with app.router.lifespan_context(app):
            server = _Server(config)
            running = asyncio.create_task(server.serve([listener]))
            try:
                yield Served(reach, f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", mode)
            finally:
                server.should_exit = True
                await running


async def call(client, tool, /, **arguments):
    """What the agent is told."""
    return json.loads((await client.call_tool(tool, arguments)).content[0].text)


class Person:
    """Answers each form in the same way, and keeps the questions."""

    def __init__(self, action="accept", **content):
        self.answer, self.asked = types.ElicitResult(action=action, content=content or None), []

    async def __call__(self, context, form):
        self.asked.append(form.message)
        return self.answer
