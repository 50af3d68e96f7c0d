"""Refusing a statement that the database is sure to refuse, so that nobody is asked to approve it."""

from typing import Any

from agentreach import ToolError
from agentreach.connectors.sql import records
from agentreach.connectors.sql.changes import COMPUTED, Change
from agentreach.connectors.sql.layout import Column, Layout, Sight
from agentreach.connectors.sql.session import Row, Session
from agentreach.connectors.sql.values import Misfit, fit
from agentreach.i18n import joined, phrase

Values = dict[str | None, Any]


def refuse_doomed(change: Change, session: Session, layout: Layout, sight: Sight) -> None:
    """It only reads. The caller has found that the change has at least one row."""
    if change.action == "delete" or change.action in layout.triggers or not layout.is_plain:
        return  # a trigger may mend the row
    rows = [{layout.spelling(name): it for name, it in row.items()} for row in change.constants()]
    shown = [it for it in layout.columns.values() if it.name not in sight.hidden]
    problems = [problem for it in shown if (problem := _problem(it, rows, change.action == "insert"))]
    if change.action == "insert":
        for key in records.usable_keys(layout, sight):
            if taken := _taken(session, layout, layout.pick(key), rows):
                values = ", ".join(map(str, taken))[:200]
                problems.append(phrase("sql.key_taken", key=", ".join(key), values=values))
    if problems:
        raise ToolError(phrase("sql.rows.refused", problem=joined(problems)), code="sql_error")


def _problem(column: Column, rows: list[Values], is_insert: bool) -> str:
    given = [row[column.name] for row in rows if column.name in row]
    constants = [it for it in given if it is not COMPUTED]
    if column.is_computed:
        return phrase("sql.rows.computed", name=column.name) if any(constants) else ""
    is_left_out = is_insert and len(given) < len(rows) and not column.is_filled
    # Some engines take NULL as a request for the next number or for the time.
    refuses_null = not (column.is_serial or column.declared == "timestamp")
    if column.is_required and (is_left_out or (refuses_null and None in constants)):
        return phrase("sql.rows.required", name=column.name)
    try:
        for text in (it for it in constants if isinstance(it, str) and column.kind == "text"):
            fit(text.rstrip(" "), column)
    except Misfit:
        return phrase("sql.too_long", name=column.name, most=column.sizes[0])
    return ""


def _taken(session: Session, layout: Layout, key: list[Column], rows: list[Values]) -> Row | None:
    """A value of the key that the table has already."""
    given = [[row.get(it.name) for it in key] for row in rows]
    given = [row for row in given if all(it is not None and it is not COMPUTED for it in row)]
    keys = session.as_stored_keys(key, given) if given else None
    return next(iter(session.find(layout.table, key, key, keys)), None) if keys else None
