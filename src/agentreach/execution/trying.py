"""What would happen to a call, without making it or recording anything."""

from dataclasses import dataclass, field
from typing import Any

from agentreach.core.errors import ToolError
from agentreach.core.state import TaskState
from agentreach.execution.invocation import Invocation
from agentreach.execution.permitting import judge
from agentreach.execution.pipeline import Pipeline
from agentreach.policy.policy import barred
from agentreach.policy.proposal import Verdict
from agentreach.store.ledger import Ledger


@dataclass(slots=True)
class Trial:
    verdict: Verdict
    values: dict[str, Any] = field(default_factory=dict)
    binding: str = ""
    records: int = 0


async def try_call(pipeline: Pipeline, state: TaskState, call_id: str) -> Trial:
    services, call = pipeline.services, state.calls[call_id]
    await services.registry.refresh()
    tool = pipeline.tool_of(state, call)
    if tool is None:
        return Trial(
            Verdict(
                "deny", "unknown_tool", services.registry.no_such_tool(call.tool, state.started.principal)
            )
        )
    if verdict := barred(tool, state):
        return Trial(verdict)
    invocation = Invocation(
        services, Ledger(services.store, state, epoch=0), call_id, tool
    )  # no task has epoch 0
    try:
        await pipeline.prepare(invocation)
        verdict = await judge(invocation)
    except ToolError as error:
        return Trial(Verdict("deny", error.code, invocation.explain(error)))
    return Trial(
        verdict, invocation.arguments.values, invocation.proposal.binding, invocation.proposal.records
    )
