"""Recorded conversations: a gzipped JSON object with `instructions`, `tools` and `conversations`."""

import gzip
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

Json = dict[str, Any]


class Call(Struct):
    name: str
    arguments: str


class Message(Struct):
    role: str
    content: str | None = None
    calls: list[Call] = []


class Exchange(NamedTuple):
    request: str
    steps: list[tuple[Message, str]]  # each of the model's calls, with its result
    answer: Message


class Conversation(Struct):
    solved: bool
    messages: list[Message]

    def exchanges(self) -> list[Exchange]:
        """Those that end in an answer. The recorded model makes one call in a turn."""
        found, request, steps = [], "", []
        for before, message in zip([None, *self.messages], self.messages, strict=False):
            if message.role == "user":
                request, steps = message.content or "", []
            elif before and message.role == "tool":
                steps.append((before, message.content or ""))
            elif not message.calls:
                found.append(Exchange(request, steps, message))
        return found


class Recording(Struct):
    instructions: str
    tools: list[Json]
    conversations: list[Conversation]


def read_recording(path: Path) -> Recording:
    return msgspec.json.decode(gzip.decompress(path.read_bytes()), type=Recording)


def as_chat(message: Message, call_id: str) -> Json:
    calls = [{"id": call_id, "type": "function", "function": msgspec.to_builtins(it)} for it in message.calls]
    return {"role": "assistant", "content": message.content} | ({"tool_calls": calls} if calls else {})
