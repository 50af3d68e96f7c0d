"""Reading and verifying the audit log."""

from collections.abc import AsyncIterator
from typing import Any

from agentreach.api.app import App, Who
from agentreach.audit import latest as by_time
from agentreach.audit import verification
from agentreach.audit.entries import AuditEntry, AuditFilter, audit_entries
from agentreach.core.principal import AUDITOR, OPERATOR
from agentreach.i18n import phrase
from agentreach.policy import access
from agentreach.store import choices as stored_choices


async def entries(
    app: App, *, after: str | None = None, principal: Who = OPERATOR, **filters: Any
) -> AsyncIterator[AuditEntry]:
    """Filters: `task_id`, `tool`, `status`, `code`, `risk`, `asked_by`, `channel`, `since` and `until`."""
    wanted = _filter(app, principal, filters)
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


async def latest(
    app: App, limit: int, *, offset: int = 0, principal: Who, **filters: Any
) -> by_time.AuditPage:
    """A page of `entries` by time, newest first, and their number."""
    wanted = _filter(app, principal, filters)
    return await by_time.latest(app.runtime.store, app.settings.app, wanted, offset, limit)


async def choices(app: App, limit: int, principal: Who) -> dict[str, list[str]]:
    """The first `limit` of the "people" and of the "tools" that the principal's filters can match."""
    own = access.only_own(app.principal(principal))
    name = app.settings.app
    return await app.runtime.store.db.scan(
        lambda tx: {
            "people": [own] if own else stored_choices.people(tx, name, limit),
            "tools": stored_choices.tools(tx, name, own, limit),
        }
    )


async def verify(app: App, *, principal: Who = OPERATOR) -> verification.Verification:
    """Check every task's hash chain."""
    access.require_role(app.principal(principal), AUDITOR, phrase("purpose.verify_audit"))
    return await app.runtime.store.db.scan(verification.verify)


def _filter(app: App, principal: Who, filters: dict[str, Any]) -> AuditFilter:
    who = app.principal(principal)
    return AuditFilter(reader=access.only_own(who), shown_to=who, **filters)
