"""A loopback API with seeded faults. It keeps the books: what it committed is what happened."""

import asyncio
import random
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import web

FAULT_RATE = 0.3
# How a request goes wrong, and when its work is done: never, before the fault, or after it.
FAULTS = [
    ("fail", "never"),
    ("fail", "before"),
    ("drop", "never"),
    ("drop", "before"),
    ("stall", "before"),
    ("stall", "after"),  # by then the client has given up
]


def price_of(task: int, item: int) -> int:
    return random.Random(f"{task} {item}").randrange(100, 1000)


class Api:
    """An idempotency key is a unique constraint: of the requests that carry one, the first to commit wins."""

    def __init__(self, seed: int, stall_seconds: float) -> None:
        self._seed, self._stall_seconds = seed, stall_seconds
        self._keys: set[str] = set()
        self._stalls: list[asyncio.Task[None]] = []
        self.url = ""
        self.requests: Counter[str] = Counter()
        self.faults = 0
        self.orders: Counter[tuple[int, int, int]] = Counter()  # by task, item and price

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        app = web.Application()
        app.router.add_get("/{task}/prices/{item}", self._price)
        app.router.add_post("/{task}/orders/{item}", self._order)
        app.router.add_get("/{task}/orders/{item}", self._look_up)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
            self.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
            yield
            await asyncio.gather(*self._stalls)  # a write that lands late counts too
        finally:
            await runner.cleanup()

    async def _price(self, request: web.Request) -> web.Response:
        return await self._unreliably(request, lambda: {"price": price_of(*_place(request))})

    async def _order(self, request: web.Request) -> web.Response:
        price, key = (await request.json())["price"], request.headers.get("Idempotency-Key")

        def commit() -> dict[str, Any]:
            if key not in self._keys:
                self.orders[*_place(request), price] += 1
            if key:
                self._keys.add(key)
            return {"ordered": True}

        return await self._unreliably(request, commit)

    async def _look_up(self, request: web.Request) -> web.Response:
        order = (*_place(request), price_of(*_place(request)))
        return await self._unreliably(request, lambda: {"ordered": order in self.orders})

    async def _unreliably(self, request: web.Request, work: Callable[[], Any]) -> web.Response:
        """The nth request for a thing meets the same fate in every run, however the tasks interleave."""
        name = f"{request.method} {request.path}"
        self.requests[name] += 1
        dice = random.Random(f"{self._seed} {name} {self.requests[name]}")
        if dice.random() >= FAULT_RATE:
            return web.json_response(work())
        self.faults += 1
        fault, worked = dice.choice(FAULTS)
        if worked == "before":
            work()
        if fault == "stall":
            self._stalls.append(asyncio.create_task(self._stall(work if worked == "after" else None)))
            await asyncio.shield(self._stalls[-1])
        elif fault == "drop" and request.transport:
            request.transport.abort()
        return web.Response(status=503 if worked == "never" else 504)

    async def _stall(self, work: Callable[[], Any] | None) -> None:
        await asyncio.sleep(self._stall_seconds)
        if work:
            work()


def _place(request: web.Request) -> tuple[int, int]:
    return int(request.match_info["task"]), int(request.match_info["item"])
