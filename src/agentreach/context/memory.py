"""Lasting memory: what a principal needs and prefers, kept across tasks and sessions."""

from msgspec import Struct

from agentreach.core.codec import digest
from agentreach.core.errors import NotFound, ReachError
from agentreach.core.masking import Scrubber
from agentreach.i18n import phrase
from agentreach.store.database import Transaction
from agentreach.store.documents import Documents, Kind
from agentreach.store.store import Store

MAX_CHARACTERS = 4000  # in all, since every request carries them


class Memory(Struct, frozen=True):
    id: str
    text: str
    created_at: float
    outside_text: bool = False  # written by a task that had read outside text


class Memories:
    def __init__(self, store: Store, scrubber: Scrubber, app: str) -> None:
        self._store = store
        self._scrubber = scrubber
        self._documents = Documents(app, Kind.MEMORY, Memory)

    async def add(self, principal: str, text: str, *, outside_text: bool = False) -> Memory:
        if self._scrubber.finds_in(text):
            raise ReachError(phrase("credential.not_remembered"))
        text = " ".join(text.split())
        if not text:
            raise ReachError("There is nothing to remember. Give some text.")
        memory = Memory(digest(text)[:8], text, self._store.clock(), outside_text)

        def add(tx: Transaction) -> Memory:
            if known := self._documents.get(tx, memory.id, principal):
                return known
            if sum(len(kept.text) for kept in [*self._documents.of(tx, principal), memory]) > MAX_CHARACTERS:
                raise ReachError(f"Memory holds at most {MAX_CHARACTERS} characters. Forget something first.")
            self._documents.put(tx, memory.id, memory, principal)
            return memory

        return await self._store.db.write(add)

    async def erase(self, principal: str, memory_id: str | None = None) -> int:
        """One memory, or all of the principal's. Returns how many went."""

        def erase(tx: Transaction) -> int:
            ids = [memory_id] if memory_id else [memory.id for memory in self._documents.of(tx, principal)]
            return sum(self._documents.delete(tx, key, principal) for key in ids)

        erased = await self._store.db.write(erase)
        if memory_id and not erased:
            raise NotFound(f'"{principal}" has no memory "{memory_id[:40]}". `reach memory list` shows them.')
        return erased

    async def texts(self, principal: str) -> list[str]:
        return [memory.text for memory in await self.list(principal)]

    async def list(self, principal: str) -> list[Memory]:
        found = await self._store.db.read(lambda tx: self._documents.of(tx, principal))
        return sorted(found, key=lambda memory: memory.created_at)
