"""What policy is asked, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from msgspec import Struct

from agentreach.core.principal import Origin, Principal
from agentreach.policy.destinations import NO_EXPOSURE, Exposure
from agentreach.registry.records import StoredRule
from agentreach.toolkit.tools import Tool


class Effect(Struct, frozen=True):
    """What a write does. Any call that would do the same has the same digest."""

    tool: str
    digest: str
    opposites: Sequence[str] = ()  # the digests of the calls that switch it back


@dataclass(slots=True, kw_only=True)
class ProposedCall:
    """A valid call that has not run. A user's own rule is given this."""

    tool: Tool
    arguments: dict[str, Any]  # as JSON, with defaults filled in; a Table or File is its handle or path
    principal: Principal
    origin: Origin
    session: str | None
    task_id: str
    call_id: str
    records: int = 0
    effect: str = ""
    effects: Sequence[Effect] = ()  # those that would make it a repeat
    binding: str = ""
    makes_grants: bool = False
    is_notification: bool = False
    exposure: Exposure = NO_EXPOSURE
    stored_rules: Sequence[StoredRule] = ()  # those that `arguments` were gathered for


class Verdict(Struct, frozen=True):
    """`confirm` is for the requester or an approver to give, `approve` for an approver alone."""

    decision: Literal["run", "confirm", "approve", "deny"]
    rule: str
    reason: str
    grant: str | None = None
    place: str | None = None  # the file and line of the app's own rule, if one decided
    approver_role: str | None = None  # in place of `approver`
    approvals: int = 1
