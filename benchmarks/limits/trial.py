"""What a limit is, and what its trials share.

A trial is a function of a size. It runs in an empty folder, and raises `Refused` if the product says no.
"""

import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, NamedTuple

from aiohttp import web

from agentreach import Reach, ReachError, Tool
from agentreach.core.views import Task

KB, MB, GB = 2**10, 2**20, 2**30

Trial = Callable[[int], Awaitable[Any]]
Refused = ReachError


class Limit(NamedTuple):
    name: str
    under: int
    over: int
    refusal: str  # a pattern for the message, since a refusal for another cause would prove nothing
    trial: Trial


LIMITS: list[Limit] = []


def limit(name: str, under: float, over: float, refusal: str) -> Callable[[Trial], Trial]:
    def register(trial: Trial) -> Trial:
        LIMITS.append(Limit(name, int(under), int(over), refusal, trial))
        return trial

    return register


def new_reach(model: Any = None, tools: Any = (), **settings: Any) -> Reach:
    return Reach(model, tools, routing={"keywords_only": True}, **settings)


def giving(make: Any, **contract: Any) -> Tool:
    return Tool(name="give", handler=lambda: make(), risk="L0", timeout=3600, **contract)


async def finished(reach: Reach, task: Task) -> Task:
    while task.waits and task.waits[0].kind == "approval":
        await reach.settle(task.waits[0].id, "approve")
        task = await reach.wait(task.id)
    if task.status != "success":
        raise Refused(str(task.error or task.waits))
    return task


async def call(reach: Reach, tool: str, /, **arguments: Any) -> Task:
    return await finished(reach, await reach.call(tool, arguments, session="trial"))


async def call_connector(connector: dict[str, Any], tool: str, /, **arguments: Any) -> Task:
    # The cap on CPU time stands in for the timeout, which a busy machine would reach.
    patient = connector | {"tools": {tool: {"timeout": 3600}}}
    async with new_reach(connectors={"it": patient}) as reach:
        return await call(reach, tool, **arguments)


@asynccontextmanager
async def serving(answer: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]) -> AsyncIterator[str]:
    """Gives the origin of a server on loopback."""
    runner = web.ServerRunner(web.Server(answer, max_line_size=MB))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


def repeating(piece: bytes, times: int, media_type: str, before: bytes = b"", after: bytes = b"") -> Any:
    """A server whose reply is never whole in its own memory."""

    async def answer(request: web.BaseRequest) -> web.StreamResponse:
        while await request.content.readany():
            pass
        response = web.StreamResponse(headers={"Content-Type": media_type})
        await response.prepare(request)
        await response.write(before)
        for _ in range(times):
            await response.write(piece)
        await response.write(after)
        return response

    return serving(answer)


def write(name: str, piece: str, times: int, before: str = "", after: str = "") -> str:
    """A file that is never whole in memory."""
    batch = max(1, MB // len(piece))
    with open(name, "w", encoding="utf-8") as file:  # noqa: PTH123
        file.write(before)
        file.writelines(piece * min(batch, times - done) for done in range(0, times, batch))
        file.write(after)
    return name


def sparse(name: str, size: int) -> str:
    Path(name).touch()
    os.truncate(name, size)
    return name


def nested(depth: int) -> Any:
    value: Any = 1
    for _ in range(depth):
        value = [value]
    return value
