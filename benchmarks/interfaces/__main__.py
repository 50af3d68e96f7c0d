"""Time each feature through Python, the CLI, HTTP, MCP, A2A and a chat bot. Prints Markdown.

A cell is the ms of one use: at the usual size, and with all that the row counts ten times as large.
A dash marks a feature that the interface does not offer.
The model is scripted, and tools are searched by keywords.
"""

import argparse
import asyncio
import gc
import os
import re
import sqlite3
import sys
import time
import tracemalloc
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import aiohttp

from agentreach import Reach
from benchmarks.interfaces.chat import PLATFORMS, Chat, bot_config
from benchmarks.interfaces.clients import A2a, Cli, Http, Mcp, Python
from benchmarks.interfaces.features import BULK_ROWS, HISTORY, TOOLS, Feature, features, rules
from benchmarks.interfaces.shop import tools_of
from benchmarks.service.servers import REACH, _running, environment

INTERFACES = ("Python", "CLI", "HTTP", "MCP", "A2A", "Chat")
CONFIG = """
model = {{ name = "openai:scripted", base_url = "{url}/v1", api_key = "none", vision = true }}
modules = ["benchmarks.interfaces.shop"]
routing = {{ keywords_only = true }}
limits = {{ max_rounds = 1000, max_calls = 1000 }}
triggers.restock = {{ event = "stock.low", task = "Take 0 steps.", debounce_seconds = 3600 }}
connectors.export = {{ type = "export" }}
connectors.shop = {{ type = "sql", url = "sqlite:///shop.db", allow_changes = true }}
"""
_TOKEN = "the-admin-token-of-the-benchmark"
_SECONDS_FOR_A_CELL, _MAX_USES = 0.1, 50


def set_up(folder: Path, config: str, scale: int) -> Path:
    folder.mkdir()
    (folder / "reach.toml").write_text(config + rules(scale))
    with closing(sqlite3.connect(folder / "shop.db")) as database, database:
        database.execute("CREATE TABLE stock (id INTEGER PRIMARY KEY, amount REAL)")
        database.executemany("INSERT INTO stock VALUES (?, 0)", zip(range(1, BULK_ROWS * scale + 1)))
    return folder


@asynccontextmanager
async def opened(
    parent: Path, scale: int, platform: str | None
) -> AsyncIterator[tuple[Reach, dict[str, Any]]]:
    model = [sys.executable, "-m", "uvicorn", "benchmarks.interfaces.shop:model", "--lifespan", "off"]
    variables = {"SHOP_TOOLS": str(TOOLS * scale), "REACH_ADMIN_TOKEN": _TOKEN}
    async with AsyncExitStack() as stack:
        config = CONFIG.format(url=stack.enter_context(_running([*model, "--no-access-log"], parent)).url)
        folder = set_up(parent / "shop", config, scale)
        server = stack.enter_context(_running([*REACH, "serve"], folder, **variables))
        reach = await stack.enter_async_context(
            Reach.from_config(folder / "reach.toml", modules=[], tools=tools_of(TOOLS * scale))
        )
        http = await stack.enter_async_context(
            aiohttp.ClientSession(server.url, headers={"Authorization": f"Bearer {_TOKEN}"})
        )
        interfaces = {
            "Python": Python(reach),
            "CLI": Cli(folder, environment(**variables)),
            "HTTP": Http(server, http),
            "MCP": Mcp(server, http),
            "A2A": A2a(server, http),
        }
        if platform:
            chat = await stack.enter_async_context(PLATFORMS[platform]().serving())
            own = set_up(parent / "bot", config + bot_config(chat), scale)
            bot = stack.enter_context(_running([*REACH, "serve"], own, **variables))
            stack.push_async_callback(chat.disconnect)  # or its goodbye would wait for our blocked loop
            interfaces["Chat"] = Chat(bot, chat, HISTORY * scale)
        yield reach, interfaces


async def use(interface: Any, feature: Feature, clock: Callable[[], float]) -> float:
    """How far the clock moves in one use."""
    arguments = await feature.arguments() if callable(feature.arguments) else feature.arguments
    await interface.prepare(feature.method, arguments)
    start = clock()
    answer = await getattr(interface, feature.method)(*arguments)
    took = clock() - start
    if not re.search(feature.expected, str(answer)):
        raise SystemExit(f"{feature.name}, through {type(interface).__name__}, gave {str(answer)[-2000:]}")
    return took


async def milliseconds(interface: Any, feature: Feature, clock: Callable[[], float]) -> float:
    """After a first use that warms the interface up. A command has nothing to warm, and runs once."""
    gc.freeze()  # or one cell would pay for a walk through all that this benchmark holds
    seconds = await use(interface, feature, clock)
    if isinstance(interface, Cli):
        return seconds * 1000
    seconds = await use(interface, feature, clock)
    if not feature.is_slow:
        seconds = min(seconds, await use(interface, feature, clock))
        if (times := min(_MAX_USES, int(_SECONDS_FOR_A_CELL / max(seconds, 1e-3)))) > 1:
            seconds = sum([await use(interface, feature, clock) for _ in range(times)]) / times
    return seconds * 1000


async def megabytes(python: Python, feature: Feature) -> float:
    """The most that Python allocates in one use."""
    tracemalloc.start()
    try:
        return await use(python, feature, lambda: tracemalloc.get_traced_memory()[1]) / 1e6
    finally:
        tracemalloc.stop()


def row_of(title: str, row: dict[str, list[float]], names: list[str]) -> str:
    cells = (" / ".join(f"{ms:,.{int(ms < 9.95)}f}" for ms in row[name]) or "\N{EN DASH}" for name in names)
    return f"| {title} | {' | '.join(cells)} |"


async def measure(only: str, names: list[str], platform: str, cpu: bool) -> None:
    table: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    peaks: dict[str, list[str]] = defaultdict(list)
    for scale in (1, 10):
        with TemporaryDirectory(prefix="interfaces-") as folder:
            async with opened(Path(folder), scale, platform if "Chat" in names else None) as (
                reach,
                interfaces,
            ):
                for feature in [it for it in await features(reach, scale) if re.search(only, it.name, re.I)]:
                    for name in [it for it in names if hasattr(interfaces[it], feature.method)]:
                        clock = interfaces[name].cpu_seconds if cpu else time.perf_counter
                        table[feature.name][name].append(await milliseconds(interfaces[name], feature, clock))
                    if feature.weighs_memory:
                        peaks[feature.name].append(f"{await megabytes(interfaces['Python'], feature):.2f}")
                    print(row_of(feature.name, table[feature.name], names), file=sys.stderr)  # as progress
    print(f"| {'CPU ' * cpu}ms, usual / ten times | {' | '.join(names)} |\n|---|{'--:|' * len(names)}")
    for title, row in table.items():
        print(row_of(title, row, names))
    for title, sizes in peaks.items():
        print(f"\n{title}: Python allocates {' / '.join(sizes)} MB at the peak.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.interfaces", description=__doc__)
    parser.add_argument("--only", metavar="PATTERN", default="", help="the rows whose names match")
    parser.add_argument("--chat", choices=PLATFORMS, default="feishu", help="the stand-in (default: feishu)")
    parser.add_argument(
        "--interfaces", nargs="+", choices=INTERFACES, default=INTERFACES, help="(default: all)"
    )
    parser.add_argument(
        "--cpu", action="store_true", help="the CPU time of the interface's process, for a busy machine"
    )
    arguments = parser.parse_args()
    for name in [name for name in os.environ if name.startswith("REACH_")]:
        del os.environ[name]  # or REACH_STORE would have us fill a real store
    asyncio.run(measure(arguments.only, list(arguments.interfaces), arguments.chat, arguments.cpu))


if __name__ == "__main__":
    main()
