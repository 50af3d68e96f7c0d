"""The process that runs Agent-Reach, and gets killed. Each new one asks again from the first turn."""

import asyncio
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from agentreach import Reach, Tool, ToolContext
from agentreach.core.messages import Reply, ToolMessage, UserMessage
from agentreach.core.views import Task
from agentreach.core.waits import Wait
from agentreach.models.base import ModelRequest
from agentreach.testing import call
from benchmarks.bfcl.cases import Case, Turn

AskWorld = Callable[..., Any]


class GroundTruthModel:
    """Sends the turn's calls that the conversation shows no outcome for, so a lost outcome means a repeat."""

    name = "ground-truth"

    def __init__(self, ask: AskWorld, calls_per_reply: int | None) -> None:
        self._ask, self._calls_per_reply = ask, calls_per_reply
        self.turn = Turn("", [])

    async def reply(self, request: ModelRequest) -> Reply:
        self._ask("model")
        messages = request.messages
        start = max(
            place
            for place, it in enumerate(messages)
            if isinstance(it, UserMessage) and it.text.endswith(self.turn.request)
        )
        outcomes = [json.loads(it.content) for it in messages[start:] if isinstance(it, ToolMessage)]
        left = self.turn.calls[sum(outcome.get("code") != "not_done" for outcome in outcomes) :]
        calls = tuple(call(it.tool, **it.arguments) for it in left[: self._calls_per_reply])
        return Reply("" if calls else "That is all.", calls)

    async def close(self) -> None:
        pass


def work(case: Case, risk: str, calls_per_reply: int | None, folder: Path, ask: AskWorld) -> None:
    asyncio.run(_session(case, risk, GroundTruthModel(ask, calls_per_reply), folder, ask))


async def _session(case: Case, risk: str, model: GroundTruthModel, folder: Path, ask: AskWorld) -> None:
    async def between_calls(_: object) -> bool:
        ask("policy")
        return True

    tools = [_tool(function, risk, ask) for function in case.functions.values()]
    settings = {"policy": {"rules": [between_calls]}, "routing": {"keywords_only": True}}
    statuses, told = [], []
    async with Reach(model, tools, folder=folder, **settings) as reach:
        for number, model.turn in enumerate(case.turns):
            task = await reach.run(model.turn.request, session=case.id, idempotency_key=str(number))
            while task.waits:
                await reach.settle(task.waits[0].id, *_decision(task.waits[0], ask))
                task = await reach.wait(task.id)
            statuses.append(task.status)
            told += await _receipt(reach, task)
    ask("finish", statuses, told)


def _tool(function: dict[str, Any], risk: str, ask: AskWorld) -> Tool:
    async def handler(_context_: ToolContext, **arguments: Any) -> Any:
        return ask("execute", (_context_.task_id, _context_.call_id), function["name"], arguments)

    contract = {key: function[key] for key in ("name", "description", "parameters")}
    return Tool(**contract, handler=handler, risk=risk)


def _decision(wait: Wait, ask: AskWorld) -> tuple[str, Any]:
    if wait.kind == "outcome":
        return ask("look_up", (wait.task_id, wait.call_id))
    return {"approval": "approve", "takeover": "continue"}[wait.kind], None


async def _receipt(reach: Reach, task: Task) -> list[tuple[str, str]]:
    """Each call's tool, with its stored result or the code of its failure."""
    return [
        (entry.tool, (await reach.result(task.id, entry.handle)).value() if entry.handle else entry.code)
        for entry in task.receipt
        if entry.code != "not_done"
    ]
