"""A breaker opens after failures in a row. After its pause one call goes through, and decides for the rest.

The counts are in the store. Each node works from a copy, so a tool that does not fail costs no look-up.
"""

import asyncio
import time
from typing import Any

from msgspec import Struct

from agentreach.core.clock import seconds_left
from agentreach.store.database import Transaction
from agentreach.store.documents import Documents, Kind
from agentreach.store.store import Store
from agentreach.toolkit.tools import Tool


class _Failures(Struct, frozen=True):
    tool: str
    in_a_row: int = 0
    reopens_at: float = 0


class Breakers:
    def __init__(self, store: Store, app: str) -> None:
        self._store, self._documents, self._topic = (
            store,
            Documents(app, Kind.BREAKER, _Failures),
            f"breakers {app}",
        )
        self._known: dict[str, _Failures] = {}
        self._stale_at, self._refreshing = 0.0, asyncio.Lock()
        store.pubsub.listen(self._topic, self._on_news)

    async def closed_for(self, tool: Tool) -> float:
        if time.monotonic() > self._stale_at or self._refreshing.locked():
            await self._refresh()
        known = self._known.get(_key(tool)) if self._known else None
        if known is None or not 0 < tool.breaker_failures <= known.in_a_row:
            return 0
        if seconds := seconds_left(known.reopens_at, self._store.clock(), tool.breaker_seconds):
            return seconds
        return await self._store.db.write(lambda tx: self._probe(tx, tool), lock=self._topic, synced=False)

    def note(self, tool: Tool, failed: bool) -> None:
        if not (tool.breaker_failures and (failed or (self._known and _key(tool) in self._known))):
            return
        key, reopens_at = _key(tool), self._store.clock() + tool.breaker_seconds

        def after(before: _Failures | None) -> _Failures:
            return (
                _Failures(key, (before.in_a_row if before else 0) + 1, reopens_at)
                if failed
                else _Failures(key)
            )

        self._keep(after(self._known.get(key)))
        self._store.db.write_soon(
            lambda tx: self._put(tx, after(self._documents.get(tx, key))), lock=self._topic
        )

    async def _refresh(self) -> None:
        async with self._refreshing:  # which also keeps calls in their order
            if time.monotonic() > self._stale_at:
                self._known = {it.tool: it for it in await self._store.db.read(self._documents.all)}
                self._stale_at = time.monotonic() + self._store.pubsub.poll_seconds

    def _probe(self, tx: Transaction, tool: Tool) -> float:
        """0 for the one call that may try."""
        stored, now = self._documents.get(tx, _key(tool)), self._store.clock()
        if stored is None or stored.in_a_row < tool.breaker_failures:
            return 0
        if not (seconds := seconds_left(stored.reopens_at, now, tool.breaker_seconds)):
            self._put(tx, _Failures(stored.tool, stored.in_a_row, now + tool.breaker_seconds))
        return seconds

    def _put(self, tx: Transaction, failures: _Failures) -> None:
        if failures.in_a_row:
            self._documents.put(tx, failures.tool, failures)
        else:
            self._documents.delete(tx, failures.tool)
        tx.tell(self._topic, [failures.tool, failures.in_a_row, failures.reopens_at])

    def _on_news(self, fields: list[Any]) -> None:
        self._keep(_Failures(*fields))

    def _keep(self, failures: _Failures) -> None:
        self._known[failures.tool] = failures
        if not failures.in_a_row:
            del self._known[failures.tool]


def _key(tool: Tool) -> str:
    return f"{tool.name} {tool.version}"
