"""How a model is named and tuned, in `reach.toml` or in Python."""

import re
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, SecretStr, field_validator, model_validator

from agentreach.models.base import OUTAGE_SECONDS

# The conversation lives in these fields, and the adapters write them.
_RESERVED_FIELDS = {
    "model",
    "messages",
    "input",
    "system",
    "instructions",
    "tools",
    "tool_choice",
    "stream",
    "stream_options",
}


class ModelSettings(BaseModel):
    """A bare string such as "openai:NAME" stands for settings with only a name."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True)

    name: str
    """`provider:NAME`."""
    api: Literal["chat", "responses", "messages", "text"] | None = None
    """The wire format, in place of the provider's usual one. `text` is for models without tool calls."""
    base_url: str | None = None
    """The address, in place of the provider's variable or its usual one."""
    api_key: SecretStr | None = None
    """The key, in place of the provider's variable."""
    credential: str | None = None
    """A `[credentials.NAME]` whose token is sent in place of a key, and renewed when it runs out."""
    headers: dict[str, SecretStr] = Field(default_factory=dict)
    """Headers added to each request, such as `anthropic-beta` or a gateway's own key."""
    region: str | None = None
    """For `bedrock:` and `vertex:`, in place of the provider's variable."""
    project: str | None = None
    """For `vertex:`, in place of the provider's variable."""
    profile: str | None = None
    """Whose rules to follow, where the prefix and the host do not show it: a prefix, or `compatible`."""
    timeout_seconds: float = Field(default=600, gt=0)
    """For one attempt, to the end of the reply."""
    retries: int = Field(default=1, ge=0)
    """Quick attempts after the first, before the fallback is asked or the task waits."""
    outage_seconds: float = Field(default=OUTAGE_SECONDS, ge=0)
    """How long a task waits and asks again while the model is unavailable. Then it asks for a takeover."""
    max_output_tokens: int | None = Field(default=None, gt=0)
    """Unset, it is the provider's; the model's own most for Claude; 1,024 for `local:`."""
    temperature: float | None = Field(default=None, ge=0)
    """Unset, it is the provider's, or 0 for `local:`. It is not sent to Anthropic, whose API has none."""
    context_tokens: int | None = Field(default=None, gt=0)
    """The window. Unset, it is [known by name](../guides/models.md#windows-and-output-limits) or assumed."""
    extra: dict[str, Any] = Field(default_factory=dict)
    """Fields added to each request, such as `thinking`, `reasoning` or `enable_thinking`."""
    omit: list[str] = Field(default_factory=list)
    """Fields left out of each request, for a gateway that cannot take them."""
    fallback: "ModelSettings | None" = None
    """A model that takes a turn when this one fails, unless the window is full."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _one_login(self) -> Self:
        if self.credential and self.api_key is not None:
            raise ValueError("give api_key or credential, not both")
        return self

    @field_validator("headers")
    @classmethod
    def _sendable_headers(cls, headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
        for name, value in headers.items():
            if not re.fullmatch(r"[\w-]+", name, re.ASCII):
                raise ValueError("a header's name takes only ASCII letters, digits, - and _")
            if not value.get_secret_value().strip().isprintable():
                raise ValueError(f"the value of {name} must be one line of text")
        return headers

    @field_validator("extra", "omit")
    @classmethod
    def _leave_the_conversation_alone(cls, fields: Any) -> Any:
        if reserved := sorted(_RESERVED_FIELDS.intersection(fields)):
            raise ValueError(f"remove {', '.join(reserved)}: Agent-Reach writes that itself")
        return fields
