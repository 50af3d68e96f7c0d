"""What the loop asks of a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from agentreach.core.messages import Message, Reply
from agentreach.core.messages import ToolSpec as ToolSpec

ErrorCode = Literal["unavailable", "rejected", "overflow"]

OUTAGE_SECONDS = 300


@dataclass(slots=True)
class ModelRequest:
    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    force_tool: str | None = None  # None leaves the choice to the model
    # Given when someone is watching: the adapter then streams and passes on each piece of the answer.
    # It passes None to take back what it has passed so far, as before a retry.
    on_text: Callable[[str | None], None] | None = None
    # Replies before this index were written under another system text, tool list or history,
    # so whatever a provider bound to that prefix must be dropped from them.
    prefix_changed_at: int = 0
    may_find_tools: bool = False  # whether a later result may bring tools
    # The adapter's own notes, such as messages it has encoded. While the same dict comes back,
    # `system` and `tools` are unchanged and `messages` has only grown.
    memo: dict[Any, Any] = field(default_factory=dict)


class ModelError(Exception):
    """The model gave no usable reply. If it is `unavailable`, the task waits and asks again."""

    def __init__(
        self,
        message: str,
        code: ErrorCode,
        *,
        retry_after_seconds: float = 0,
        outage_seconds: float = OUTAGE_SECONDS,
        is_fixable: bool = False,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.retry_after_seconds = retry_after_seconds
        self.outage_seconds = outage_seconds  # how long the task keeps asking before it turns to a person
        self.is_fixable = is_fixable  # a new key, more credit or the like would let the same request through


class Model(Protocol):
    name: str

    async def reply(self, request: ModelRequest) -> Reply: ...

    async def close(self) -> None:
        """Release connections. The model may be used again afterwards, also on another event loop."""
