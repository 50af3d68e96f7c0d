"""The stage that answers a read from an earlier, identical one by the same principal and `deps`."""

import asyncio
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from agentreach.core import codec
from agentreach.core.clock import seconds_left
from agentreach.core.outcome import Outcome, Stored
from agentreach.execution.attempt import record_intent
from agentreach.execution.invocation import AttemptResult, Invocation, Proceed, StageResult
from agentreach.results.capture import Captured
from agentreach.store import cache
from agentreach.store.database import Transaction
from agentreach.store.store import Store
from agentreach.toolkit.files import sync_folder

_LOCK = "cache"


class _Entry(Struct):
    """It holds at most 64 KB of a result. A larger one stays in its file."""

    outcome: Outcome
    stored: Stored
    data: Any
    body: bytes | None


class Cache:
    def __init__(self, store: Store, app: str) -> None:
        self._store = store
        self._app = app
        self._flights: dict[str, asyncio.Event] = {}

    async def __call__(self, invocation: Invocation, proceed: Proceed) -> StageResult:
        if not invocation.tool.cache_seconds:
            return await proceed(invocation)
        proposal = invocation.proposal  # its principal has the tenant, and every other attribute
        key = codec.digest([self._app, proposal.principal, invocation.state.started.deps, proposal.binding])
        ending = None if key in self._flights else await self._find(invocation, key)
        while not ending and key in self._flights:
            await invocation.writer.unless_stopped(self._flights[key].wait())
            ending = await self._find(invocation, key)
        if ending:
            return ending if await record_intent(invocation) else None
        self._flights[key] = asyncio.Event()
        try:
            step = await proceed(invocation)
            if isinstance(step, AttemptResult) and step.outcome.succeeded and (it := step.captured):
                body = codec.encode(_Entry(step.outcome, it.stored, it.data, it.body))
                await self._store.db.write(
                    partial(self._put, invocation, key, body), lock=_LOCK, synced=False
                )
            return step
        finally:
            self._flights.pop(key).set()

    async def _find(self, invocation: Invocation, key: str) -> AttemptResult | None:
        store = self._store
        row = await store.db.read(lambda tx: cache.find(tx, key))
        if not (row and seconds_left(row["expires_at"], store.clock(), invocation.tool.cache_seconds or 0)):
            return None
        entry = msgspec.json.decode(row["body"], type=_Entry)
        for name in filter(None, [entry.stored.file, *(it.file for it in entry.stored.pictures)]):
            source = await store.files.fetch(row["task_id"], name)
            target = store.results_folder(invocation.state.id) / name
            if source is None or not await asyncio.to_thread(self._linked, source, target):
                return None
        captured = Captured(entry.stored, entry.data, body=entry.body)
        return AttemptResult(replace(entry.outcome, source="cache"), captured)

    def _put(self, invocation: Invocation, key: str, body: bytes, tx: Transaction) -> None:
        cache.put(tx, key, invocation.state.id, body, self._store.clock(), invocation.tool.cache_seconds or 0)

    def _linked(self, source: Path, target: Path) -> bool:
        """The task gets a file of its own, which outlives the first task's pruning."""
        if not target.exists():
            try:
                target.parent.mkdir(exist_ok=True)
                target.hardlink_to(source)
                sync_folder(target.parent)
            except OSError:
                return False
            self._store.files.share(target)
        return True
