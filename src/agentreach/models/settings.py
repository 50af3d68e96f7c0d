"""How a model is named and tuned, in `reach.toml` or in Python."""

from typing import Any, Literal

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
    profile: str | None = None
    """Whose rules to follow, where the prefix and the host do not show it: a prefix, or `compatible`."""
    timeout_seconds: float = Field(default=600, gt=0)
    """For one attempt, to the end of the reply."""
    retries: int = Field(default=1, ge=0)
    """Quick attempts after the first, before the fallback is asked or the task waits."""
    outage_seconds: float = Field(default=OUTAGE_SECONDS, ge=0)
    """How long a task waits and asks again while the model is unavailable. Then it asks for a takeover."""
    max_output_tokens: int | None = Field(default=None, gt=0)
    """Unset, it is the provider's; 8,192 plus any thinking budget at Anthropic; 1,024 for `local:`."""
    temperature: float | None = Field(default=None, ge=0)
    """Unset, it is the provider's, or 0 for `local:`. It is not sent to Anthropic, whose API has none."""
    context_tokens: int | None = Field(default=None, gt=0)
    """The window. Unset, it is 8,192 for `local:`, and 4,096 for Ollama, which cuts prompts silently."""
    extra: dict[str, Any] = Field(default_factory=dict)
    """Fields added to each request, such as `thinking`, `reasoning` or `enable_thinking`."""
    fallback: "ModelSettings | None" = None
    """A model that takes a turn when this one fails, unless the window is full."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str) else given

    @field_validator("extra")
    @classmethod
    def _leave_the_conversation_alone(cls, extra: dict[str, Any]) -> dict[str, Any]:
        if reserved := sorted(_RESERVED_FIELDS & extra.keys()):
            raise ValueError(f"remove {', '.join(reserved)}: Agent-Reach writes that itself")
        return extra
