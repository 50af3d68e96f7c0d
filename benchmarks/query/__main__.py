"""Time `query_result` over a stored result, from the call to its recorded outcome."""

import argparse
import asyncio
import statistics
import time
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from typing import Any

from agentreach import Reach, Tool

REGIONS = ["华东", "华北", "华南", "华中", "西南", "西北", "东北"]
GROUP = "SELECT region, count(*) AS orders, sum(amount) AS total FROM r1 GROUP BY region"
QUERIES = {
    "Group by region": GROUP,
    "Top of 50,000 customers": "SELECT customer, sum(amount) FROM r1 GROUP BY 1 ORDER BY 2 DESC LIMIT 10",
    "Group by day": "SELECT placed::DATE, sum(amount) FROM r1 GROUP BY 1",
    "No table: the engine's start": "SELECT 1",
}


def orders(count: int) -> Iterator[dict[str, Any]]:
    first = datetime(2026, 1, 1, tzinfo=timezone(timedelta(hours=8)))
    for n in range(count):
        yield {
            "id": 2**60 + n,
            "region": REGIONS[n % len(REGIONS)],
            "customer": f"C{n * 7919 % 50_000}",
            "amount": Decimal(n % 100_000).scaleb(-2),
            "placed": first + timedelta(seconds=30 * n),
        }


async def timed(reach: Reach, sql: str) -> tuple[float, Any]:
    began = time.perf_counter()
    task = await reach.call("query_result", {"sql": sql}, session="benchmark")
    if task.status != "success":
        raise SystemExit(f"{sql} failed: {task.error}")
    return time.perf_counter() - began, task.result


async def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.query", description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=7)
    given = parser.parse_args()
    if min(given.rows, given.repeats) < 1:
        parser.error("--rows and --repeats must be 1 or more.")
    source = Tool(name="orders", handler=lambda: orders(given.rows), risk="L0", timeout=3600)
    async with Reach(tools=[source], store="sqlite://") as reach:
        await reach.call("orders", session="benchmark")
        seconds, groups = await timed(reach, GROUP)
        if sum(Decimal(group["total"]) for group in groups) != sum(
            row["amount"] for row in orders(given.rows)
        ):
            raise SystemExit("The totals are wrong.")
        print(f"| {given.rows:,} rows | Median | Slowest of {given.repeats} |\n|---|---|---|")
        print(f"| First query, which builds the cache | {seconds:.2f} s | |")
        for name, sql in QUERIES.items():
            times = [(await timed(reach, sql))[0] for _ in range(given.repeats)]
            print(f"| {name} | {statistics.median(times):.2f} s | {max(times):.2f} s |")


if __name__ == "__main__":
    asyncio.run(main())
