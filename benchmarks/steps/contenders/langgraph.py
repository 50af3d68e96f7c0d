"""LangGraph's standard agent with the SQLite checkpointer."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from uuid import uuid4

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from benchmarks.steps.contenders import MODEL, Run
from benchmarks.steps.tools import Function


@asynccontextmanager
async def start(tools: list[Function], database: Path) -> AsyncIterator[Run]:
    async with AsyncSqliteSaver.from_conn_string(str(database)) as checkpointer:
        agent = create_agent(ChatOpenAI(model=MODEL), tools, checkpointer=checkpointer)

        async def run(text: str) -> str:
            thread = {"configurable": {"thread_id": uuid4().hex}}
            state = await agent.ainvoke({"messages": [("user", text)]}, thread)
            return str(state["messages"][-1].content)

        yield run
