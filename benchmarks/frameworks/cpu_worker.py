"""One adapter's process. For each tool named on stdin, it prints the CPU ms a call without and with it."""

import asyncio
import itertools
import json
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from importlib import import_module

from benchmarks.frameworks.script import Call
from benchmarks.frameworks.trials import MODULES

CALLS = 9  # with the answer, ten turns: the most that the OpenAI Agents SDK allows by default

numbers = itertools.count()
made = []


def sync_read(item: int) -> dict[str, int]:
    """How many of an item are in stock."""
    made.append(item)
    return {"item": item, "stock": 7}


def sync_write(item: int) -> dict[str, int]:
    """Reserve an item."""
    return sync_read(item)


async def async_read(item: int) -> dict[str, int]:
    """How many of an item are in stock."""
    return sync_read(item)


async def async_write(item: int) -> dict[str, int]:
    """Reserve an item."""
    return sync_read(item)


TOOLS = [sync_read, sync_write, async_read, async_write]


async def cpu_ms_a_call(agent, script, tool):
    items = list(itertools.islice(numbers, CALLS))
    script[:] = [[Call(f"call_{item}", tool, {"item": item})] for item in items]
    made.clear()
    began = time.process_time()
    await agent.start(f"Look after order {items[0]}.", f"talk-{items[0]}")
    seconds = time.process_time() - began
    if made != items:
        raise SystemExit(f"{tool} ran for {made}, and not for {items}.")
    return seconds / CALLS * 1000


async def main(framework, setup):
    script = []
    agent = import_module(f"benchmarks.frameworks.{MODULES[framework]}").Agent
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        plain = agent(stack.enter_context(tempfile.TemporaryDirectory()), script, TOOLS)
        if setup == "dbos":
            dbos = import_module("benchmarks.frameworks.dbos_agent")
            adapted = dbos.Agent(framework, folder, script, TOOLS, asks=False)
            stack.callback(dbos.DBOS.destroy)
        else:
            from agentreach import Reach

            reach = await stack.enter_async_context(Reach(folder=folder))
            risk = {tool.__name__: "L1" if tool.__name__.endswith("write") else "L0" for tool in TOOLS}
            adapted = agent(folder, script, TOOLS, reach, risk=risk)
        while tool := (await asyncio.to_thread(sys.stdin.readline)).strip():
            print(json.dumps([await cpu_ms_a_call(it, script, tool) for it in (plain, adapted)]), flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
