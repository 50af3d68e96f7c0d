"""An agent of the OpenAI Agents SDK with a scripted model."""

import json

from benchmarks.frameworks.script import Stop, calls_of_turn

# isort: split
import agents
from agents import Model, ModelResponse, Runner, RunState, Usage, function_tool
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText


class Scripted(Model):
    def __init__(self, script):
        self._script = script

    async def get_response(self, system_instructions, input, *_, **__):
        turn = sum(it.get("role") == "assistant" for it in input)
        calls = calls_of_turn(self._script, turn)
        text = ResponseOutputText(type="output_text", text="Working." if calls else "Done.", annotations=[])
        output = [
            ResponseOutputMessage(
                id=f"m{turn}", type="message", role="assistant", status="completed", content=[text]
            )
        ]
        for call in calls:
            arguments = json.dumps(call.arguments)
            output.append(
                ResponseFunctionToolCall(
                    type="function_call", call_id=call.id, name=call.tool, arguments=arguments
                )
            )
        return ModelResponse(output, Usage(), None)

    def stream_response(self, *_, **__):
        raise NotImplementedError


class Agent:
    def __init__(self, folder, script, tools, /, reach=None, asks=False, run=Runner.run, **settings):
        tools = [function_tool(tool, needs_approval=asks and not reach) for tool in tools]
        self._agent = agents.Agent("shop", model=Scripted(script), tools=tools)
        self._run = run
        if reach:
            from agentreach.integrations.openai_agents import with_reach

            self._agent = with_reach(self._agent, reach, **settings)

    async def start(self, text, conversation="talk", after=None):
        history = json.loads(after) if after else []
        return _stop(await self._run(self._agent, [*history, {"role": "user", "content": text}]))

    async def resume(self, saved, approve=True):
        state = await RunState.from_string(self._agent, saved)
        for item in state.get_interruptions():
            state.approve(item) if approve else state.reject(item, rejection_message="Not today.")
        return _stop(await self._run(self._agent, state))

    recover = resume  # the framework stores nothing by itself


def _stop(result):
    items = result.to_input_list()
    told = [str(it["output"]) for it in items if it.get("type") == "function_call_output"]
    saved = result.to_state().to_string() if result.interruptions else json.dumps(items)
    return Stop(saved, bool(result.interruptions), told)
