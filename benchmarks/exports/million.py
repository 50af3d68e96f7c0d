"""Exports a query of 8 columns from SQLite to xlsx through Reach, and prints the time and the peak memory.

python benchmarks/exports/million.py [--rows 1000000]
"""

import argparse
import asyncio
import resource
import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from python_calamine import CalamineWorkbook

from agentreach import Reach

ORDERS = """
CREATE TABLE orders AS
WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < :rows)
SELECT n AS id, printf('SO-%08d', n) AS number, substr('华东华北华南', n % 3 * 2 + 1, 2) AS region,
    '客户 ' || (n % 50000) AS customer, n % 9 + 1 AS quantity, n % 99991 / 100.0 AS amount,
    date('2026-01-01', (n % 365) || ' days') AS day, datetime('2026-01-01', (n * 17) || ' seconds') AS paid_at
FROM numbers
"""
STEPS = {"run_sql_query": {"sql": "SELECT * FROM orders"}, "export_to_excel": {"rows": "$r1"}}


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1024**2 if sys.platform == "darwin" else 1024
    )


async def measure(folder: Path) -> None:
    connectors = {
        "shop": {"type": "sql", "url": "sqlite:///shop.db", "tools": {"run_sql_query": {"timeout": 600}}},
        "out": {"type": "export"},
    }
    print("| Step | Seconds | CPU seconds | Peak MB so far |\n|---|---|---|---|")
    async with Reach(folder=folder, connectors=connectors) as reach:
        for tool, arguments in STEPS.items():
            began, cpu = time.perf_counter(), time.process_time()
            task = await reach.call(tool, arguments, session="benchmark")
            if task.status != "success":
                sys.exit(f"{tool} failed: {task.outcome}")
            seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
            print(f"| {tool} | {seconds:.1f} | {cpu:.1f} | {peak_megabytes():.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with closing(sqlite3.connect(folder / "shop.db")) as shop, shop:
            shop.execute(ORDERS, {"rows": rows})
        asyncio.run(measure(folder))
        file = folder / "exports/export.xlsx"
        book = CalamineWorkbook.from_path(file)
        sheets = (book.get_sheet_by_name(it, load_merged_cells=False) for it in book.sheet_names)
        found = sum(sheet.height - 1 for sheet in sheets)
        print(f"\nThe file has {file.stat().st_size / 1e6:.0f} MB and {found:,} of {rows:,} rows.")


if __name__ == "__main__":
    main()
