"""The `a2a` connector: a remote agent as a tool."""

import hashlib
import logging
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from pydantic import Field, PrivateAttr, SecretStr, field_validator
from yarl import URL

from agentreach import ConfigError, Connector, Tool, ToolError, tool
from agentreach.connectors.common import HeaderName
from agentreach.net.a2a import require_sdk
from agentreach.net.hosts import Hosts

if TYPE_CHECKING:
    from agentreach.connectors.a2a.remote import Remote

_CARD_PATH = ".well-known/agent-card.json"
_SENDING_SECONDS = 60


class A2aConnector(Connector):
    url: str
    """The URL of the agent, or of its agent card."""
    token: SecretStr | None = None
    """The token for reading the card. It is also used for calls, unless `credential` is set."""
    credential: str | None = None
    """The name of the credential to send with calls."""
    credential_header: HeaderName = "Authorization"
    """The header that carries the token or the credential."""
    hosts: list[str] = Field(default_factory=list)
    """Other hosts that the card may direct calls to."""
    description: str = ""
    """The description that the model sees, instead of the card's text."""
    wait_seconds: float = Field(default=120, ge=0)
    """How long a call waits for the agent's answer."""

    _hosts: Hosts = PrivateAttr()
    _remote: "Remote | None" = PrivateAttr(None)

    @field_validator("url")
    @classmethod
    def _of_the_card(cls, given: str) -> str:
        with suppress(ValueError):
            url = URL(given.strip())
            if url.scheme in ("http", "https") and url.host and "@" not in url.raw_authority:
                return str(url if url.name.endswith(".json") else url / _CARD_PATH)
        raise ValueError("give the agent's address, such as https://agent.example.com, with no password")

    def model_post_init(self, context: Any) -> None:
        secret = bool(self.token or self.credential)
        self._hosts = Hosts([str(URL(self.url).origin()), *self.hosts], secret=secret)

    async def open(self) -> list[Tool]:
        require_sdk()
        from agentreach.connectors.a2a.delegation import Delegation
        from agentreach.connectors.a2a.remote import Remote

        token = self.token and self.token.get_secret_value().strip()
        self._remote = Remote(self.url, self._hosts, token or None, self.credential_header)
        delegation = Delegation(self._remote, self.wait_seconds)
        description = self.description or await self._described(at_start=True)
        shared: dict[str, Any] = {
            "category": "agents",
            "credential": self.credential,
            "outside_text": True,
            "destinations": [],
            "timeout": self.wait_seconds + _SENDING_SECONDS,
        }
        ask = tool(
            delegation.ask_agent,
            description=f"Hand a request to another agent, and get its answer.\n{description}",
            purpose=f"Hand work to the agent at {URL(self.url).host}.",
            receipt={"en": "Asked another agent: “{message}”", "zh": "已请另一个智能体处理：“{message}”"},
            # Grants and approvals are bound to the version, so they lapse when the agent is another.
            version=hashlib.sha256(f"{self.url} {description}".encode()).hexdigest()[:16],
            risk="L2",
            message_arguments=(),  # a brief for an agent may set figures of its own
            reconcile=delegation.reconcile,
            landing_seconds=0,  # its only "no" is the agent's own rejection
            **shared,
        )
        purpose = "Fetch an answer that was not ready."
        return [
            ask,
            tool(
                delegation.check_agent_task,
                purpose=purpose,
                receipt={"en": "Checked on another agent's work", "zh": "已查询另一个智能体的进展"},
                risk="L0",
                **shared,
            ),
        ]

    async def check(self) -> str:
        return (await self._described()).partition("\n")[0]

    async def close(self) -> None:
        if self._remote:
            await self._remote.close()

    async def _described(self, *, at_start: bool = False) -> str:
        """An agent that is down does not stop the app: its calls fail until it is back."""
        assert self._remote
        try:
            return await self._remote.description()
        except ToolError as error:
            if at_start and (error.retryable or error.code == "unavailable"):
                host = URL(self.url).host
                logging.getLogger("agentreach").warning("The agent at %s is unavailable.", host)
                return f"It is the agent at {host}."
            fix = "Give a token that may read it." if error.code in ("unauthorized", "forbidden") else ""
            raise ConfigError(f"The agent card at {self.url} cannot be used. {error} {fix}".strip()) from None
