"""Time each feature through Python, the CLI, HTTP and MCP. Prints Markdown.

A cell is the ms of one use: at the usual size, and with all that the row counts ten times as large.
The model is scripted, and tools are searched by keywords.
"""

import argparse
import asyncio
import gc
import os
import sys
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import aiohttp

from agentreach import Reach
from benchmarks.interfaces.clients import Cli, Http, Mcp, Python
from benchmarks.interfaces.features import TOOLS, Feature, features
from benchmarks.interfaces.shop import tools_of
from benchmarks.service.servers import REACH, _running, environment

INTERFACES = ("Python", "CLI", "HTTP", "MCP")
CONFIG = """
model = {{ name = "openai:scripted", base_url = "{url}/v1", api_key = "none" }}
modules = ["benchmarks.interfaces.shop"]
routing = {{ keywords_only = true }}
limits = {{ max_rounds = 1000, max_calls = 1000 }}
triggers.restock = {{ event = "stock.low", task = "Take 0 steps.", debounce_seconds = 3600 }}
"""
_TOKEN = "the-admin-token-of-the-benchmark"
_SECONDS_FOR_A_CELL, _MAX_USES = 0.2, 50


@asynccontextmanager
async def opened(folder: Path, scale: int) -> AsyncIterator[tuple[Reach, dict[str, Any]]]:
    model = [sys.executable, "-m", "uvicorn", "benchmarks.interfaces.shop:model", "--lifespan", "off"]
    variables = {"SHOP_TOOLS": str(TOOLS * scale), "REACH_ADMIN_TOKEN": _TOKEN}
    with _running([*model, "--no-access-log"], folder) as scripted:
        (config := folder / "reach.toml").write_text(CONFIG.format(url=scripted.url))
        with _running([*REACH, "serve"], folder, **variables) as server:
            async with (
                Reach.from_config(config, modules=[], tools=tools_of(TOOLS * scale)) as reach,
                aiohttp.ClientSession(server.url, headers={"Authorization": f"Bearer {_TOKEN}"}) as http,
            ):
                interfaces = (
                    Python(reach),
                    Cli(folder, environment(**variables)),
                    Http(server, http),
                    Mcp(server, http),
                )
                yield reach, dict(zip(INTERFACES, interfaces, strict=True))


async def milliseconds(interface: Any, feature: Feature, clock: Callable[[], float]) -> float:
    """After a first use that warms the interface up. A command has nothing to warm, and runs once."""

    async def use(times: int) -> float:
        given = feature.arguments
        uses = [await given() if callable(given) else given for _ in range(times)]
        start = clock()
        for arguments in uses:
            answer = await getattr(interface, feature.method)(*arguments)
        took = clock() - start
        if feature.expected not in str(answer):
            raise SystemExit(
                f"{feature.name}, through {type(interface).__name__}, gave {str(answer)[-2000:]}"
            )
        return took / times

    gc.freeze()  # or one cell would pay for a walk through all that this benchmark holds
    seconds = await use(1)
    if not isinstance(interface, Cli):
        seconds = min(await use(1), await use(1))
        if (times := min(_MAX_USES, int(_SECONDS_FOR_A_CELL / max(seconds, 1e-3)))) > 1:
            seconds = await use(times)
    return seconds * 1000


async def measure(only: str, names: list[str], cpu: bool) -> None:
    table: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for scale in (1, 10):
        with TemporaryDirectory(prefix="interfaces-") as folder:
            async with opened(Path(folder), scale) as (reach, interfaces):
                for feature in await features(reach, scale):
                    for name in names if only.lower() in feature.name.lower() else ():
                        if hasattr(interface := interfaces[name], feature.method):
                            clock = interface.cpu_seconds if cpu else time.perf_counter
                            table[feature.name][name].append(await milliseconds(interface, feature, clock))
    print(f"| {'CPU ' * cpu}ms, usual / ten times | {' | '.join(names)} |\n|---|{'--:|' * len(names)}")
    for title, row in table.items():
        cells = (" / ".join(f"{ms:,.{int(ms < 9.95)}f}" for ms in row[name]) for name in names)
        print(f"| {title} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.interfaces", description=__doc__)
    parser.add_argument("--only", metavar="TEXT", default="", help="the rows whose name holds this")
    parser.add_argument(
        "--interfaces", nargs="+", choices=INTERFACES, default=INTERFACES, help="(default: all)"
    )
    parser.add_argument(
        "--cpu", action="store_true", help="the CPU time of the interface's process, for a busy machine"
    )
    arguments = parser.parse_args()
    for name in [name for name in os.environ if name.startswith("REACH_")]:
        del os.environ[name]  # or REACH_STORE would have us fill a real store
    asyncio.run(measure(arguments.only, list(arguments.interfaces), arguments.cpu))


if __name__ == "__main__":
    main()
