"""What the doors show to those who approve: a call to edit, and standing grants."""

from typing import TYPE_CHECKING, Any

from msgspec.structs import asdict

from agentreach.core.calls import CallState
from agentreach.core.grants import Grant
from agentreach.core.principal import APPROVER, AUDITOR, Principal
from agentreach.core.views import moment, own_arguments

if TYPE_CHECKING:
    from agentreach.reach import Reach


def arguments_to_edit(call: CallState) -> dict[str, Any]:
    """As they were written, with their handles in place."""
    return own_arguments(call) or {}


async def grants_seen_by(reach: "Reach", who: Principal) -> list[tuple[Grant, str]]:
    """Each with its status. One is `outdated` once its tool has changed or gone."""
    registry, now = reach.runtime.registry, reach.runtime.store.clock()
    await registry.refresh()

    def status(grant: Grant) -> str:
        fits = (tool := registry.get(grant.tool)) and tool.contract_hash == grant.contract
        return "outdated" if grant.status(now) == "active" and not fits else grant.status(now)

    sees_all = who.holds(APPROVER, AUDITOR)
    return [(it, status(it)) for it in await reach.grants.list() if sees_all or it.principal == who.id]


def grant_json(grant: Grant, status: str) -> dict[str, Any]:
    fields = asdict(grant)
    del fields["edition"]
    times = {name: at and moment(at) for name, at in fields.items() if name.endswith("_at")}
    return fields | times | {"status": status}
