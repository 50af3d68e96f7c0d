"""The plain functions that every contender gets as tools. They do almost no work of their own."""

import zlib
from collections.abc import Callable
from itertools import islice, product
from typing import Any

from benchmarks.steps.script import code_of

Function = Callable[..., Any]

executions: list[tuple[str, str]] = []

_LINES = [
    {"sku": f"SKU-{n * 7919 % 100_000:05}", "item": f"Steel shelf, size {n}", "count": n % 9, "price": n / 4}
    for n in range(500)
]
_LINES_IN_2_KB = 26


def _record(tool: str, key: str) -> dict[str, Any]:
    executions.append((tool, key))
    first = zlib.crc32(key.encode()) % (len(_LINES) - _LINES_IN_2_KB)
    return {"key": key, "code": code_of(key), "lines": _LINES[first : first + _LINES_IN_2_KB]}


async def read_record(key: str) -> dict[str, Any]:
    """Read the record that is stored under a key, with its lines."""
    return _record("read_record", key)


def read_archive(key: str) -> dict[str, Any]:
    """Read an archived record by its key, with its lines."""
    return _record("read_archive", key)


async def write_record(key: str) -> dict[str, Any]:
    """Create a record under a key, and return it as it was stored."""
    return _record("write_record", key)


async def query_orders(key: str) -> list[dict[str, Any]]:
    """List every order of the batch that has this key."""
    executions.append(("query_orders", key))
    code = code_of(key)
    return [
        {
            "order_id": 100_000 + n,
            "batch": code,
            "customer": f"Customer {n * 31 % 1500}",
            "region": ("north", "south", "east", "west")[n % 4],
            "status": ("paid", "shipped", "returned")[n % 3],
            "amount": n * 7919 % 100_000 / 100,
            "created": f"2026-{n % 12 + 1:02}-{n % 28 + 1:02}",
        }
        for n in range(20_000)
    ]


def _unused(verb: str, area: str, thing: str) -> Function:
    async def function(query: str, limit: int) -> str:
        raise AssertionError("No script calls this tool.")

    function.__name__ = function.__qualname__ = f"{verb}_{area}_{thing}"
    function.__doc__ = f"{verb.title()} the {thing} of the {area} team that match a query, up to a limit."
    return function


WRITES = {write_record}
_USED: list[Function] = [read_record, read_archive, write_record, query_orders]
_VERBS = ("find", "count", "rank", "compare", "summarise")
_AREAS = ("sales", "finance", "support", "legal", "design", "shipping", "hiring", "research", "press", "ops")
_THINGS = ["tickets", "invoices", "contracts", "meetings", "budgets"]
_THINGS += ["reports", "assets", "vendors", "projects", "notes"]


def toolbox(size: int) -> list[Function]:
    """The tools that scripts call, filled up with others to `size`, which is at most 504."""
    others = islice(product(_VERBS, _AREAS, _THINGS), size - len(_USED))
    return _USED + [_unused(*words) for words in others]
