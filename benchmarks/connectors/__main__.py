"""Times the connectors' tools through `Reach.call`, at a usual size and at ten times that.

    python -m benchmarks.connectors [TOOL ...]

A figure is the CPU time of this process and of the programs that a call ran: the least of four calls,
or of two at the larger size. The servers that it talks to are not counted.
"""

import asyncio
import resource
import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from agentreach import Reach
from benchmarks.connectors import samples
from benchmarks.connectors.features import Feature, connectors, features


def cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


async def milliseconds(reach: Reach, feature: Feature, size: int, runs: int) -> float:
    make_arguments, timings = feature.prepare(size), []
    for _ in range(runs):
        arguments, session = make_arguments(), secrets.token_hex()
        if feature.takes_rows:
            arguments = {
                "rows": (await reach.call("run_sql_query", arguments, session=session)).outcome.handle
            }
        began = cpu_seconds()
        task = await reach.call(feature.tool, arguments, session=session)
        timings.append(cpu_seconds() - began)
        if task.status != "success":
            sys.exit(f"{feature.tool} failed: {task.outcome or task.waits}")
    return 1000 * min(timings)


async def measure(folder: Path, web_port: int, smtp_port: int) -> None:
    site = f"http://127.0.0.1:{web_port}"
    for name in ("docs", "wiki"):
        (folder / name).mkdir()
    samples.database(folder / "shop.db", 20_000)
    print("| Feature | Usual size | ms | Ten times the size | ms |\n|---|---|--:|---|--:|")
    policy = {"max_rows_out": 1000}  # so that no call waits for an approver
    async with Reach(folder=folder, connectors=connectors(site, smtp_port), policy=policy) as reach:
        for feature in features(folder, site):
            if feature.tool in (sys.argv[1:] or [feature.tool]):
                cells = [", ".join(filter(None, [f"`{feature.tool}`", feature.about]))]
                for size, runs in ((feature.size, 4), (10 * feature.size, 2)):
                    cost = await milliseconds(reach, feature, size, runs)
                    cells += [f"{size:,} {feature.unit}", f"{cost:,.0f}"]
                print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    command = [sys.executable, "-m", "benchmarks.connectors.peers"]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as peers,
        tempfile.TemporaryDirectory() as folder,
    ):
        asyncio.run(measure(Path(folder), *map(int, peers.stdout.readline().split())))


if __name__ == "__main__":
    main()
