"""Reading and verifying the audit log."""

from collections.abc import AsyncIterator
from typing import Any

from agentreach.api.app import App, Who
from agentreach.audit import verification
from agentreach.audit.entries import AuditEntry, AuditFilter, audit_entries
from agentreach.core.principal import AUDITOR, OPERATOR
from agentreach.i18n import phrase
from agentreach.policy import access


async def entries(
    app: App, *, after: str | None = None, principal: Who = OPERATOR, **filters: Any
) -> AsyncIterator[AuditEntry]:
    """Filters: `task_id`, `tool`, `status`, `code`, `risk`, `asked_by`, `since` and `until`."""
    who = app.principal(principal)
    wanted = AuditFilter(reader=access.only_own(who), shown_to=who, **filters)
    async for entry in audit_entries(app.runtime.store, app.settings.app, wanted, after):
        yield entry


async def first(app: App, limit: int | None, *, principal: Who, **filters: Any) -> list[AuditEntry]:
    """The first `limit` of `entries`, and one more if there is one."""
    found = []
    async for entry in entries(app, principal=principal, **filters):
        found.append(entry)
        if limit and len(found) > limit:
            break
    return found


async def verify(app: App, *, principal: Who = OPERATOR) -> verification.Verification:
    """Check every task's hash chain."""
    access.require_role(app.principal(principal), AUDITOR, phrase("purpose.verify_audit"))
    return await app.runtime.store.db.scan(verification.verify)
