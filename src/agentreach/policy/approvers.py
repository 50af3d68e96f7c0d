"""Who may give the approval that a wait asks for."""

from agentreach.core.errors import NotAllowed
from agentreach.core.principal import APPROVER, OPERATOR, Principal, role_name
from agentreach.core.waits import Wait
from agentreach.i18n import joined, phrase
from agentreach.policy import access
from agentreach.policy.rights import Rights

_MAX_NAMES = 10


async def check_settles(rights: Rights, by: Principal, wait: Wait, decision: str) -> tuple[str, ...]:
    """Returns the roles in which the decision is given. A requester has none, except the lone operator."""
    role = wait.approver_role or APPROVER
    excluded = {wait.requested_by, *wait.approved_by}
    try:
        access.check_settles(by, wait, decision)
    except NotAllowed as refusal:
        raise _with_who_can(refusal.args[0], role, await rights.holders(role), excluded) from None
    if by.id != wait.requested_by:
        return by.roles
    if access.is_operator(by):
        holders = await rights.holders(role)
        if not holders - {by.id}:
            return (role,)
        if access.needs_approver(wait, decision):
            raise _with_who_can(phrase("approval.own", principal=by.id), role, holders, excluded)
    return ()


async def check_grants_to(rights: Rights, by: Principal, holder: str | None) -> None:
    """A grant is an approval in advance, so nobody but a lone operator gives one to themselves."""
    if by.id == holder:
        holders = await rights.holders(APPROVER)
        if holders - {by.id} or not access.is_operator(by):
            raise _with_who_can(phrase("approval.own", principal=by.id), APPROVER, holders, {by.id})


def _with_who_can(refusal: str, role: str, holders: set[str], excluded: set[str]) -> NotAllowed:
    names = sorted(holders - excluded or {OPERATOR.id} - excluded)
    shown = ", ".join(names[:_MAX_NAMES]) + (", …" if len(names) > _MAX_NAMES else "")
    who = (
        phrase("approval.who_can", role=role_name(role), names=shown)
        if names
        else phrase("approval.nobody", role=role)
    )
    return NotAllowed(joined([refusal, who]))
