"""Creating, revoking and matching standing grants."""

import secrets
from collections.abc import Mapping
from datetime import datetime
from typing import Any

import msgspec

from agentreach.core.bounds import Bound, first_objection, parse_bounds
from agentreach.core.errors import NotFound, ReachError
from agentreach.core.grants import Grant
from agentreach.core.principal import APPROVER, OPERATOR, Principal
from agentreach.policy.access import require_role
from agentreach.policy.proposal import ProposedCall
from agentreach.registry.registry import Registry
from agentreach.store.database import Transaction
from agentreach.store.documents import Documents
from agentreach.store.store import Store


class Grants:
    def __init__(self, store: Store, registry: Registry, app: str) -> None:
        self._store, self._registry = store, registry
        self._documents = Documents(app, "grant", Grant)

    async def create(
        self,
        tool: str,
        *,
        until: datetime,
        trigger: str | None = None,
        principal: str | None = None,
        bounds: Mapping[str, Any] | None = None,
        by: Principal = OPERATOR,
    ) -> Grant:
        require_role(by, APPROVER, "create a grant")
        found, now = self._registry.get(tool), self._store.clock()
        if found is None:
            raise NotFound(self._registry.no_such_tool(tool, by))
        if not trigger and not principal:
            raise ReachError("Say whom the grant is for: a trigger, a principal or both.")
        if until.timestamp() <= now:
            raise ReachError(f"The grant would end in the past ({until}). Give a later date.")
        grant = Grant(
            id=secrets.token_hex(6),
            tool=found.name,
            contract=found.contract_hash,
            trigger=trigger or None,
            principal=principal or None,
            bounds=_checked(bounds or {}, found.parameters.get("properties", {})),
            expires_at=until.timestamp(),
            created_at=now,
            created_by=by.id,
        )
        await self._store.db.write(lambda tx: self._documents.put(tx, grant.id, grant, grant.tool))
        return grant

    async def list(self) -> list[Grant]:
        """Expired and revoked ones too: the audit refers to them."""
        return sorted(await self._store.db.scan(self._documents.all), key=lambda grant: grant.created_at)

    async def revoke(self, grant_id: str, *, by: Principal = OPERATOR) -> Grant:
        require_role(by, APPROVER, "revoke a grant")

        def revoke(tx: Transaction) -> Grant:
            for grant in self._documents.all(tx):
                if grant.id == grant_id:
                    if not grant.revoked_at:
                        grant = msgspec.structs.replace(
                            grant, revoked_at=self._store.clock(), revoked_by=by.id
                        )
                        self._documents.put(tx, grant.id, grant, grant.tool)
                    return grant
            raise NotFound(f'No grant "{grant_id}". `reach grants list` shows them.')

        return await self._store.db.write(revoke)

    def covering(self, tx: Transaction, call: ProposedCall, trigger: str | None) -> Grant | None:
        now = self._store.clock()
        for grant in self._documents.of(tx, call.tool.name):
            is_for_caller = grant.trigger in (None, trigger) and grant.principal in (None, call.principal.id)
            is_current = grant.status(now) == "active" and grant.contract == call.tool.contract_hash
            if is_for_caller and is_current and _is_within(grant.bounds, call):
                return grant
        return None


def _is_within(bounds: Mapping[str, Bound], call: ProposedCall) -> bool:
    """Bounds on `to` must not be escaped through `cc`, so an optional argument they omit stays unused."""
    free = {path.partition(".")[0] for path in bounds} | set(call.tool.parameters.get("required", ()))
    for name, value in call.arguments.items() if bounds else ():
        if name not in free and value not in (None, [], call.tool.defaults.get(name)):
            return False
    return first_objection(bounds, call.arguments) is None


def _checked(bounds: Mapping[str, Any], parameters: Mapping[str, Any]) -> dict[str, Bound]:
    try:
        return parse_bounds(bounds, parameters)
    except ValueError as error:
        raise ReachError(f"The grant's {error}") from None
