"""The one small request with which a model is checked."""

import time

from agentreach.core.messages import UserMessage
from agentreach.models.base import Model, ModelRequest, ToolSpec

# A tool goes along because some servers answer plain requests and refuse those with tools.
_TOOL = ToolSpec("get_time", "Tell the time.", {"type": "object", "properties": {}})


async def probe(model: Model) -> str:
    started = time.monotonic()
    await model.reply(ModelRequest("Answer in one word.", [UserMessage("Say OK.")], [_TOOL]))
    return f"{model.name} answered in {time.monotonic() - started:.1f} s"
