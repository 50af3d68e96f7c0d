"""The tokens of one credential: sealed in the store, and renewed by one caller at a time.

A refresh token may be good for one use only. So an exchange runs under a lock that all processes
share, outlives a caller who gives up, and commits the new refresh token before anyone gets the access token.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import msgspec
from msgspec import Struct

from agentreach.core import codec
from agentreach.core.errors import ToolError
from agentreach.core.masking import Scrubber
from agentreach.credentials.encryption import Seal
from agentreach.store.documents import Documents, Kind
from agentreach.store.store import Store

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

    @asynccontextmanager
    async def locked(self, holder: str) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            try:
                name = f"token {codec.digest([*self._place, holder])}"
                await stack.enter_async_context(self._store.holds.alone(name, _LOCK_SECONDS))
            except TimeoutError:
                message = "Another process is still renewing the token. Try later."
                raise ToolError(message, retryable=True) from None
            yield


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
