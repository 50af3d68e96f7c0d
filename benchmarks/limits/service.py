"""Limits of the HTTP API, on `reach serve` in a process of its own."""

import json
import os
import re
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import aiohttp

from benchmarks.gateway.client import HANDSHAKE, Client
from benchmarks.limits.trial import KB, MB, Refused, limit, sparse, write

TOKEN = "a-token-for-this-trial-only"
SERVE = [sys.executable, "-c", "from agentreach.cli.main import main; main()", "serve", "--port", "0"]
CONFIG = 'model = "vllm:a"\nmodules = ["trial_tools"]\nrouting.keywords_only = true\n'
JSON = {"Content-Type": "application/json"}
TOOLS = """
from agentreach import File, tool

@tool(risk="L0")
def take(value: object = None) -> str:
    return "ok"

@tool(risk="L0")
def give() -> list[dict]:
    return [{"n": number} for number in range(20_000)]

@tool(risk="L0")
def give_file() -> File:
    return File("a.bin")

@tool
def change() -> str:
    return "ok"
"""


@asynccontextmanager
async def served(**server: int) -> AsyncIterator[aiohttp.ClientSession]:
    write("trial_tools.py", TOOLS, 1)
    keys = "".join(f"server.{key} = {value}\n" for key, value in server.items())
    write("reach.toml", CONFIG + keys, 1)
    headers = {"Authorization": f"Bearer {TOKEN}"}
    environment = os.environ | {"REACH_ADMIN_TOKEN": TOKEN, "PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(SERVE, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            origin = re.search(r"http://127.0.0.1:\d+", process.stdout.readline())[0]
            connector = aiohttp.TCPConnector(limit=0)
            async with aiohttp.ClientSession(origin, headers=headers, connector=connector) as client:
                yield client
        finally:
            process.kill()


async def admitted(response: aiohttp.ClientResponse) -> aiohttp.ClientResponse:
    if 400 <= response.status < 500:
        raise Refused(f"{response.status} {await response.text()}")
    response.raise_for_status()
    return response


async def answer(request: Any) -> Any:
    async with request as response:
        return await (await admitted(response)).json()


async def take(value: str) -> None:
    async with served() as client:
        body = BytesIO(f'{{"tool": "take", "args": {{"value": {value}}}}}'.encode())
        await answer(client.post("/execute_tool", data=body, headers=JSON))


@limit("HTTP body: 8 MB", 7.9 * MB, 80 * MB, "^413")
async def body(size: int) -> None:
    await take(json.dumps("a" * size))


@limit("HTTP body: 100 deep", 97, 1_000_000, "too_deep")
async def body_depth(depth: int) -> None:
    async with served() as client:
        event = '{"specversion": "1.0", "id": "1", "source": "a", "type": "a", "data": %s1%s}'
        await answer(
            client.post(
                "/agent/events", data=BytesIO((event % ("[" * depth, "]" * depth)).encode()), headers=JSON
            )
        )


async def post_form(*fields: tuple[str, Any]) -> None:
    form = aiohttp.FormData(default_to_multipart=True)
    for name, value in fields:
        form.add_field(name, value, filename="a.bin" if name == "files" else None)
    async with served() as client:
        await answer(client.post("/agent/reach/files", data=form))


@limit("HTTP form: 20 files", 20, 10_000, "files is 20")
async def form_files(count: int) -> None:
    await post_form(("task", "Read these."), *[("files", b"A line.")] * count)


@limit("HTTP form: 512 MB of files", 511 * MB, 100_000 * MB, "^413.*512 MB")
async def form_size(size: int) -> None:
    with Path(sparse("a.bin", size)).open("rb") as file:
        await post_form(("task", "Read this."), ("files", file))


@limit("HTTP form: 1 MB in a field", 0.99 * MB, 100 * MB, "^4.*size")
async def form_field(size: int) -> None:
    await post_form(("task", "word " * (size // 5)), ("files", b"A line."))


@limit("A2A messageId: 200 characters", 200, 5_000_000, "200 characters")
async def message_id(size: int) -> None:
    message = {"messageId": "a" * size, "role": "ROLE_USER", "parts": [{"text": "Hello."}]}
    params = {"message": message, "configuration": {"returnImmediately": True}}
    sent = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params}
    async with served() as client:
        if "error" in (got := await answer(client.post("/a2a", json=sent, headers={"A2A-Version": "1.0"}))):
            raise Refused(str(got))


@limit("MCP resource: 16 MB", 15.9 * MB, 500 * MB, "16 MB")
async def resource(size: int) -> None:
    sparse("a.bin", size)
    async with served() as http:
        client = Client(http, HANDSHAKE)
        await client.connect()
        result = await client.ask("tools/call", {"name": "give_file", "arguments": {}})
        if "error" in (got := await client.ask("resources/read", {"uri": result["content"][-1]["uri"]})):
            raise Refused(str(got))


@limit("HTTP headers: 64 KB", 60 * KB, 600 * KB, "^4(00|31)")
async def headers(size: int) -> None:
    async with served() as client:
        await answer(client.get("/agent/tasks", headers={"X-Filler": "a" * size}))


@limit("HTTP list: 1,000 items a page", 1000, 10**9, "1,?000")
async def page(count: int) -> None:
    async with served() as client:
        await answer(client.get("/agent/tasks", params={"limit": count}))


@limit("HTTP table: 10,000 rows a page", 10_000, 10**9, "10,?000")
async def rows(count: int) -> None:
    async with served() as client:
        task = await answer(client.post("/execute_tool", json={"tool": "give"}))
        await answer(client.get(f"/agent/task/{task['task_id']}/results/r1/rows", params={"limit": count}))


@limit("HTTP requests a minute, set to 600", 600, 60_000, "rate_limited")
async def requests(count: int) -> None:
    async with served(requests_per_minute=600) as client:
        for _ in range(count):
            await answer(client.get("/agent/tasks"))


@limit("HTTP requests open, set to 200", 200, 20_000, "too_many_open")
async def streams(count: int) -> None:
    async with served(max_open_requests=200) as client, AsyncExitStack() as stack:
        task = await answer(client.post("/execute_tool", json={"tool": "change"}))
        for _ in range(count):
            await admitted(
                await stack.enter_async_context(client.get(f"/agent/task/{task['task_id']}/events"))
            )
