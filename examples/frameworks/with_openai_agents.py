"""Run `python with_openai_agents.py`, or name an OpenAI model, as in `python with_openai_agents.py NAME`."""

import json
import sys

from agents import Agent, Model, ModelResponse, Runner, Usage, function_tool, set_tracing_disabled
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText
from shop import REQUEST, RISK, SCRIPT, confirms, list_orders, refund

from agentreach import Reach
from agentreach.integrations.openai_agents import with_reach


class Scripted(Model):
    calls = iter(SCRIPT)

    async def get_response(self, *_, **__):
        if call := next(self.calls, None):
            name, arguments = call[0], json.dumps(call[1])
            item = ResponseFunctionToolCall(
                type="function_call", call_id=name, name=name, arguments=arguments
            )
        else:
            text = [ResponseOutputText(type="output_text", text="That is all.", annotations=[])]
            item = ResponseOutputMessage(
                id="m", type="message", role="assistant", status="completed", content=text
            )
        return ModelResponse([item], Usage(), None)

    def stream_response(self, *_, **__):
        raise NotImplementedError


set_tracing_disabled(True)
model = sys.argv[1] if sys.argv[1:] else Scripted()

agent = Agent("shop", model=model, tools=[function_tool(list_orders), function_tool(refund)])
agent = with_reach(agent, Reach(), risk=RISK)

result = Runner.run_sync(agent, REQUEST)
while result.interruptions:
    state = result.to_state()
    for item in result.interruptions:
        (state.approve if confirms(item.name, item.arguments) else state.reject)(item)
    result = Runner.run_sync(agent, state)

for item in result.to_input_list():
    if item.get("type") == "function_call_output":
        print(f"tool: {item['output'][:200]}")
print(result.final_output)
