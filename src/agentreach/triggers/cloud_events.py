"""An event, in the CloudEvents 1.0 form, and its forms in an HTTP request."""

import base64
from collections.abc import Mapping
from contextlib import suppress
from email.message import Message
from typing import Annotated, Any, Literal
from urllib.parse import unquote

import msgspec
from msgspec import Meta, Struct

from agentreach.core import codec
from agentreach.core.errors import ReachError

MAX_IN_A_BATCH = 1000
MAX_NESTING = 100

Name = Annotated[str, Meta(min_length=1, max_length=1000)]


class CloudEvent(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """The same `source` and `id` count once."""

    specversion: Literal["1.0"] = "1.0"
    type: Name
    source: Name
    id: Name
    subject: str | None = None
    time: str | None = None
    data: Any = None
    data_base64: str | None = None
    reachtask: str | None = None  # an extension: the id of the task whose action caused the event

    def __post_init__(self) -> None:
        """Data at the very edge of the parser's depth could be stored and not read, and block its queue."""
        level = [self.data]
        for _ in range(MAX_NESTING + 1):
            if not (nested := [it for it in level if isinstance(it, dict | list)]):
                return
            level = [item for it in nested for item in (it.values() if isinstance(it, dict) else it)]
        raise ValueError(f"its data is nested over {MAX_NESTING} levels deep. Flatten it.")

    @property
    def identity(self) -> list[str]:
        return [self.source, self.id]


def parse_event(given: Any) -> CloudEvent:
    try:
        return msgspec.convert(given, CloudEvent)
    except msgspec.ValidationError as error:
        raise ReachError(
            f"That is not a CloudEvent, which needs `type`, `source` and `id`: {error}"
        ) from None


def parse_batch(given: list[Any]) -> list[CloudEvent]:
    if len(given) > MAX_IN_A_BATCH:
        raise ReachError(f"A batch holds up to {MAX_IN_A_BATCH:,} events. Split it.")
    try:
        return msgspec.convert(given, list[CloudEvent])
    except msgspec.ValidationError as error:
        raise ReachError(
            f"Nothing was stored, since each event needs `type`, `source` and `id`: {error}"
        ) from None


def from_request(headers: Mapping[str, str], body: bytes) -> Any:
    """An event or a list of them, unchecked. The headers' names are in lower case."""
    label = headers.get("content-type", "")
    attributes = {name[3:]: value for name, value in headers.items() if name.startswith("ce-")}
    if label.lower().startswith("application/cloudevents") or not attributes:
        return _json(_text(body, "utf-8"))
    # HTTP libraries read a header as Latin-1, and many senders leave UTF-8 in it unescaped.
    event = {name: unquote(value.encode("latin-1")) for name, value in attributes.items()}
    if label and not any(kind in label.lower() for kind in ("json", "text/", "xml", "urlencoded")):
        return event | {"data_base64": base64.b64encode(body).decode()}
    return event | {"data": payload_of(label, body) if body else None}


def payload_of(content_type: str, body: bytes) -> Any:
    """JSON or text, as labelled. `curl -d` calls everything a form, so other labels count for nothing."""
    label = Message()
    label["content-type"] = content_type
    text = _text(body, label.get_content_charset("utf-8"))
    if label.get_content_subtype().endswith("json") and text:
        return _json(text)
    return text if content_type.lower().startswith("text/") else json_or_text(text)


def json_or_text(text: str) -> Any:
    with suppress(ReachError):
        return _json(text)
    return text


def _text(body: bytes, charset: str) -> str:
    try:
        return body.decode(charset).removeprefix("\ufeff")
    except (ValueError, LookupError):
        raise ReachError(
            f"The body is not text in {codec.clip(charset, 40)}. Encode it as UTF-8, "
            "or name its charset in `Content-Type`."
        ) from None


def _json(text: str) -> Any:
    try:
        return codec.decode(text)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise ReachError(f"The body is not valid JSON. {error}. Check its quoting.") from None
