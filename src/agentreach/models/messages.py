"""Anthropic's Messages API.

A reply's `wire` is its content blocks, with only the place of each call marked.
It is kept only where the blocks hold thinking.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, ClassVar

import msgspec
from msgspec import Raw, Struct

from agentreach.core.messages import Image, Reply, ToolMessage, ToolSpec
from agentreach.models.base import ModelRequest
from agentreach.models.failures import Failure, reported_failure
from agentreach.models.remote import RemoteModel
from agentreach.models.replies import Stop, TextRelay, counted, settle_calls
from agentreach.models.transcript import Json, found_tools, kept_parts

# The API demands a limit, which thinking counts against. These are for models that we do not know.
_ANSWER_TOKENS = 8192
_ADAPTIVE_THINKING_TOKENS = 24_000
_CACHE = {"type": "ephemeral"}
# A request's first deferred tool adds a preamble to the prompt, so one is there from the start.
_PLACEHOLDER = ToolSpec("reach_placeholder", "Never called.", {"type": "object", "properties": {}})
_CALL = {"type": "tool_use"}
_CALL_FIELDS = ("id", "name", "input")
_THINKING = ("thinking", "redacted_thinking")
_STOPS: dict[str, Stop] = {"max_tokens": "length", "pause_turn": "length", "refusal": "refusal"}


class MessagesModel(RemoteModel):
    api_headers: ClassVar = {"anthropic-version": "2023-06-01"}

    def path(self, streaming: bool) -> str:
        if paths := self.profile.model_paths:
            return paths[streaming].format(model=self.endpoint.model)
        return "/messages" if self.endpoint.url.path.endswith("/v1") else "/v1/messages"

    def fixed_fields(self, request: ModelRequest) -> Json:
        match self.settings.extra:
            case {"thinking": {"budget_tokens": int(thinking_tokens)}}:
                pass
            case {"thinking": {"type": "adaptive"}}:
                thinking_tokens = _ADAPTIVE_THINKING_TOKENS
            case _:
                thinking_tokens = 0
        most = self.profile.output_tokens or _ANSWER_TOKENS + thinking_tokens
        # Two cache points: tasks share the tools and system text, and the other moves with the conversation.
        system = [{"type": "text", "text": request.system, "cache_control": _CACHE}]
        return {
            "max_tokens": self.settings.max_output_tokens or most,
            "system": system if request.system.strip() else None,
            "tools": list(self._tools(request)) or None,
            "cache_control": _CACHE,
        }

    def turn_fields(self, forced_tool: str | None, streaming: bool) -> Json:
        choice = {"type": "tool", "name": forced_tool} if forced_tool else {"type": "auto"}
        return {"tool_choice": choice, "stream": streaming}

    def reply_items(self, reply: Reply, bound: bool, loaded: Collection[str]) -> Iterable[Json]:
        return [{"role": "assistant", "content": list(_blocks(reply, bound))}]

    def result_items(self, results: Sequence[tuple[str, ToolMessage]]) -> Iterable[Json]:
        blocks = [
            {
                "type": "tool_result",
                "tool_use_id": call_id,
                "content": [{"type": "tool_reference", "tool_name": it.name} for it in result.tools]
                or self.content(result.content, result.images),
                "is_error": result.is_error,
            }
            for call_id, result in results
        ]
        return [{"role": "user", "content": blocks}]

    def image_part(self, image: Image) -> Json:
        source = {"type": "base64", "media_type": image.media_type, "data": image.base64}
        return {"type": "image", "source": source}

    def reader(self, watcher: TextRelay) -> "MessagesReader":
        return MessagesReader(watcher)

    def _tools(self, request: ModelRequest) -> Iterator[Json]:
        """A deferred tool is no part of the prompt until a result refers to it."""
        yield from (self.describe(tool, "input_schema") for tool in request.tools)
        if self.loads_tools:
            for tool in [_PLACEHOLDER] * request.may_find_tools + found_tools(request):
                yield self.describe(tool, "input_schema") | {"defer_loading": True}


def _blocks(reply: Reply, bound: bool) -> Iterator[Json]:
    calls = iter(reply.calls)
    for block in reply.wire or [{"type": "text", "text": reply.text}, *[_CALL] * len(reply.calls)]:
        if block["type"] == "tool_use":
            call = next(calls)
            yield {**block, "id": call.id, "name": call.name, "input": Raw(call.arguments)}
        elif block["text"].strip() if block["type"] == "text" else bound or block["type"] not in _THINKING:
            yield block


class _Message(Struct):
    content: list[Json] | None = None
    stop_reason: str | None = None
    usage: Json | None = None


class _Event(Struct):
    type: str = "error"
    index: int = 0
    message: _Message | None = None
    content_block: Json | None = None
    delta: Json | None = None
    usage: Json | None = None


class MessagesReader:
    def __init__(self, watcher: TextRelay) -> None:
        self._watcher = watcher
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[str]] = {}  # by block and field
        self._usage: Json = {}
        self._stop_reason: str | None = None

    def whole(self, body: bytes) -> Reply:
        message = msgspec.json.decode(body, type=_Message)
        if message.content is None:
            raise reported_failure(msgspec.json.decode(body))
        return _reply(message.content, message.stop_reason, message.usage or {})

    def event(self, data: bytes) -> None:
        if data == b"[DONE]":
            return
        event = msgspec.json.decode(data, type=_Event)
        usage = (event.message.usage if event.message else event.usage) or {}
        self._usage.update((name, count) for name, count in usage.items() if count)
        match event.type:
            case "content_block_start" if event.content_block:
                self._blocks[event.index] = event.content_block
            case "content_block_delta" if event.delta:
                for name in event.delta.keys() & {"text", "thinking", "signature", "partial_json"}:
                    self._pieces.setdefault((event.index, name), []).append(event.delta[name])
                self._watcher.feed(event.delta.get("text") or "")
            case "message_delta" if event.delta:
                self._stop_reason = event.delta.get("stop_reason") or self._stop_reason
            case "error":
                raise reported_failure(msgspec.json.decode(data))

    def streamed(self) -> Reply:
        if self._stop_reason is None:
            raise Failure("the stream ended before the reply did")
        for (index, name), pieces in self._pieces.items():
            block = self._blocks[index]
            if name == "partial_json":
                block["input"] = "".join(pieces) or block.get("input")
            else:
                block[name] = (block.get(name) or "") + "".join(pieces)
        return _reply(list(self._blocks.values()), self._stop_reason, self._usage)


def _reply(blocks: list[Json], stop_reason: str | None, counts: dict[str, Any]) -> Reply:
    if stop_reason == "model_context_window_exceeded":
        raise Failure("the conversation filled the model's window", "overflow")
    if stop_reason == "schema_enforcement_failed":
        raise Failure("the provider could not hold its reply to the schema")
    stop = _STOPS.get(stop_reason or "", "done")
    text = "".join(block["text"] for block in blocks if block["type"] == "text")
    written = [block for block in blocks if block["type"] == "tool_use"]
    calls = settle_calls(((block.get("id"), block["name"], block.get("input")) for block in written), stop)
    wire = None
    if stop == "done" and any(block["type"] in _THINKING for block in blocks):
        wire = kept_parts(blocks, "tool_use", _CALL_FIELDS)
    fresh, cached, stored, output = (
        int(counts.get(f"{kind}_tokens") or 0)
        for kind in ("input", "cache_read_input", "cache_creation_input", "output")
    )
    return Reply(text, calls, stop, counted(fresh + cached + stored, output, cached, stored), wire=wire)
