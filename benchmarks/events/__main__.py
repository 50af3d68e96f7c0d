"""Measure events a second, and how soon a task acts after its event or due time. Prints Markdown."""

import argparse
import asyncio
import random
import statistics
import sys
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import aiohttp

from benchmarks.service.servers import Server, _running

_APART_SECONDS = 0.137  # so that the server is idle, and no rhythm of its own can favour it


class Client:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session

    async def post(self, path: str, body: Any) -> Any:
        while True:
            async with self._session.post(path, json=body) as response:
                if response.status != 429:
                    response.raise_for_status()
                    return await response.json()
            await asyncio.sleep(float(response.headers["Retry-After"]))

    async def get(self, path: str, **params: Any) -> Any:
        async with self._session.get(path, params=params, raise_for_status=True) as response:
            return await response.json()

    async def tasks(self, most: int, **params: Any) -> list[dict[str, Any]]:
        """The newest."""
        found, cursor = [], ""
        while cursor is not None and len(found) < most:
            page = await self.get("/agent/tasks", limit=min(most, 1000), cursor=cursor, **params)
            found, cursor = found + page["items"], page["next"]
        return found[:most]

    async def until_idle(self) -> None:
        while await self.tasks(1, status="running") or await self.tasks(1, status="waiting"):
            await asyncio.sleep(0.1)


async def throughput(client: Client, server: Server, events: int, batch: int, senders: int) -> None:
    seeded = random.Random(batch)
    numbers = [*range(events), *seeded.choices(range(events), k=events // 5)]
    seeded.shuffle(numbers)
    every = [{"type": "count", "source": f"by {batch}", "id": str(it), "data": {"n": it}} for it in numbers]
    bodies = iter(every if batch == 1 else [every[at : at + batch] for at in range(0, len(every), batch)])

    async def send() -> None:
        for body in bodies:
            await client.post("/agent/events", body)

    before = len(await client.tasks(sys.maxsize))
    cpu, start = server.cpu_seconds(), time.perf_counter()
    await asyncio.gather(*(send() for _ in range(senders)))
    stored = time.perf_counter() - start
    await client.until_idle()
    finished, cpu = time.perf_counter() - start, server.cpu_seconds() - cpu
    if (succeeded := len(await client.tasks(sys.maxsize, status="success")) - before) != events:
        raise SystemExit(f"{events} distinct events gave {succeeded} tasks that succeeded.")
    rates = f"{len(every) / stored:,.0f} | {events / finished:,.0f} | {cpu / events * 1000:.2f}"
    print(f"| {batch} | {senders} | {rates} |", flush=True)


async def by_event(client: Client, due: float) -> None:
    await asyncio.sleep(due - time.time())
    await client.post(
        "/agent/events", {"type": "stamp", "source": "clock", "id": str(due), "data": time.time()}
    )


async def by_schedule(client: Client, due: float) -> None:
    at = datetime.fromtimestamp(due, UTC).isoformat()
    await client.post("/agent/schedules", {"name": str(due), "at": at, "task": f"schedule {due}"})


async def by_timer(client: Client, due: float) -> None:
    await client.post("/agent/reach", {"task": f"wait {due}"})


async def delays(
    client: Client, name: str, cause: Callable[[Client, float], Awaitable[None]], count: int
) -> None:
    first = time.time() + 1 + count * 0.03
    for number in range(count):
        await cause(client, round(first + number * _APART_SECONDS, 3))
    await asyncio.sleep(first + count * _APART_SECONDS + 1 - time.time())
    await client.until_idle()
    tasks = [await client.get(f"/agent/task/{line['task_id']}") for line in await client.tasks(count)]
    late = [float(task["receipt"][-1]["summary"]) * 1000 for task in tasks]
    cuts = statistics.quantiles(late, n=100, method="inclusive")
    print(f"| {name} | {cuts[49]:.1f} | {cuts[94]:.1f} | {max(late):.1f} |", flush=True)


async def measure(server: Server, token: str, events: int, samples: int) -> None:
    async with aiohttp.ClientSession(server.url, headers={"Authorization": f"Bearer {token}"}) as session:
        client = Client(session)
        await by_event(client, time.time())  # the first task loads what the others use
        await client.until_idle()
        print("| To the first call, from | p50 ms | p95 ms | Longest ms |\n|---|--:|--:|--:|")
        causes = {"An event's sending": by_event, "A schedule's time": by_schedule, "A timer's end": by_timer}
        for name, cause in causes.items():
            await delays(client, name, cause, samples)
        print("\n| Events a request | Senders | Acknowledged/s | Tasks finished/s | Server CPU ms a task |")
        print("|--:|--:|--:|--:|--:|")
        for batch, senders in ((1, 32), (100, 2)):
            await throughput(client, server, events, batch, senders)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.events", description=__doc__)
    parser.add_argument("--events", type=int, default=10_000, help="a fifth as many repeat (default: 10000)")
    parser.add_argument("--samples", type=int, default=100, help="of each delay (default: 100)")
    arguments = parser.parse_args()
    if arguments.events < 100 or arguments.samples < 20:
        parser.error("Give 100 or more events, and 20 or more samples.")
    command = [sys.executable, "-m", "benchmarks.events.service"]
    with TemporaryDirectory(prefix="events-") as folder, _running(command, Path(folder), "") as server:
        token_file = Path(folder, ".reach/reach.db.data/admin-token")
        while not (token_file.exists() and (token := token_file.read_text().strip())):
            time.sleep(0.05)
        asyncio.run(measure(server, token, arguments.events, arguments.samples))


if __name__ == "__main__":
    main()
