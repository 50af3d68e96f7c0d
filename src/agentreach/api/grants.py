"""Standing grants, as their reader sees them."""

from collections.abc import Mapping
from datetime import datetime
from functools import partial
from typing import Any

from msgspec.structs import asdict

from agentreach.api.app import App, Who
from agentreach.core.errors import NotFound, ReachError, did_you_mean
from agentreach.core.grants import Grant
from agentreach.core.principal import APPROVER, AUDITOR, OIDC, OPERATOR, TRIGGER, Principal
from agentreach.core.views import moment
from agentreach.i18n import phrase
from agentreach.policy.access import require_role
from agentreach.policy.approvers import check_grants_to
from agentreach.policy.grant_checks import checked_bounds, rules_over
from agentreach.store import listing


class GrantView(Grant, frozen=True, kw_only=True):
    is_outdated: bool  # its tool has changed or gone

    def status(self, now: float) -> str:
        status = super().status(now)
        return "outdated" if status == "active" and self.is_outdated else status

    def to_json(self, now: float) -> dict[str, Any]:
        fields = asdict(self)
        del fields["edition"], fields["is_outdated"]
        times = {name: at and moment(at) for name, at in fields.items() if name.endswith("_at")}
        return fields | times | {"status": self.status(now)}


class GrantManager:
    def __init__(self, app: App) -> None:
        self._app = app
        self._grants = app.runtime.grants
        self._registry = app.runtime.registry

    async def create(
        self,
        tool: str,
        *,
        until: datetime,
        trigger: str | None = None,
        principal: str | None = None,
        bounds: Mapping[str, Any] | None = None,
        by: Who = OPERATOR,
    ) -> GrantView:
        by = self._app.principal(by)
        require_role(by, APPROVER, phrase("purpose.create_grant"))
        await self._registry.refresh()  # a grant is bound to the tool's contract
        found = self._registry.get(tool)
        now = self._app.clock()
        if found is None:
            raise NotFound(self._registry.no_such_tool(tool, by))
        if not trigger and not principal:
            raise ReachError(phrase("grant.for_whom"))
        if until.timestamp() <= now:
            raise ReachError(phrase("grant.in_the_past", until=until))
        holder = await self._runs_as(trigger, principal, until) if trigger else None
        if principal and not holder:
            holder = await self._known_principal(principal)
        await check_grants_to(self._app.runtime.rights, by, holder.id if holder else principal)
        checked = checked_bounds(found, bounds or {}, holder)
        rules_over(
            found, checked, self._grants.rule_book.rules, holder.id if holder else principal, bool(trigger)
        )
        grant = await self._app.runtime.store.db.write(
            lambda tx: self._grants.add(
                tx,
                found,
                checked,
                until.timestamp(),
                trigger=trigger or None,
                principal=principal or None,
                by=by.id,
            )
        )
        return self._view(grant)

    async def _runs_as(self, name: str, principal: str | None, until: datetime) -> Principal | None:
        """None in an app without triggers, whose program names them itself, with the option `trigger`."""
        triggers = self._app.runtime.triggers
        known = {it.name: it for it in await triggers.list()}
        if not known:
            return None
        if name not in known:
            own = [it for it in known if it.partition("/")[2] == name]
            raise NotFound(phrase("grant.no_trigger", name=name[:100], hint=did_you_mean(name, own or known)))
        trigger = known[name]
        if principal and principal != trigger.principal:
            raise ReachError(
                phrase(
                    "grant.other_principal",
                    trigger=name,
                    runs_as=trigger.principal,
                    principal=principal[:100],
                )
            )
        is_too_short = trigger.next_run and until.timestamp() <= trigger.next_run.timestamp()
        if is_too_short and not await triggers.schedules.is_due(name):
            raise ReachError(phrase("grant.ends_before_run", time=trigger.next_run))
        return await triggers.runs_as(name)

    async def _known_principal(self, name: str) -> Principal | None:
        """None where the roles come with each request: from OIDC, or from a program that vouches for them."""
        runtime = self._app.runtime
        known = await runtime.store.db.read(runtime.rights.known)
        if name in known:
            return known[name]
        has_own_users = (
            known.keys() - {OPERATOR.id} - {it.id for it in known.values() if it.source == TRIGGER}
        )
        if has_own_users and not name.startswith(f"{OIDC}:") and not await self._has_tasks(name):
            raise NotFound(phrase("grant.no_principal", name=name[:100], hint=did_you_mean(name, known)))
        return None

    async def _has_tasks(self, name: str) -> bool:
        lines = partial(listing.task_lines, app=self._app.settings.app, principal=name, limit=1)
        return bool(await self._app.runtime.store.db.read(lines))

    async def list(self, *, principal: Who = OPERATOR) -> list[GrantView]:
        """Those that name the principal, or all for an approver or an auditor. Ended ones too."""
        who = self._app.principal(principal)
        await self._registry.refresh()
        sees_all = who.holds(APPROVER, AUDITOR)
        return [self._view(it) for it in await self._grants.list() if sees_all or it.principal == who.id]

    async def revoke(self, grant_id: str, *, by: Who = OPERATOR) -> GrantView:
        by = self._app.principal(by)
        require_role(by, APPROVER, phrase("purpose.revoke_grant"))
        return self._view(await self._grants.revoke(grant_id, by.id))

    def _view(self, grant: Grant) -> GrantView:
        tool = self._registry.get(grant.tool)
        return GrantView(**asdict(grant), is_outdated=not tool or tool.contract_hash != grant.contract)
