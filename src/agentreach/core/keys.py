"""API keys, as they are stored."""

from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct

from agentreach.core.principal import KEY, Principal, identify

# What a token may be used for. An agent's token has no "settle", so it cannot approve its own calls.
Scope = Literal["read", "run", "settle", "admin"]


class ApiKey(Struct, frozen=True, kw_only=True):
    id: str
    principal: str
    roles: tuple[str, ...] | None  # None for those that `[principals]` gives the name
    scopes: frozenset[Scope]
    hash: str
    created_at: float
    expires_at: float | None = None
    revoked_at: float | None = None
    attributes: dict[str, Any] = {}  # over those that `[principals]` gives the name

    def status(self, now: float) -> str:
        expired = self.expires_at is not None and now >= self.expires_at
        return "revoked" if self.revoked_at else "expired" if expired else "active"

    def holder(self, named: Mapping[str, Principal]) -> Principal:
        listed = identify(self.principal, named)
        roles = listed.roles if self.roles is None else self.roles
        return Principal(self.principal, roles, KEY + self.id, attributes=listed.attributes | self.attributes)
