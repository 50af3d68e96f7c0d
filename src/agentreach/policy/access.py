"""Who may see, cancel and settle what. To those who may not see a thing, it does not exist."""

from agentreach.core.errors import NotAllowed, NotFound
from agentreach.core.events import WaitOpened
from agentreach.core.principal import ADMIN, APPROVER, AUDITOR, OPERATOR, Principal, role_name
from agentreach.core.state import TaskState
from agentreach.core.waits import Wait
from agentreach.i18n import phrase
from agentreach.store import journal
from agentreach.store.database import Transaction
from agentreach.store.journal import no_such_task


def require_role(principal: Principal, role: str, purpose: str) -> None:
    if not principal.holds(role):
        raise NotAllowed(
            phrase("access.needs_role", principal=principal.id, role=role_name(role), purpose=purpose)
        )


def only_own(principal: Principal, role: str = AUDITOR) -> str | None:
    """The id to filter a list by, unless the principal's role shows it everyone's."""
    return None if principal.holds(role) else principal.id


def check_sees(principal: Principal, state: TaskState, app: str) -> None:
    if state.started.app != app or only_own(principal) not in (None, state.started.principal.id):
        raise no_such_task(state.id)


def is_restrictable(principal: Principal, state: TaskState) -> bool:
    return principal.id != state.started.principal.id and not principal.holds(ADMIN)


def check_cleared(tx: Transaction, principal: Principal, state: TaskState) -> None:
    """For a reader of another's task, which may hold values that only some roles are shown."""
    for restriction in journal.restrictions_on(tx, state):
        if not principal.holds(*restriction.roles):
            roles = " / ".join(restriction.roles) or ADMIN
            raise NotAllowed(phrase("access.restricted", id=state.id, roles=roles, principal=principal.id))


def check_controls(principal: Principal, state: TaskState, purpose: str) -> None:
    if principal.id != state.started.principal.id:
        require_role(principal, ADMIN, phrase(f"purpose.control.{purpose}"))


def check_sees_waits(principal: Principal, state: TaskState, app: str, wait_id: str) -> None:
    """Its requester and every approver do, and whoever holds the role that it asks for."""
    opened = (it.wait for it in state.events if isinstance(it, WaitOpened))
    may_see = only_own(principal, APPROVER) in (None, state.started.principal.id) or any(
        wait.id == wait_id and wait.approver_role in principal.roles for wait in opened
    )
    if state.started.app != app or not may_see:
        raise no_such_wait(wait_id)


def needs_approver(wait: Wait, decision: str) -> bool:
    return wait.settler == "approver" and decision not in ("deny", "stop")  # a requester may always withdraw


def is_operator(principal: Principal) -> bool:
    return principal.id == OPERATOR.id and principal.holds(ADMIN)


def check_settles(principal: Principal, wait: Wait, decision: str) -> None:
    """Whether the operator is alone takes a look at the store, which `approvers.check_settles` adds."""
    if not needs_approver(wait, decision):
        return
    require_role(principal, wait.approver_role or APPROVER, phrase("purpose.settle", kind=wait.kind))
    if principal.id == wait.requested_by and (wait.approvals > 1 or not is_operator(principal)):
        raise NotAllowed(phrase("approval.own", principal=principal.id))
    if principal.id in wait.approved_by:
        raise NotAllowed(phrase("approval.given_already", principal=principal.id))


def no_such_wait(wait_id: str) -> NotFound:
    return NotFound(phrase("wait.not_found", id=wait_id[:60]))
