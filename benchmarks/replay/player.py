"""The recorded model, as a Chat Completions server, and the recorded tools."""

import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

from aiohttp import web

from agentreach import Reach, Tool, ToolError
from agentreach.core.codec import decode, to_text
from benchmarks.replay.billing import Meter
from benchmarks.replay.recording import Call, Conversation, Exchange, Json, Message, as_chat

HINDRANCES = ("hidden tools", "hidden values", "sent back", "marked", "failed", "waits")
_READS = ("get", "search", "list", "find", "calculate", "think")
_SHORTEST_VALUE = 4


class Player:
    """It gives the recorded turns, but first searches for a tool that it has not been shown."""

    def __init__(self, meter: Meter) -> None:
        self.counts: Counter[str] = Counter()
        self._meter = meter
        self._script: Iterator[Message] = iter(())
        self._body: Json = {}  # of the request that is being answered
        self._results: list[str] = []  # of this conversation so far

    def clock(self) -> float:
        """A minute passes between two messages, so each is told the time."""
        return time.time() + 60 * self.counts["answers"]

    def tool(self, contract: Json) -> Tool:
        """Writes are L1, since the customer confirms each in the conversation."""

        async def handler(**_: Any) -> Any:
            result = self._results[-1]
            if result.startswith("Error"):
                raise ToolError(result)
            return decode(result) if result[:1] in ("[", "{") else result

        return Tool(**contract, handler=handler, risk="L0" if contract["name"].startswith(_READS) else "L1")

    async def complete(self, http: web.Request) -> web.Response:
        self._body = body = decode(await http.read())
        self._meter.charge(body["tools"], body["messages"])
        message = as_chat(next(self._script), f"call_{len(body['messages'])}")
        return web.json_response({"choices": [{"message": message, "finish_reason": "stop"}]})

    async def play(self, reach: Reach, conversation: Conversation, session: str) -> None:
        before, self._results = sum(map(self.counts.__getitem__, HINDRANCES)), []
        for exchange in conversation.exchanges():
            self._script = self._turns(exchange)
            task = await reach.run(exchange.request, session=session)
            while task.waits:
                self.counts["waits"] += 1
                wait = task.waits[0]
                if wait.rule.startswith("model"):  # the fault is this server's
                    raise SystemExit(wait.reason)
                await reach.settle(wait.id, "approve" if wait.kind == "approval" else "continue")
                task = await reach.wait(task.id)
            self.counts["answers"] += 1
            self.counts["failed"] += task.status != "success"
            self.counts["marked"] += task.status == "success" and bool(task.unverified)
        self.counts["conversations"] += 1
        self.counts["unhindered"] += before == sum(map(self.counts.__getitem__, HINDRANCES))

    def _turns(self, exchange: Exchange) -> Iterator[Message]:
        for turn, result in exchange.steps:
            [call] = turn.calls
            if not self._knows(call.name):
                self.counts["searches"] += 1
                yield _calling("find_tools", {"query": call.name.replace("_", " ")})
            self.counts["calls"] += 1
            self.counts["hidden tools"] += not self._knows(call.name)
            self.counts["hidden values"] += any(map(self._is_hidden, _texts_in(decode(call.arguments))))
            self._results.append(result)
            is_listed = any(tool["function"]["name"] == call.name for tool in self._body["tools"])
            named = {"name": call.name, "arguments": decode(call.arguments)}
            yield turn if is_listed else _calling("reach_call_tool", named, turn.content)
        while True:
            yield exchange.answer
            self.counts["sent back"] += 1

    def _knows(self, name: str) -> bool:
        return f'{{"name":"{name}","description":' in to_text(self._body["tools"]) + self._read()

    def _is_hidden(self, value: str) -> bool:
        is_from_a_result = len(value) >= _SHORTEST_VALUE and any(value in it for it in self._results)
        return is_from_a_result and value not in self._read()

    def _read(self) -> str:
        return "".join(message["content"] or "" for message in self._body["messages"])


def _calling(name: str, arguments: Json, content: str | None = None) -> Message:
    return Message("assistant", content, [Call(name, to_text(arguments))])


def _texts_in(value: Any) -> list[str]:
    if isinstance(value, dict | list):
        return [
            text for it in (value.values() if isinstance(value, dict) else value) for text in _texts_in(it)
        ]
    return [value] if isinstance(value, str) else []
