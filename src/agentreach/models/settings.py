"""How a model is named and tuned, in `reach.toml` or in Python."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, SecretStr, field_validator, model_validator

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

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    name: str
    api: Literal["chat", "responses", "messages", "text"] | None = None
    base_url: str | None = None
    api_key: SecretStr | None = None
    profile: str | None = None
    timeout_seconds: float = Field(default=600, gt=0)
    retries: int = Field(default=3, ge=0)
    max_output_tokens: int | None = Field(default=None, gt=0)
    temperature: float | None = Field(default=None, ge=0)
    context_tokens: int | None = Field(default=None, gt=0)
    extra: dict[str, Any] = Field(default_factory=dict)  # added to each request's body
    fallback: "ModelSettings | None" = None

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
