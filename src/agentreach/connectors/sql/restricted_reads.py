"""Whether a statement may read a restricted column. In doubt, it does."""

from collections.abc import Mapping

import sqlglot
from sqlglot import exp

from agentreach.connectors.sql.confinement import Visible, mentions
from agentreach.connectors.sql.statement import UNREADABLE, Tables

_ROW_IDS = {"rowid", "oid", "_rowid_", "_rowid"}  # other names of a primary key


def query_may_read(sql: str, grammar: str, table: Visible, homes: Mapping[str, str]) -> bool:
    if not mentions(sql, table.name):
        return False
    if any(mentions(sql, word) for word in (*table.restricted, "table")):  # TABLE t is SELECT * FROM t
        return True
    try:
        query = sqlglot.parse_one(sql, grammar)
    except UNREADABLE:
        return True
    tables = Tables([table], homes)
    aliases = {it.alias_or_name.casefold() for it in query.find_all(exp.Table) if tables.find(it)}
    return not aliases or any(may_read(node, it, table, tables) for node in query.walk() for it in aliases)


def may_read(node: exp.Expr, alias: str, table: Visible, tables: Tables) -> bool:
    restricted = {it.casefold() for it in table.restricted}
    clear = {it.casefold() for it in table.columns} - restricted
    name = node.name.casefold()
    match node:
        case exp.Column() if node.table.casefold() == alias:
            return name not in clear  # PostgreSQL reads c.to_json as to_json(c)
        case exp.Column():
            return not node.table and (name in restricted or name in {alias, *_ROW_IDS} - clear)
        case exp.Star() if isinstance(select := node.parent, exp.Select):
            reads_it = any(tables.find(it) == table for it in select.find_all(exp.Table))
            return reads_it and not isinstance(select.parent, exp.Exists)
        case exp.Join():
            using = {it.name.casefold() for it in node.args.get("using") or ()}
            return node.method == "NATURAL" or bool(using & restricted)
        case exp.Subquery() if isinstance(node.unnest(), exp.Table):  # a join in brackets, as one row
            return bool(node.alias)
        case exp.Table():  # renamed by position, its columns would differ from the stand-in's
            return tables.find(node) == table and bool(node.alias_column_names)
    return False
