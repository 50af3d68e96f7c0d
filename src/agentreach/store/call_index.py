"""Reading the index of calls, for the statistics of tools."""

from collections.abc import Iterable, Iterator

from sqlalchemy import bindparam, func, select

from agentreach.store.database import Query, Row, Transaction
from agentreach.store.listing import is_listed, of_app_in_order
from agentreach.store.overview import belongs, has_ended
from agentreach.store.schema import calls, tasks

_TASK = Query(
    select(*tasks.c["id", "request", "created_at", "principal"]).where(tasks.c.number == bindparam("number"))
)
_ended = select(*calls.c["tool", "contract", "status", "code", "seconds", "at"]).where(has_ended)


def ended_calls(tx: Transaction, app: str, principal: str | None, since: float) -> Iterator[Row]:
    return tx.each(Query(_ended.where(belongs(calls, app, principal), calls.c.at >= since)))


def latest_ended_calls(tx: Transaction, app: str, tools: Iterable[str], most: int) -> Iterator[Row]:
    """At most so many of each tool."""
    of_tool = _ended.where(calls.c.tool == bindparam("name"), calls.c.app == app)
    latest = Query(of_tool.order_by(calls.c.task.desc()).limit(most))
    return (row for name in tools for row in tx.all(latest, name=name))


def doubted_calls(tx: Transaction, app: str, principal: str | None, since: float) -> Iterator[Row]:
    """Newest first."""
    doubts = (
        select(*calls.c["task", "tool", "instead_of", "doubt"])
        .where(calls.c.doubt.is_not(None), belongs(calls, app, principal), calls.c.at >= since)
        .order_by(calls.c.task.desc(), calls.c.position.desc())
    )
    return tx.each(Query(doubts))


def tasks_since(tx: Transaction, app: str, principal: str | None, since: float) -> int:
    statement = select(func.count()).where(of_app_in_order(app), is_listed(app), tasks.c.created_at >= since)
    if principal is not None:
        statement = statement.where(tasks.c.principal == principal)
    return int(tx.scalar(Query(statement)))


def task_numbered(tx: Transaction, number: int) -> Row:
    return tx.all(_TASK, number=number)[0]
