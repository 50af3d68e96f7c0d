"""Standing grants: approval given ahead, for calls within bounds."""

from msgspec import Struct

from agentreach.core.bounds import Bound


class Grant(Struct, frozen=True, kw_only=True):
    """Lets the tasks of a trigger, or of a principal, call one tool unasked until a date."""

    id: str
    tool: str
    contract: str  # a tool whose contract changes loses its grants
    trigger: str | None = None
    principal: str | None = None
    bounds: dict[str, Bound] = {}
    expires_at: float
    created_at: float
    created_by: str
    revoked_at: float | None = None
    revoked_by: str | None = None
    task_id: str | None = None  # the one run of its schedule, which is all that it covers once that has begun
    unnamed_destinations: tuple[str, ...] = ()  # arguments that nobody bound, so outside text could steer
    edition: int = 1  # 1 if 0.1.0 made it, when a grant meant more

    def is_for(self, trigger: str | None, principal: str) -> bool:
        return self.trigger in (None, trigger) and self.principal in (None, principal)

    def status(self, now: float) -> str:
        return "revoked" if self.revoked_at else "expired" if now >= self.expires_at else "active"
