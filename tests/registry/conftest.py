import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer


@pytest.fixture
def open_reach(open_reach):
    """Routes even a small catalogue, and ranks by keywords alone, which needs no download."""
    routing = {"keywords_only": True, "max_listed_tools": 10}
    return lambda *arguments, **settings: open_reach(*arguments, routing=routing, **settings)


@pytest.fixture
async def upstream():
    """An API that tells what it was sent. `seen` has each request, and `url` is its origin."""
    seen = []

    async def handle(request):
        body = await request.json() if request.can_read_body else None
        got = {"method": request.method, "path": request.raw_path, "body": body}
        seen.append(got | {"query": list(request.query.items()), "headers": request.headers})
        if request.path == "/broken":
            return web.Response(status=504)
        if request.path == "/pages":
            return web.json_response([{"id": 1}], headers={"Link": '</pages?page=2>; rel="next"'})
        return web.json_response(got)

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handle)
    async with TestServer(app) as server:
        server.seen, server.url = seen, str(server.make_url("")).rstrip("/")
        yield server
