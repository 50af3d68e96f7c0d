"""A conversation with a model, in a form that belongs to no provider."""

from dataclasses import dataclass
from typing import Any, Literal

from msgspec import Struct


class Usage(Struct, frozen=True, omit_defaults=True):
    """Tokens as the provider counted them. `input_tokens` includes cache reads and cache writes."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0  # read from the cache
    cache_write_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
        )


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """A tool as a model sees it. The name already fits every provider's rule."""

    name: str
    description: str
    parameters: dict[str, Any]


class RawCall(Struct, frozen=True):
    """A call as the model wrote it. `arguments` is text, and may not be valid JSON."""

    id: str  # the provider's, only echoed back; an adapter makes one up where it is missing
    name: str
    arguments: str


class UserMessage(Struct, frozen=True, tag="user"):
    text: str


class Reply(Struct, frozen=True, omit_defaults=True, tag="assistant"):
    """One turn of the model."""

    text: str = ""
    calls: tuple[RawCall, ...] = ()
    stop: Literal["done", "length", "refusal"] = "done"
    usage: Usage = Usage()
    model: str = ""
    # The provider's own message, sent back unchanged by the adapter that knows `wire_format`.
    wire_format: str = ""
    wire: Any = None


class ToolMessage(Struct, frozen=True, omit_defaults=True, tag="tool"):
    """What a call gave. One follows a reply for each of its calls, in the same order."""

    call: RawCall
    content: str
    is_error: bool = False
    # Tools that the call has found. `content` describes them; an adapter may load them in its place.
    tools: tuple[ToolSpec, ...] = ()


Message = UserMessage | Reply | ToolMessage
