"""LangGraph's standard agent with its checkpointer."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

from benchmarks.steps.contenders import MODEL, POSTGRESQL_URL, Run
from benchmarks.steps.tools import Function


@asynccontextmanager
async def _checkpointer(database: Path) -> AsyncIterator[Any]:
    if POSTGRESQL_URL is None:
        from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

        async with AsyncSqliteSaver.from_conn_string(str(database)) as checkpointer:
            yield checkpointer
        return
    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver

    async with AsyncPostgresSaver.from_conn_string(POSTGRESQL_URL) as checkpointer:
        await checkpointer.setup()
        yield checkpointer


@asynccontextmanager
async def start(tools: list[Function], database: Path) -> AsyncIterator[Run]:
    async with _checkpointer(database) as checkpointer:
        agent = create_agent(ChatOpenAI(model=MODEL), tools, checkpointer=checkpointer)

        async def run(text: str) -> str:
            thread = {"configurable": {"thread_id": uuid4().hex}}
            state = await agent.ainvoke({"messages": [("user", text)]}, thread)
            return str(state["messages"][-1].content)

        yield run
