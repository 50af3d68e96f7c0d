"""Limits on charts, workbooks, formatted mail and bulk changes. Their rows come by handle."""

import sqlite3
from collections.abc import Callable, Iterable
from contextlib import closing
from datetime import date, timedelta
from typing import Any

from benchmarks.limits.connectors import mail, mail_server
from benchmarks.limits.trial import call, giving, limit, new_reach

EXPORT = {"type": "export"}
Rows = Callable[[], Iterable[dict[str, Any]]]


async def with_rows(rows: Rows, connector: dict[str, Any], tool: str, /, **arguments: Any) -> None:
    """The rows are `$r1`."""
    async with new_reach(tools=[giving(rows)], connectors={"it": connector}) as reach:
        await call(reach, "give")
        await call(reach, tool, **arguments)


def points(count: int) -> Rows:
    return lambda: ({"x": number, "y": number % 997} for number in range(count))


async def draw(rows: Rows, kind: str, **more: str) -> None:
    await with_rows(rows, EXPORT, "draw_chart", rows="$r1", kind=kind, x="x", y=["y"], **more)


@limit("Line chart: 500,000 points", 500_000, 1_500_000, "500,000")
async def line(count: int) -> None:
    await draw(points(count), "line")


@limit("Scatter chart: 500,000 points", 500_000, 600_000, "500,000")
async def scatter(count: int) -> None:
    await draw(points(count), "scatter")


@limit("Chart: 20 series of 100 bars", 20, 4000, "20 series")
async def series(count: int) -> None:
    def rows() -> Iterable[dict[str, Any]]:
        return ({"x": f"商品 {it % 100}", "y": it, "z": f"地区 {it // 100}"} for it in range(count * 100))

    await draw(rows, "bar", by="z")


@limit("Chart: 100 bars", 100, 100_000, "100 bars")
async def bars(count: int) -> None:
    await draw(lambda: ({"x": f"商品 {number}", "y": number} for number in range(count)), "bar")


@limit("Chart: 1,000 dated bars", 1000, 100_000, "1,000 bars")
async def dated_bars(count: int) -> None:
    await draw(lambda: ({"x": date(2026, 1, 1) + timedelta(it), "y": it} for it in range(count)), "bar")


@limit("Workbook: 100 tables", 100, 100_000, "100")
async def sheets(count: int) -> None:
    await with_rows(points(100), EXPORT, "export_workbook", sheets={f"s{it}": "$r1" for it in range(count)})


@limit("Workbook: 50 charts", 50, 50_000, "50")
async def charts(count: int) -> None:
    chart = {"sheet": "s", "kind": "line", "x": "x", "y": ["y"]}
    await with_rows(points(1000), EXPORT, "export_workbook", sheets={"s": "$r1"}, charts=[chart] * count)


@limit("Bulk change: 100,000 rows", 100_000, 1_000_000, "100,000")
async def bulk(count: int) -> None:
    with closing(sqlite3.connect("shop.db")) as database:
        database.execute("CREATE TABLE stock (x INTEGER PRIMARY KEY, y INTEGER)")
    connector = {"type": "sql", "url": "sqlite:///shop.db", "allow_changes": True}
    await with_rows(points(count), connector, "write_db_rows", table="stock", rows="$r1", mode="insert")


@limit("Formatted mail: 100,000 characters", 100_000, 5_000_000, "100,000")
async def formatted(size: int) -> None:
    await mail(markdown=True, body="- **注意：** [a](*b\n".ljust(20) * (size // 20))


@limit("Formatted mail: 20 deep", 8, 40_000, "nest|deep")
async def formatted_depth(depth: int) -> None:
    await mail(markdown=True, body="> " * depth + "Quoted.")


async def mail_tables(count: int, columns: int) -> None:
    def rows() -> Iterable[dict[str, Any]]:
        return ({f"c{number}": "A cell." for number in range(columns)} for _ in range(300))

    async with mail_server() as connector:
        arguments = {"to": ["ops@example.com"], "subject": "Report", "body": "Here.", "markdown": True}
        await with_rows(rows, connector, "send_email", tables=["$r1"] * count, **arguments)


@limit("Formatted mail: 10 tables", 10, 10_000, "10 tables")
async def tables(count: int) -> None:
    await mail_tables(count, 30)


@limit("Formatted mail: 30 columns", 30, 5000, "30 columns")
async def table_columns(count: int) -> None:
    await mail_tables(1, count)
