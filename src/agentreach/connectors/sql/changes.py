"""What an INSERT, UPDATE or DELETE would do, found out by queries that only read.

Trying the statement and rolling back would fire triggers, use up ids and lock rows before anyone agreed.
"""

import threading
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

import sqlglot
from sqlglot import TokenType, exp
from sqlglot.optimizer.normalize_identifiers import normalize_identifiers

from agentreach import ToolError
from agentreach.connectors.sql.database import BadQuery, Queryable
from agentreach.connectors.sql.layout import Action
from agentreach.connectors.sql.schema import referring_to
from agentreach.i18n import phrase

MAX_PREVIEW_ROWS = 100_000

COMPUTED = object()
_FILTERS = ("where", "order", "limit")
# With any other clause, the rows that are read would not be just those that change.
_CLAUSES: dict[type, set[str]] = {
    exp.Insert: {"this", "expression", "default"},
    exp.Update: {"this", "expressions", *_FILTERS},
    exp.Delete: {"this", *_FILTERS},
}
_ACTIONS: dict[type, Action] = {exp.Insert: "insert", exp.Update: "update", exp.Delete: "delete"}
_PLAIN = phrase("sql.plain_change")


class Change:
    def __init__(self, database: Queryable, sql: str, stopped: threading.Event) -> None:
        self._database = database
        self._stopped = stopped
        self._statement = _parse(sql, database.grammar)
        target = self._statement.this
        self._table: exp.Table = target.this if isinstance(target, exp.Schema) else target
        tokens = sqlglot.tokenize(sql, database.grammar)
        last = next(it for it in reversed(tokens) if it.token_type != TokenType.SEMICOLON)
        self.sql = sql[: last.end + 1]  # so that a clause can follow
        self.action = _ACTIONS[type(self._statement)]
        self.assigned = [it.left.name for it in self._statement.expressions]

    @property
    def table_name(self) -> list[str]:
        return [it.name for it in normalize_identifiers(self._table.copy(), self._database.grammar).parts]

    @property
    def source(self) -> str:
        """What follows the columns in a query of the rows that an UPDATE or a DELETE picks."""
        return self._text(self._matching(exp.Star())).removeprefix("SELECT * ")

    def picks_same_rows(self, key: Sequence[str]) -> bool:
        """Whether a query with its filters is sure to find the rows that it then changes."""
        order = self._statement.args.get("order")
        ordered_by = {it.this.name.casefold() for it in order.expressions} if order else set()
        if self._statement.args.get("limit") and not (key and {it.casefold() for it in key} <= ordered_by):
            return False
        return not any(it.find(exp.Rand, exp.Uuid) for it in self._filters())

    def inserted_constants(self, names: Sequence[str]) -> list[list[Any]] | None:
        """Of these columns, with null for a default. None if an expression gives any of them."""
        rows = [{name.casefold(): it for name, it in row.items()} for row in self._inserted(_constant)]
        given = [[row.get(it.casefold()) for it in names] for row in rows]
        return None if any(it is COMPUTED for row in given for it in row) else given

    def constants(self) -> list[dict[str, Any]]:
        """What it writes to each column that it names, by row. All but a constant is COMPUTED."""
        if isinstance(self._statement, exp.Update):
            return [{it.left.name: _written(it.right) for it in self._statement.expressions}]
        if not isinstance(self._statement, exp.Insert):
            return []
        if isinstance(self._statement.expression, exp.Query):
            return [dict.fromkeys(self._inserted_names, COMPUTED)]
        return self._inserted(_written)

    def copies_masked(self) -> bool:
        """Whether a value that it writes may come from a column that is masked for anyone."""
        return False

    def count(self) -> int:
        if not isinstance(self._statement, exp.Insert):
            matched = self._matching(exp.alias_(exp.Literal.number(1), "one")).subquery("matched")
            count: int = self._first(exp.select("COUNT(*)").from_(matched))[1][0][0]
            return count
        source = self._statement.expression
        if not isinstance(source, exp.Query):
            return len(source.expressions) if source else 1
        with self._database.select(self._text(inert(source.unnest())), self._stopped) as (_, rows):
            return sum(1 for _ in rows)

    def preview(self) -> dict[str, Any]:
        """The rows, before and after."""
        shown = self._rows()
        if MAX_PREVIEW_ROWS in (len(shown["before"]), len(shown["after"])):
            shown["limit"] = phrase("preview.row_limit", count=MAX_PREVIEW_ROWS)
        return shown

    def _rows(self) -> dict[str, Any]:
        shown: dict[str, Any] = {"table": self._table.name}
        if isinstance(self._statement, exp.Insert):
            return shown | {"before": [], "after": self._inserted(self._value)}
        if isinstance(self._statement, exp.Update):
            return shown | self._updated()
        names, rows = self._first(self._matching(exp.Star()))
        shown |= {"before": _records(names, rows), "after": []}
        if linked := self._references():
            shown["note"] = (
                f"Rows that refer to these, and may be deleted or changed too: {'; '.join(linked)}."
            )
        return shown

    def _references(self) -> list[str]:
        links = referring_to(self._database.schema(self._stopped), self._table.name)
        return [f"{table}.{column}: {self._referring(table, column, key)}" for table, column, key in links]

    def _referring(self, table: str, column: str, key: str) -> str:
        keys = self._text(self._matching(exp.alias_(exp.column(key, quoted=True), "matched_key")))
        sql = f"SELECT COUNT(*) FROM {table} WHERE {column} IN (SELECT matched_key FROM ({keys}) AS matched)"
        try:
            with self._database.select(sql, self._stopped) as (_, rows):
                return f"{next(rows)[0]:,}"
        except (BadQuery, ToolError):  # no right to that table, or no time: the rest is still worth showing
            return "not counted"

    def _updated(self) -> dict[str, Any]:
        assignments = self._statement.expressions
        names, rows = self._first(self._matching(exp.Star(), *(inert(it.right) for it in assignments)))
        width = len(names) - len(assignments)
        spelling = {name.casefold(): name for name in names[:width]}
        if missing := {it.left.name.casefold() for it in assignments} - spelling.keys():
            raise BadQuery(phrase("sql.no_such_column", column=min(missing)))
        changed = [spelling[it.left.name.casefold()] for it in assignments]
        before = _records(names[:width], rows)
        after = [
            old | dict(zip(changed, row[width:], strict=True)) for old, row in zip(before, rows, strict=True)
        ]
        return {"before": before, "after": after}

    @cached_property
    def _inserted_names(self) -> list[str]:
        target = self._statement.this
        listed = target.expressions if isinstance(target, exp.Schema) else []
        columns: list[exp.Expr] = [exp.column(name.copy()) for name in listed] or [exp.Star()]
        return self._first(exp.select(*columns).from_(self._table.copy()).limit(0))[0]

    def _inserted(self, value_of: Callable[[exp.Expr], Any]) -> list[dict[str, Any]]:
        source = self._statement.expression
        names = self._inserted_names
        if isinstance(source, exp.Query):
            rows = self._first(inert(source.unnest()))[1]
        else:
            given = source.expressions[:MAX_PREVIEW_ROWS] if source else [exp.Tuple()]
            rows = [[value_of(cell) for cell in row.expressions] for row in given]
        return _records(names, rows)

    def _value(self, cell: exp.Expr) -> Any:
        """A constant as itself, and an expression as its SQL."""
        return cell.to_py() if _is_constant(cell) else self._text(cell)

    def _filters(self) -> list[exp.Expr]:
        return [it for name in _FILTERS if (it := self._statement.args.get(name))]

    def _matching(self, *columns: exp.Expr) -> exp.Select:
        query = exp.select(*columns).from_(self._table.copy())
        for clause in _FILTERS:
            if given := self._statement.args.get(clause):
                query.set(clause, given.copy())
        return query

    def _first(self, query: exp.Expr) -> tuple[list[str], list[Any]]:
        with self._database.select(self._text(query), self._stopped) as (names, rows):
            return names, list(islice(rows, MAX_PREVIEW_ROWS))

    def _text(self, expression: exp.Expr) -> str:
        return expression.sql(self._database.grammar, comments=False)


def _parse(sql: str, grammar: str) -> exp.Expr:
    if grammar == "mysql" and ("/*!" in sql or "/*M!" in sql):
        raise BadQuery(phrase("sql.no_run_comments"))
    try:
        statements = [it for it in sqlglot.parse(sql, grammar) if it and not isinstance(it, exp.Semicolon)]
    except (sqlglot.errors.SqlglotError, RecursionError) as error:
        near = "".join(f' near "{it["highlight"]}"' for it in getattr(error, "errors", [])[:1])
        raise BadQuery(phrase("sql.unreadable", near=near, advice=_PLAIN)) from None
    if len(statements) != 1 or not _is_plain(statements[0]):
        raise BadQuery(_PLAIN)
    if grammar == "mysql" and isinstance(statements[0], exp.Update):
        _refuse_chained(statements[0].expressions)
    return statements[0]


def _is_plain(statement: exp.Expr) -> bool:
    clauses = {name for name, given in statement.args.items() if given}
    if not clauses <= _CLAUSES.get(type(statement), set()) or "this" not in clauses:
        return False
    table = statement.this.this if isinstance(statement.this, exp.Schema) else statement.this
    return (
        isinstance(table, exp.Table)
        and not table.args.get("joins")
        and len(list(statement.find_all(exp.DML))) == 1
        and all(isinstance(it, exp.EQ) and isinstance(it.left, exp.Column) for it in statement.expressions)
        and isinstance(statement.expression, exp.Query | exp.Values | None)
    )


def _refuse_chained(assignments: list[exp.EQ]) -> None:
    """MySQL assigns from left to right, so in `a = 1, b = a` it reads the new `a`, and a query the old."""
    assigned: set[str] = set()
    for assignment in assignments:
        if reread := assigned & {column.name.casefold() for column in assignment.right.find_all(exp.Column)}:
            raise BadQuery(phrase("sql.read_after_set", column=min(reread)))
        assigned.add(assignment.left.name.casefold())


def inert(expression: exp.Expr) -> exp.Expr:
    """With text in place of what a read cannot work out: DEFAULT and the next value of a sequence."""

    def as_text(node: exp.Expr) -> exp.Expr:
        is_default = isinstance(node, exp.Column | exp.Var) and node.sql().upper() == "DEFAULT"
        is_sequence = isinstance(node, exp.Anonymous) and node.name.lower() == "nextval"
        return exp.Literal.string(node.sql()) if is_default or is_sequence else node

    return expression.transform(as_text)


def _is_constant(cell: exp.Expr) -> bool:
    return cell.is_string or cell.is_number or isinstance(cell, exp.Null | exp.Boolean)


def _written(cell: exp.Expr) -> Any:
    return cell.to_py() if _is_constant(cell) else COMPUTED


def _constant(cell: exp.Expr) -> Any:
    return cell.to_py() if _is_constant(cell) else None if cell.sql().upper() == "DEFAULT" else COMPUTED


def _records(names: list[str], rows: list[Any]) -> list[dict[str, Any]]:
    return [dict(zip(names, row, strict=False)) for row in rows]
