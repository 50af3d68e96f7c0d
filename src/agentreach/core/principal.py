"""On whose behalf a task runs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import force_setattr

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


class Principal(Struct, frozen=True, omit_defaults=True, eq=False):
    """A person or a service, with the roles it holds. `admin` holds every role."""

    id: str
    roles: tuple[str, ...] = ()
    source: str = ""  # set by the runtime; empty in what 0.1.0 stored

    def __post_init__(self) -> None:
        force_setattr(self, "roles", (self.roles,) if isinstance(self.roles, str) else tuple(self.roles))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Principal) and (self.id, self.roles) == (other.id, other.roles)

    def __hash__(self) -> int:
        return hash((self.id, self.roles))

    @property
    def is_revoked(self) -> bool:
        return self.source == REVOKED

    def within(self, roles: Iterable[str]) -> "Principal":
        """With only those of its roles that a holder of `roles` has too."""
        limit = Principal(self.id, tuple(roles))
        kept = (
            limit.roles
            if ADMIN in self.roles and ADMIN not in limit.roles
            else filter(limit.holds, self.roles)
        )
        return Principal(self.id, tuple(kept), self.source)

    def holds(self, *roles: str) -> bool:
        return ADMIN in self.roles or any(role in self.roles for role in roles)

    def may_use(self, tool_roles: Iterable[str]) -> bool:
        return not tool_roles or self.holds(*tool_roles)


# Whoever runs the process can read and write the store anyway.
OPERATOR = Principal("operator", (ADMIN,), PROGRAM)


def revoked_message(principal: Principal) -> str:
    return phrase("access.key_revoked", principal=principal.id)


def identify(who: Principal | str, named: Mapping[str, Sequence[str]]) -> Principal:
    """With its source. A name gets the roles that `named`, the `[principals]` table, gives it."""
    if isinstance(who, str):
        return Principal(who, tuple(named.get(who, OPERATOR.roles if who == OPERATOR.id else ())), NAMED)
    if not isinstance(who, Principal):
        raise ReachError(f"`principal` is a name or a Principal, not {type(who).__name__}.")
    if who.source:
        return who
    is_as_named = who.id in named and set(who.roles) == set(named[who.id])
    return Principal(who.id, who.roles, NAMED if is_as_named else PROGRAM)
