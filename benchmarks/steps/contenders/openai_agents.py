"""The OpenAI Agents SDK with a SQLite session for each task."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path
from uuid import uuid4

from agents import Agent, OpenAIChatCompletionsModel, Runner, SQLiteSession, function_tool
from openai import AsyncOpenAI

from benchmarks.steps.contenders import MAX_STEPS, MODEL, Run
from benchmarks.steps.tools import Function


@asynccontextmanager
async def start(tools: list[Function], database: Path) -> AsyncIterator[Run]:
    async with AsyncOpenAI() as client:
        model = OpenAIChatCompletionsModel(MODEL, client)
        agent = Agent(name="agent", model=model, tools=[function_tool(function) for function in tools])

        async def run(text: str) -> str:
            with closing(SQLiteSession(uuid4().hex, database)) as session:
                result = await Runner.run(agent, text, session=session, max_turns=MAX_STEPS)
            return str(result.final_output)

        yield run
