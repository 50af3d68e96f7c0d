"""Who may give the approval that a wait asks for."""

from agentreach.core.errors import NotAllowed
from agentreach.core.principal import APPROVER, OPERATOR, Principal
from agentreach.core.waits import Wait
from agentreach.i18n import joined, phrase
from agentreach.policy import access
from agentreach.policy.rights import Rights

_MAX_NAMES = 10


async def check_settles(rights: Rights, by: Principal, wait: Wait, decision: str) -> tuple[str, ...]:
    """Returns the roles in which the decision is given. A requester has none, except the lone operator."""
    role = wait.approver_role or APPROVER
    try:
        access.check_settles(by, wait, decision)
    except NotAllowed as refusal:
        raise _with_who_can(refusal.args[0], wait, await rights.holders(role)) from None
    if by.id != wait.requested_by:
        return by.roles
    if access.is_operator(by):
        holders = await rights.holders(role)
        if not holders - {by.id}:
            return (role,)
        if access.needs_approver(wait, decision):
            raise _with_who_can(phrase("approval.own", principal=by.id), wait, holders)
    return ()


def _with_who_can(refusal: str, wait: Wait, holders: set[str]) -> NotAllowed:
    role = wait.approver_role or APPROVER
    names = sorted(holders - {wait.requested_by, *wait.approved_by})
    if not names and OPERATOR.id not in (wait.requested_by, *wait.approved_by):
        names = [OPERATOR.id]
    shown = ", ".join(names[:_MAX_NAMES]) + (", …" if len(names) > _MAX_NAMES else "")
    who = (
        phrase("approval.who_can", role=role, names=shown) if names else phrase("approval.nobody", role=role)
    )
    return NotAllowed(joined([refusal, who]))
