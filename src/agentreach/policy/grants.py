"""Keeping, revoking and matching standing grants."""

import msgspec

from agentreach.core.bounds import first_objection, uses_unnamed_field
from agentreach.core.errors import NotFound
from agentreach.core.grants import Grant
from agentreach.core.state import TaskState
from agentreach.i18n import phrase
from agentreach.policy.proposal import ProposedCall
from agentreach.store.database import Transaction
from agentreach.store.documents import Documents, Kind
from agentreach.store.store import Store


class Grants:
    def __init__(self, store: Store, app: str) -> None:
        self._store = store
        self._documents = Documents(app, Kind.GRANT, Grant)

    async def add(self, grant: Grant) -> None:
        await self._store.db.write(lambda tx: self._documents.put(tx, grant.id, grant, grant.tool))

    async def list(self) -> list[Grant]:
        """Expired and revoked ones too: the audit refers to them."""
        return sorted(await self._store.db.scan(self._documents.all), key=lambda grant: grant.created_at)

    async def revoke(self, grant_id: str, by: str) -> Grant:
        def revoke(tx: Transaction) -> Grant:
            for grant in self._documents.all(tx):
                if grant.id == grant_id:
                    return self._revoke(tx, grant, by)
            raise NotFound(phrase("grant.not_found", id=grant_id))

        return await self._store.db.write(revoke)

    def end_with_schedule(self, tx: Transaction, name: str, by: str, last_task: str | None = None) -> None:
        """So that they do not cover a new schedule of that name. The `last_task` may still use them."""
        for grant in self._documents.all(tx):
            if grant.trigger == name and not grant.task_id:
                if last_task:
                    self._documents.put(
                        tx, grant.id, msgspec.structs.replace(grant, task_id=last_task), grant.tool
                    )
                else:
                    self._revoke(tx, grant, by)

    def end_leftovers(self, tx: Transaction, name: str) -> None:
        """Before a schedule is made. 0.1.0 left the grants of a deleted one in force."""
        for grant in self._documents.all(tx):
            if grant.trigger == name and grant.edition == 1 and not grant.task_id:
                self._revoke(tx, grant, "runtime")

    def _revoke(self, tx: Transaction, grant: Grant, by: str) -> Grant:
        if not grant.revoked_at:
            grant = msgspec.structs.replace(grant, revoked_at=self._store.clock(), revoked_by=by)
            self._documents.put(tx, grant.id, grant, grant.tool)
        return grant

    def covering(self, tx: Transaction, call: ProposedCall, state: TaskState) -> Grant | None:
        now = self._store.clock()
        trigger = state.started.trigger
        for grant in self._documents.of(tx, call.tool.name):
            is_for_caller = grant.trigger in (None, trigger) and grant.principal in (None, call.principal.id)
            is_current = grant.status(now) == "active" and grant.contract == call.tool.contract_hash
            if (
                is_for_caller
                and is_current
                and grant.task_id in (None, state.root)
                and _is_within(grant, call)
            ):
                return grant
        return None


def _is_within(grant: Grant, call: ProposedCall) -> bool:
    """Bounds on `to` must not be escaped through `cc`, so an optional argument they omit stays unused."""
    bounds = grant.bounds
    if grant.edition > 1 and uses_unnamed_field(bounds, call.arguments, call.tool.parameters):
        return False
    free = {path.partition(".")[0] for path in bounds} | set(call.tool.parameters.get("required", ()))
    if bounds:
        for name, value in call.arguments.items():
            if name not in free and value not in (None, [], call.tool.defaults.get(name)):
                return False
    return first_objection(bounds, call.arguments, call.tool.parameters) is None
