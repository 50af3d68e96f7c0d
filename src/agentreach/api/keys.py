"""API keys. Only a hash is stored; the token is random enough that a fast one will do."""

import hashlib
import hmac
import secrets
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, get_args

import msgspec

from agentreach.api.app import App, Who
from agentreach.core import codec
from agentreach.core.errors import NotFound, ReachError, did_you_mean
from agentreach.core.inputs import to_unaltered_json
from agentreach.core.keys import ApiKey, Scope
from agentreach.core.principal import ADMIN, OPERATOR, Principal
from agentreach.core.views import timestamp
from agentreach.core.zones import checked_zone
from agentreach.i18n import phrase
from agentreach.policy.access import require_role
from agentreach.policy.rights import keys_of
from agentreach.store.database import Transaction

DEFAULT_SCOPES: frozenset[Scope] = frozenset({"read", "run"})
KEY_PREFIX = "reach_"
OIDC_PREFIX = "oidc:"  # starts the id of every principal that a JWT proves, and of no other


def key_json(key: ApiKey, app: App) -> dict[str, Any]:
    holder = key.holder(app.settings.named_principals)
    return {
        "id": key.id,
        "principal": key.principal,
        "roles": holder.roles,
        "attributes": holder.attributes,
        "scopes": sorted(key.scopes),
        "status": key.status(app.clock()),
        "created_at": timestamp(key.created_at),
        "expires_at": key.expires_at and timestamp(key.expires_at),
    }


class Keys:
    def __init__(self, app: App) -> None:
        self._app = app
        self._store = app.runtime.store
        self._documents = keys_of(app.settings.app)

    async def create(
        self,
        principal: str,
        *,
        roles: Sequence[str] | None = None,
        scopes: Iterable[str] = DEFAULT_SCOPES,
        days: float | None = None,
        attributes: Mapping[str, Any] | None = None,
        by: Who = OPERATOR,
    ) -> tuple[ApiKey, str]:
        """The key and its token, which cannot be had again."""
        require_role(self._app.principal(by), ADMIN, phrase("purpose.create_key"))
        if not 0 < len(principal := principal.strip()) <= 128 or principal.startswith(OIDC_PREFIX):
            raise ReachError(
                f'A key\'s principal has 1 to 128 characters and does not start with "{OIDC_PREFIX}".'
            )
        wanted = set(scopes)
        if unknown := sorted(wanted - set(get_args(Scope))):
            raise ReachError(f'There is no scope "{unknown[0]}". {did_you_mean(unknown[0], get_args(Scope))}')
        if days is not None and not 0 < days <= 36_500:
            raise ReachError("A key lasts more than 0 days and at most 36,500. Leave it out for no expiry.")
        attributes = to_unaltered_json(attributes or {}, self._app.scrubber)
        try:
            holder = msgspec.convert(
                codec.as_json(Principal(principal, attributes=dict(attributes))), Principal
            )
            if holder.timezone:
                checked_zone(holder.timezone)
        except ValueError as error:
            raise ReachError("`attributes`: " + str(error)) from None
        key_id = secrets.token_hex(6)
        now = self._app.clock()
        token = f"{KEY_PREFIX}{key_id}_{secrets.token_hex(32)}"
        key = ApiKey(
            id=key_id,
            principal=principal,
            roles=None if roles is None else tuple(roles),
            scopes=msgspec.convert(wanted, frozenset[Scope]),
            hash=_hash(token),
            created_at=now,
            expires_at=days and now + days * 86_400,
            attributes=holder.attributes,
        )
        await self._store.db.write(lambda tx: self._documents.put(tx, key.id, key))
        return key, token

    async def find(self, token: str) -> ApiKey | None:
        """Read from the store each time, so that a revocation by any process holds at once."""
        key_id = token.removeprefix(KEY_PREFIX).partition("_")[0]
        key = await self._store.db.read(lambda tx: self._documents.get(tx, key_id))
        return key if key and hmac.compare_digest(key.hash, _hash(token)) else None

    async def all(self, *, principal: Who = OPERATOR) -> list[ApiKey]:
        require_role(self._app.principal(principal), ADMIN, phrase("purpose.list_keys"))
        return sorted(await self._store.db.scan(self._documents.all), key=lambda key: key.created_at)

    async def revoke(self, id_or_token: str, *, by: Who = OPERATOR) -> ApiKey:
        require_role(self._app.principal(by), ADMIN, phrase("purpose.revoke_key"))
        key_id = id_or_token.strip().removeprefix(KEY_PREFIX).partition("_")[0]

        def revoke(tx: Transaction) -> ApiKey:
            if (key := self._documents.get(tx, key_id)) is None:
                raise NotFound(f'No key has the id "{key_id[:24]}". `reach keys list` shows them.')
            key = msgspec.structs.replace(key, revoked_at=key.revoked_at or self._store.clock())
            self._documents.put(tx, key.id, key)
            return key

        return await self._store.db.write(revoke)


async def oidc_principal(app: App, subject: str, roles: Iterable[str], issued_at: float) -> Principal:
    """For a JWT that has been verified. The newest one's roles also hold for the tasks under way."""
    return await app.runtime.rights.of_token(OIDC_PREFIX + subject, roles, issued_at)


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
