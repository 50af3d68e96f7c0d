"""From a bearer token to a caller: the admin token, an API key or an OIDC JWT."""

import hmac
import os
import secrets
from copy import copy
from functools import partial
from pathlib import Path
from typing import get_args

from filelock import FileLock

from agentreach.core import codec
from agentreach.core.errors import ConfigError
from agentreach.core.keys import Scope
from agentreach.core.principal import OPERATOR
from agentreach.reach import Reach
from agentreach.server.caller import Caller
from agentreach.server.keys import KEY_PREFIX, Keys
from agentreach.server.responses import Refusal
from agentreach.server.settings import OidcSettings
from agentreach.store import leases
from agentreach.store.database import Transaction

ADMIN_CALLER = Caller(OPERATOR, frozenset(get_args(Scope)))


class TokenAuthenticator:
    def __init__(self, reach: Reach, oidc: OidcSettings | None) -> None:
        self._reach, store = reach, reach.runtime.store
        self._keys = Keys(store, reach.settings.app)
        given = given_admin_token()
        self.admin_token_file = None if given else store.folder / "admin-token"
        self.admin_token = _kept_token(self.admin_token_file) if self.admin_token_file else given
        if not (self.admin_token.isascii() and self.admin_token.isprintable()):
            raise ConfigError("The admin token goes in an HTTP header, so it must be ASCII. Choose another.")
        reach.runtime.scrubber.learn(self.admin_token)
        # Each machine makes its own. Its hash opens the others too, for as long as its server lives.
        self._shares_tokens = store.spans_machines and not given
        if self._shares_tokens:
            name, node = self._hold_of(self.admin_token), store.nodes.own
            store.db.write_blocking(lambda tx: leases.put(tx, name, node))
        self._oidc = None
        if oidc:
            from agentreach.server.oidc import Oidc

            self._oidc = Oidc(oidc, reach.runtime.rights, store.clock)

    async def caller(self, token: str) -> Caller:
        if not token:
            raise Refusal(
                401, "no_token", "Send `Authorization: Bearer TOKEN`. `reach keys create` makes a key."
            )
        if hmac.compare_digest(token.encode(), self.admin_token.encode()):
            return ADMIN_CALLER
        may_be_made = self._shares_tokens and token.isalnum()  # as no key or JWT is
        if may_be_made and await self._reach.runtime.store.db.read(
            partial(self._is_of_a_living_server, token)
        ):
            return copy(ADMIN_CALLER)  # not itself, since our scrubber does not know this token
        if self._oidc and not token.startswith(KEY_PREFIX):
            return await self._oidc.caller(token)
        key = await self._keys.find(token)
        status = key.status(self._reach.runtime.store.clock()) if key else "not known here"
        if key is None or status != "active":
            raise Refusal(401, "bad_token", f"This token is {status}. `reach keys create` makes a new key.")
        return Caller(key.holder(self._reach.settings.principals), key.scopes)

    def _is_of_a_living_server(self, token: str, tx: Transaction) -> bool:
        nodes = self._reach.runtime.store.nodes
        return any(nodes.life(tx, node) == "alive" for node in leases.holders(tx, self._hold_of(token)))

    def _hold_of(self, token: str) -> str:
        return f"admin token {codec.digest([self._reach.settings.app, token])}"


def given_admin_token() -> str:
    return os.environ.get("REACH_ADMIN_TOKEN", "").strip()


def bearer_token(authorization: str | None) -> str:
    scheme, _, token = (authorization or "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def require_scope(caller: Caller, scope: Scope) -> None:
    if scope not in caller.scopes:
        message = (
            f'This token lacks the scope "{scope}". Use one that has it: `reach keys create --scope {scope}`.'
        )
        challenge = f'Bearer error="insufficient_scope", scope="reach:{scope}"'
        raise Refusal(403, "missing_scope", message, {"WWW-Authenticate": challenge})


def _kept_token(file: Path) -> str:
    """Made at the first start. It is never printed, since a server's output tends to be logged."""
    with FileLock(file.with_suffix(".lock")):
        file.touch(0o600)
        if not (token := file.read_text("utf-8-sig").strip()):
            file.write_text((token := secrets.token_hex(32)) + "\n")
        return token
