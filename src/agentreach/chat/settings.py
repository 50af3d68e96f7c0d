"""The keys that every `[chat.NAME]` table has. Each platform adds those of its credentials."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

LanguageCode = Literal["en", "zh"]


class UserSettings(BaseModel):
    """A bare name stands for settings with only a principal."""

    model_config = ConfigDict(extra="forbid")

    principal: str = Field(min_length=1)
    """The principal that the person acts as. `[principals]` gives its roles."""
    language: LanguageCode | None = None
    """The language in which the bot writes to the person. The default is the bot's `language`."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        return given if isinstance(given, Mapping | cls) else {"principal": given}


class BotSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    type: str
    users: dict[str, UserSettings] = {}
    """Who may use the bot: each person's id on the platform, with a principal's name or a table."""
    language: LanguageCode | None = None
    """The language of the bot's own words. The default is `zh`; `en` on Lark; each reader's on Slack."""
    group_answers: Literal["unless_restricted", "never", "always"] = "unless_restricted"
    """Whether an answer is posted in the group that asked. If not, it goes to the person privately."""
