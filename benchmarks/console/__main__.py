"""Times each page through the whole app, in this process and without a socket."""

import argparse
import asyncio
import gc
import statistics
import tempfile
import time
from pathlib import Path

import httpx2

from agentreach import Reach
from agentreach.server.app import create_app
from agentreach.testing import ScriptedModel, call
from benchmarks.console.filling import catalogue, fill

LIMIT_MS = 200


async def pages_of(reach: Reach) -> list[str]:
    """With the filters that match nothing, since those read the most."""
    long = await reach.run("A task of 100 steps.", max_rounds=101, max_calls=100)
    table, [wait, *_] = await reach.call("get_order_0"), await reach.waits(limit=1)
    return [
        *("/", f"/ask/{long.id}", "/inbox", f"/inbox/{wait.id}"),
        *("/tasks", "/tasks?q=门店+77777", "/tasks?q=nothing+like+it", "/tasks?status=failed&by=buyer-7"),
        *("/tasks?q=门店销售额", "/tasks?q=华东订单", "/tasks?tool=get_order_0", "/tasks?origin=automatic"),
        f"/tasks/{table.id}/calls/c1?sort=amount&order=desc&page=200",
        *(f"/tasks/{long.id}", f"/tasks/{table.id}/calls/c1?offset=19950"),
        *(
            "/tools",
            "/tools?q=refund+system",
            "/tools?offset=9950",
            "/tools/get_order_0",
            "/tools/-/register",
        ),
        *("/tools/-/routing", "/tools/-/routing?request=refund+an+order", "/tools/-/lint", "/tools/-/map"),
        *("/triggers", "/audit", "/audit?tool=get_order_0&status=error", "/audit?status=timeout"),
        *("/audit?asked_by=nobody", "/audit?until=2020-01-01", f"/audit?task_id={long.id}"),
        *(
            "/audit?page=100",
            "/overview?span=24h",
            "/overview",
            "/overview?span=30d",
            "/overview?origin=chat",
        ),
    ]


async def timed(client: httpx2.AsyncClient, path: str) -> tuple[float, float]:
    """Milliseconds on the clock, and of the CPU."""
    wall, cpu = time.perf_counter(), time.process_time()
    (await client.get(path)).raise_for_status()
    return (time.perf_counter() - wall) * 1000, (time.process_time() - cpu) * 1000


async def measure(folder: Path, tasks: int, tools: int, rounds: int) -> None:
    model = ScriptedModel(*(call("get_order_0", count=number) for number in range(1, 101)), "Done.")
    async with Reach(model, catalogue(tools), folder=folder, routing={"keywords_only": True}) as reach:
        if not await reach.tasks(limit=1):
            fill(reach, tasks)
        paths, app, slowest = await pages_of(reach), create_app(reach), 0.0
        client = httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://localhost")
        async with app.router.lifespan_context(app), client:
            gc.freeze()  # as `reach serve` does
            await client.post("/sign-in", data={"token": app.state.service.authenticator.admin_token})
            print(
                "| Page | Median ms | CPU ms | First visit ms | First visit CPU ms |\n|---|--:|--:|--:|--:|"
            )
            for path in paths:
                first = await timed(client, path)
                while "Comparing the tools" in (await client.get(path)).text:  # lint runs in the background
                    await asyncio.sleep(1)
                wall, cpu = map(
                    statistics.median, zip(*[await timed(client, path) for _ in range(rounds)], strict=True)
                )
                print(f"| `{path}` | {wall:.0f} | {cpu:.0f} | {first[0]:.0f} | {first[1]:.0f} |", flush=True)
                slowest = max(slowest, wall)
        print(f"\nThe slowest median is {slowest:.0f} ms. The limit is {LIMIT_MS} ms.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=100_000)
    parser.add_argument("--tools", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--folder", type=Path, help="Keep the store here, and use it again next time.")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(measure(given.folder or Path(scratch), given.tasks, given.tools, given.rounds))


if __name__ == "__main__":
    main()
