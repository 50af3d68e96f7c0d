"""The floor: a loop on aiohttp with one synced commit a step, and no checks of any kind."""

import asyncio
import inspect
import os
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import Any

import aiohttp
from msgspec import json

from benchmarks.steps.contenders import MODEL, Run
from benchmarks.steps.tools import Function

Json = dict[str, Any]


def offer(function: Function) -> Json:
    hints = function.__annotations__
    properties = {name: json.schema(hint) for name, hint in hints.items() if name != "return"}
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    contract = {"name": function.__name__, "description": function.__doc__, "parameters": schema}
    return {"type": "function", "function": contract}


async def execute(call: Json, functions: dict[str, Function]) -> Json:
    function, arguments = functions[call["function"]["name"]], json.decode(call["function"]["arguments"])
    if inspect.iscoroutinefunction(function):
        result = await function(**arguments)
    else:
        result = await asyncio.to_thread(function, **arguments)
    return {"role": "tool", "tool_call_id": call["id"], "content": json.encode(result).decode()}


@asynccontextmanager
async def start(tools: list[Function], database: Path) -> AsyncIterator[Run]:
    functions = {function.__name__: function for function in tools}
    request = {"model": MODEL, "tools": [offer(function) for function in tools]}
    url = f"{os.environ['OPENAI_BASE_URL']}/chat/completions"

    async def run(text: str) -> str:
        messages: list[Json] = [{"role": "user", "content": text}]
        while True:
            async with http.post(url, data=json.encode(request | {"messages": messages})) as response:
                reply = json.decode(await response.read())["choices"][0]["message"]
            step = [reply] + [await execute(call, functions) for call in reply.get("tool_calls", ())]
            db.execute("INSERT INTO steps VALUES (?, ?)", (text, json.encode(step)))
            if "tool_calls" not in reply:
                return str(reply["content"])
            messages += step

    with closing(sqlite3.connect(database, isolation_level=None)) as db:
        db.executescript(
            "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE IF NOT EXISTS steps (task, body)"
        )
        headers = {"Content-Type": "application/json"}
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), headers=headers) as http:
            yield run
