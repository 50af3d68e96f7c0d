"""The tokens of one credential: sealed in the store, and renewed by one caller at a time.

A refresh token may be good for one use only. So an exchange runs under a lock that all processes
share, outlives a caller who gives up, and commits the new refresh token before anyone gets the access token.
"""

import asyncio
import base64
import hashlib
import os
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct

from agentreach import extras
from agentreach.core import codec
from agentreach.core.errors import ToolError
from agentreach.core.masking import Scrubber
from agentreach.i18n import phrase
from agentreach.store.documents import Documents, Kind
from agentreach.store.store import Store

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

KEY_VARIABLE = "REACH_VAULT_KEY"
_SHORTEST_KEY = 32
_NONCE_BYTES = 12
_LOCK_SECONDS = 60


class Tokens(Struct, frozen=True):
    lasting: str = ""  # a user's own token, or a refresh token
    access: str = ""  # what an exchange gave for it
    renew_at: float = 0
    terms: str = ""  # a hash of the settings that `access` was asked for with

    def __repr__(self) -> str:
        return "Tokens(…)"


class StoredToken(Struct, frozen=True):
    """That a user has a token, without the token."""

    credential: str
    user: str
    updated_at: float


class _Row(Struct, frozen=True):
    holder: str
    updated_at: float
    sealed: str


def given_key() -> str:
    """It comes from the environment, so no copy of a store holds it."""
    return os.environ.get(KEY_VARIABLE, "").strip()


class Seal:
    """AES-256-GCM. What is sealed for one place does not open in another."""

    def __init__(self, *place: str) -> None:
        self._cipher = _cipher()
        self._place = codec.encode(place)

    def close(self, plain: bytes) -> str:
        nonce = os.urandom(_NONCE_BYTES)
        return base64.b64encode(nonce + self._cipher.encrypt(nonce, plain, self._place)).decode()

    def open(self, sealed: str) -> bytes:
        from cryptography.exceptions import InvalidTag

        try:
            content = base64.b64decode(sealed)
            return self._cipher.decrypt(content[:_NONCE_BYTES], content[_NONCE_BYTES:], self._place)
        except (InvalidTag, ValueError):
            raise ToolError(phrase("token.wrong_key", variable=KEY_VARIABLE)) from None


def _cipher() -> "AESGCM":
    if not extras.is_installed("vault"):
        raise ToolError(extras.advice("vault", phrase("extra.for_vault")))
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    if len(key := given_key()) < _SHORTEST_KEY:
        raise ToolError(phrase("token.needs_key", least=_SHORTEST_KEY, variable=KEY_VARIABLE))
    return AESGCM(hashlib.sha256(os.fsencode(key)).digest())


class TokenStore:
    """Sealed tokens, each for one holder."""

    def __init__(self, store: Store, app: str, kind: Kind, name: str) -> None:
        self._store = store
        self._name = name
        self._place = (app, kind.value, name)
        self._documents = Documents(app, kind, _Row)

    async def get(self, holder: str) -> Tokens | None:
        seal = self.seal(holder)  # also when there is none, so that no token is spent without a key
        row = await self._store.db.read(lambda tx: self._documents.get(tx, holder, self._name))
        return msgspec.json.decode(seal.open(row.sealed), type=Tokens) if row else None

    async def put(self, holder: str, tokens: Tokens) -> None:
        row = _Row(holder, self._store.clock(), self.seal(holder).close(codec.encode(tokens)))
        await self._store.db.write(lambda tx: self._documents.put(tx, holder, row, self._name))

    async def delete(self, holder: str) -> bool:
        return await self._store.db.write(lambda tx: self._documents.delete(tx, holder, self._name))

    async def listed(self) -> list[StoredToken]:
        rows = await self._store.db.scan(lambda tx: self._documents.of(tx, self._name))
        return [StoredToken(self._name, row.holder, row.updated_at) for row in rows]

    def seal(self, holder: str) -> Seal:
        return Seal(*self._place, holder)

    def locked(self, holder: str) -> AbstractAsyncContextManager[None]:
        busy = ToolError(phrase("token.being_renewed"), retryable=True)
        return self._store.holds.alone(f"token {codec.digest([*self._place, holder])}", _LOCK_SECONDS, busy)


class Keeper:
    """What a source may keep between calls."""

    def __init__(self, name: str, store: Store, scrubber: Scrubber, app: str) -> None:
        self.name = name
        self.clock = store.clock
        self.scrubber = scrubber
        self.of_users = TokenStore(store, app, Kind.USER_TOKEN, name)
        self.of_service = TokenStore(store, app, Kind.SERVICE_TOKEN, name)
        self.is_durable = not store.is_temporary
        self.in_memory = Tokens()
        # By requester: the value they got last. And those that the upstream has turned down.
        self._issued: dict[str, str] = {}
        self._refused: dict[str, str] = {}
        self._flights: dict[str, asyncio.Task[str]] = {}

    def issued(self, requester: str, value: str) -> None:
        self._issued[requester] = value

    def refused(self, requester: str, value: str | None) -> None:
        self._refused[requester] = value or self._issued.get(requester, "")

    def is_fresh(self, tokens: Tokens, terms: str) -> bool:
        is_refused = tokens.access in self._refused.values()
        return tokens.terms == terms and self.clock() < tokens.renew_at and not is_refused

    def renewed(self, old: Tokens) -> None:
        """The endpoint may have given the same token again, and it is then worth another try."""
        self._refused = {who: value for who, value in self._refused.items() if value != old.access}

    def once(self, holder: str, renew: Callable[[], Coroutine[Any, Any, str]]) -> Awaitable[str]:
        if holder not in self._flights:
            self._flights[holder] = asyncio.create_task(renew())
            self._flights[holder].add_done_callback(lambda _: self._land(holder))
        return asyncio.shield(self._flights[holder])

    async def close(self) -> None:
        await asyncio.gather(*self._flights.values(), return_exceptions=True)

    def _land(self, holder: str) -> None:
        flight = self._flights.pop(holder)
        if not flight.cancelled():
            flight.exception()  # seen, though all who waited for it may have left
