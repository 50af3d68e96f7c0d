"""The interfaces. Each has a method for every feature that it offers, as a user would reach it.

`do` has the model take some steps, and approves whatever waits. `attach` does so with a file.
"""

import asyncio
import base64
import json
import os
import secrets
import time
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import aiohttp

from agentreach import Reach, Task
from benchmarks.gateway.client import MODERN, Client
from benchmarks.interfaces.shop import OVER, Step, request_for
from benchmarks.service.servers import REACH, Server

Upload = tuple[str, bytes]


class Interface:
    async def prepare(self, method: str, arguments: Sequence[Any]) -> None:
        """What comes before a use, and is not timed."""


class Python(Interface):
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

    async def emit_one(self, event: dict[str, Any]) -> Any:
        return await self._reach.emit(event)

    async def explain(self, tool: str, arguments: dict[str, Any]) -> Any:
        return await self._reach.explain(tool, arguments)

    async def do(self, steps: list[Step]) -> Any:
        return (await self._approved(await self._reach.run(request_for(steps)))).result

    async def attach(self, file: Upload, steps: list[Step]) -> Any:
        return (await self._reach.run(request_for(steps), files=[file])).result

    async def sequence(self, steps: list[dict[str, Any]]) -> Any:
        return (await self._approved(await self._reach.run_sequence(steps))).status

    async def _approved(self, task: Task) -> Task:
        while task.waits:
            task = await self.approve(task.id, task.waits[0].id)
        return task


class Cli(Interface):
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

    async def emit_one(self, event: dict[str, Any]) -> Any:
        return await self._reach("emit", event["type"], "--id", event["id"])

    async def explain(self, tool: str, arguments: dict[str, Any]) -> Any:
        return await self._reach("policy", "explain", tool, json.dumps(arguments))

    async def do(self, steps: list[Step]) -> Any:
        return await self._reach("run", "--yes", request_for(steps))

    async def attach(self, file: Upload, steps: list[Step]) -> Any:
        (self._folder / file[0]).write_bytes(file[1])
        return await self._reach("run", "--file", file[0], request_for(steps))

    async def sequence(self, steps: list[dict[str, Any]]) -> Any:
        return await self._reach("sequence", "run", "-", "--yes", given=json.dumps(steps))

    async def _reach(self, *words: str, given: str = "") -> str:
        pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
        process = await asyncio.create_subprocess_exec(
            *REACH, *words, cwd=self._folder, env=self._environment, **pipes
        )
        output, errors = await process.communicate(given.encode())
        return (errors if process.returncode else output).decode()


class Http(Interface):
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

    async def emit_one(self, event: dict[str, Any]) -> Any:
        return await self._send("/agent/events", event)

    async def explain(self, tool: str, arguments: dict[str, Any]) -> Any:
        return await self._send("/agent/explain", {"tool": tool, "args": arguments})

    async def do(self, steps: list[Step]) -> Any:
        return await self.approved(json.loads(await self._send("/agent/reach", {"task": request_for(steps)})))

    async def attach(self, file: Upload, steps: list[Step]) -> Any:
        form = aiohttp.FormData({"task": request_for(steps)})
        form.add_field("files", file[1], filename=file[0])
        async with self._http.post("/agent/reach/files", data=form) as response:
            return await self.approved(await response.json())

    async def sequence(self, steps: list[dict[str, Any]]) -> Any:
        return await self.approved(json.loads(await self._send("/agent/sequence", {"steps": steps})))

    async def approved(self, stored: dict[str, Any]) -> Any:
        """Follows a task's events, approves each wait, and returns the last event."""
        async with self._http.get(f"/agent/task/{stored['task_id']}/events", read_bufsize=2**22) as stream:
            async for line in stream.content:
                if line.startswith(b"data:") and (event := json.loads(line[5:]))["type"] == "wait_opened":
                    await self._send(f"/agent/wait/{event['data']['id']}", {"decision": "approve"})
        return event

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


class Mcp(Interface):
    """At /mcp. Every call there is in a session. What needs an approver is approved over HTTP."""

    def __init__(self, server: Server, http: aiohttp.ClientSession) -> None:
        self.cpu_seconds, self._http = server.cpu_seconds, http
        self._approver = Http(server, http)

    async def call(self, tool: str, arguments: dict[str, Any], session: str | None) -> Any:
        client, asked = self._client(session), {"name": tool, "arguments": arguments}
        result = await client.ask("tools/call", asked)
        if state := result.get("requestState"):
            answers = {"approval": {"action": "accept", "content": {"approve": True}}}
            result = await client.ask(
                "tools/call", asked | {"requestState": state, "inputResponses": answers}
            )
        return result

    async def do(self, steps: list[Step]) -> Any:
        """The calls that the client's own model would make."""
        session = secrets.token_hex(8)
        for tool, arguments in steps:
            told = json.loads((await self.call(tool, arguments, session))["content"][0]["text"])
            if told["status"] == "waiting":
                told = (await self._approver.approved(told))["data"]
            if told["status"] != "success":
                return told
        return OVER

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
        return _ClientWithForms(self._http, MODERN, f"/mcp?tools=all&session={session or ''}")


class _ClientWithForms(Client):
    async def _send(self, method: str, params: dict[str, Any], **rest: int) -> str:
        meta = params["_meta"] | {"io.modelcontextprotocol/clientCapabilities": {"elicitation": {"form": {}}}}
        return await super()._send(method, params | {"_meta": meta}, **rest)


class A2a(Interface):
    """At /a2a. What waits is approved over HTTP."""

    def __init__(self, server: Server, http: aiohttp.ClientSession) -> None:
        self.cpu_seconds, self._http = server.cpu_seconds, http
        self._approver = Http(server, http)

    async def run(self, request: str, session: str | None, *parts: dict[str, str]) -> Any:
        message = {"messageId": secrets.token_hex(8), "role": "ROLE_USER", "contextId": session}
        return await self._ask("SendMessage", message=message | {"parts": [{"text": request}, *parts]})

    async def do(self, steps: list[Step]) -> Any:
        task = (await self.run(request_for(steps), None))["task"]
        if task["status"]["state"] == "TASK_STATE_COMPLETED":
            return task["artifacts"]
        return await self._approver.approved({"task_id": task["id"]})

    async def attach(self, file: Upload, steps: list[Step]) -> Any:
        part = {"filename": file[0], "raw": base64.b64encode(file[1]).decode()}
        return (await self.run(request_for(steps), None, part))["task"]["artifacts"]

    async def tasks(self, limit: int) -> Any:
        pages = [await self._ask("ListTasks", pageSize=100)]
        while len(pages) * 100 < limit:
            pages.append(await self._ask("ListTasks", pageSize=100, pageToken=pages[-1]["nextPageToken"]))
        return pages

    async def show(self, task_id: str) -> Any:
        return await self._ask("GetTask", id=task_id)

    async def cancel(self, task_id: str) -> Any:
        return await self._ask("CancelTask", id=task_id)

    async def _ask(self, method: str, **params: Any) -> Any:
        sent = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        async with self._http.post("/a2a", json=sent, headers={"A2A-Version": "1.0"}) as response:
            answer = await response.json()
        return answer.get("result", answer)


def _in(session: str | None) -> list[str]:
    return ["--session", session] if session else []
