"""Being signed in.

A session keeps the token that it was opened with, sealed with a key that only the cookie holds. The token
is authenticated at each request, so a session ends with its key, and the store alone opens nothing.
A sign-in through the identity provider keeps the verified claims instead, and lasts a working day.
"""

import hashlib
import hmac
import json
from dataclasses import dataclass
from typing import Any

from cryptography.fernet import Fernet
from starlette.types import Scope

from agentreach.api.sign_ins import SignIn, SignIns, csrf_token
from agentreach.core.clock import seconds_left
from agentreach.i18n import phrase
from agentreach.server.auth import Caller, signed_in_person
from agentreach.server.responses import Refusal
from agentreach.server.service import Service

SESSION_SECONDS = 7 * 86_400
PROVIDER_SESSION_SECONDS = 12 * 3600  # the provider cannot end it
INVITATION_SECONDS = 600


@dataclass(frozen=True)
class Session:
    caller: Caller
    token: str  # empty under the application's own login
    csrf: str


class Sessions:
    def __init__(self, service: Service) -> None:
        self._authenticator = service.authenticator
        self._service = service
        self._clock = service.reach.clock
        self._sessions = SignIns(service.reach)
        self._invitations = SignIns(service.reach, invitations=True)

    async def open(self, token: str) -> str:
        """The cookie's value. It raises as the API does for a token that is not good."""
        return await self._seal(self._sessions, token, SESSION_SECONDS)

    async def open_for_claims(self, claims: dict[str, Any]) -> str:
        """The cookie's value, for an ID token that has been verified."""
        token = json.dumps(claims)
        return await self._seal(self._sessions, token, PROVIDER_SESSION_SECONDS, is_from_provider=True)

    async def current(self, scope: Scope, cookie: str) -> Session | None:
        return await self._of_application(scope) or await self.find(cookie)

    async def find(self, cookie: str) -> Session | None:
        sealed = await self._sessions.get(derived(cookie, "id"))
        if sealed and (token := self._unsealed(sealed, cookie)):
            try:
                caller = await self._caller(token, sealed.is_from_provider)
                return Session(caller, token, derived(cookie, "csrf"))
            except Refusal as refusal:
                if refusal.status_code != 401:
                    raise
        return None

    async def _caller(self, token: str, is_from_provider: bool) -> Caller:
        if not is_from_provider:
            return await self._authenticator.caller(token)
        claims = json.loads(token)
        oidc, settings = self._authenticator.oidc, self._service.settings.oidc
        if not (oidc and settings and settings.client_id and claims["iss"] == settings.issuer):
            raise Refusal(401, "bad_token", phrase("provider.not_set_up"))
        return signed_in_person(await oidc.principal(claims))

    async def _of_application(self, scope: Scope) -> Session | None:
        login = self._service.login
        caller = await login.caller(scope) if login else None
        if caller is None:
            return None
        return Session(caller, "", await csrf_token(self._service.reach, caller.principal))

    async def close(self, cookie: str) -> None:
        await self._sessions.take(derived(cookie, "id"))

    async def invite(self) -> str:
        """A code that signs the operator in, once and soon."""
        return await self._seal(self._invitations, self._authenticator.admin_token, INVITATION_SECONDS)

    async def accept(self, code: str) -> str:
        """The token that an invitation stands for."""
        if token := self._unsealed(await self._invitations.take(derived(code, "id")), code):
            return token
        raise Refusal(401, "bad_token", phrase("token.link_used"))

    async def _seal(
        self, sign_ins: SignIns, token: str, seconds: float, is_from_provider: bool = False
    ) -> str:
        principal = (await self._caller(token, is_from_provider)).principal.id
        key = Fernet.generate_key().decode().removesuffix("=")
        sealed = _cipher(key).encrypt(token.encode()).decode()
        expires_at = self._clock() + seconds
        await sign_ins.add(SignIn(derived(key, "id"), principal, sealed, expires_at, is_from_provider))
        return key

    def _unsealed(self, sealed: SignIn | None, key: str) -> str | None:
        if sealed is None or not seconds_left(sealed.expires_at, self._clock(), 2 * SESSION_SECONDS):
            return None
        return _cipher(key).decrypt(sealed.token).decode()


def _cipher(key: str) -> Fernet:
    return Fernet(key + "=")  # the padding is left out of cookies and links


def derived(key: str, purpose: str) -> str:
    return hmac.new(purpose.encode(), key.encode(), hashlib.sha256).hexdigest()
