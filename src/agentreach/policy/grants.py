"""Keeping, revoking and matching standing grants."""

import secrets
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from agentreach.core.bounds import Bound, first_objection, uses_unnamed_field
from agentreach.core.errors import NotFound
from agentreach.core.grants import Grant
from agentreach.core.state import TaskState
from agentreach.core.views import timestamp
from agentreach.i18n import phrase
from agentreach.policy.proposal import ProposedCall
from agentreach.policy.rule_book import RuleBook
from agentreach.store import sessions
from agentreach.store.database import Transaction
from agentreach.store.documents import Documents, Kind
from agentreach.store.store import Store
from agentreach.text import conditions
from agentreach.toolkit.tools import Tool

_VALUES_NAMED = 10  # of those that a bound allows, on a card


class Grants:
    def __init__(self, store: Store, app: str, rule_book: RuleBook) -> None:
        self.rule_book = rule_book  # the app's rules, which no grant waives
        self._store = store
        self._documents = Documents(app, Kind.GRANT, Grant)

    def add(
        self,
        tx: Transaction,
        tool: Tool,
        bounds: Mapping[str, Bound],
        until: float,
        *,
        trigger: str | None,
        principal: str | None,
        by: str,
        unnamed_destinations: Sequence[str] = (),
    ) -> Grant:
        grant = Grant(
            id=secrets.token_hex(6),
            tool=tool.name,
            contract=tool.contract_hash,
            trigger=trigger,
            principal=principal,
            bounds=dict(bounds),
            expires_at=until,
            created_at=self._store.clock(),
            created_by=by,
            unnamed_destinations=tuple(unnamed_destinations),
            edition=2,
        )
        self._documents.put(tx, grant.id, grant, grant.tool)
        return grant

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
        grants = self._of_caller(tx, call, state)
        return next((it for it in grants if not self._objection(tx, it, call, state)), None)

    def why_not(self, tx: Transaction, call: ProposedCall, state: TaskState) -> str | None:
        """For a card, if the caller has grants of the tool. It speaks of the nearest to covering the call."""
        now = self._store.clock()

        def nearness(grant: Grant) -> tuple[bool, bool, float]:
            is_in_force = grant.status(now) == "active" and grant.contract == call.tool.contract_hash
            return not self._objection(tx, grant, call, state), is_in_force, grant.created_at

        grant = max(self._of_caller(tx, call, state), key=nearness, default=None)
        if grant is None:
            return None
        return self._objection(tx, grant, call, state) or phrase("grant.cannot_waive", id=grant.id)

    def _objection(self, tx: Transaction, grant: Grant, call: ProposedCall, state: TaskState) -> str | None:
        if objection := _objection(grant, call, self._store.clock()):
            return objection
        if grant.unnamed_destinations and sessions.has_read_outside_text(tx, state):
            return phrase("grant.unnamed_destination", id=grant.id, argument=grant.unnamed_destinations[0])
        return None

    def _of_caller(self, tx: Transaction, call: ProposedCall, state: TaskState) -> Iterator[Grant]:
        for grant in self._documents.of(tx, call.tool.name):
            if grant.is_for(state.started.trigger, call.principal.id) and grant.task_id in (None, state.root):
                yield grant


def _objection(grant: Grant, call: ProposedCall, now: float) -> str | None:
    """Why the grant does not cover the call. It quotes no argument, since one may be a secret."""
    if grant.revoked_at:
        return phrase("grant.was_revoked", id=grant.id, who=grant.revoked_by)
    if grant.status(now) == "expired":
        return phrase("grant.has_expired", id=grant.id, time=timestamp(grant.expires_at))
    if grant.contract != call.tool.contract_hash:
        return phrase("grant.is_outdated", id=grant.id, tool=grant.tool)
    for path, bound in grant.bounds.items():
        if first_objection({path: bound}, call.arguments, call.tool.parameters):
            return phrase(
                "grant.out_of_bounds",
                id=grant.id,
                argument=path,
                bound=conditions.bound(path, _shortened(bound)),
            )
    if name := _unnamed_argument(grant, call):
        return phrase("grant.unnamed_argument", id=grant.id, argument=name)
    return None


def _shortened(bound: Bound) -> Bound:
    if bound.allow is None or len(bound.allow) <= _VALUES_NAMED:
        return bound
    return msgspec.structs.replace(bound, allow=(*bound.allow[:_VALUES_NAMED], "…"))


def _unnamed_argument(grant: Grant, call: ProposedCall) -> str | None:
    """Bounds on `to` must not be escaped through `cc`, so an optional argument they omit stays unused."""
    if not grant.bounds:
        return None
    schema = call.tool.parameters
    free = {path.partition(".")[0] for path in grant.bounds} | set(schema.get("required", ()))
    for name, value in call.arguments.items():
        if name not in free and value not in (None, [], call.tool.defaults.get(name)):
            return name
        if grant.edition > 1 and uses_unnamed_field(grant.bounds, {name: value}, schema):
            return f"{name}.*"
    return None
