"""Pydantic AI in a DBOS workflow."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from dbos import DBOS
from pydantic_ai import Agent, UsageLimits
from pydantic_ai.durable_exec.dbos import DBOSDurability
from pydantic_ai.models.openai import OpenAIChatModel

from benchmarks.steps.contenders import MAX_STEPS, MODEL, POSTGRESQL_URL, Run
from benchmarks.steps.tools import Function


@asynccontextmanager
async def start(tools: list[Function], database: Path) -> AsyncIterator[Run]:
    DBOS(config={"name": "steps", "system_database_url": POSTGRESQL_URL or f"sqlite:///{database}"})
    # DBOS records a function tool's result only if it is a step. Otherwise recovery runs it again.
    steps = [DBOS.step()(function) for function in tools]
    agent = Agent(OpenAIChatModel(MODEL), name="agent", tools=steps, capabilities=[DBOSDurability()])

    @DBOS.workflow()
    async def run(text: str) -> str:
        return str((await agent.run(text, usage_limits=UsageLimits(request_limit=MAX_STEPS))).output)

    DBOS.launch()
    try:
        yield run
    finally:
        DBOS.destroy()
