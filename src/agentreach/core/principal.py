"""On whose behalf a task runs."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct
from msgspec.structs import force_setattr

Origin = Literal["user", "automatic"]

ADMIN = "admin"
APPROVER = "approver"
AUDITOR = "auditor"
EMITTER = "emitter"


class Principal(Struct, frozen=True, omit_defaults=True):
    """A person or a service, with the roles it holds. `admin` holds every role."""

    id: str
    roles: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        force_setattr(self, "roles", (self.roles,) if isinstance(self.roles, str) else tuple(self.roles))

    def holds(self, *roles: str) -> bool:
        return ADMIN in self.roles or any(role in self.roles for role in roles)

    def may_use(self, tool_roles: Iterable[str]) -> bool:
        return not tool_roles or self.holds(*tool_roles)


# Whoever runs the process can read and write the store anyway.
OPERATOR = Principal("operator", (ADMIN,))
