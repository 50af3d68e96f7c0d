"""What a provider with a prompt cache would charge for input."""

from collections.abc import Sequence
from functools import cache
from itertools import chain
from pathlib import Path

from agentreach.core.codec import to_text
from benchmarks.replay.recording import Json, Recording, as_chat

CACHED_PRICE = 0.1


class Meter:
    """Counts the characters of a request's JSON. The cache is shared by all requests, and never expires."""

    block = 256

    def __init__(self) -> None:
        self.charged = 0.0
        self._cached: set[int] = set()

    def charge(self, tools: list[Json], messages: list[Json]) -> None:
        units, key = self.units(tools, messages), 0
        for at in range(0, len(units), self.block):
            block = units[at : at + self.block]
            key = hash((key, block))
            self.charged += len(block) * (CACHED_PRICE if key in self._cached else 1)
            self._cached.add(key)

    def units(self, tools: list[Json], messages: list[Json]) -> Sequence[object]:
        return "".join(map(to_text, [tools, *messages]))


class TokenMeter(Meter):
    """Counts the tokens of what the model reads: the tools as JSON, then each message's role and text."""

    block = 64

    def __init__(self, tokenizer: Path) -> None:
        from tokenizers import Tokenizer

        super().__init__()
        encoder = Tokenizer.from_file(tokenizer).compile()
        self._tokens = cache(lambda text: encoder.encode(text, add_special_tokens=False).ids)

    def units(self, tools: list[Json], messages: list[Json]) -> Sequence[object]:
        texts = [to_text(tools)]
        for message in messages:
            calls = (call["function"] for call in message.get("tool_calls", ()))
            texts += [
                message["role"],
                message["content"] or "",
                *(it["name"] + it["arguments"] for it in calls),
            ]
        return tuple(chain.from_iterable(map(self._tokens, texts)))


def charge_plain_loop(recording: Recording, meter: Meter) -> None:
    """It sends the instructions, every tool, and each result as it was recorded."""
    tools = [{"type": "function", "function": tool} for tool in recording.tools]
    for conversation in recording.conversations:
        messages: list[Json] = [{"role": "system", "content": recording.instructions}]
        for request, steps, answer in conversation.exchanges():
            messages.append({"role": "user", "content": request})
            for turn, result in [*steps, (answer, None)]:
                meter.charge(tools, messages)
                call_id = f"call_{len(messages)}"
                messages.append(as_chat(turn, call_id))
                if result is not None:
                    messages.append({"role": "tool", "tool_call_id": call_id, "content": result})
