"""A conversation with a model, in a form that belongs to no provider."""

import base64
from dataclasses import dataclass
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from agentreach.core.codec import decode, to_text

CANNOT_SEE = "These are images or scanned pages, and you cannot see them. Tell the user so, and do not guess"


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


class Image(Struct):
    """A picture in a message. `data` is filled in before a model is asked, and is never journalled."""

    label: str  # its handle, its file's name and any page number
    media_type: str
    data: bytes = b""
    tokens: int = 0  # an estimate
    place: tuple[str, str] = ("", "")  # its task and its file in the store

    @property
    def base64(self) -> str:
        return base64.b64encode(self.data).decode()

    @property
    def data_url(self) -> str:
        return f"data:{self.media_type};base64,{self.base64}"

    @property
    def handle(self) -> str:
        return self.label.partition(" ")[0]


class UserMessage(Struct, frozen=True, omit_defaults=True, tag="user"):
    text: str
    images: tuple[Image, ...] = ()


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
    is_blind: bool = False  # the request's images were left out, since the provider does not take them


class ToolMessage(Struct, frozen=True, omit_defaults=True, tag="tool"):
    """What a call gave. One follows a reply for each of its calls, in the same order."""

    call: RawCall
    content: str
    is_error: bool = False
    # Tools that the call has found. `content` describes them; an adapter may load them in its place.
    tools: tuple[ToolSpec, ...] = ()
    images: tuple[Image, ...] = ()


Message = UserMessage | Reply | ToolMessage


def without_images(message: Message, why: str, keep: int = 0) -> Message:
    """With words in place of all but its first `keep` images."""
    if isinstance(message, Reply) or not message.images[keep:]:
        return message
    note = f"{why}: {', '.join(image.label for image in message.images[keep:])}."
    if isinstance(message, UserMessage):
        return UserMessage(f"{message.text}\n\n({note})", message.images[:keep])
    result = decode(message.content)
    result["unshown"] = f"{result.get('unshown', '')} {note}".strip()
    return replace(message, content=to_text(result), images=message.images[:keep])
