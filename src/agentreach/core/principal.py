"""On whose behalf a task runs."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import force_setattr, replace

from agentreach.core.errors import ReachError
from agentreach.i18n import phrase

Origin = Literal["user", "automatic"]

ADMIN = "admin"
APPROVER = "approver"
AUDITOR = "auditor"
EMITTER = "emitter"


# Where a principal's roles came from, and so where to look them up when it acts later.
NAMED = "named"  # `[principals]`
KEY = "key:"  # followed by the key's id
OIDC = "oidc"
TRIGGER = "trigger"  # `[triggers.NAME]`
PROGRAM = "program"  # the caller's own code vouched for them
REVOKED = "revoked"

_OWN_FIELDS = ("name", "email", "timezone", "tenant")


class Principal(Struct, frozen=True, omit_defaults=True, eq=False):
    """A person or a service, with the roles it holds. `admin` holds every role."""

    id: str
    roles: tuple[str, ...] = ()
    source: str = ""  # set by the runtime; empty in what 0.1.0 stored
    name: str | None = None
    email: str | None = None
    timezone: str | None = None
    tenant: str | None = None
    attributes: dict[str, Any] = {}  # any JSON. Those four are in it too, and may be given in it

    def __post_init__(self) -> None:
        force_setattr(self, "roles", (self.roles,) if isinstance(self.roles, str) else tuple(self.roles))
        if self.attributes or (self.name, self.email, self.timezone, self.tenant) != (None, None, None, None):
            own = {key: value for key in _OWN_FIELDS if (value := getattr(self, key)) is not None}
            force_setattr(self, "attributes", {**(self.attributes or {}), **own})
            for key in _OWN_FIELDS:
                force_setattr(self, key, self.attributes.get(key))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Principal):
            return False
        return (self.id, self.roles, self.attributes) == (other.id, other.roles, other.attributes)

    def __hash__(self) -> int:
        return hash((self.id, self.roles))

    @property
    def is_revoked(self) -> bool:
        return self.source == REVOKED

    @property
    def namespace(self) -> tuple[str, ...]:
        """Whose a session or an idempotency key is. One person's work for two tenants stays apart."""
        return (self.id,) if self.tenant is None else (self.id, self.tenant)

    def with_attributes(self, attributes: Mapping[str, Any]) -> "Principal":
        """With these in the place of its own."""
        if attributes == self.attributes:
            return self
        return Principal(self.id, self.roles, self.source, attributes=dict(attributes))

    def within(self, roles: Iterable[str]) -> "Principal":
        """With only those of its roles that a holder of `roles` has too."""
        limit = Principal(self.id, tuple(roles))
        kept = (
            limit.roles
            if ADMIN in self.roles and ADMIN not in limit.roles
            else filter(limit.holds, self.roles)
        )
        return replace(self, roles=tuple(kept))

    def holds(self, *roles: str) -> bool:
        return ADMIN in self.roles or any(role in self.roles for role in roles)

    def may_use(self, tool_roles: Iterable[str]) -> bool:
        return not tool_roles or self.holds(*tool_roles)


# Whoever runs the process can read and write the store anyway.
OPERATOR = Principal("operator", (ADMIN,), PROGRAM)


def revoked_message(principal: Principal) -> str:
    return phrase("access.key_revoked", principal=principal.id)


def role_name(role: str) -> str:
    """For a message. An app's own roles have the same name in every language."""
    return phrase(f"role.{role}") if role in (ADMIN, APPROVER, AUDITOR) else role


def identify(who: Principal | str, named: Mapping[str, Principal]) -> Principal:
    """With its source. A name gets the roles and attributes that `named`, the `[principals]` table, has."""
    if isinstance(who, str):
        return named.get(who) or Principal(who, OPERATOR.roles if who == OPERATOR.id else (), NAMED)
    if not isinstance(who, Principal):
        raise ReachError(f"`principal` is a name or a Principal, not {type(who).__name__}.")
    if who.source:
        return who
    if (listed := named.get(who.id)) is None:
        return replace(who, source=PROGRAM)
    source = NAMED if set(who.roles) == set(listed.roles) else PROGRAM
    return Principal(who.id, who.roles, source, attributes=listed.attributes | who.attributes)
