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
    """The provider and the model, as `provider:NAME`."""
    api: Literal["chat", "responses", "messages", "text"] | None = None
    """The API format, instead of the provider's usual one. `text` is for models without tool calls."""
    base_url: str | None = None
    """The API's URL. It overrides the provider's environment variable and its usual URL."""
    api_key: SecretStr | None = None
    """The API key. It overrides the provider's environment variable."""
    credential: str | None = None
    """The name of a credential whose token is sent instead of a key, and is renewed when it expires."""
    headers: dict[str, SecretStr] = Field(default_factory=dict)
    """Headers added to each request, such as `anthropic-beta` or a gateway's own key."""
    region: str | None = None
    """The region for `bedrock:` and `vertex:`. It overrides the provider's environment variable."""
    project: str | None = None
    """The project for `vertex:`. It overrides the provider's environment variable."""
    profile: str | None = None
    """Which provider's rules to follow, if prefix and host do not show it: a prefix, or `compatible`."""
    timeout_seconds: float = Field(default=600, gt=0)
    """The timeout for one attempt, up to the end of the reply."""
    retries: int = Field(default=1, ge=0)
    """How many quick retries are made before the fallback model is tried or the task waits."""
    outage_seconds: float = Field(default=OUTAGE_SECONDS, ge=0)
    """How long a task keeps retrying an unavailable model before it asks a person what to do."""
    max_output_tokens: int | None = Field(default=None, gt=0)
    """The output limit. The default is the provider's, the maximum for Claude, or 1,024 for `local:`."""
    temperature: float | None = Field(default=None, ge=0)
    """The default is the provider's, or 0 for `local:`. It is not sent to Anthropic, whose API has none."""
    context_tokens: int | None = Field(default=None, gt=0)
    """The context window. By default, [known or assumed](../guides/models.md#windows-and-output-limits)."""
    vision: bool | None = None
    """Whether the model is sent images. By default, [known or tried](../guides/files.md#which-models-see)."""
    extra: dict[str, Any] = Field(default_factory=dict)
    """Fields added to each request, such as `thinking`, `reasoning` or `enable_thinking`."""
    omit: list[str] = Field(default_factory=list)
    """Fields to leave out of each request, for a gateway that rejects them."""
    fallback: "ModelSettings | None" = None
    """A model to use for a turn when this one fails, unless the cause is a full context window."""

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
