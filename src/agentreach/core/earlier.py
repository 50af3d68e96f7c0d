"""A conversation that took place elsewhere, and that a task carries on."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from agentreach.core.errors import ReachError
from agentreach.i18n import phrase

GIVEN = "history"  # as the `model` of a reply that came with the request


class EarlierMessage(Struct, frozen=True):
    role: Literal["user", "assistant"]
    content: str


def earlier_messages(given: Any) -> tuple[EarlierMessage, ...]:
    """From JSON. Empty messages are left out, since providers refuse them."""
    try:
        messages = msgspec.convert(given, tuple[EarlierMessage, ...])
    except msgspec.ValidationError as error:
        raise ReachError(phrase("request.bad_history", error=error)) from None
    return tuple(message for message in messages if message.content.strip())
