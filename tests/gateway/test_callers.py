"""Behind a middleware that sets a context variable, a tool never sees another user's."""

import asyncio
from contextvars import ContextVar

import httpx2

from agentreach import Tool, ToolContext, testing
from tests.gateway.serving import call, serving
from tests.support.tasks import until

token = ContextVar("token", default=None)


def middleware(app):
    async def remember_token(scope, receive, send):
        token.set(dict(scope["headers"]).get(b"authorization"))
        await app(scope, receive, send)

    return remember_token


async def test_over_mcp_and_http(new_reach, era):
    seen = []

    async def look(context: ToolContext):
        await asyncio.sleep(0.01)
        seen.append((token.get(), context.principal.id))

    settings = {"routing": {"keywords_only": True}, "server": {"concurrency": 1}}
    reach = new_reach([testing.call("look"), "Ok."], [Tool(name="look", handler=look, risk="L0")], **settings)
    async with serving(reach, era, middleware) as served:

        async def visit(user):
            async with served.client(user) as client:
                await call(client, "look")
            headers = {"Authorization": f"Bearer {await served.token(user)}"}
            async with httpx2.AsyncClient(headers=headers, verify=False, trust_env=False) as http:
                await http.post(served.url.replace("/mcp", "/agent/reach"), json={"task": "Look."})

        await asyncio.gather(*map(visit, ["ann", "bob", "cai"]))
        await until(lambda: len(seen) == 6)
    assert len({value for value, _ in seen}) == 6  # each request had a key of its own
