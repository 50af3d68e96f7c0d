"""A change under restrictions. It runs on the real tables, so it may not read a restricted column at all."""

import threading
from collections.abc import Iterable, Iterator
from typing import Any

from sqlglot import exp

from agentreach import ToolError
from agentreach.connectors.sql.access import NOBODY
from agentreach.connectors.sql.changes import Change, inert
from agentreach.connectors.sql.confined import ConfinedDatabase
from agentreach.connectors.sql.confinement import MASK, Visible
from agentreach.connectors.sql.database import BadQuery, Queryable, no_such_table
from agentreach.connectors.sql.restricted_reads import may_read
from agentreach.connectors.sql.schema import referring_to
from agentreach.connectors.sql.statement import Tables
from agentreach.i18n import phrase


def change_of(database: Queryable, sql: str, stopped: threading.Event) -> Change:
    if isinstance(database, ConfinedDatabase):
        return ConfinedChange(database, sql, stopped)
    return Change(database, sql, stopped)


class ConfinedChange(Change):
    def __init__(self, database: ConfinedDatabase, sql: str, stopped: threading.Event) -> None:
        super().__init__(database, sql, stopped)
        self.sql = self._text(self._statement)  # what is checked is what runs
        self._confined = database
        target = database.tables.find(self._table)
        if target is None:
            raise no_such_table(self._table.name)
        self._check_assigned(target)
        if name := self._restricted_read([*self._values(), *self._filters()], database.tables):
            raise ToolError(
                phrase("sql.hidden_in_change", name=name),
                code="masked",
            )
        for query in self._reading_queries():
            database.require_unmasked(self._text(query), stopped)

    def preview(self) -> dict[str, Any]:
        """Masked whatever the requester's roles, since approvers see it too."""
        shown = super().preview()
        public = self._confined.tables_for(NOBODY)
        target = public.find(self._table)
        assert target
        masked = {it.casefold() for it in target.masked}
        if isinstance(self._statement, exp.Update):
            assignments = self._statement.expressions
            copied = {
                it.left.name.casefold() for it in assignments if self._restricted_read([it.right], public)
            }
        elif self._restricted_read(self._values(), public):
            copied = {it.casefold() for it in target.columns}
        else:
            copied = set()
        return shown | {
            "before": _masking(shown["before"], masked),
            "after": _masking(shown["after"], masked | copied),
        }

    def copies_masked(self) -> bool:
        return bool(self._restricted_read(self._values(), self._confined.tables_for(NOBODY)))

    def _references(self) -> list[str]:
        """The person must hear of a cascade into a table that is not shown, too."""
        shown = super()._references()
        has_more = len(referring_to(self._confined.whole_schema, self._table.name)) > len(shown)
        return [*shown, "hidden tables or columns: not counted"] if has_more else shown

    def _check_assigned(self, target: Visible) -> None:
        named = [it.left for it in self._statement.expressions]
        if isinstance(self._statement.this, exp.Schema):
            named = self._statement.this.expressions
        elif isinstance(self._statement, exp.Insert) and target.hidden:
            raise BadQuery(phrase("sql.list_columns"))
        if unknown := {it.name.casefold() for it in named} - {it.casefold() for it in target.columns}:
            raise BadQuery(phrase("sql.no_such_column", column=min(unknown)))

    def _values(self) -> list[exp.Expr]:
        source = self._statement.expression
        if isinstance(source, exp.Values):
            return [cell for row in source.expressions for cell in row.expressions]
        return [source] if source else [it.right for it in self._statement.expressions]

    def _reading_queries(self) -> Iterator[exp.Expr]:
        """Together they hold every expression of the change, and give no rows."""
        values = [inert(it) for it in self._values() if not isinstance(it, exp.Literal | exp.Null)]
        if not isinstance(self._statement, exp.Insert):
            matching = self._matching(exp.Literal.number(1), *values)
            yield exp.select("1").where(exp.false()).where(exp.Exists(this=matching))
        elif isinstance(self._statement.expression, exp.Query):
            yield exp.select("1").where(exp.false()).where(exp.Exists(this=values[0].unnest()))
        elif values:
            yield exp.select(*dict.fromkeys(values)).limit(0)

    def _restricted_read(self, parts: Iterable[exp.Expr], tables: Tables) -> str | None:
        """The first thing in `parts` that may read a restricted column, by name or as part of a whole row."""
        sources = [
            (it.alias_or_name.casefold(), table)
            for it in self._statement.find_all(exp.Table)
            if (table := tables.find(it)) and table.restricted
        ]
        for part in parts:
            for node in part.walk():
                if any(may_read(node, alias, table, tables) for alias, table in sources):
                    return self._text(node)
        return None


def _masking(rows: list[dict[str, Any]], names: set[str]) -> list[dict[str, Any]]:
    return [{name: MASK if name.casefold() in names else it for name, it in row.items()} for row in rows]
