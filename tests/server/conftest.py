import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

import httpx2
import pytest
import uvicorn

from agentreach.api.keys import Keys
from agentreach.server.app import create_app
from tests.server.deployment import ADMIN_TOKEN, Deployment
from tests.support.tasks import until


class Client(httpx2.AsyncClient):
    async def fetch(self, path, **params):
        response = await self.get(path, params=params)
        assert response.status_code == 200, response.text
        return response.json()

    async def call(self, tool, args=None, **options):
        return (await self.post("/execute_tool", json={"tool": tool, "args": args or {}, **options})).json()

    async def submit(self, task="Go.", **options):
        response = await self.post("/agent/reach", json={"task": task, **options})
        assert response.status_code == 200, response.text
        return response.json()["task_id"]

    async def outcome(self, task_id):
        """The task, once it has ended or waits."""

        async def at_rest():
            task = await self.fetch(f"/agent/task/{task_id}")
            return task["status"] != "running" and task

        return await until(at_rest)

    async def run(self, task="Go.", **options):
        return await self.outcome(await self.submit(task, **options))

    async def every(self, path, **params):
        items, cursor = [], ""
        while cursor is not None:
            page = await self.fetch(path, cursor=cursor, **params)
            items, cursor = items + page["items"], page["next"]
        return items


class Api:
    def __init__(self, stack, app, url=None):
        self._stack, self.app, self.url = stack, app, url
        self.reach = app.state.service.reach
        self.keys = Keys(self.reach)
        self.admin, self.stranger = self.client(ADMIN_TOKEN), self.client(None)

    def client(self, token):
        transport = None if self.url else httpx2.ASGITransport(self.app)
        return _client(self._stack, self.url or "http://localhost", token, transport)

    async def user(self, name, **rights):
        return self.client((await self.keys.create(name, **rights))[1])


def _client(stack, url, token, transport=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    client = Client(
        base_url=url, headers=headers, transport=transport, timeout=60, trust_env=False, verify=False
    )
    stack.push_async_callback(client.aclose)
    return client


@asynccontextmanager
async def listening(app):
    server = uvicorn.Server(uvicorn.Config(app, port=0, log_config=None, timeout_graceful_shutdown=1))
    serving = asyncio.create_task(server.serve())
    await until(lambda: server.started)
    try:
        yield f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}"
    finally:
        server.should_exit = True
        await serving


@pytest.fixture
async def serve(new_reach, monkeypatch):
    """The API over a new Reach, in this process. With `live` it has a real socket, as streams need."""
    monkeypatch.setenv("REACH_ADMIN_TOKEN", ADMIN_TOKEN)
    async with AsyncExitStack() as stack:

        async def start(model=None, tools=(), live=False, **settings):
            app = create_app(new_reach(model, tools, **settings))
            if live:
                return Api(stack, app, await stack.enter_async_context(listening(app)))
            await stack.enter_async_context(app.router.lifespan_context(app))
            return Api(stack, app)

        yield start


@pytest.fixture
async def deployment(tmp_path):
    async with AsyncExitStack() as stack:
        made = Deployment(tmp_path, lambda url, token: _client(stack, url, token))
        yield await stack.enter_async_context(made.open())
