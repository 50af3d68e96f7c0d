"""The other side, in a process whose CPU time is not counted: a web server, an SMTP server and an MCP server.

It prints its two ports, and ends with its input.
"""

import asyncio
import json
import sys
from functools import cache
from typing import Any

from aiohttp import web
from aiosmtpd.handlers import Sink
from aiosmtpd.smtp import SMTP

from benchmarks.connectors import samples


@cache
def rows(count: int) -> str:
    return json.dumps(samples.orders(count), ensure_ascii=False)


def mcp_result(method: str, parameters: dict[str, Any]) -> dict[str, Any] | None:
    if method == "initialize":
        about = {"name": "orders", "version": "1"}
        return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
    if method == "tools/list":
        reads = {"annotations": {"readOnlyHint": True}}
        return {"tools": [{"name": "list_orders", "inputSchema": {"type": "object"}, **reads}]}
    if method == "tools/call":
        return {"content": [{"type": "text", "text": rows(parameters["arguments"]["count"])}]}
    return None


async def answer(request: web.BaseRequest) -> web.Response:
    body = await request.read()
    match request.method, request.path.split("/")[1:]:
        case "GET", ["orders", count]:
            return web.json_response(text=rows(int(count)))
        case "GET", ["page", kilobytes]:
            return web.Response(text=samples.page(int(kilobytes)), content_type="text/html")
        case "POST", ["mcp"]:
            if "id" not in (asked := json.loads(body)):
                return web.Response(status=202)
            result = mcp_result(asked["method"], asked.get("params", {}))
            reply = {"result": result} if result else {"error": {"code": -32601, "message": "No such method"}}
            return web.json_response({"jsonrpc": "2.0", "id": asked["id"], **reply})
        case "POST", _:
            return web.json_response({"errcode": 0})
    return web.Response(status=405)


async def main() -> None:
    loop = asyncio.get_running_loop()
    site = web.Server(answer, request_factory=lambda *given: web.BaseRequest(*given, loop, client_max_size=0))
    makers = site, lambda: SMTP(Sink(), hostname="localhost")
    servers = [await loop.create_server(make, "127.0.0.1", 0) for make in makers]
    print(*(server.sockets[0].getsockname()[1] for server in servers), flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(main())
