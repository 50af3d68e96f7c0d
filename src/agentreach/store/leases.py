"""Places of which there are only so many, across all nodes: a tool's concurrency and rate, a lock.

A place is held by a node, for as long as that lives, or else until a time.
"""

import asyncio
import math
import secrets
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from weakref import WeakValueDictionary

from sqlalchemy import bindparam, delete, func, insert, select, update

from agentreach.store.database import Database, Query, Transaction
from agentreach.store.nodes import LIVING, Life, Nodes
from agentreach.store.schema import holds

_of_name = holds.c.name == bindparam("name")
_this_one = _of_name & (holds.c.key == bindparam("key"))

_ADD = Query(insert(holds))
_DROP = Query(delete(holds).where(_this_one))
_DROP_LAPSED = Query(delete(holds).where(_of_name, holds.c.until <= bindparam("now")))
_SHORTEN = Query(
    update(holds).where(holds.c.name == bindparam("of"), holds.c.until > bindparam("latest")), "until"
)
_DROP_OF_NODE = Query(delete(holds).where(_of_name, holds.c.node == bindparam("node")))
_HOLDERS = Query(
    select(holds.c.node, func.count(), func.min(holds.c.until))
    .where(_of_name, holds.c.key != bindparam("key"))
    .group_by(holds.c.node)
)
_AHEAD = Query(
    select(func.count()).where(_of_name, holds.c.key < bindparam("key"), holds.c.until > bindparam("now"))
)
_ALL_HOLDERS = Query(select(holds.c.key, holds.c.node).where(_of_name))


@dataclass(frozen=True)
class Slot:
    name: str
    among: int  # how many there are of this name
    seconds: float | None = None  # after which it lapses. Without, it is ours until we release it
    kept_while: tuple[Life, ...] = LIVING
    key: str = field(default_factory=lambda: f"{time.time_ns()} {secrets.token_hex(4)}")  # sorts by age

    @property
    def line(self) -> str:
        """Where each node's first waiter has a ticket, so that a busy node cannot keep the others out."""
        return f"line of {self.name}"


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
    tx.publish(name)


class Leases:
    def __init__(self, db: Database, nodes: Nodes, clock: Callable[[], float]) -> None:
        self._db = db
        self._nodes = nodes
        self._clock = clock
        self._lines: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self.waiting: Counter[str] = Counter()  # in this process

    def lives(self, tx: Transaction, name: str) -> dict[str, Life]:
        """Of the node that holds each key."""
        return {key: self._nodes.life(tx, node) for key, node in holders(tx, name).items()}

    async def try_to_take(self, place: Slot, will_wait: bool = False) -> float:
        """0 if the place is ours now. If not, how long until one lapses."""
        try:
            return await self._db.write(partial(self._take, place, will_wait), lock=place.name, synced=False)
        except BaseException:  # the write may have gone ahead without us
            self.release(place)
            raise

    async def take(self, place: Slot) -> None:
        """Waits for the place. Of those that wait in this process, only the first keeps asking."""
        if not self.waiting[place.name] and not await self.try_to_take(place):
            return
        line = self._lines.setdefault(place.name, asyncio.Lock())
        self.waiting[place.name] += 1
        try:
            async with line:
                with self._db.pubsub.waiter(place.name) as waiter:
                    while delay := await self.try_to_take(place, will_wait=True):
                        await waiter.wait(delay)
        except asyncio.CancelledError:
            self.release(place)
            raise
        finally:
            self.waiting[place.name] -= 1

    def release(self, place: Slot) -> None:
        def leave(tx: Transaction) -> None:
            tx.run(_DROP, name=place.line, key=place.key)
            drop(tx, place.name, place.key)

        self._db.write_soon(leave, lock=place.name)

    def release_after(self, place: Slot, seconds: float) -> None:
        def shorten(tx: Transaction) -> None:
            put(tx, place.name, place.key, until=self._clock() + seconds)
            tx.publish(place.name)

        self._db.write_soon(shorten, lock=place.name)

    @asynccontextmanager
    async def alone(self, name: str, patience_seconds: float, busy: Exception) -> AsyncIterator[None]:
        """A lock. Raises `busy` if another keeps it for that long."""
        if await self.try_to_take(place := Slot(name, 1)):
            try:
                async with asyncio.timeout(patience_seconds):
                    await self.take(place)
            except TimeoutError:
                raise busy from None
        try:
            yield
        finally:
            self.release(place)

    def _take(self, place: Slot, will_wait: bool, tx: Transaction) -> float:
        now = self._clock()
        name = place.name
        taken = 0
        lapses_at = math.inf
        if place.seconds is not None:
            tx.run(_DROP_LAPSED, name=name, now=now)
        for node, count, until in tx.all(_HOLDERS, name=name, key=place.key):
            if node and self._nodes.life(tx, node) not in place.kept_while:
                tx.run(_DROP_OF_NODE, name=name, node=node)
            else:
                taken = taken + count
                lapses_at = min(lapses_at, until or math.inf)
        if taken + tx.scalar(_AHEAD, name=place.line, key=place.key, now=now) >= place.among:
            if will_wait:
                put(tx, place.line, place.key, until=now + 2 * self._db.pubsub.poll_seconds)
            if place.seconds is not None:  # a hold from before the clock was set back must lapse too
                lapses_at = min(lapses_at, latest := now + place.seconds)
                tx.run(_SHORTEN, of=name, latest=latest, until=latest)
            return max(lapses_at - now, 0.001)
        if will_wait:
            tx.run(_DROP, name=place.line, key=place.key)
            tx.publish(name)
        if place.seconds is None:
            put(tx, name, place.key, node=self._nodes.own)
        else:
            put(tx, name, place.key, until=now + place.seconds)
        return 0
