"""Measure calls through the gateway beside a FastMCP proxy of the same server. Prints Markdown.

The gateway is `reach serve` with an `mcp` connector: it checks a key, and journals and logs each call.
The first run installs FastMCP from PyPI into an environment of its own, in the user's cache folder.
"""

import argparse
import asyncio
import itertools
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp

from benchmarks.environments import python_with
from benchmarks.gateway.client import HANDSHAKE, MODERN, Client
from benchmarks.service.servers import REACH, Server, _running

FASTMCP = ["fastmcp==4.2.12", "httptools"]  # uvicorn's faster HTTP parser


@contextmanager
def servers(folder: Path) -> Iterator[dict[str, Server]]:
    proxy = [str(python_with("fastmcp", FASTMCP)), "-m", "benchmarks.gateway.fastmcp_proxy"]
    with ExitStack() as stack:

        def start(*command: str, token: str = "-") -> Server:
            return stack.enter_context(_running(list(command), folder, token))

        upstream = start(
            sys.executable, "-m", "uvicorn", "benchmarks.gateway.upstream:app", "--no-access-log"
        )
        url = f"{upstream.url}/mcp"
        (folder / "reach.toml").write_text(f'[connectors.shop]\ntype = "mcp"\nurl = "{url}"\ntrusted = true')
        key = subprocess.check_output([*REACH, "keys", "create", "buyer", "--json"], cwd=folder)
        yield {
            "Agent-Reach": start(*REACH, "serve", token=json.loads(key)["token"]),
            "FastMCP, default": start(*proxy, url),
            "FastMCP, one connection": start(*proxy, url, "--shared"),
        }


async def load(server: Server, version: str, tool: str, clients: int, calls: int) -> tuple[float, ...]:
    """Calls a second, the median and 99th percentile in ms, and the proxy's CPU ms a call."""
    left, seconds = iter(range(calls)), []

    async def work(client: Client) -> None:
        for _ in left:
            sent = time.perf_counter()
            await client.call(tool)
            seconds.append(time.perf_counter() - sent)

    async with aiohttp.ClientSession(server.url, headers={"Authorization": f"Bearer {server.token}"}) as http:
        connected = [Client(http, version) for _ in range(clients)]
        for client in connected:
            await client.connect()
            await client.call(tool)
        cpu, start = server.cpu_seconds(), time.perf_counter()
        await asyncio.gather(*map(work, connected))
        took, cpu = time.perf_counter() - start, server.cpu_seconds() - cpu
    percentiles = statistics.quantiles(seconds, n=100)
    return calls / took, percentiles[49] * 1000, percentiles[98] * 1000, cpu / calls * 1000


async def compare(proxies: dict[str, Server], calls: int, repeats: int) -> None:
    print("| Protocol | Call | Clients | Proxy | Calls/s | p50 ms | p99 ms | Proxy's CPU ms a call |")
    print("|---|---|--:|---|--:|--:|--:|--:|")
    for case in itertools.product([MODERN, HANDSHAKE], ["read", "write"], [1, 16]):
        runs: dict[str, list[tuple[float, ...]]] = {name: [] for name in proxies}
        for _ in range(repeats):  # in turns, so that a busy spell of the machine falls on all of them
            for name, server in proxies.items():
                runs[name].append(await load(server, *case, calls))
        for name, samples in runs.items():
            medians = [f"{statistics.median(figure):.1f}" for figure in zip(*samples, strict=True)]
            print("| " + " | ".join([*map(str, case), name, *medians]) + " |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gateway", description=__doc__)
    parser.add_argument("--calls", metavar="N", type=int, default=200, help="in each run (default: 200)")
    parser.add_argument("--repeats", metavar="N", type=int, default=3, help="of each run (default: 3)")
    arguments = parser.parse_args()
    if arguments.calls < 2 or arguments.repeats < 1:
        parser.error("--calls must be 2 or more, and --repeats 1 or more.")
    with TemporaryDirectory(prefix="gateway-") as folder, servers(Path(folder)) as proxies:
        asyncio.run(compare(proxies, arguments.calls, arguments.repeats))


if __name__ == "__main__":
    main()
