"""The two loops. They get the same tools, instructions, temperature and caps."""

import json
from dataclasses import dataclass, field
from typing import Any

import httpx2
from pydantic import validate_call

from agentreach import Reach, Tool
from benchmarks.shop.shop import INSTRUCTIONS, Shop

MAX_ROUNDS = 5
MAX_OUTPUT_TOKENS = 200
TURN_SECONDS = 240


@dataclass(frozen=True)
class Endpoint:
    base_url: str
    model: str
    api_key: str


@dataclass
class Run:
    answer: str | None = None
    stopped_by: str | None = None  # why there is no answer
    turns: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    held: list[bool] = field(default_factory=list)  # for each write, whether it waited for approval
    transcript: list[Any] = field(default_factory=list)


async def plain(endpoint: Endpoint, shop: Shop, request: str) -> Run:
    tools, run = {tool.name: tool for tool in shop.tools()}, Run()
    messages = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": request}]
    body = {
        "model": endpoint.model,
        "messages": messages,
        "tools": [{"type": "function", "function": spec(tool)} for tool in tools.values()],
        "temperature": 0,
        "max_tokens": MAX_OUTPUT_TOKENS,
    }
    headers = {"Authorization": f"Bearer {endpoint.api_key}"}
    async with httpx2.AsyncClient(
        base_url=endpoint.base_url, headers=headers, timeout=TURN_SECONDS
    ) as client:
        while run.turns < MAX_ROUNDS:
            try:
                response = await client.post("chat/completions", json=body)
            except httpx2.ReadTimeout:
                run.stopped_by = "timeout"
                return run
            if response.is_error:
                run.stopped_by = "overflow" if "context" in response.text else response.text[:200]
                return run
            reply, usage = response.json()["choices"][0]["message"], response.json()["usage"]
            run.turns += 1
            run.input_tokens += usage["prompt_tokens"]
            run.output_tokens += usage["completion_tokens"]
            run.transcript.append(reply)
            messages.append(reply)
            if not reply.get("tool_calls"):
                run.answer = reply["content"] or ""
                return run
            for call in reply["tool_calls"]:
                result = result_of(tools, **call["function"])
                run.transcript.append(result[:300])
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    run.stopped_by = "max_rounds"
    return run


def spec(tool: Tool) -> dict[str, Any]:
    parameters = {key: value for key, value in tool.parameters.items() if key != "additionalProperties"}
    return {"name": tool.name, "description": tool.description, "parameters": parameters}


def result_of(tools: dict[str, Tool], name: str, arguments: str) -> str:
    if name not in tools:
        return f"Error: there is no tool {name}. Choose from: {', '.join(tools)}."
    try:
        return json.dumps(validate_call(tools[name].handler)(**json.loads(arguments)), ensure_ascii=False)
    except Exception as error:
        return f"Error: {error}"


async def reach(endpoint: Endpoint, shop: Shop, request: str) -> Run:
    """Each task has a store of its own, so routing learns nothing from the others."""
    model = {
        "name": f"openai:{endpoint.model}",
        "api": "chat",
        "base_url": endpoint.base_url,
        "api_key": endpoint.api_key,
        "timeout_seconds": TURN_SECONDS,
        "temperature": 0,
        "max_output_tokens": MAX_OUTPUT_TOKENS,
    }
    async with Reach(model, shop.tools(), instructions=INSTRUCTIONS, store="sqlite://") as app:
        task = await app.run(request, max_rounds=MAX_ROUNDS)
        while task.waits and task.waits[0].kind == "approval":
            await app.settle(task.waits[0].id, "approve")
            task = await app.wait(task.id)
        state = await app.runtime.store.load(task.id)
    writes = [entry for entry in task.receipt if entry.status == "success" and entry.risk != "L0"]
    return Run(
        answer=task.result if task.status == "success" else None,
        stopped_by=task.waits[0].rule if task.waits else task.error and task.error["code"],
        turns=len(state.turns),
        input_tokens=task.usage.input_tokens,
        output_tokens=task.usage.output_tokens,
        held=[entry.approved_by is not None for entry in writes],
        transcript=[[entry.tool, entry.arguments, entry.status, entry.summary] for entry in task.receipt],
    )
