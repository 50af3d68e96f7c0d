"""The keys of a Slack bot's table, and the scopes that its app needs."""

from pydantic import Field, SecretStr

from agentreach.chat.settings import BotSettings

SCOPES = (
    "channels:history",
    "chat:write",
    "files:read",
    "files:write",
    "groups:history",
    "im:history",
    "im:write",
    "mpim:history",
    "users:read",
)


class SlackSettings(BotSettings):
    bot_token: SecretStr = Field(min_length=1)
    """The app's Bot User OAuth Token, which begins with `xoxb-`."""
    app_token: SecretStr = Field(min_length=1)
    """An App-Level Token with the scope `connections:write`, which begins with `xapp-`."""
    api_url: str = Field("https://slack.com/api/", pattern="^https?://")
    """The address of the Web API. Files are fetched only from its host and that host's subdomains."""
