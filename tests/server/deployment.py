"""A folder with a reach.toml, and real `reach` processes in it. Only the model is scripted."""

import asyncio
import json
import os
import re
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.cli.forked import Forked

ADMIN_TOKEN = "admin-token-for-the-tests"

TOOLS = '''
import asyncio
from pathlib import Path

from agentreach import tool

HERE = Path(__file__).parent


async def effect(line, gate):
    """Leaves a line in a file, and then stays for as long as the file `gate` exists."""
    with (HERE / "effects").open("a") as file:
        file.write(line + "\\n")
    await asyncio.sleep(0.01)
    while gate and (HERE / gate).exists():
        await asyncio.sleep(0.02)
    return "ok"


@tool(risk="L0", timeout=100)
async def look(what: str, gate: str = "") -> str:
    return await effect(f"look {what}", gate)


@tool(risk="L1")
async def pay(what: str, gate: str = "") -> str:
    return await effect(f"pay {what}", gate)


@tool(risk="L2")
async def close(what: str, gate: str = "") -> str:
    return await effect(f"close {what}", gate)
'''


def plan(*calls):
    """A request that tells the scripted model which calls to make: each a tool, `what` and perhaps `gate`."""
    return "PLAN" + "|".join(calls) + "END"


async def _play(request):
    messages = (await request.json())["messages"]
    calls = re.search("PLAN(.*?)END", json.dumps(messages))[1].split("|")
    turn = sum(message["role"] == "assistant" for message in messages)
    delta = {"content": "Over."}
    if turn < len(calls):
        tool, *values = calls[turn].split()
        function = {"name": tool, "arguments": json.dumps(dict(zip(("what", "gate"), values, strict=False)))}
        delta = {"tool_calls": [{"index": 0, "id": f"call_{turn}", "type": "function", "function": function}]}
    choice = {"index": 0, "delta": delta, "finish_reason": "stop" if "content" in delta else "tool_calls"}
    body = f"data: {json.dumps({'choices': [choice]})}\n\ndata: [DONE]\n\n"
    return web.Response(text=body, content_type="text/event-stream")


class Deployment:
    def __init__(self, folder, make_client):
        self.folder, self.client, self._processes = folder, make_client, []
        self.environment = os.environ | {"REACH_ADMIN_TOKEN": ADMIN_TOKEN, "OPENAI_API_KEY": "none"}
        self.log = folder / "log"
        self.write_tools(TOOLS)
        self.configure("")

    @asynccontextmanager
    async def open(self):
        model = web.Application()
        model.router.add_post("/v1/chat/completions", _play)
        async with TestServer(model) as server:
            self.environment["OPENAI_BASE_URL"] = str(server.make_url("/v1"))
            try:
                yield self
            finally:
                for process in self._processes:
                    process.kill()
                    await process.wait()

    def write_tools(self, source):
        (self.folder / "shop.py").write_text(source)

    def configure(self, toml):
        (self.folder / "reach.toml").write_text(f'model = "openai:scripted"\nmodules = ["shop"]\n{toml}')

    async def start(self, *words):
        self._processes.append(Forked(*words, folder=self.folder, environment=self.environment, log=self.log))
        return self._processes[-1]

    async def command(self, *words):
        process = await self.start(*words)
        output = await asyncio.to_thread(process.stdout.read)
        return await process.wait(), output

    async def serve(self):
        """The process, and the operator's client."""
        process = await self.start("serve", "--port", "0")
        self.greeting = await process.read_line()
        assert self.greeting, self.log.read_text()
        self.url = re.search(r"http://[\d.:]+", self.greeting)[0]
        return process, self.client(self.url, ADMIN_TOKEN)
