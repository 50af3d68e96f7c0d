"""The tools that `reach serve` is given, and a bare FastAPI route that does the same work."""

from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel

from agentreach import tool


async def answer(item: int) -> dict[str, int]:
    return {"item": item, "left": 42}


read = tool(answer, name="read", risk="L0")
write = tool(answer, name="write", risk="L1")
sensitive = tool(answer, name="sensitive", risk="L2")

bare = FastAPI()


class Call(BaseModel):
    tool: str
    args: dict[str, Any]


@bare.post("/execute_tool")
async def execute_tool(call: Call) -> dict[str, Any]:
    return {"status": "success", "data": await answer(**call.args)}
