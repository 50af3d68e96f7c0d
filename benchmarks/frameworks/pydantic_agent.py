"""A Pydantic AI agent with a scripted model."""

from benchmarks.frameworks.script import Stop, calls_of_turn

# isort: split
import pydantic_ai
from pydantic_ai import DeferredToolRequests, DeferredToolResults, Tool, ToolDenied
from pydantic_ai.messages import (
    ModelMessagesTypeAdapter,
    ModelResponse,
    RetryPromptPart,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
)
from pydantic_ai.models.function import FunctionModel


def scripted(script):
    def reply(messages, _):
        calls = calls_of_turn(script, sum(isinstance(it, ModelResponse) for it in messages))
        return ModelResponse(
            [ToolCallPart(it.tool, it.arguments, it.id) for it in calls] or [TextPart("Done.")]
        )

    return FunctionModel(reply)


class Agent:
    def __init__(self, folder, script, tools, /, reach=None, asks=False, capabilities=(), **settings):
        if reach:
            from agentreach.integrations.pydantic_ai import ReachCapability

            capabilities = [ReachCapability(reach, **settings)]
        self._agent = pydantic_ai.Agent(
            scripted(script),
            name="shop",
            # With `timeout`, the framework tells the model of a timeout.
            tools=[Tool(tool, requires_approval=asks and not reach, timeout=60) for tool in tools],
            output_type=[str, DeferredToolRequests],
            capabilities=capabilities,
        )

    async def start(self, text, conversation="talk", after=None):
        history = ModelMessagesTypeAdapter.validate_json(after) if after else None
        return _stop(await self._agent.run(text, conversation_id=conversation, message_history=history))

    async def resume(self, saved, approve=True):
        history = ModelMessagesTypeAdapter.validate_json(saved)
        last = max(place for place, it in enumerate(history) if isinstance(it, ModelResponse))
        ended = {getattr(part, "tool_call_id", None) for it in history[last + 1 :] for part in it.parts}
        waiting = {call.tool_call_id for call in history[last].tool_calls} - ended
        results = DeferredToolResults(approvals=dict.fromkeys(waiting, approve or ToolDenied("Not today.")))
        return _stop(await self._agent.run(message_history=history, deferred_tool_results=results))

    recover = resume  # the framework stores nothing by itself


def _stop(result):
    parts = (part for message in result.all_messages() for part in message.parts)
    told = [str(part.content) for part in parts if isinstance(part, ToolReturnPart | RetryPromptPart)]
    return Stop(result.all_messages_json().decode(), isinstance(result.output, DeferredToolRequests), told)
