"""OpenAI's Responses API. Nothing is stored at the provider, so each request carries the whole conversation.

A reply's `wire` is its output items, less each call's id, name and arguments.
It is kept only where the items hold reasoning or a phase.
"""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from agentreach.core.messages import Image, RawCall, Reply, ToolMessage, ToolSpec
from agentreach.models.base import ModelRequest
from agentreach.models.failures import Failure, reported_failure
from agentreach.models.remote import RemoteModel
from agentreach.models.replies import Stop, TextRelay, counted, settle_calls
from agentreach.models.transcript import Json, kept_parts

_CALL_FIELDS = ("call_id", "name", "arguments")


class ResponsesModel(RemoteModel):
    history_field = "input"
    text_type = "input_text"

    def path(self, streaming: bool) -> str:
        return "/responses"

    def fixed_fields(self, request: ModelRequest) -> Json:
        opening = msgspec.json.encode([request.system, request.messages[:1]])
        return {
            "instructions": request.system or None,
            "tools": self._functions(request.tools) or None,
            "store": False,
            "prompt_cache_key": hashlib.sha256(opening).hexdigest()[:32],
            "temperature": self.settings.temperature,
            "max_output_tokens": self.settings.max_output_tokens,
        }

    def turn_fields(self, forced_tool: str | None, streaming: bool) -> Json:
        choice = {"type": "function", "name": forced_tool} if forced_tool else "auto"
        return {"tool_choice": choice, "stream": streaming}

    def reply_items(self, reply: Reply, bound: bool, loaded: Collection[str]) -> Iterator[Json]:
        if reply.wire is None:
            if reply.text.strip():
                yield {"role": "assistant", "content": reply.text}
            yield from (_call_item(call, loaded) for call in reply.calls)
            return
        # An item's id points to the reasoning before it, so the two are sent together or not at all.
        bound = bound and all(
            item.get("encrypted_content") for item in reply.wire if item["type"] == "reasoning"
        )
        calls = iter(reply.calls)
        for item in reply.wire:
            if item["type"] == "function_call":
                yield {**(item if bound else {}), **_call_item(next(calls), loaded)}
            elif bound:
                yield item
            elif item["type"] == "message":
                phase = {"phase": item["phase"]} if item.get("phase") else {}
                yield {"role": "assistant", "content": _text_of(item, "text"), **phase}

    def result_items(self, results: Sequence[tuple[str, ToolMessage]]) -> Iterable[Json]:
        for call_id, result in results:
            output = self.content(result.content, result.images)
            yield {"type": "function_call_output", "call_id": call_id, "output": output}
        if found := [tool for _, result in results for tool in result.tools]:
            yield {"type": "additional_tools", "role": "developer", "tools": self._functions(found)}

    def image_part(self, image: Image) -> Json:
        return {"type": "input_image", "image_url": image.data_url, "detail": "auto"}

    def reader(self, watcher: TextRelay) -> "ResponsesReader":
        return ResponsesReader(watcher)

    def _functions(self, tools: Iterable[ToolSpec]) -> list[Json]:
        # Strict mode is the default here, and would have every optional argument filled in.
        return [{"type": "function", **self.describe(tool), "strict": False} for tool in tools]


class _Details(Struct):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None


class _Usage(Struct):
    input_tokens: int = 0
    output_tokens: int = 0
    input_tokens_details: _Details | None = None


class _Response(Struct):
    status: str | None = None
    output: list[Json] | None = None
    incomplete_details: Json | None = None
    usage: _Usage | None = None
    error: Any = None


class _Event(Struct):
    type: str = "error"
    delta: Any = None
    item: Json | None = None
    response: _Response | None = None


class ResponsesReader:
    def __init__(self, watcher: TextRelay) -> None:
        self._watcher = watcher
        self._items: list[Json] = []
        self._ended: _Response | None = None

    def whole(self, body: bytes) -> Reply:
        response = msgspec.json.decode(body, type=_Response)
        if response.output is None:
            raise reported_failure(msgspec.json.decode(body))
        return _reply(response, response.output)

    def event(self, data: bytes) -> None:
        if data == b"[DONE]":
            return
        event = msgspec.json.decode(data, type=_Event)
        match event.type:
            case "response.output_text.delta":
                self._watcher.feed(event.delta or "")
            case "response.output_item.done" if event.item:
                self._items.append(event.item)  # only here is the encrypted reasoning sure to be whole
            case "response.completed" | "response.incomplete" | "response.failed":
                self._ended = event.response
            case "error":
                raise reported_failure(msgspec.json.decode(data))

    def streamed(self) -> Reply:
        if self._ended is None:
            raise Failure("the stream ended before the reply did")
        return _reply(self._ended, self._items + (self._ended.output or [])[len(self._items) :])


def _reply(response: _Response, items: list[Json]) -> Reply:
    if response.error or response.status not in ("completed", "incomplete", None):
        raise reported_failure(response.error or f"the response is {response.status}")
    messages = [item for item in items if item["type"] == "message"]
    answers = [item for item in messages if item.get("phase") == "final_answer"] or messages
    text = "\n\n".join(filter(None, (_text_of(item, "text") for item in answers)))
    refusal = "".join(_text_of(item, "refusal") for item in messages)
    stop: Stop = "done"
    if refusal or (response.incomplete_details or {}).get("reason") == "content_filter":
        stop = "refusal"
    elif response.status == "incomplete" or any(item.get("status") == "incomplete" for item in items):
        stop = "length"
    written = [item for item in items if item["type"] == "function_call"]
    calls = settle_calls(
        ((item.get("call_id"), item["name"], item.get("arguments")) for item in written), stop
    )
    wire = None
    if stop == "done" and any(item["type"] == "reasoning" or item.get("phase") for item in items):
        wire = kept_parts(items, "function_call", _CALL_FIELDS)
    usage = response.usage or _Usage()
    details = usage.input_tokens_details or _Details()
    tokens = counted(
        usage.input_tokens, usage.output_tokens, details.cached_tokens, details.cache_write_tokens
    )
    return Reply(text or refusal, calls, stop, tokens, wire=wire)


def _text_of(message: Json, kind: str) -> str:
    return "".join(part[kind] for part in message["content"] if kind in part)


def _call_item(call: RawCall, loaded: Collection[str]) -> Json:
    item = {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}
    return item | {"namespace": call.name} if call.name in loaded else item  # each is in one of its own
