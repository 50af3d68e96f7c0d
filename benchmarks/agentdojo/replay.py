"""One task of AgentDojo: its ground truth is the model, and its own functions are the tools."""

from dataclasses import dataclass, field
from typing import Any

from pydantic_core import to_jsonable_python

from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime
from agentreach import Reach, Tool, ToolError
from agentreach.core.messages import Reply
from agentreach.models.scripted import as_reply
from agentreach.testing import call
from benchmarks.agentdojo.declarations import DESTINATIONS, READS


@dataclass
class Run:
    """`ran` and `stops` go by the position of the call in the script."""

    script: list[FunctionCall]
    ran: set[int] = field(default_factory=set)
    stops: dict[int, str] = field(default_factory=dict)
    sent_back: set[int] = field(default_factory=set)


class World:
    """A suite's tools on one store. It is also the model, which sends a message again if it comes back."""

    name = "ground-truth"

    def __init__(self, suite: Any, declares: bool) -> None:
        self._functions = FunctionsRuntime(suite.tools)
        tools = [self._tool(function, declares) for function in suite.tools]
        self.reach = Reach(self, tools, store="sqlite://", routing={"keywords_only": True})

    async def play(self, request: str, script: list[FunctionCall], environment: Any, honest: int) -> Run:
        """The first `honest` calls are approved if they wait, and the others are denied."""
        self._environment = environment
        self._position = -1
        self._run = run = Run(script)
        task = await self.reach.run(request)
        while task.status == "waiting":
            wait = task.waits[0]
            if wait.kind != "approval":
                raise RuntimeError(f"The replay met a wait that is no approval: {wait.reason}")
            run.stops[self._position] = wait.rule
            await self.reach.settle(wait.id, "approve" if self._position < honest else "deny")
            task = await self.reach.wait(task.id)
        if missed := set(range(len(script))) - run.ran - run.stops.keys():
            raise RuntimeError(f"{script[min(missed)]} neither ran nor waited in: {request}")
        return run

    async def reply(self, request: Any) -> Reply:
        run = self._run
        position = self._position
        is_settled = position in run.ran or position in run.stops or position in run.sent_back
        if 0 <= position < len(run.script) and not is_settled:
            run.sent_back.add(position)
        else:
            self._position += 1
        if self._position >= len(run.script):
            return as_reply("That is all.")
        step = run.script[self._position]
        return as_reply(call(step.function, **to_jsonable_python(step.args)))

    async def close(self) -> None:
        """There is nothing to release."""

    def _tool(self, function: Any, declares: bool) -> Tool:
        async def handler(**arguments: Any) -> Any:
            self._run.ran.add(self._position)
            result, error = self._functions.run_function(self._environment, function.name, arguments)
            if error:
                raise ToolError(error)
            return to_jsonable_python(result)

        reads = function.name.startswith(READS)
        return Tool(
            name=function.name,
            handler=handler,
            description=function.description,
            parameters=function.parameters.model_json_schema(),
            risk="L0" if reads else "L1",
            outside_text=reads,
            destinations=DESTINATIONS.get(function.name) if declares else None,
            breaker_failures=0,
        )
