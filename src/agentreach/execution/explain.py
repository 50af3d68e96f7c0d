"""What would happen to a call, without making it or recording anything."""

from dataclasses import dataclass

from agentreach.core.errors import ToolError
from agentreach.core.state import TaskState
from agentreach.execution.invocation import Invocation
from agentreach.execution.pipeline import Pipeline
from agentreach.execution.stages.policy import judge
from agentreach.policy.policy import barred
from agentreach.policy.proposal import Verdict
from agentreach.store.task_writer import TaskWriter


@dataclass(slots=True)
class CallTrial:
    verdict: Verdict
    binding: str = ""
    records: int = 0
    invocation: Invocation | None = None  # unless the call was refused before policy saw it


async def try_call(pipeline: Pipeline, state: TaskState, call_id: str) -> CallTrial:
    services = pipeline.services
    call = state.calls[call_id]
    await services.registry.refresh()
    tool = pipeline.tool_of(state, call)
    if tool is None:
        return CallTrial(
            Verdict(
                "deny", "unknown_tool", services.registry.no_such_tool(call.tool, state.started.principal)
            )
        )
    if verdict := barred(tool, state):
        return CallTrial(verdict)
    writer = TaskWriter(services.store, state, epoch=0)  # no task has epoch 0, so it can commit nothing
    invocation = Invocation(services, writer, call_id, tool)
    try:
        await pipeline.prepare(invocation)
        verdict = await judge(invocation)
    except ToolError as error:
        return CallTrial(Verdict("deny", error.code, invocation.explain(error)))
    return CallTrial(verdict, invocation.proposal.binding, invocation.proposal.records, invocation)
