"""What a chat bot keeps in the store, and the lease that lets one node at a time run it."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Generic, NamedTuple, TypeVar

from agentreach.api.app import App
from agentreach.store import leases
from agentreach.store.database import Transaction as Transaction
from agentreach.store.documents import Documents, Kind
from agentreach.store.nodes import Nodes

T = TypeVar("T")

_CHECK_SECONDS = 2


class LeaseLost(Exception):
    """Another node runs the bot, since this one was silent for too long."""


class Shelf(Generic[T]):
    """One bot's documents of one type. `group` sets some of them apart, such as those of one task."""

    def __init__(self, app: str, name: str, type_: type[T]) -> None:
        self._documents = Documents(app, Kind.CHAT, type_)
        self._name = name

    def get(self, tx: Transaction, key: str, group: str = "") -> T | None:
        return self._documents.get(tx, key, f"{self._name} {group}")

    def all(self, tx: Transaction, group: str = "") -> list[T]:
        """In the order of their keys."""
        return self._documents.of(tx, f"{self._name} {group}")

    def put(self, tx: Transaction, key: str, document: T, group: str = "") -> None:
        self._documents.put(tx, key, document, f"{self._name} {group}")

    def delete(self, tx: Transaction, key: str, group: str = "") -> bool:
        return self._documents.delete(tx, key, f"{self._name} {group}")


class BotState(NamedTuple):
    """What `reach doctor` can learn of a bot from the store."""

    is_running: bool | None = False  # None if the store cannot be read
    trouble: str = ""  # why the node that runs it has no connection
    greeted: frozenset[str] = frozenset()


def state_of(tx: Transaction, app: str, bot: str, nodes: Nodes) -> BotState:
    holders = leases.holders(tx, _lease_of(app, bot)).values()
    is_running = any(nodes.life(tx, it) != "gone" for it in holders)
    return BotState(is_running, "".join(_trouble(app, bot).all(tx)), frozenset(_greeted(app, bot).all(tx)))


def _lease_of(app: str, bot: str) -> str:
    return f"chat {app} {bot}"


def _trouble(app: str, bot: str) -> Shelf[str]:
    return Shelf(app, f"{bot} trouble", str)


def _greeted(app: str, bot: str) -> Shelf[str]:
    """The users who have written to it in private, where it may not write first."""
    return Shelf(app, f"{bot} greeted", str)


class BotStore:
    def __init__(self, app: App, bot: str) -> None:
        self._app = app.settings.app
        self._bot = bot
        self._store = app.runtime.store
        # A frozen node answers nobody, so it loses the lease as a dead one does.
        self._slot = leases.Slot(_lease_of(self._app, bot), 1, kept_while=("alive",))
        self.greeted = _greeted(self._app, bot)

    def shelf(self, name: str, type_: type[T]) -> Shelf[T]:
        """The names are stored, so they never change."""
        return Shelf(self._app, f"{self._bot} {name}", type_)

    @asynccontextmanager
    async def leased(self) -> AsyncIterator[None]:
        """Waits until no other living node runs the bot."""
        self._slot = leases.Slot(self._slot.name, 1, kept_while=self._slot.kept_while)
        await self._store.holds.take(self._slot)
        try:
            yield
        finally:
            self._store.holds.release(self._slot)

    async def keep_checking(self) -> None:
        """Ends only by raising, with LeaseLost once another node has taken over."""
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            await self.read(lambda tx: None)

    async def note_trouble(self, cause: str) -> None:
        """Why it has no connection, or nothing when it sets out to connect."""
        await self.write(lambda tx: _trouble(self._app, self._bot).put(tx, "connection", cause))

    async def read(self, work: Callable[[Transaction], T]) -> T:
        return await self._store.db.read(lambda tx: work(self._fenced(tx)))

    async def write(self, work: Callable[[Transaction], T]) -> T:
        return await self._store.db.write(lambda tx: work(self._fenced(tx)), lock=self._slot.name)

    def _fenced(self, tx: Transaction) -> Transaction:
        if self._slot.key not in leases.holders(tx, self._slot.name):
            raise LeaseLost("Another node has taken the bot over.")
        return tx
