"""The headers with which a request proves who sends it, and the secrets that are in them."""

from agentreach.connectors.common import secret_headers
from agentreach.core.errors import ToolError
from agentreach.core.principal import Principal
from agentreach.credentials.base import Credential
from agentreach.models.endpoint import Endpoint
from agentreach.models.failures import Failure
from agentreach.models.settings import ModelSettings

_SERVICE = Principal("")  # all tasks share a model's credential


class Login:
    def __init__(self, settings: ModelSettings, endpoint: Endpoint) -> None:
        self._name = settings.credential
        self._vault = endpoint.vault
        self._header = endpoint.key_header
        given = {name.lower(): value.get_secret_value().strip() for name, value in settings.headers.items()}
        self.headers = (self.headers_with(endpoint.key) if endpoint.key else {}) | given
        # The last word is the value without a scheme such as "Bearer".
        named = (value.get_secret_value().rpartition(" ")[2] for value in secret_headers(given).values())
        self.secrets = {endpoint.key, *named}

    def headers_with(self, secret: str) -> dict[str, str]:
        return {self._header.lower(): f"Bearer {secret}" if self._header == "Authorization" else secret}

    async def token(self) -> Credential | None:
        """The current one, if the settings name a credential."""
        if not (self._name and self._vault):
            return None
        try:
            token = await self._vault.fetch(self._name, _SERVICE)
        except ToolError as error:
            raise NoToken(str(error), "unavailable" if error.retryable else "rejected") from None
        if not token.value.isprintable():
            raise NoToken(f'The credential "{self._name}" holds several lines, so it is no token', "rejected")
        return token

    def refused(self, token: Credential) -> None:
        if self._name and self._vault:
            self._vault.refused(self._name, _SERVICE, token)


class NoToken(Failure):
    @property
    def is_about_key(self) -> bool:
        return True
