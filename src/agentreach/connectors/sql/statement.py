"""Fits an honest query to the stand-ins. A mistake here can fail a query, but cannot reveal anything."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise

import sqlglot
from sqlglot import TokenType, exp
from sqlglot.optimizer.scope import Scope, traverse_scope

from agentreach.connectors.sql.confinement import Visible, mentions, parts_of
from agentreach.connectors.sql.database import BadQuery, no_such_table, only_reads
from agentreach.connectors.sql.masked_use import is_masked, refuse_computing
from agentreach.i18n import phrase

UNREADABLE = (sqlglot.errors.SqlglotError, RecursionError)


class Tables:
    """The visible tables, found by the names that a statement gives them."""

    def __init__(self, visible: Sequence[Visible], homes: Mapping[str, str]) -> None:
        self.unqualified = [it for it in visible if len(parts_of(it.table)) == 1]
        self._by_name = {("", it.name.casefold()): it for it in self.unqualified}
        self._by_name |= {(homes.get(it.table, "").casefold(), it.name.casefold()): it for it in visible}
        names = Counter((home.casefold(), parts_of(it)[-1].casefold()) for it, home in homes.items())
        self._ambiguous = {name for (_, name), count in names.items() if count > 1}

    def find(self, table: exp.Table) -> Visible | None:
        if table.name.casefold() in self._ambiguous:
            raise BadQuery(phrase("sql.name_clash", table=table.name))
        return self._by_name.get((table.db.casefold(), table.name.casefold()))


class Statement:
    """`sql` is the author's text with a few edits, since the names of a result's columns come from it."""

    def __init__(self, sql: str, grammar: str, tables: Tables) -> None:
        self.sql = _without_comments(sql, grammar)
        self.stand_ins = {it.name: it for it in tables.unqualified if mentions(self.sql, it.name)}
        self._grammar = grammar
        self._tables = tables
        self._edits: list[tuple[int, int, str]] = []
        try:
            query = self._parse()
            scopes = traverse_scope(query)
            self._point_at_stand_ins(query, scopes)
            refuse_computing(scopes, tables.find)
        except UNREADABLE:  # the database may know better
            for table in self.stand_ins.values():
                if named := [it for it in table.masked if mentions(self.sql, it)]:
                    raise is_masked(min(named)) from None
            return
        if grammar == "postgres":
            for scope in scopes:
                self._group_by_dependent_columns(scope)
        for start, end, text in sorted(set(self._edits), reverse=True):
            self.sql = self.sql[:start] + text + self.sql[end:]

    def _parse(self) -> exp.Expr:
        query = sqlglot.parse_one(self.sql, self._grammar)
        if isinstance(query, exp.Show | exp.Describe | exp.Pragma):
            raise BadQuery(phrase("sql.only_select"))
        if isinstance(query, exp.DML | exp.DDL | exp.Drop | exp.Command | exp.Set | exp.Block):
            raise only_reads()
        for name in query.find_all(exp.Identifier):
            name.set("this", name.name.casefold())
        return query

    def _point_at_stand_ins(self, query: exp.Expr, scopes: list[Scope]) -> None:
        """A stand-in has no schema, and needs another name if the query's own WITH has taken its table's."""
        taken = {it.alias for it in query.find_all(exp.CTE)}
        self.stand_ins = {name: it for name, it in self.stand_ins.items() if name.casefold() not in taken}
        sources = [it for scope in scopes for it in scope.sources.values() if isinstance(it, exp.Table)]
        for source in sources:
            if not isinstance(source.this, exp.Identifier):  # a function
                continue
            table = self._tables.find(source)
            if table is None and (source.db or source.name not in {*taken, "dual"}):
                name = ".".join(it.name for it in source.parts)
                raise no_such_table(name)
            if table and (source.db or source.name in taken):
                name = f"reach_table_{len(self.stand_ins)}"
                self.stand_ins[name] = table
                alias = "" if source.alias else f" AS {self._text(source.this)}"
                self._edits.append((source.parts[0].meta["start"], source.this.meta["end"] + 1, name + alias))
        for column in query.find_all(exp.Column):
            if column.db:
                self._edits.append((column.parts[0].meta["start"], column.args["table"].meta["start"], ""))

    def _group_by_dependent_columns(self, scope: Scope) -> None:
        """After GROUP BY a table's primary key, PostgreSQL allows its other columns, but not a stand-in's."""
        select = scope.expression
        group = select.args.get("group")
        if not (isinstance(select, exp.Select) and group) or group.find(
            exp.Rollup, exp.Cube, exp.GroupingSets
        ):
            return
        keys = [_selected(select, it) for it in group.expressions]
        added = []
        for alias, source in scope.sources.items():
            if not (isinstance(source, exp.Table) and (table := self._tables.find(source))):
                continue
            grouped = {it.name for it in keys if isinstance(it, exp.Column) and it.table in ("", alias)}
            if table.key and {it.casefold() for it in table.key} <= grouped:
                used = set(_ungrouped_names(select, alias))
                prefix = self._text((source.args.get("alias") or source).this)
                wanted = [it for it in table.columns if used & {"*", it.casefold()}]
                added += [f"{prefix}.{exp.to_identifier(it, quoted=True).sql('postgres')}, " for it in wanted]
        if added:
            first = min(it.meta["start"] for it in group.walk() if "start" in it.meta)
            tokens = sqlglot.tokenize(self.sql, self._grammar)
            end = max(it.end for it in tokens if it.token_type == TokenType.GROUP_BY and it.end < first) + 1
            self._edits.append((end, end, " " + "".join(added)))

    def _text(self, name: exp.Expr) -> str:
        return self.sql[name.meta["start"] : name.meta["end"] + 1]


def _selected(select: exp.Select, key: exp.Expr) -> exp.Expr:
    """What a GROUP BY key stands for, if it is a position or an alias."""
    for position, it in enumerate(select.selects, 1):
        is_alias = isinstance(key, exp.Column) and not key.table and key.name == it.alias
        if is_alias or (key.is_int and key.name == str(position)):
            return it.unalias()
    return key


def _ungrouped_names(select: exp.Select, alias: str) -> Iterator[str]:
    clauses = [*select.selects, select.args.get("having"), select.args.get("order")]
    for clause in filter(None, clauses):
        if isinstance(clause, exp.Star):
            yield "*"
        for column in clause.find_all(exp.Column):
            aggregate = column.find_ancestor(exp.AggFunc, exp.Select)
            is_aggregated = isinstance(aggregate, exp.AggFunc) and not isinstance(
                aggregate.parent, exp.Window
            )
            if column.table in ("", alias) and not is_aggregated:
                yield column.name


def _without_comments(sql: str, grammar: str) -> str:
    """And without a last semicolon, so that it can go inside another statement."""
    with suppress(*UNREADABLE):
        tokens = sqlglot.tokenize(sql, grammar)
        while tokens and tokens[-1].token_type == TokenType.SEMICOLON:
            tokens.pop()
        pieces = [sql[it.start : it.end + 1] for it in tokens[:1]]
        for before, token in pairwise(tokens):
            gap = sql[before.end + 1 : token.start]
            is_comment = gap.lstrip().startswith(("--", "/*", "#"))
            pieces += [" " if is_comment else gap, sql[max(token.start, before.end + 1) : token.end + 1]]
        return "".join(pieces)
    return sql
