"""Times `write_db_rows` and its undo through `Reach`, on real servers.

    python -m benchmarks.connectors.changes [sqlite] [postgresql] [mariadb]

Each engine and size runs once, in a process of its own. The rows have a key and three values, and come by
handle. A figure is elapsed seconds, with this process's CPU seconds in brackets. "Ask" ends when the approval
is open. "Write" and "undo" include the last look at the rows, and "undo" also its own approval.
"""

import asyncio
import resource
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, nullcontext
from pathlib import Path

import psycopg
import pymysql

from agentreach import Reach, tool
from tests.support import servers

SIZES = (10_000, 100_000)
TABLE = "CREATE TABLE stock (sku varchar(12) PRIMARY KEY, name varchar(40), units int, price decimal(10, 2))"


@tool(risk="L0", timeout=60)
def sheet(size: int, extra: int):
    """A supplier's rows."""
    for n in range(size):
        yield {"sku": f"{n:08}", "name": f"货品 {n}", "units": n + extra, "price": f"{n % 900 + extra}.50"}


async def timed(work, cells):
    began, cpu = time.perf_counter(), time.process_time()
    task = await work
    cells.append(f"{time.perf_counter() - began:.1f} ({time.process_time() - cpu:.1f})")
    return task


async def measure(engine: str, url: str, size: int, folder: Path) -> None:
    connectors = {"shop": {"type": "sql", "url": url, "allow_changes": True}}
    async with Reach(folder=folder, tools=[sheet], connectors=connectors) as reach:

        async def approved(task):
            assert task.waits, task.outcome
            await reach.settle(task.waits[0].id, "approve")
            task = await reach.wait(task.id)
            assert task.status == "success", task.outcome
            return task

        async def undone(task):
            return await approved((await reach.undo(task.id)).task)

        cells = {"insert": [], "update": []}
        tasks = {}
        for extra, mode in enumerate(cells):
            rows = (await reach.call("sheet", {"size": size, "extra": extra}, session="one")).outcome.handle
            asking = reach.call(
                "write_db_rows", {"table": "stock", "rows": rows, "mode": mode}, session="one"
            )
            tasks[mode] = await timed(approved(await timed(asking, cells[mode])), cells[mode])
        for mode in reversed(cells):
            await timed(undone(tasks[mode]), cells[mode])
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    print("|", " | ".join([engine, f"{size:,}", *cells["insert"], *cells["update"], str(megabytes)]), "|")


def fresh_table(engine: str, server, folder: str) -> str:
    if engine == "sqlite":
        url, connection = f"sqlite:///{folder}/shop.db", sqlite3.connect(f"{folder}/shop.db")
    elif engine == "postgresql":
        connection = psycopg.connect(url := f"{server.url}/postgres", autocommit=True)
    else:
        url = f"{server.url}/shop"
        connection = pymysql.connect(host="127.0.0.1", port=server.port, user="root", ssl_disabled=True)
        connection.cursor().execute("CREATE DATABASE IF NOT EXISTS shop")
        connection.select_db("shop")
    with closing(connection):
        for statement in ("DROP TABLE IF EXISTS stock", TABLE):
            connection.cursor().execute(statement)
    return url


def main() -> None:
    if sys.argv[1:2] == ["--one"]:
        engine, url, size, folder = sys.argv[2:]
        asyncio.run(measure(engine, url, int(size), Path(folder)))
        return
    print("| Engine | Rows | Insert: ask | write | undo | Update: ask | write | undo | Peak MB |")
    print("|---" + "|--:" * 8 + "|", flush=True)
    for engine in sys.argv[1:] or ("sqlite", "postgresql", "mariadb"):
        with nullcontext() if engine == "sqlite" else getattr(servers, engine)() as server:
            for size in SIZES:
                with tempfile.TemporaryDirectory() as folder:
                    arguments = [engine, fresh_table(engine, server, folder), str(size), folder]
                    subprocess.run([sys.executable, "-m", __spec__.name, "--one", *arguments], check=True)


if __name__ == "__main__":
    main()
