"""What every source of a credential has in common."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field

from pydantic import BaseModel, ConfigDict

from agentreach.core.errors import ToolError
from agentreach.core.principal import Principal
from agentreach.credentials.token_store import Keeper
from agentreach.i18n import phrase

MAX_CHARACTERS = 64 * 1024


@dataclass(frozen=True)
class Credential:
    value: str = field(repr=False)
    identity: str  # whom the upstream takes the caller for, in words


class CredentialSource(BaseModel):
    """The fields are the keys of a `[credentials.NAME]` table."""

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True, str_strip_whitespace=True)

    identity: str = ""
    """The account's name. It is shown in the report when an API keeps rejecting the credential."""

    @abstractmethod
    async def fetch(self, keeper: Keeper, requester: Principal) -> str:
        """Raises a ToolError that holds no secret."""

    @abstractmethod
    def acts_as(self, requester: Principal) -> str: ...

    @abstractmethod
    async def check(self, keeper: Keeper) -> str:
        """What was found. This spends no refresh token."""

    def secrets(self) -> Iterable[str]:
        """Those that are known before any call."""
        return ()


def usable(value: str, origin: str) -> str:
    """Without the space and line ends that copying and editors add."""
    value = value.strip()
    if not value:
        raise ToolError(phrase("credential.empty", origin=origin))
    if len(value) > MAX_CHARACTERS:
        raise ToolError(phrase("credential.too_long", origin=origin, kilobytes=MAX_CHARACTERS // 1024))
    if not all(line.isprintable() for line in value.split()):
        raise ToolError(phrase("credential.not_text", origin=origin))
    return value
