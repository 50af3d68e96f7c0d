"""The token that makes its bearer the operator."""

import hmac
import os
import secrets
from pathlib import Path

from filelock import FileLock

from agentreach.api.app import App
from agentreach.core import codec
from agentreach.core.errors import ConfigError
from agentreach.store import leases
from agentreach.store.database import Transaction


class AdminToken:
    """Unless one is given, each machine makes its own. It opens the others too, while its server lives."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._store = store = app.runtime.store
        given = given_admin_token()
        self.file = None if given else store.folder / "admin-token"
        self.value = _kept_token(self.file) if self.file else given
        if not (self.value.isascii() and self.value.isprintable()):
            raise ConfigError("The admin token goes in an HTTP header, so it must be ASCII. Choose another.")
        app.scrubber.learn(self.value)
        self._is_shared = store.spans_machines and not given
        if self._is_shared:
            store.db.write_blocking(lambda tx: leases.put(tx, self._lease_of(self.value), store.nodes.own))

    def is_ours(self, token: str) -> bool:
        return hmac.compare_digest(token.encode(), self.value.encode())

    async def is_of_another_server(self, token: str) -> bool:
        def is_held(tx: Transaction) -> bool:
            holders = leases.holders(tx, self._lease_of(token))
            return any(self._store.nodes.life(tx, node) == "alive" for node in holders)

        could_be_one = self._is_shared and token.isalnum()  # as no key or JWT is
        return could_be_one and await self._store.db.read(is_held)

    def _lease_of(self, token: str) -> str:
        return f"admin token {codec.digest([self._app.settings.app, token])}"


def given_admin_token() -> str:
    return os.environ.get("REACH_ADMIN_TOKEN", "").strip()


def _kept_token(file: Path) -> str:
    """Made at the first start. It is never printed, since a server's output tends to be logged."""
    with FileLock(file.with_suffix(".lock")):
        file.touch(0o600)
        if not (token := file.read_text("utf-8-sig").strip()):
            file.write_text((token := secrets.token_hex(32)) + "\n")
        return token
