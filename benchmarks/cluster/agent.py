"""A LangChain agent with the adapter: `python -m benchmarks.cluster.agent`, in a folder with a reach.toml.

It prints the name of its node. Then it reads a script on each line, and prints the results of each that ends.
A job that an earlier process began goes on from LangGraph's checkpoint.
"""

import asyncio
import json
import sys
from contextlib import suppress
from pathlib import Path

from langgraph.errors import EmptyInputError

from agentreach import Reach, api
from agentreach.store.database import StoreError
from benchmarks.cluster import tools
from benchmarks.frameworks.langchain_agent import Agent
from benchmarks.frameworks.script import Call, Stop
from benchmarks.steps.script import Script


async def finish(reach: Reach, script: Script) -> None:
    (folder := Path(script.job)).mkdir(exist_ok=True)
    turns = [[Call(f"call_{step}", "pay", {"key": script.key(step + 1)})] for step in range(script.steps)]
    agent = Agent(folder, turns, [tools.pay.handler], reach, risk={"pay": "L1"})

    async def go_on() -> Stop:
        try:
            return await agent.recover(json.dumps({"thread_id": script.job}))
        except EmptyInputError:
            return await agent.start(script.text, script.job)

    while True:
        with suppress(StoreError):  # the program's own retry, while PostgreSQL is down
            if not (stop := await go_on()).is_paused:
                break
        await asyncio.sleep(1)
    print(json.dumps([script.job, stop.told]), flush=True)


async def main() -> None:
    async with Reach.from_config(modules=[]) as reach, asyncio.TaskGroup() as jobs:
        print("node", api.operations.node_name(reach), flush=True)
        while script := Script.find(await asyncio.to_thread(sys.stdin.readline)):
            jobs.create_task(finish(reach, script))


if __name__ == "__main__":
    asyncio.run(main())
