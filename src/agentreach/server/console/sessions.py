"""Being signed in.

A session keeps the token that it was opened with, sealed with a key that only the cookie holds. The token
is authenticated at each request, so a session ends with its key, and the store alone opens nothing.
"""

import hashlib
import hmac
from dataclasses import dataclass

from cryptography.fernet import Fernet
from msgspec import Struct

from agentreach.core.clock import seconds_left
from agentreach.i18n import phrase
from agentreach.server.caller import Caller
from agentreach.server.responses import Refusal
from agentreach.server.service import Service
from agentreach.store.database import Transaction
from agentreach.store.documents import Documents, Kind

SESSION_SECONDS = 7 * 86_400
INVITATION_SECONDS = 600
MAX_FOR_EACH_PRINCIPAL = 50


class _Sealed(Struct, frozen=True):
    id: str  # a hash of its key
    principal: str
    token: str
    expires_at: float


@dataclass(frozen=True)
class Session:
    caller: Caller
    token: str
    csrf: str


class Sessions:
    def __init__(self, service: Service) -> None:
        self._authenticator, self._store = service.authenticator, service.reach.runtime.store
        self._sessions = Documents(service.reach.settings.app, Kind.CONSOLE_SESSION, _Sealed)
        self._invitations = Documents(service.reach.settings.app, Kind.CONSOLE_INVITATION, _Sealed)

    async def open(self, token: str) -> str:
        """The cookie's value. It raises as the API does for a token that is not good."""
        return await self._seal(self._sessions, token, SESSION_SECONDS)

    async def find(self, cookie: str) -> Session | None:
        sealed = await self._store.db.read(lambda tx: self._sessions.get(tx, _derived(cookie, "id")))
        if token := self._unsealed(sealed, cookie):
            try:
                return Session(await self._authenticator.caller(token), token, _derived(cookie, "csrf"))
            except Refusal as refusal:
                if refusal.status_code != 401:
                    raise
        return None

    async def close(self, cookie: str) -> None:
        await self._store.db.write(lambda tx: self._sessions.delete(tx, _derived(cookie, "id")))

    async def invite(self) -> str:
        """A code that signs the operator in, once and soon."""
        return await self._seal(self._invitations, self._authenticator.admin_token, INVITATION_SECONDS)

    async def accept(self, code: str) -> str:
        """The token that an invitation stands for."""

        def take(tx: Transaction) -> _Sealed | None:
            sealed = self._invitations.get(tx, _derived(code, "id"))
            return sealed if sealed and self._invitations.delete(tx, sealed.id) else None

        if await self._store.db.read(lambda tx: self._invitations.get(tx, _derived(code, "id"))) and (
            token := self._unsealed(await self._store.db.write(take), code)
        ):
            return token
        raise Refusal(401, "bad_token", phrase("token.link_used"))

    async def _seal(self, documents: Documents[_Sealed], token: str, seconds: float) -> str:
        principal, now = (await self._authenticator.caller(token)).principal.id, self._store.clock()
        key = Fernet.generate_key().decode().removesuffix("=")
        sealed = _Sealed(
            _derived(key, "id"), principal, _cipher(key).encrypt(token.encode()).decode(), now + seconds
        )

        def keep(tx: Transaction) -> None:
            known = sorted(documents.all(tx), key=lambda it: -it.expires_at)
            crowded_out = [it for it in known if it.principal == principal][MAX_FOR_EACH_PRINCIPAL - 1 :]
            for old in crowded_out + [it for it in known if it.expires_at <= now]:
                documents.delete(tx, old.id)
            documents.put(tx, sealed.id, sealed)

        await self._store.db.write(keep)
        return key

    def _unsealed(self, sealed: _Sealed | None, key: str) -> str | None:
        if sealed is None or not seconds_left(sealed.expires_at, self._store.clock(), 2 * SESSION_SECONDS):
            return None
        return _cipher(key).decrypt(sealed.token).decode()


def _cipher(key: str) -> Fernet:
    return Fernet(key + "=")  # the padding is left out of cookies and links


def _derived(key: str, purpose: str) -> str:
    return hmac.new(purpose.encode(), key.encode(), hashlib.sha256).hexdigest()
