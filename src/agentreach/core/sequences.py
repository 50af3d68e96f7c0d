"""Action sequences: calls that run in order, with no model turn between them."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from agentreach.core.errors import ReachError
from agentreach.i18n import phrase

MAX_STEPS = 1000


class Step(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    action: Literal["call_tool"] = "call_tool"
    tool_name: str
    parameters: dict[str, Any] = {}


def parse_steps(steps: Any) -> list[Step]:
    try:
        return list(msgspec.convert(steps, Annotated[list[Step], Meta(min_length=1, max_length=MAX_STEPS)]))
    except msgspec.ValidationError as error:
        shape = '{"action": "call_tool", "tool_name": …, "parameters": {…}}'
        raise ReachError(phrase("sequence.shape", most=MAX_STEPS, shape=shape, error=error)) from None
