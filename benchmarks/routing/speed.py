"""Start-up and search time at 10,000 tools: those of all the sets, made up with renamed copies."""

import argparse
import asyncio
import dataclasses
import time
from collections.abc import Awaitable
from itertools import cycle, islice
from pathlib import Path
from statistics import quantiles
from typing import Any

from sets import SETS, read_requests, read_tools

from agentreach import Tool
from agentreach.search.settings import RoutingSettings

SIZE = 10_000
REQUESTS = 200  # from each set


def catalogue(data: Path) -> list[Tool]:
    tools = list({tool.name: tool for name in SETS for tool in read_tools(data / name)}.values())
    copies = [
        dataclasses.replace(tool, name=f"{tool.name}_v2", description=f"{tool.description} (v2)")
        for tool in islice(cycle(tools), 0, 2 * (SIZE - len(tools)), 2)
    ]
    return tools + copies


async def timed(work: Awaitable[Any]) -> tuple[float, float]:
    """Wall time, and the CPU time of all threads."""
    wall, cpu = time.perf_counter(), time.process_time()
    await work
    return time.perf_counter() - wall, time.process_time() - cpu


def report(label: str, times: list[tuple[float, float]]) -> None:
    wall, cpu = ([1000 * value for value in quantiles(each, n=20)] for each in zip(*times, strict=True))
    print(f"{label:12} p50 {wall[9]:.1f} ms, p95 {wall[18]:.1f}; CPU p50 {cpu[9]:.1f}, p95 {cpu[18]:.1f}")


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the sets")
    parser.add_argument(
        "--cache", type=Path, required=True, help="empty for a first start, used for a warm one"
    )
    parser.add_argument("--chinese", action="store_true", help="time Chinese requests, not English ones")
    options = parser.parse_args()
    tools = catalogue(options.data)
    names = [name for name in SETS if name.endswith("-zh") == options.chinese]
    requests = {name: [row["query"] for row in read_requests(options.data / name)] for name in names}
    router = None

    async def start() -> None:
        nonlocal router
        from agentreach.routing.router import Router

        router = Router(RoutingSettings(cache=options.cache))
        await router.rank(requests[names[0]][0], tools)

    wall, cpu = await timed(start())
    print(f"{len(tools)} tools; imports, model, index and first search: {wall:.2f} s, CPU {cpu:.2f} s")
    allowed = {tool.name for tool in tools}
    everything = []
    for name, texts in requests.items():
        texts = [text for text in texts if options.chinese or text.isascii()][:REQUESTS]
        times = [await timed(router.rank(text, tools, allowed=allowed)) for text in texts]
        report(name, times)
        everything += times
    report("all", everything)
    print(router.method)


if __name__ == "__main__":
    asyncio.run(main())
