"""The four interfaces. Each has a method for every feature that it offers, as a user would reach it."""

import asyncio
import json
import os
import time
from itertools import islice
from pathlib import Path
from typing import Any

import aiohttp

from agentreach import Reach
from benchmarks.gateway.client import MODERN, Client
from benchmarks.service.servers import REACH, Server


class Python:
    def __init__(self, reach: Reach) -> None:
        self._reach = reach

    def cpu_seconds(self) -> float:
        return time.process_time() + sum(os.times()[2:4])

    async def run(self, request: str, session: str | None) -> Any:
        return await self._reach.run(request, session=session)

    async def call(self, tool: str, arguments: dict[str, Any], session: str | None) -> Any:
        return (await self._reach.call(tool, arguments, session=session)).outcome

    async def page(self, task_id: str, offset: int) -> Any:
        return list(islice((await self._reach.result(task_id, "r1")).rows(offset), 20))

    async def download(self, task_id: str) -> Any:
        return b"".join((await self._reach.result(task_id, "r1")).chunks())

    async def tools(self) -> Any:
        return [tool.name for tool in self._reach.tools()]

    async def find(self, request: str) -> Any:
        return [tool.name for tool in await self._reach.find_tools(request)]

    async def tasks(self, limit: int) -> Any:
        return await self._reach.tasks(limit=limit)

    async def show(self, task_id: str) -> Any:
        return await self._reach.get(task_id)

    async def progress(self, task_id: str) -> Any:
        return [progress async for progress in self._reach.events(task_id)]

    async def waits(self) -> Any:
        return await self._reach.waits()

    async def approve(self, task_id: str, wait_id: str) -> Any:
        await self._reach.settle(wait_id, "approve")
        return await self._reach.wait(task_id)

    async def cancel(self, task_id: str) -> Any:
        return await self._reach.cancel(task_id)

    async def audit(self) -> Any:
        return [entry async for entry in self._reach.audit()]

    async def latest_audit(self) -> Any:
        entries = self._reach.audit(newest_first=True)
        return [await anext(entries) for _ in range(100)]

    async def verify(self) -> Any:
        return await self._reach.verify_audit()

    async def emit(self, events: list[dict[str, Any]]) -> Any:
        return await self._reach.emit_all(events)


class Cli:
    """A new process for each command, printing for people."""

    def __init__(self, folder: Path, environment: dict[str, str]) -> None:
        self._folder, self._environment = folder, environment

    def cpu_seconds(self) -> float:
        return sum(os.times()[2:4])

    async def run(self, request: str, session: str | None) -> Any:
        return await self._reach("run", request, *_in(session))

    async def call(self, tool: str, arguments: dict[str, Any], session: str | None) -> Any:
        return await self._reach("call", tool, "@-", *_in(session), given=json.dumps(arguments))

    async def page(self, task_id: str, offset: int) -> Any:
        return await self.call("fetch_more", {"handle": "$r1", "offset": offset, "limit": 20}, "table")

    async def download(self, task_id: str) -> Any:
        return await self._reach("result", task_id, "r1")

    async def tools(self) -> Any:
        return await self._reach("tools", "list")

    async def find(self, request: str) -> Any:
        return await self._reach("tools", "find", request)

    async def tasks(self, limit: int) -> Any:
        return await self._reach("tasks", "--limit", str(limit))

    async def show(self, task_id: str) -> Any:
        return await self._reach("show", task_id)

    async def waits(self) -> Any:
        return await self._reach("waits")

    async def approve(self, task_id: str, wait_id: str) -> Any:
        return await self._reach("approve", wait_id)

    async def cancel(self, task_id: str) -> Any:
        return await self._reach("cancel", task_id)

    async def audit(self) -> Any:
        return await self._reach("audit", "--format", "jsonl")

    async def latest_audit(self) -> Any:
        return await self._reach("audit")

    async def verify(self) -> Any:
        return await self._reach("audit", "verify", "--json")

    async def _reach(self, *words: str, given: str = "") -> str:
        pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
        process = await asyncio.create_subprocess_exec(
            *REACH, *words, cwd=self._folder, env=self._environment, **pipes
        )
        output, errors = await process.communicate(given.encode())
        return (errors if process.returncode else output).decode()


class Http:
    def __init__(self, server: Server, http: aiohttp.ClientSession) -> None:
        self.cpu_seconds, self._http = server.cpu_seconds, http

    async def run(self, request: str, session: str | None) -> Any:
        stored = await self._send("/agent/reach", {"task": request, "session": session})
        return await self.progress(json.loads(stored)["task_id"])

    async def call(self, tool: str, arguments: dict[str, Any], session: str | None) -> Any:
        return await self._send("/execute_tool", {"tool": tool, "args": arguments, "session": session})

    async def page(self, task_id: str, offset: int) -> Any:
        return await self._send(f"/agent/task/{task_id}/results/r1/rows?offset={offset}&limit=20")

    async def download(self, task_id: str) -> Any:
        return await self._send(f"/agent/task/{task_id}/results/r1")

    async def tools(self) -> Any:
        return await self._every("/agent/tools")

    async def find(self, request: str) -> Any:
        return await self._send(f"/agent/tools/-/find?request={request}")

    async def tasks(self, limit: int) -> Any:
        return await self._send(f"/agent/tasks?limit={limit}")

    async def show(self, task_id: str) -> Any:
        return await self._send(f"/agent/task/{task_id}")

    async def progress(self, task_id: str) -> Any:
        return await self._send(f"/agent/task/{task_id}/events")

    async def waits(self) -> Any:
        return await self._every("/agent/waits")

    async def approve(self, task_id: str, wait_id: str) -> Any:
        await self._send(f"/agent/wait/{wait_id}", {"decision": "approve"})
        return await self.progress(task_id)

    async def cancel(self, task_id: str) -> Any:
        return await self._send(f"/agent/task/{task_id}/cancel", {})

    async def audit(self) -> Any:
        return await self._every("/agent/audit")

    async def verify(self) -> Any:
        return await self._send("/agent/audit/verify")

    async def emit(self, events: list[dict[str, Any]]) -> Any:
        return await self._send("/agent/events", events, "application/cloudevents-batch+json")

    async def _every(self, path: str) -> list[Any]:
        items, cursor = [], ""
        while cursor is not None:
            page = json.loads(await self._send(f"{path}?limit=1000&cursor={cursor}"))
            items, cursor = items + page["items"], page["next"]
        return items

    async def _send(self, path: str, body: Any = None, kind: str = "application/json") -> bytes:
        method = "GET" if body is None else "POST"
        async with self._http.request(method, path, json=body, headers={"Content-Type": kind}) as response:
            return await response.read()


class Mcp:
    """At /mcp. Every call there is in a session."""

    def __init__(self, server: Server, http: aiohttp.ClientSession) -> None:
        self.cpu_seconds, self._http = server.cpu_seconds, http

    async def call(self, tool: str, arguments: dict[str, Any], session: str | None) -> Any:
        return await self._client(session).ask("tools/call", {"name": tool, "arguments": arguments})

    async def page(self, task_id: str, offset: int) -> Any:
        return await self.call("fetch_more", {"handle": "$r1", "offset": offset, "limit": 20}, "table")

    async def tools(self) -> Any:
        pages = [await self._client(None).ask("tools/list", {})]
        while cursor := pages[-1].get("nextCursor"):
            pages.append(await self._client(None).ask("tools/list", {"cursor": cursor}))
        return pages

    async def find(self, request: str) -> Any:
        return await self.call("find_tools", {"query": request}, None)

    def _client(self, session: str | None) -> Client:
        return Client(self._http, MODERN, f"/mcp?tools=all&session={session or ''}")


def _in(session: str | None) -> list[str]:
    return ["--session", session] if session else []
