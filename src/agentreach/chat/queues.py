"""The stored queue behind a bot's inbox and its outbox. An item leaves only once it has been dealt with.

Items of one lane go in order, and lanes go side by side. After a passing fault an item is tried again for as
long as it takes, and at first holds up its lane. One that is refused steps aside at once, and is given up
after about a day, unless it only waits for its reader to write to the bot.
"""

import asyncio
import logging
import re
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Generic, TypeVar

import aiohttp
from msgspec import Struct
from msgspec.structs import replace

from agentreach.api.app import App
from agentreach.api.bot_store import BotStore, LeaseLost, Transaction
from agentreach.api.chat import RETRY_SECONDS
from agentreach.api.types import StoreError
from agentreach.chat.transport import NOT_GREETED
from agentreach.core.errors import Busy, ToolError

log = logging.getLogger("agentreach")

T = TypeVar("T")
Finish = Callable[[Transaction], object]  # runs in the transaction that removes the item

_LOOK_SECONDS = 2
_MAX_PAUSE_SECONDS = 60
_FAULTS_IN_LINE = 10  # some five minutes. A fault that lasts longer may be the item's own
_LANES_AT_A_TIME = 16


class Item(Struct, Generic[T], frozen=True):
    key: str  # sorts by age
    lane: str
    body: T
    faults: int = 0
    refusals: int = 0
    due_at: float = 0


def cause_of(error: BaseException) -> str:
    """aiohttp's own message would hold the address, and with it a ticket."""
    if isinstance(error, aiohttp.ClientResponseError):
        return f"HTTP {error.status}"
    if isinstance(error, aiohttp.ConnectionTimeoutError | aiohttp.InvalidURL):
        return type(error).__name__
    if isinstance(error, aiohttp.ClientError):
        return re.sub(r"\?\S+", "", f"{type(error).__name__}: {error}")
    return str(error) if isinstance(error, ToolError) else f"{type(error).__name__}: {error}"


class Queue(Generic[T]):
    def __init__(self, app: App, store: BotStore, name: str, type_: type[Item[T]]) -> None:
        self._app = app
        self.after_each: Callable[[], None] = lambda: None
        self._store = store
        self._name = name
        self._shelf = store.shelf(name, type_)
        self._last_key = 0
        self._is_woken = asyncio.Event()
        self._turn = asyncio.Semaphore(_LANES_AT_A_TIME)

    def add(self, tx: Transaction, lane: str, body: T) -> None:
        """Call `wake` once the transaction is committed."""
        self._last_key = max(self._last_key + 1, time.time_ns())
        key = f"{self._last_key:020}"
        self._shelf.put(tx, key, Item(key, lane, body))

    def items(self, tx: Transaction) -> list[Item[T]]:
        return self._shelf.all(tx)

    def put(self, tx: Transaction, item: Item[T]) -> None:
        self._shelf.put(tx, item.key, item)

    def remove(self, tx: Transaction, lane: str, is_it: Callable[[T], bool]) -> None:
        for item in self.items(tx):
            if item.lane == lane and is_it(item.body):
                self.delete(tx, item)

    def delete(self, tx: Transaction, item: Item[T]) -> None:
        self._shelf.delete(tx, item.key)

    def wake(self) -> None:
        self._is_woken.set()

    async def run(self, where: str, handle: Callable[[T], Awaitable[Finish | None]]) -> None:
        busy: dict[str, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as group:
            while True:
                self._is_woken.clear()
                busy = {lane: work for lane, work in busy.items() if not work.done()}
                for lane, keys in self._due(await self._store.read(self.items)).items():
                    if lane not in busy:
                        busy[lane] = group.create_task(self._work_through(keys, where, handle))
                        busy[lane].add_done_callback(lambda _: self.wake())
                with suppress(TimeoutError):
                    async with asyncio.timeout(_LOOK_SECONDS):
                        await self._is_woken.wait()

    def _due(self, items: list[Item[T]]) -> dict[str, list[str]]:
        now = self._app.clock()
        due = defaultdict(list)
        held_up = set()
        for item in items:
            if item.due_at > now and 0 < item.faults <= _FAULTS_IN_LINE:
                held_up.add(item.lane)
            elif item.due_at <= now and item.lane not in held_up:
                due[item.lane].append(item.key)
        return due

    async def _work_through(
        self, keys: list[str], where: str, handle: Callable[[T], Awaitable[Finish | None]]
    ) -> None:
        async with self._turn:
            for key in keys:
                if not await self._try(key, where, handle):
                    return

    async def _try(self, key: str, where: str, handle: Callable[[T], Awaitable[Finish | None]]) -> bool:
        if (item := await self._store.read(lambda tx: self._shelf.get(tx, key))) is None:
            return True
        try:
            finish = await handle(item.body)
        except LeaseLost:
            raise
        except Exception as error:
            await self._put_off(item, where, error)
            return False

        def remove(tx: Transaction) -> None:
            self._shelf.delete(tx, key)
            if finish:
                finish(tx)

        await self._store.write(remove)
        self.after_each()
        return True

    async def _put_off(self, item: Item[T], where: str, error: Exception) -> None:
        cause = self._app.scrubber.text(cause_of(error))
        if is_passing(error):
            asked = error.retry_after_seconds if isinstance(error, ToolError) else None
            pause = asked or min(2 ** min(item.faults, 10), _MAX_PAUSE_SECONDS)
            counts = {"faults": item.faults + 1}
        elif item.refusals < len(RETRY_SECONDS) or _awaits_a_greeting(error):
            pause = RETRY_SECONDS[min(item.refusals, len(RETRY_SECONDS) - 1)]
            counts = {"faults": 0, "refusals": item.refusals + 1}
        else:
            log.error("%s gives up a message of %s in its %s. %s", where, item.lane, self._name, cause)
            await self._store.write(lambda tx: self._shelf.delete(tx, item.key))
            return
        log.warning("%s tries a message of %s again in %g s. %s", where, item.lane, pause, cause)

        def put_off(tx: Transaction) -> None:
            if current := self._shelf.get(tx, item.key):  # its body may have been brought up to date
                self.put(tx, replace(current, due_at=self._app.clock() + pause, **counts))

        await self._store.write(put_off)


def _awaits_a_greeting(error: Exception) -> bool:
    return isinstance(error, ToolError) and error.code == NOT_GREETED


def is_passing(error: Exception) -> bool:
    if isinstance(error, ToolError):
        return error.retryable or error.code == "rate_limited"
    return isinstance(error, aiohttp.ClientError | OSError | StoreError | Busy)
