"""Agent-Reach as a library."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from agentreach import Reach, tool
from benchmarks.steps.contenders import MAX_STEPS, MODEL, POSTGRESQL_URL, Run
from benchmarks.steps.tools import WRITES, Function


@asynccontextmanager
async def start(tools: list[Function], database: Path) -> AsyncIterator[Run]:
    async with Reach(
        model=f"openai:{MODEL}",
        tools=[tool(function, risk="L1" if function in WRITES else "L0") for function in tools],
        store=POSTGRESQL_URL or f"sqlite:///{database}",
        policy={"max_records": MAX_STEPS},
    ) as reach:

        async def run(text: str) -> str:
            task = await reach.run(text, max_rounds=MAX_STEPS, max_calls=MAX_STEPS)
            if task.status != "success":
                raise RuntimeError(f"The task did not succeed: {task}")
            return str(task.result)

        yield run
