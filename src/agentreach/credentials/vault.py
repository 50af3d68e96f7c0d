"""The credentials of an app, by name."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field

from agentreach.core.errors import ToolError
from agentreach.core.masking import Scrubber
from agentreach.core.principal import Principal
from agentreach.credentials.sources import Source
from agentreach.store.store import Store


@dataclass(frozen=True)
class Credential:
    value: str = field(repr=False)
    identity: str  # whom the upstream takes the caller for, in words


class Vault:
    def __init__(self, sources: Mapping[str, Source], store: Store, scrubber: Scrubber, app: str) -> None:
        self._sources, self._scrubber = sources, scrubber

    async def fetch(self, name: str, requester: Principal) -> Credential:
        if name not in self._sources:
            raise ToolError(f'No credential "{name}" is configured.', code="credential_unavailable")
        value = self._sources[name](requester)
        secret = await value if inspect.isawaitable(value) else value
        self._scrubber.learn(secret)
        return Credential(secret, f'"{requester.id}" (credential "{name}")')

    async def close(self) -> None:
        """Release connections."""

    def refused(self, name: str, requester: Principal) -> None:
        """The upstream turned the credential down, so the next fetch must not come from a cache."""
