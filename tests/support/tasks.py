import asyncio
import json
import re

from agentreach import Tool
from agentreach.core.messages import ToolMessage


def told(reach, request=-1):
    """The results in one of the scripted model's requests, as JSON."""
    messages = reach.runtime.model().requests[request].messages
    return [json.loads(message.content) for message in messages if isinstance(message, ToolMessage)]


def offered(reach, request=-1):
    """The tools that a request lists, then those that it offers through reach_call_tool."""
    asked = reach.runtime.model().requests[request]
    [calling] = [spec for spec in asked.tools if spec.name == "reach_call_tool"]
    found = [spec.name for message in asked.messages for spec in getattr(message, "tools", ())]
    return [*(spec.name for spec in asked.tools), *re.findall(r"\n(\w+)\(", calling.description), *found]


def endings(task):
    return [(entry.tool, entry.status) for entry in task.receipt]


def recorder(name="send", risk="L1", **contract):
    """A tool that takes any arguments, and the list of those it was run with."""
    runs = []

    async def handler(**arguments):
        runs.append(arguments)
        return "ok"

    return Tool(name=name, handler=handler, risk=risk, **contract), runs


async def decide(reach, task, decision, value=None, **who):
    """Settle the task's first wait, and carry the task on."""
    await reach.settle(task.waits[0].id, decision, value, **who)
    return await reach.wait(task.id)


async def until(condition, seconds=30):
    async with asyncio.timeout(seconds):
        while not (value := await result if asyncio.iscoroutine(result := condition()) else result):
            await asyncio.sleep(0.01)
    return value
