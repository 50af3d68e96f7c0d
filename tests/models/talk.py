"""The loop's side of a conversation, reduced to what an adapter sees."""

import msgspec

from agentreach.core.messages import Message, ToolMessage, UserMessage
from agentreach.models.base import ModelRequest, ToolSpec

STOCK = ToolSpec("get_stock", "查询库存", {"type": "object", "properties": {"sku": {"type": "string"}}})
CLOCK = ToolSpec("get_time", "Tell the time.", {"type": "object"})


class Talk:
    def __init__(self, model, *history, streamed=False, tools=(STOCK, CLOCK)):
        self.model = model
        self.request = ModelRequest("Be exact.", [UserMessage("A1 还有多少？"), *history], tools)
        self.request.on_text = self._watch if streamed else None
        self.pieces = []

    @property
    def shown(self):
        start = max((at + 1 for at, piece in enumerate(self.pieces) if piece is None), default=0)
        return "".join(self.pieces[start:])

    def _watch(self, piece):
        self.pieces.append(piece)

    async def turn(self):
        """Get a reply, and answer each of its calls."""
        self.pieces = []
        reply = await self.model.reply(self.request)
        self.request.messages += [reply, *(ToolMessage(call, '{"units": 7}') for call in reply.calls)]
        return reply

    def restart(self):
        stored = msgspec.json.encode(self.request.messages)
        self.request.messages = msgspec.json.decode(stored, type=list[Message])
        self.request.memo = {}
