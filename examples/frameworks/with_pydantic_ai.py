"""Run `python with_pydantic_ai.py`, or name a model, as in `python with_pydantic_ai.py openai:NAME`."""

import sys

from pydantic_ai import Agent, DeferredToolRequests
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel
from shop import REQUEST, RISK, SCRIPT, confirms, list_orders, refund

from agentreach import Reach
from agentreach.integrations.pydantic_ai import ReachCapability

replies = iter([*(ToolCallPart(name, args) for name, args in SCRIPT), TextPart("That is all.")])
model = sys.argv[1] if sys.argv[1:] else FunctionModel(lambda *_: ModelResponse([next(replies)]))

agent = Agent(
    model,
    tools=[list_orders, refund],
    output_type=[str, DeferredToolRequests],
    capabilities=[ReachCapability(Reach(), risk=RISK)],
)

result = agent.run_sync(REQUEST)
while isinstance(pause := result.output, DeferredToolRequests):
    approvals = {call.tool_call_id: confirms(call.tool_name, call.args) for call in pause.approvals}
    decided = pause.build_results(approvals=approvals)
    result = agent.run_sync(message_history=result.all_messages(), deferred_tool_results=decided)

for message in result.all_messages():
    for part in message.parts:
        if isinstance(part, ToolReturnPart):
            print(f"tool: {str(part.content)[:200]}")
print(result.output)
