"""The store behind the interfaces, and what is asked of them. Sizes are the usual ones, times `scale`."""

import asyncio
import io
import itertools
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from PIL import Image

from agentreach import Reach
from benchmarks.interfaces.shop import OVER, Step, orders

TOOLS, TASKS, WAITS, ROWS, JOURNAL, HISTORY = 100, 300, 100, 10_000, 25, 20
RULES, SEQUENCE, BULK_ROWS, LARGE_ROWS = 20, 30, 1000, 100_000

_NUMBERS = itertools.count(1)  # identical writes, and events of one id, would join each other


@dataclass
class Feature:
    name: str
    method: str  # of an interface
    arguments: tuple[Any, ...] | Callable[[], Awaitable[tuple[Any, ...]]]  # the same, or new, each time
    expected: str  # a pattern that is in the text of every right answer
    is_slow: bool = False  # so that it is used only twice
    weighs_memory: bool = False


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

    async def event() -> tuple[Any]:
        return ({"type": "stock.low", "source": "shop", "id": str(next(_NUMBERS))},)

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
        Feature("List 100 tasks", "tasks", (100 * scale,), "waiting|INPUT_REQUIRED|AUTH_REQUIRED"),
        Feature(f"Show a task of {JOURNAL} calls", "show", (long,), f"c{steps}|COMPLETED"),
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
        Feature("Cancel a waiting task", "cancel", waiting_task, "cancelled|CANCELED"),
        Feature("Post 10 events", "emit", events, "duplicate"),
        Feature("Post one event", "emit_one", event, "restock"),
        *_policy_features(scale),
        *_data_features(reach, scale),
    ]


def rules(scale: int) -> str:
    """For reach.toml. Only the last applies, and each call adds to the first one's total."""
    total = '{ sum = "amount", period = "day", above = 1e9 }'
    listed = [f'{{ tool = "refund", total = {total}, then = "approve" }}']
    listed += [f'{{ tool = "refund", when.item = -{it}, then = "deny" }}' for it in range(2, RULES * scale)]
    listed += ['{ name = "small refunds", tool = "refund", when.amount.max = 100, then = "run" }']
    return f"policy.rules = [{', '.join(listed)}]\n"


def _policy_features(scale: int) -> list[Feature]:
    async def refund() -> tuple[Any, ...]:
        return "refund", {"item": next(_NUMBERS), "amount": 5}, None

    async def asked_refund() -> tuple[list[Step]]:
        return ([(await refund())[:2]],)

    async def asked_close() -> tuple[list[Step]]:
        return ([("close", {"item": next(_NUMBERS)})],)

    async def sequence() -> tuple[Any]:
        step = {"action": "call_tool", "tool_name": "close"}
        return ([step | {"parameters": {"item": next(_NUMBERS)}} for _ in range(SEQUENCE * scale)],)

    async def to_named() -> tuple[list[Step]]:
        return ([read, ("notify", {"to": [f"lead{next(_NUMBERS)}@shop.test" for _ in range(5 * scale)]})],)

    read = ("customers", {"count": ROWS * scale})
    to_found = [read, ("notify", {"to": ["$r1[-1].mail"]})]
    return [
        Feature("Ask for a write, confirm it and run it", "do", asked_close, OVER),
        Feature(
            f"Approve a sequence of {SEQUENCE} steps, step by step", "sequence", sequence, "success", True
        ),
        Feature(f"Call a write under {RULES} rules", "call", refund, "42"),
        Feature("Ask for that write", "do", asked_refund, OVER),
        Feature("Explain it", "explain", ("refund", {"item": 1, "amount": 5}), "small refunds"),
        Feature(f"Read {ROWS:,} rows, and send to 5 named destinations", "do", to_named, OVER, True),
        Feature("Read them, and confirm a destination in the last", "do", (to_found,), OVER, True),
    ]


def _data_features(reach: Reach, scale: int) -> list[Feature]:
    async def first_id() -> tuple[Any, ...]:
        if not large:
            large.append(await reach.call("orders", {"count": LARGE_ROWS * scale}, session="large"))
        return "stock", {"item": "$r1[0].id"}, "large"

    async def sheet() -> tuple[Any, ...]:
        lines = (",".join(map(str, row.values())) for row in orders(ROWS * scale))
        content = "\n".join([f"id,region,amount,note{next(_NUMBERS)}", *lines]).encode()
        return ("orders.csv", content), [("query_result", {"sql": "SELECT sum(amount) FROM r1"})]

    async def photo() -> tuple[Any, ...]:
        side = int((1_200_000 * scale) ** 0.5)
        coarse = Image.frombytes("RGB", (100, 100), random.Random(1).randbytes(30_000))
        coarse.resize((side, side), Image.Resampling.BILINEAR).save(saved := io.BytesIO(), "JPEG")
        return ("invoice.jpg", saved.getvalue()), []

    async def bulk() -> tuple[list[Step]]:
        sql = f"SELECT id, amount + {next(_NUMBERS)} AS amount FROM r1"
        change = {"table": "stock", "rows": "$r2", "mode": "update"}
        return ([read, ("query_result", {"sql": sql}), ("write_db_rows", change)],)

    large: list[object] = []
    read = ("orders", {"count": BULK_ROWS * scale})
    chart = {"kind": "line", "x": "id", "y": ["amount"], "title": "销售额"}
    workbook = {"sheets": {"Orders": "$r1"}, "charts": [chart | {"sheet": "Orders"}]}
    return [
        Feature(f"Pass `$r1[0].id` of {LARGE_ROWS:,} rows", "call", first_id, "42", weighs_memory=True),
        Feature(f"Attach a CSV of {ROWS:,} rows, and sum it", "attach", sheet, OVER, True),
        Feature("Attach a photo of 1.2 megapixels", "attach", photo, OVER, True),
        Feature(
            f"Chart {BULK_ROWS:,} rows", "do", ([read, ("draw_chart", chart | {"rows": "$r1"})],), OVER, True
        ),
        Feature(
            "Export them with a native chart", "do", ([read, ("export_workbook", workbook)],), OVER, True
        ),
        Feature("Update them in a database, with approval", "do", bulk, OVER, True),
    ]
