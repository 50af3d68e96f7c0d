"""From a bearer token to a caller: the admin token, an API key or an OIDC JWT."""

from collections.abc import Mapping
from copy import copy
from typing import TYPE_CHECKING, Any, get_args

from msgspec import Struct

from agentreach.api.admin_token import AdminToken
from agentreach.api.keys import KEY_PREFIX, Keys
from agentreach.core.keys import Scope
from agentreach.core.principal import ADMIN, OPERATOR, Principal
from agentreach.i18n import phrase
from agentreach.reach import Reach
from agentreach.server.responses import Refusal
from agentreach.server.settings import OidcSettings

if TYPE_CHECKING:
    from agentreach.server.oidc import Oidc


class Caller(Struct, frozen=True):
    principal: Principal
    scopes: frozenset[Scope]


ADMIN_CALLER = Caller(OPERATOR, frozenset(get_args(Scope)))


def signed_in_person(principal: Principal) -> Caller:
    """Someone who came through a login has no token to limit them, so their roles alone do."""
    scopes = ADMIN_CALLER.scopes
    return Caller(principal, scopes if principal.holds(ADMIN) else scopes - {"admin"})


class TokenAuthenticator:
    def __init__(self, reach: Reach, oidc: OidcSettings | None) -> None:
        self._reach = reach
        self._keys = Keys(reach)
        self._admin = AdminToken(reach)
        self.admin_token = self._admin.value
        self.admin_token_file = self._admin.file
        self.oidc: Oidc | None = None
        if oidc:
            from agentreach.server import oidc as provider

            self.oidc = provider.Oidc(oidc, reach)

    async def caller(self, token: str) -> Caller:
        if not token:
            raise Refusal(
                401, "no_token", "Send `Authorization: Bearer TOKEN`. `reach keys create` makes a key."
            )
        if self._admin.is_ours(token):
            return ADMIN_CALLER
        if await self._admin.is_of_another_server(token):
            return copy(ADMIN_CALLER)  # not itself, since our scrubber does not know this token
        if self.oidc and not token.startswith(KEY_PREFIX):
            return await self.oidc.caller(token)
        key = await self._keys.find(token)
        status = key.status(self._reach.clock()) if key else "unknown"
        if key is None or status != "active":
            raise Refusal(401, "bad_token", phrase(f"token.refused.{status}"))
        return Caller(key.holder(self._reach.settings.named_principals), key.scopes)


def caller_of(request: Mapping[str, Any]) -> Caller:
    """As the guard found it. `request` is an ASGI scope, or a Request."""
    caller: Caller = request["state"]["caller"]
    return caller


def bearer_token(headers: Mapping[str, str]) -> str:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def require_scope(caller: Caller, scope: Scope) -> None:
    if scope not in caller.scopes:
        message = phrase("token.lacks_scope", scope=scope)
        challenge = f'Bearer error="insufficient_scope", scope="reach:{scope}"'
        raise Refusal(403, "missing_scope", message, {"WWW-Authenticate": challenge})
