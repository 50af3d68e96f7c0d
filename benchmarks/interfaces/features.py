"""The store behind the interfaces, and what is asked of them. Sizes are the usual ones, times `scale`."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from agentreach import Reach
from benchmarks.interfaces.shop import orders

TOOLS, TASKS, WAITS, ROWS, JOURNAL, HISTORY = 100, 300, 100, 10_000, 25, 20

_NUMBERS = itertools.count(1)  # identical writes, and events of one id, would join each other


@dataclass
class Feature:
    name: str
    method: str  # of an interface
    arguments: tuple[Any, ...] | Callable[[], Awaitable[tuple[Any, ...]]]  # the same, or new, each time
    expected: str  # in the text of every right answer


async def features(reach: Reach, scale: int) -> list[Feature]:
    """Fills the store. The features that only read it come first."""

    async def waiting() -> tuple[str, str]:
        task = await reach.call("close", {"item": next(_NUMBERS)})
        return task.id, task.waits[0].id

    async def waiting_task() -> tuple[str]:
        return ((await waiting())[0],)

    async def write() -> tuple[Any, ...]:
        return "reserve", {"item": next(_NUMBERS)}, "busy"

    async def events() -> tuple[Any]:
        return (
            [{"type": "stock.low", "source": "shop", "id": str(next(_NUMBERS))} for _ in range(10 * scale)],
        )

    rows, steps = ROWS * scale, JOURNAL * scale
    table = (await reach.call("orders", {"count": rows}, session="table")).id
    long = (await reach.run(f"Take {steps} steps.")).id
    for _ in range(HISTORY * scale):
        await reach.run("Take 1 steps.", session="long")
    for _ in range(scale):
        await asyncio.gather(*(reach.call("stock", {"item": item}, session="busy") for item in range(TASKS)))
        *_, (_, last_wait) = await asyncio.gather(*(waiting() for _ in range(WAITS)))
    query = {"sql": "SELECT region, count(*) AS orders FROM r1 GROUP BY region"}
    return [
        Feature(f"List {TOOLS} tools", "tools", (), "count_orders_Europe"),
        Feature(f"Search {TOOLS} tools", "find", ("weigh the parcels of Europe",), "weigh_parcels_Europe"),
        Feature("List 100 tasks", "tasks", (100 * scale,), "waiting"),
        Feature(f"Show a task of {JOURNAL} calls", "show", (long,), f"c{steps}"),
        Feature("Replay its progress", "progress", (long,), "task_ended"),
        Feature(f"List {WAITS} waits", "waits", (), last_wait),
        Feature("Export an audit of 450 calls", "audit", (), long),
        Feature("Read its latest 100 entries", "latest_audit", (), "waiting"),
        Feature("Verify it", "verify", (), "events"),
        Feature(f"Download {ROWS:,} rows", "download", (table,), f":{rows},"),
        Feature("Read the last page of them", "page", (table, rows - 20), str(rows)),
        Feature("Group them in SQL", "call", ("query_result", query, "table"), str(rows // 10)),
        Feature("Call a read, in that store", "call", ("stock", {"item": 7}, None), "42"),
        Feature(f"Write after {TASKS} calls of its session", "call", write, "42"),
        Feature("Call with 1,000 rows", "call", ("total", {"rows": orders(1000 * scale)}, None), "counted"),
        Feature(f"Call for {ROWS:,} rows", "call", ("orders", {"count": rows}, None), str(rows)),
        Feature("Run a task of 3 steps", "run", (f"Take {3 * scale} steps.", None), "Over."),
        Feature(
            f"Run 1 step after {HISTORY} tasks of its session", "run", ("Take 1 steps.", "long"), "Over."
        ),
        Feature("Approve a call, and run it", "approve", waiting, "success"),
        Feature("Cancel a waiting task", "cancel", waiting_task, "cancelled"),
        Feature("Post 10 events", "emit", events, "duplicate"),
    ]
