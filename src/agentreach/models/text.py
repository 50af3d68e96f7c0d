"""Tool calls for a model that has none: the schemas go in the prompt, and JSON comes back as text."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

from msgspec import Raw, json, structs

from agentreach.core.codec import to_text
from agentreach.core.messages import Message, Reply, ToolMessage, UserMessage
from agentreach.models.base import Model, ModelRequest
from agentreach.models.prices import sellers_of
from agentreach.models.probe import probe
from agentreach.models.replies import TextRelay, sendable_arguments, settle_calls
from agentreach.models.text_calls import read_text

# Small open models were trained on wording close to this. Urged to "call the next tool", they never stop.
_TOOLS = """You have access to the following tools:
<tools>{tools}</tools>

To call one, reply in exactly this format:
<tool_call>[{{"name": "func_name", "arguments": {{"argument": "value"}}}}]</tool_call>
If no tool is needed, answer in plain words."""
_AFTER_RESULTS = "If this answers my request, tell me the answer in a plain sentence."
_AFTER_ERROR = "Correct the call and send it again, or tell me why it cannot be done."
_AFTER_HOLDING_BACK = "Now call {name}, using this result."
_WIRE_FORMAT = "text"  # its `wire` is the name of the first call that was held back
_CLARIFY = (
    "No tool was called. If you meant to call one now, reply with only the <tool_call>. "
    "If not, give your answer again in plain words."
)
_MARKUP = re.compile(r"<(?=/?tool_response|\|)")  # the fence, and special tokens such as <|im_end|>
_MAY_OPEN_A_CALL = re.compile(r"[<{\[`]")


@dataclass(slots=True)
class _Retold:
    """The conversation as the inner model has it."""

    system: str
    messages: list[Message] = field(default_factory=list)
    count: int = 0
    memo: dict[Any, Any] = field(default_factory=dict)


class TextProtocol:
    def __init__(self, inner: Model, calls_per_turn: int | None = None) -> None:
        self._calls_per_turn = calls_per_turn
        self.inner = inner
        self.name = inner.name
        self.vision: bool = getattr(inner, "vision", False)
        self.sellers = sellers_of(inner)
        self.secrets: list[str] = getattr(inner, "secrets", [])
        self.context_tokens: int | None = getattr(inner, "context_tokens", None)

    async def reply(self, request: ModelRequest) -> Reply:
        watcher = TextRelay(request.on_text)
        asked = self._retell(request)
        if request.on_text:
            asked.on_text = _Prose(watcher).feed if request.tools else watcher.feed
        found = (tool for it in request.messages if isinstance(it, ToolMessage) for tool in it.tools)
        tools = {tool.name for tool in (*request.tools, *found)}
        reply = await self.inner.reply(asked)
        reading = read_text(reply.text, tools, request.messages)
        if reading.doubtful and reply.stop == "done" and not reply.calls:
            messages = [*asked.messages, Reply(reading.text), UserMessage(_CLARIFY)]
            again = await self.inner.reply(ModelRequest(asked.system, messages))
            reply = structs.replace(again, usage=reply.usage + again.usage)
            reading = read_text(reply.text, tools, request.messages)
        watcher.settle(reading.text)
        written = [(None, *call) for call in reading.calls[: self._calls_per_turn]]
        calls = reply.calls or settle_calls(written, reply.stop)
        told = Reply(reading.text, calls, reply.stop, reply.usage, reply.model, is_blind=reply.is_blind)
        held_back = [name for name, _ in reading.calls[len(written) :] if name in tools]
        return structs.replace(told, wire_format=_WIRE_FORMAT, wire=held_back[0]) if held_back else told

    async def check(self) -> str:
        return f"{await probe(self)} over the text protocol"

    async def close(self) -> None:
        await self.inner.close()

    def _retell(self, request: ModelRequest) -> ModelRequest:
        retold = request.memo.get(self) or request.memo.setdefault(self, _Retold(_system(request)))
        retold.messages += _as_text(request.messages, retold.count)
        retold.count = len(request.messages)
        asked = ModelRequest(retold.system, retold.messages, memo=retold.memo)
        if not request.force_tool:
            return asked
        # The order joins the last message, as some chat templates refuse two user turns in a row.
        *earlier, last = retold.messages
        order = f"Call the tool {request.force_tool} now."
        if isinstance(last, UserMessage):
            return replace(
                asked, messages=[*earlier, UserMessage(f"{last.text}\n{order}", last.images)], memo={}
            )
        return replace(asked, messages=[*earlier, last, UserMessage(order)], memo={})


class _Prose:
    """Lets text through to the watcher until a call may have begun."""

    def __init__(self, watcher: TextRelay) -> None:
        self._watcher = watcher
        self._open = True

    def feed(self, piece: str | None) -> None:
        if piece is None:
            self._open = True
            self._watcher.feed(None)
        elif self._open:
            prose, *rest = _MAY_OPEN_A_CALL.split(piece, maxsplit=1)
            self._open = not rest
            self._watcher.feed(prose)


def _system(request: ModelRequest) -> str:
    if not request.tools:
        return request.system
    tools = [
        {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
        for tool in request.tools
    ]
    return f"{request.system}\n\n{_TOOLS.format(tools=_spaced(tools))}".lstrip()


def _as_text(messages: Sequence[Message], start: int) -> Iterator[Message]:
    before = messages[start - 1] if start else None
    for are_results, group in groupby(messages[start:], lambda message: isinstance(message, ToolMessage)):
        run = list(group)
        if are_results:
            results = [each for each in run if isinstance(each, ToolMessage)]
            yield UserMessage(_results(results, before), tuple(it for each in results for it in each.images))
        else:
            yield from (Reply(_written(each)) if isinstance(each, Reply) else each for each in run)
        before = run[-1]


def _written(reply: Reply) -> str:
    if not reply.calls:
        return reply.text
    calls = [{"name": call.name, "arguments": Raw(sendable_arguments(call))} for call in reply.calls]
    return f"{reply.text}\n<tool_call>{_spaced(calls)}</tool_call>".lstrip()


def _results(results: list[ToolMessage], asked: Message | None) -> str:
    # A result speaks in the user's turn here, so it is fenced, and cannot close its own fence.
    told = [
        f"The tool {result.call.name} {'failed' if result.is_error else 'returned'}:\n"
        f"<tool_response>{_MARKUP.sub('‹', result.content)}</tool_response>"
        for result in results
    ]
    if any(result.is_error for result in results):
        next_move = _AFTER_ERROR
    elif isinstance(asked, Reply) and asked.wire_format == _WIRE_FORMAT:
        next_move = _AFTER_HOLDING_BACK.format(name=asked.wire)
    else:
        next_move = _AFTER_RESULTS
    return "\n".join([*told, next_move])


def _spaced(value: Any) -> str:
    return json.format(to_text(value), indent=0)
