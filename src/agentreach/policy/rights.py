"""The rights that a principal holds now.

A task or a schedule stores its principal as it was then. Whatever acts for it later looks its roles up
again, where they came from.
"""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from agentreach.core.events import PrincipalChanged
from agentreach.core.keys import ApiKey
from agentreach.core.principal import (
    KEY,
    NAMED,
    OIDC,
    OPERATOR,
    PROGRAM,
    REVOKED,
    TRIGGER,
    Principal,
    identify,
)
from agentreach.core.state import TaskState
from agentreach.store.database import Transaction
from agentreach.store.documents import Documents, Kind
from agentreach.store.store import Store


class _Claimed(Struct, frozen=True):
    """The roles in a person's latest OIDC token."""

    roles: tuple[str, ...]
    issued_at: float


def keys_of(app: str) -> Documents[ApiKey]:
    return Documents(app, Kind.API_KEY, ApiKey)


class Rights:
    def __init__(
        self, store: Store, app: str, named: Mapping[str, Principal], triggers: Mapping[str, Principal]
    ) -> None:
        self._store = store
        self._named = named
        self._triggers = triggers
        self._keys = keys_of(app)
        self._claimed = Documents(app, Kind.OIDC_ROLES, _Claimed)

    def identify(self, who: Principal | str) -> Principal:
        return identify(who, self._named)

    async def holders(self, role: str) -> set[str]:
        """Those who are known to hold it: by name, by a key that may settle, or by their latest token."""

        def stored(tx: Transaction) -> list[Principal]:
            now = self._store.clock()
            keys = [
                key for key in self._keys.all(tx) if key.status(now) == "active" and "settle" in key.scopes
            ]
            signed_in = [Principal(name, it.roles) for name, it in self._claimed.by_key(tx).items()]
            return [*signed_in, *(key.holder(self._named) for key in keys)]

        known = [*map(self.identify, self._named), *await self._store.db.scan(stored)]
        return {principal.id for principal in known if principal.holds(role)}

    async def of_token(self, name: str, roles: Iterable[str], issued_at: float) -> Principal:
        """A token is our only word from the provider, so its roles are kept for the person's tasks."""
        claimed = _Claimed(tuple(sorted(set(roles))), issued_at)

        def is_news(tx: Transaction) -> bool:
            known = self._claimed.get(tx, name)
            return known is None or (known.roles != claimed.roles and known.issued_at <= issued_at)

        def keep(tx: Transaction) -> None:
            if is_news(tx):
                self._claimed.put(tx, name, claimed)

        if await self._store.db.read(is_news):
            await self._store.db.write(keep)
        return self._with_named(Principal(name, claimed.roles, OIDC))

    async def change(self, state: TaskState) -> PrincipalChanged | None:
        if state.first_principal.source == PROGRAM:
            return None
        return await self._store.db.read(lambda tx: self.change_in(tx, state))

    def change_in(self, tx: Transaction, state: TaskState) -> PrincipalChanged | None:
        """The event that brings a task's principal up to date, if it is not."""
        if state.first_principal.source == PROGRAM:
            return None
        known = state.started.principal
        now = self.now(tx, state.first_principal, state.started.trigger)
        is_same = set(now.roles) == set(known.roles) and now.is_revoked == known.is_revoked
        return None if is_same else PrincipalChanged(now)

    def now(self, tx: Transaction, stored: Principal, trigger: str | None = None) -> Principal:
        """Its attributes stay as they were stored, so that work never moves to another tenant."""
        return self._with_roles_now(tx, stored, trigger).with_attributes(stored.attributes)

    def _with_roles_now(self, tx: Transaction, stored: Principal, trigger: str | None) -> Principal:
        configured = self._triggers.get(trigger or "")
        if stored.source in (TRIGGER, "") and configured and configured.id == stored.id:
            return configured
        if stored.source == TRIGGER:  # which has left the config
            return stored.within(())
        if stored.source == NAMED:
            return self.identify(stored.id)
        if stored.source.startswith(KEY):
            key = self._keys.get(tx, stored.source.removeprefix(KEY))
            if key and key.status(self._store.clock()) == "active":
                return key.holder(self._named)
            return self._under_keys(stored, self._keys_named(tx, stored.id))
        if stored.source in (OIDC, "") and (claimed := self._claimed.get(tx, stored.id)):
            return self._with_named(stored.within(claimed.roles))
        return stored if stored.source else self._of_unknown_source(tx, stored)

    def known(self, tx: Transaction) -> dict[str, Principal]:
        """Each name that the config or a key gives roles to, with all that it holds by any of them."""
        holders = [OPERATOR, *map(self.identify, self._named), *self._triggers.values()]
        found: dict[str, Principal] = {}
        for it in [*holders, *(key.holder(self._named) for key in self._keys.all(tx))]:
            earlier = found.get(it.id, it)
            found[it.id] = Principal(it.id, (*earlier.roles, *it.roles), earlier.source)
        return found

    def _under_keys(self, stored: Principal, keys: Iterable[ApiKey]) -> Principal:
        """Keys are rotated, so another key of the same name carries the work on, within its own roles."""
        now = self._store.clock()
        successors = [key for key in keys if key.status(now) == "active" and "run" in key.scopes]
        if not successors:
            return Principal(stored.id, (), REVOKED)
        return stored.within(role for key in successors for role in key.holder(self._named).roles)

    def _of_unknown_source(self, tx: Transaction, stored: Principal) -> Principal:
        """0.1.0 did not record it. Such a principal keeps the roles that its name holds by any means."""
        keys = self._keys_named(tx, stored.id)
        if stored.id.startswith(f"{OIDC}:"):
            return stored
        if stored.id in self._named or stored.id == OPERATOR.id:
            return stored.within([*self.identify(stored.id).roles, *self._under_keys(stored, keys).roles])
        return self._under_keys(stored, keys) if keys else stored

    def _keys_named(self, tx: Transaction, name: str) -> list[ApiKey]:
        return [key for key in self._keys.all(tx) if key.principal == name]

    def _with_named(self, principal: Principal) -> Principal:
        listed = self._named.get(principal.id) or principal
        roles = tuple(sorted({*principal.roles, *listed.roles}))
        return Principal(principal.id, roles, principal.source, attributes=listed.attributes)


def shown_by(settler: Principal, state: TaskState) -> list[PrincipalChanged]:
    """Roles that a program vouched for cannot be looked up. It tells of a loss by settling with fewer."""
    known = state.started.principal
    if settler.id == known.id and settler.source == known.source == PROGRAM:
        narrowed = known.within(settler.roles)
        return [PrincipalChanged(narrowed)] if narrowed != known else []
    return []
