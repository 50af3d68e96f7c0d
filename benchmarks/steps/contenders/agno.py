"""Agno with a checkpoint after each batch of tool calls."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from functools import partial
from pathlib import Path
from uuid import uuid4

from agno.agent import Agent
from agno.db.sqlite import SqliteDb
from agno.models.openai import OpenAIChat

from benchmarks.steps.contenders import MODEL, Run
from benchmarks.steps.tools import Function


@asynccontextmanager
async def start(tools: list[Function], database: Path, offload: bool = False) -> AsyncIterator[Run]:
    with closing(SqliteDb(db_file=str(database))) as db:
        agent = Agent(
            model=OpenAIChat(id=MODEL),
            tools=tools,
            db=db,
            checkpoint="tool-batch",
            offload_tool_results=offload,
            telemetry=False,
        )

        async def run(text: str) -> str:
            return str((await agent.arun(text, session_id=uuid4().hex)).content)

        yield run


start_offloading = partial(start, offload=True)
