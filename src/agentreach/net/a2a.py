"""What both ends of A2A need before they can use its SDK."""

import os
from typing import Any

import msgspec

from agentreach import extras

_MAX_EXACT = 2**53
_MAX_DEPTH = 28  # protobuf takes 100 levels, and spends three on each of an object's


def require_sdk() -> None:
    extras.require("a2a", "A2A")
    # Its deprecated tracing is on by default, and would export exceptions that the scrubber has not seen.
    os.environ.setdefault("OTEL_INSTRUMENTATION_A2A_SDK_ENABLED", "false")


def portable(value: Any, depth: int = _MAX_DEPTH) -> Any:
    """JSON that protobuf keeps whole. What it would round or refuse, such as a long id, becomes text."""
    if isinstance(value, dict | list) and not depth:
        return msgspec.json.encode(value).decode()
    if isinstance(value, dict):
        return {key: portable(item, depth - 1) for key, item in value.items()}
    if isinstance(value, list):
        return [portable(item, depth - 1) for item in value]
    return str(value) if isinstance(value, int) and abs(value) > _MAX_EXACT else value
