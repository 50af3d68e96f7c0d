"""Standing grants, as their reader sees them."""

import secrets
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from msgspec.structs import asdict

from agentreach.api.app import App, Who
from agentreach.core.bounds import Bound, parse_bounds
from agentreach.core.errors import NotFound, ReachError
from agentreach.core.grants import Grant
from agentreach.core.principal import APPROVER, AUDITOR, OPERATOR
from agentreach.core.views import moment
from agentreach.i18n import phrase
from agentreach.policy.access import require_role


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
        grant = Grant(
            id=secrets.token_hex(6),
            tool=found.name,
            contract=found.contract_hash,
            trigger=trigger or None,
            principal=principal or None,
            bounds=_checked(bounds or {}, found.parameters),
            expires_at=until.timestamp(),
            created_at=now,
            created_by=by.id,
            edition=2,
        )
        await self._grants.add(grant)
        return self._view(grant)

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


def _checked(bounds: Mapping[str, Any], parameters: Mapping[str, Any]) -> dict[str, Bound]:
    try:
        return parse_bounds(bounds, parameters)
    except ValueError as error:
        raise ReachError(f"The grant's {error}") from None
