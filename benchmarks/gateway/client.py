"""Just enough of an MCP client to make load. The official one would take more CPU than the servers."""

import itertools
import json
from typing import Any

import aiohttp

MODERN, HANDSHAKE = "2026-07-28", "2025-11-25"

_META = {"io.modelcontextprotocol/protocolVersion": MODERN, "io.modelcontextprotocol/clientCapabilities": {}}
_NUMBERS = itertools.count()  # also as arguments, since identical writes would join each other


class Client:
    def __init__(self, http: aiohttp.ClientSession, version: str, path: str = "/mcp") -> None:
        self._http, self._version, self._path = http, version, path
        self._headers = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": version}

    async def connect(self) -> None:
        if self._version == HANDSHAKE:
            hello = {"capabilities": {}, "clientInfo": {"name": "benchmark", "version": "1"}}
            await self._send("initialize", hello | {"protocolVersion": HANDSHAKE}, id=next(_NUMBERS))
            await self._send("notifications/initialized", {})

    async def call(self, tool: str) -> None:
        item = next(_NUMBERS)
        result = await self.ask("tools/call", {"name": tool, "arguments": {"item": item}})
        told = result.get("structuredContent", {})
        if told.get("data", told).get("item") != item:
            raise SystemExit(f"A call of {tool} failed: {result}")

    async def ask(self, method: str, params: dict[str, Any]) -> Any:
        """The result, or else the whole answer."""
        if self._version == MODERN:
            self._headers |= {"Mcp-Method": method, "Mcp-Name": params.get("name", "")}
            params = params | {"_meta": _META}
        body = await self._send(method, params, id=next(_NUMBERS))
        answer = json.loads(body.rpartition("\ndata: ")[2])  # the last event, or all of a plain body
        return answer.get("result", answer)

    async def _send(self, method: str, params: dict[str, Any], **rest: int) -> str:
        message = {"jsonrpc": "2.0", "method": method, "params": params, **rest}
        async with self._http.post(self._path, json=message, headers=self._headers) as response:
            if session := response.headers.get("Mcp-Session-Id"):
                self._headers["Mcp-Session-Id"] = session
            return await response.text()
