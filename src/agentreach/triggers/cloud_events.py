"""An event, in the CloudEvents 1.0 form."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from agentreach.core.errors import ReachError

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


def parse_event(given: Any) -> CloudEvent:
    try:
        return msgspec.convert(given, CloudEvent)
    except msgspec.ValidationError as error:
        raise ReachError(
            f"That is not a CloudEvent, which needs `type`, `source` and `id`: {error}"
        ) from None
