"""A FastMCP proxy. This runs in FastMCP's own environment."""

import argparse
import asyncio
import os
from contextlib import AsyncExitStack

import uvicorn


async def serve(upstream: str, port: int, shared: bool) -> None:
    os.environ |= {"FASTMCP_CHECK_FOR_UPDATES": "off", "DO_NOT_TRACK": "1"}
    from fastmcp import Client
    from fastmcp.server import create_proxy

    async with AsyncExitStack() as stack:
        # By default it connects anew for each request. A connected client is its fastest setting.
        target = await stack.enter_async_context(Client(upstream)) if shared else upstream
        config = uvicorn.Config(create_proxy(target).http_app(), port=port, log_level="warning")
        await uvicorn.Server(config).serve()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("upstream")
    parser.add_argument("--port", type=int)
    parser.add_argument("--shared", action="store_true")
    asyncio.run(serve(**vars(parser.parse_args())))
