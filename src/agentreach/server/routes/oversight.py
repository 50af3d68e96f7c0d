"""What people decide and review: waits, standing grants, costs and the audit log."""

from datetime import date
from typing import Literal

from pydantic import AwareDatetime

from agentreach import api
from agentreach.api.types import AuditEntry, Verification
from agentreach.core.grants import Grant
from agentreach.core.views import wait_json
from agentreach.core.waits import task_of
from agentreach.server import shapes
from agentreach.server.bodies import Cursor, Decision, Limit, NewGrant
from agentreach.server.dependencies import Reader, SettlingCaller, TheReach, json_router
from agentreach.server.paging import page, place_of
from agentreach.server.responses import Json
from agentreach.server.shapes import ok
from agentreach.toolkit.tools import Risk

router = json_router("Oversight")


@router.get("/agent/waits", responses=ok(shapes.Page[shapes.Wait], "Oldest first."))
async def list_waits(reach: TheReach, who: Reader, cursor: Cursor = None, limit: Limit = 100) -> Json:
    """The open waits of your tasks, or everyone's for an approver."""
    found = await reach.waits(after=place_of(cursor, tuple[float, str]), limit=limit + 1, principal=who)
    return page(found, limit, lambda wait: (wait.opened_at, wait.id), wait_json)


@router.post("/agent/wait/{wait_id}", responses=ok(shapes.Settled, "The task goes on in the background."))
async def settle_wait(wait_id: str, body: Decision, reach: TheReach, who: SettlingCaller) -> Json:
    """A wait is settled once. After that, or after its deadline, the answer is 409."""
    await reach.settle(wait_id, body.decision, body.value, seen=body.seen, principal=who)
    return Json(shapes.Settled(wait_id, task_of(wait_id), body.decision))


@router.get("/agent/grants", responses=ok(shapes.Page[shapes.Grant], "Oldest first."))
async def list_grants(reach: TheReach, who: Reader, cursor: Cursor = None, limit: Limit = 100) -> Json:
    """The grants that name you, or all for an approver or an auditor."""
    after = place_of(cursor, tuple[float, str]) or (0, "")
    found = sorted((it for it in await reach.grants.list(principal=who) if _place(it) > after), key=_place)
    return page(found, limit, _place, lambda grant: grant.to_json(reach.clock()))


@router.post("/agent/grants", responses=ok(shapes.Grant, "The new grant."))
async def create_grant(body: NewGrant, reach: TheReach, who: SettlingCaller) -> Json:
    """Approve calls ahead, within bounds and until a date. For approvers."""
    return Json((await reach.grants.create(**dict(body), by=who)).to_json(reach.clock()))


@router.delete("/agent/grants/{grant_id}", responses=ok(shapes.Grant, "The revoked grant."))
async def revoke_grant(grant_id: str, reach: TheReach, who: SettlingCaller) -> Json:
    return Json((await reach.grants.revoke(grant_id, by=who)).to_json(reach.clock()))


@router.get("/agent/costs", responses=ok(shapes.Page[shapes.CostTotal], "By name, in one page."))  # type: ignore[valid-type]
async def list_costs(
    reach: TheReach,
    who: Reader,
    by: Literal["principal", "trigger"] = "principal",
    since: date | None = None,
    until: date | None = None,
) -> Json:
    """What you have spent on models. An auditor sees every principal, or every trigger."""
    found = await reach.costs(by, since=since, until=until, principal=who)
    return Json(shapes.Page([{"name": name, "cost": cost.to_json()} for name, cost in found.items()]))


@router.get("/agent/audit", responses=ok(shapes.Page[AuditEntry], "Oldest task first."))
async def list_audit_entries(
    reach: TheReach,
    who: Reader,
    task_id: str | None = None,
    tool: str | None = None,
    status: str | None = None,
    code: str | None = None,
    risk: Risk | None = None,
    asked_by: str | None = None,
    since: AwareDatetime | None = None,
    until: AwareDatetime | None = None,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Json:
    """One entry for each call of your tasks, or of everyone's for an auditor."""
    filters = {"task_id": task_id, "tool": tool, "status": status, "risk": risk, "asked_by": asked_by}
    found = await api.audit.first(
        reach,
        limit,
        principal=who,
        after=place_of(cursor, str),
        code=code,
        since=since,
        until=until,
        **filters,
    )
    return page(found, limit, lambda entry: entry.cursor)


@router.get("/agent/audit/verify", responses=ok(Verification, "What the check found."))
async def verify_audit(reach: TheReach, who: Reader) -> Json:
    """Check every task's hash chain. For auditors."""
    return Json(await reach.verify_audit(principal=who))


def _place(grant: Grant) -> tuple[float, str]:
    return grant.created_at, grant.id
