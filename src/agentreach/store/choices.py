"""The people and tools that a filter can offer: those that occur in what the reader may see."""

from sqlalchemy import ColumnElement, Select, select

from agentreach.store.database import Query, Transaction
from agentreach.store.listing import of_app_in_order
from agentreach.store.schema import calls, tasks


def people(tx: Transaction, app: str, limit: int) -> list[str]:
    return _distinct(tx, tasks.c.principal, of_app_in_order(app) & tasks.c.pruned_at.is_(None), limit)


def tools(tx: Transaction, app: str, principal: str | None, limit: int) -> list[str]:
    if principal is None:
        return _distinct(tx, calls.c.tool, calls.c.app == app, limit)
    own = select(tasks.c.number).where(of_app_in_order(app), tasks.c.principal == principal)
    used = select(calls.c.tool).where(calls.c.task.in_(own)).distinct()
    return _names(tx, used.order_by(calls.c.tool).limit(limit))


def _distinct(
    tx: Transaction, column: ColumnElement[str], wanted: ColumnElement[bool], limit: int
) -> list[str]:
    """The names come from the column's index alone, and one row of each is enough to keep it."""
    names = select(column.label("name")).distinct().correlate(None).subquery()
    occurs = select(column).where(column == names.c.name, wanted).exists()
    return _names(tx, select(names.c.name).where(occurs).order_by(names.c.name).limit(limit))


def _names(tx: Transaction, statement: Select[str]) -> list[str]:
    return [row[0] for row in tx.all(Query(statement))]
