"""Places of which there are only so many, across all nodes: a tool's concurrency and rate, a lock.

A place is held by a node, for as long as that lives, or else until a time.
"""

import asyncio
import math
import secrets
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from weakref import WeakValueDictionary

from sqlalchemy import bindparam, delete, func, insert, select

from agentreach.store.database import Database, Query, Transaction
from agentreach.store.nodes import Life, Nodes
from agentreach.store.schema import holds

_of_name = holds.c.name == bindparam("name")
_this_one = _of_name & (holds.c.key == bindparam("key"))

_ADD = Query(insert(holds))
_DROP = Query(delete(holds).where(_this_one))
_DROP_LAPSED = Query(delete(holds).where(_of_name, holds.c.until <= bindparam("now")))
_DROP_OF_NODE = Query(delete(holds).where(_of_name, holds.c.node == bindparam("node")))
_HOLDERS = Query(
    select(holds.c.node, func.count(), func.min(holds.c.until))
    .where(_of_name, holds.c.key != bindparam("key"))
    .group_by(holds.c.node)
)
_ALL_HOLDERS = Query(select(holds.c.key, holds.c.node).where(_of_name))


def attempts_of(task_id: str) -> str:
    """The name under which writes of this task are held that go on out of its sight. Keys are call ids."""
    return f"attempts {task_id}"


def holders(tx: Transaction, name: str) -> dict[str, str]:
    return {row["key"]: row["node"] for row in tx.all(_ALL_HOLDERS, name=name)}


def put(tx: Transaction, name: str, key: str, *, node: str | None = None, until: float | None = None) -> None:
    tx.run(_DROP, name=name, key=key)
    tx.run(_ADD, name=name, key=key, node=node, until=until)


def drop(tx: Transaction, name: str, key: str) -> None:
    tx.run(_DROP, name=name, key=key)
    tx.tell(name)


class Holds:
    def __init__(self, db: Database, nodes: Nodes, clock: Callable[[], float]) -> None:
        self._db, self._nodes, self._clock = db, nodes, clock
        self._lines: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self.waiting: Counter[str] = Counter()  # in this process

    def lives(self, tx: Transaction, name: str) -> dict[str, Life]:
        """Of the node that holds each key."""
        return {key: self._nodes.life(tx, node) for key, node in holders(tx, name).items()}

    async def try_to_take(self, name: str, key: str, most: int, seconds: float | None = None) -> float:
        """0 if the place is ours now, for `seconds` or else until we release it. If not, when one lapses."""
        try:
            work = partial(self._take, name=name, key=key, most=most, seconds=seconds)
            return await self._db.write(work, lock=name, synced=False)
        except asyncio.CancelledError:  # the write goes ahead without us
            self.release(name, key)
            raise

    async def take(self, name: str, key: str, most: int, seconds: float | None = None) -> None:
        """Waits for a place. Of those that wait in this process, only the first keeps asking."""
        if not self.waiting[name] and not await self.try_to_take(name, key, most, seconds):
            return
        line = self._lines.setdefault(name, asyncio.Lock())
        self.waiting[name] += 1
        try:
            async with line:
                with self._db.news.alarm(name) as alarm:
                    while delay := await self.try_to_take(name, key, most, seconds):
                        await alarm.wait(delay)
        finally:
            self.waiting[name] -= 1

    def release(self, name: str, key: str) -> None:
        self._db.write_soon(partial(drop, name=name, key=key), lock=name)

    def release_after(self, name: str, key: str, seconds: float) -> None:
        def shorten(tx: Transaction) -> None:
            put(tx, name, key, until=self._clock() + seconds)
            tx.tell(name)

        self._db.write_soon(shorten, lock=name)

    @asynccontextmanager
    async def alone(self, name: str, patience_seconds: float) -> AsyncIterator[None]:
        """A lock. Raises TimeoutError if another keeps it for that long."""
        key = secrets.token_hex(8)
        if await self.try_to_take(name, key, 1):
            async with asyncio.timeout(patience_seconds):
                await self.take(name, key, 1)
        try:
            yield
        finally:
            self.release(name, key)

    def _take(self, tx: Transaction, name: str, key: str, most: int, seconds: float | None) -> float:
        now, taken, lapses_at = self._clock(), 0, math.inf
        if seconds is not None:
            tx.run(_DROP_LAPSED, name=name, now=now)
        for node, count, until in tx.all(_HOLDERS, name=name, key=key):
            if node and self._nodes.life(tx, node) in ("lost", "gone"):
                tx.run(_DROP_OF_NODE, name=name, node=node)
            else:
                taken, lapses_at = taken + count, min(lapses_at, until or math.inf)
        if taken >= most:
            return max(lapses_at - now, 0.001)
        if seconds is None:
            put(tx, name, key, node=self._nodes.own)
        else:
            put(tx, name, key, until=now + seconds)
        return 0
