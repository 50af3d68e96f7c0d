"""Measure `/execute_tool` beside a bare FastAPI route, and what waiting tasks cost. Prints Markdown."""

import argparse
import asyncio
import itertools
import statistics
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp

from benchmarks.service.servers import Server, bare_fastapi, reach_serve

_ITEMS = itertools.count()  # identical writes would join each other
_IDLE_SECONDS = 10


@dataclass
class Run:
    per_second: float
    median_ms: float
    p99_ms: float
    cpu_ms: float


async def load(server: Server, tool: str, calls: int, clients: int, expected: str = "success") -> Run:
    """Each client sends its next call when it has the answer to its last."""
    left, seconds = iter(range(calls)), []

    async def client(session: aiohttp.ClientSession) -> None:
        for _ in left:
            sent = time.perf_counter()
            async with session.post(
                "/execute_tool", json={"tool": tool, "args": {"item": next(_ITEMS)}}
            ) as response:
                answer = await response.json()
            seconds.append(time.perf_counter() - sent)
            if answer.get("status") != expected:
                raise SystemExit(f"Expected {expected}, but got {answer}")

    async with aiohttp.ClientSession(
        server.url, headers={"Authorization": f"Bearer {server.token}"}
    ) as session:
        cpu, start = server.cpu_seconds(), time.perf_counter()
        await asyncio.gather(*(client(session) for _ in range(clients)))
        took, cpu = time.perf_counter() - start, server.cpu_seconds() - cpu
    percentiles = statistics.quantiles(seconds, n=100)
    return Run(calls / took, percentiles[49] * 1000, percentiles[98] * 1000, cpu / calls * 1000)


async def compare_calls(folder: Path, calls: int, repeats: int) -> None:
    print("| Route | Clients | Calls/s | p50 ms | p99 ms | Server CPU ms a call |\n|---|--:|--:|--:|--:|--:|")
    with bare_fastapi(folder) as bare, reach_serve(folder) as reach:
        routes = {
            "Bare FastAPI": (bare, "read"),
            "Read (L0)": (reach, "read"),
            "Write (L1)": (reach, "write"),
        }
        for route in routes.values():
            await load(*route, 200, 8)
        for clients in (1, 32):
            # In turns, so that a busy spell of the machine falls on all of them.
            rounds = [
                [await load(*route, calls, clients) for route in routes.values()] for _ in range(repeats)
            ]
            for name, runs in zip(routes, zip(*rounds, strict=True), strict=True):
                run = sorted(runs, key=lambda it: it.per_second)[repeats // 2]
                times = f"{run.median_ms:.1f} | {run.p99_ms:.1f} | {run.cpu_ms:.2f}"
                print(f"| {name} | {clients} | {run.per_second:,.0f} | {times} |", flush=True)


async def report_idle(server: Server, state: str) -> None:
    await asyncio.sleep(1)
    cpu = server.cpu_seconds()
    await asyncio.sleep(_IDLE_SECONDS)
    share = (server.cpu_seconds() - cpu) / _IDLE_SECONDS
    print(f"| {state} | {share:.1%} | {server.megabytes():.0f} |", flush=True)


async def measure_waiting(folder: Path, tasks: int) -> None:
    print("\n| Idle server | CPU, of one core | Resident MB |\n|---|--:|--:|")
    with reach_serve(folder) as server:
        await load(server, "read", 200, 8)
        await report_idle(server, "No task waits")
        await load(server, "sensitive", tasks, 32, "waiting")
        await report_idle(server, f"{tasks:,} tasks wait")
    with reach_serve(folder) as server:
        await report_idle(server, "The same, after a restart")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.service", description=__doc__)
    parser.add_argument("--calls", type=int, default=2000, help="in each run (default: 2000)")
    parser.add_argument("--repeats", type=int, default=3, help="the median run is shown (default: 3)")
    parser.add_argument("--waiting", type=int, default=10_000, help="tasks; 0 skips it (default: 10000)")
    arguments = parser.parse_args()
    if arguments.calls < 100 or arguments.repeats < 1 or 0 != arguments.waiting < 100:
        parser.error("Give 100 or more calls and waiting tasks, and 1 or more repeats.")
    with TemporaryDirectory(prefix="service-") as calls, TemporaryDirectory(prefix="service-") as waiting:
        asyncio.run(compare_calls(Path(calls), arguments.calls, arguments.repeats))
        if arguments.waiting:
            asyncio.run(measure_waiting(Path(waiting), arguments.waiting))


if __name__ == "__main__":
    main()
