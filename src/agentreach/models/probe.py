"""The small requests with which a model is checked."""

import time
from collections.abc import AsyncIterator, Sequence

from agentreach.core.messages import UserMessage
from agentreach.models.base import Model, ModelError, ModelRequest, ToolSpec

MAX_TOOLS_AT_ONCE = 64

# A tool goes along because some servers answer plain requests and refuse those with tools.
_TOOL = ToolSpec("get_time", "Tell the time.", {"type": "object", "properties": {}})


async def probe(model: Model, tools: Sequence[ToolSpec] = (_TOOL,)) -> str:
    started = time.monotonic()
    await model.reply(ModelRequest("Answer in one word.", [UserMessage("Say OK.")], tools))
    return f"{model.name} answered in {time.monotonic() - started:.1f} s"


async def refused_tools(model: Model, tools: Sequence[ToolSpec]) -> AsyncIterator[tuple[str, ModelError]]:
    """The names of those that the provider does not take, found by halving. No call that it writes is run."""
    if len(tools) <= MAX_TOOLS_AT_ONCE:
        try:
            await probe(model, tools)
            return
        except ModelError as error:
            if error.code == "unavailable" or error.is_fixable:
                raise
            if len(tools) == 1:
                yield tools[0].name, error
                return
    for half in (tools[: len(tools) // 2], tools[len(tools) // 2 :]):
        async for refused in refused_tools(model, half):
            yield refused
