"""Servers on loopback for the connectors that speak HTTP."""

import asyncio
import socket
from contextlib import asynccontextmanager, nullcontext

import uvicorn
from aiohttp import web

from tests.support.tasks import until


@asynccontextmanager
async def serving_handler(handler):
    """Gives the URL of a server that has this one aiohttp handler."""
    app = web.Application(client_max_size=2**25)
    app.router.add_route("*", "/{path:(?s:.*)}", handler)
    runner = web.AppRunner(app, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


@asynccontextmanager
async def serving_app(app):
    """Gives the URL of an ASGI app."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=0.1, ws="none"))
    server.capture_signals = nullcontext
    with socket.create_server(("127.0.0.1", 0)) as listener:
        running = asyncio.create_task(server.serve([listener]))
        await until(lambda: server.started)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            await running
