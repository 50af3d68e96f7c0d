"""On MySQL and MariaDB, the stand-ins are a WITH clause, in a session that has no default database.

A real table or stored function can then only be reached as DATABASE.NAME, and text of that form is refused.
"""

import re
from collections.abc import Callable
from typing import Any

from agentreach.connectors.sql.confinement import Catalog, Confinement, Derivation, out_of_reach, quote
from agentreach.connectors.sql.database import BadQuery
from agentreach.connectors.sql.schema import quoted

Rows = Callable[..., list[Any]]  # runs a query, with its parameters

_TABLES = "SELECT table_name, table_schema FROM information_schema.tables WHERE table_schema = DATABASE()"
_DERIVATIONS = """
SELECT table_name, NULLIF(view_definition, ''), '' FROM information_schema.views
WHERE table_schema = DATABASE()
UNION ALL
SELECT table_name, generation_expression, column_name FROM information_schema.columns
WHERE table_schema = DATABASE() AND generation_expression != ''"""
_CONTENTS = """
SELECT table_name FROM information_schema.tables WHERE table_schema = %s
UNION ALL SELECT routine_name FROM information_schema.routines WHERE routine_schema = %s"""
_WITH = re.compile(r"\s*WITH\b(\s+RECURSIVE\b)?", re.IGNORECASE)


def read_catalog(rows: Rows) -> Catalog:
    homes = {quoted(table, "`"): database for table, database in rows(_TABLES)}
    return Catalog(homes, [Derivation(quoted(table, "`"), *rest) for table, *rest in rows(_DERIVATIONS)])


def confine(rows: Rows, database: str, sql: str, confinement: Confinement) -> str:
    """The statement to run."""
    _refuse_qualified_names(rows, sql)
    home = quote(database, "`")
    for name in confinement.functions:
        call = re.compile(rf"(?<![\w.`]){re.escape(name)}(?=\s*\()", re.IGNORECASE)
        sql = call.sub(lambda found: f"{home}.{found[0]}", sql)
    tables = ", ".join(
        f"{quote(name, '`')} AS (SELECT {it.select_list('`')} FROM {home}.{quote(it.name, '`')})"
        for name, it in confinement.stand_ins.items()
    )
    if not tables:
        return sql
    if own := _WITH.match(sql):
        return f"{own[0]} {tables}, {sql[own.end() :]}"
    return f"WITH {tables} {sql}"


def _refuse_qualified_names(rows: Rows, sql: str) -> None:
    """In text too, so that no way of quoting can hide one."""
    if re.search(r"/\*M?!", sql):
        raise BadQuery("leave out /*! comments, which the server would run")
    folded = _unquoted(sql)
    for (database,) in rows("SELECT schema_name FROM information_schema.schemata"):
        name = r"(?<![a-z_])" + re.escape(_unquoted(database))
        if re.search(rf"{name}[\s.]*(/\*|--|#)", folded):
            raise out_of_reach(f"The database {database}")
        after_dots = [folded[it.end() : it.end() + 200] for it in re.finditer(rf"{name}\s*\.\s*", folded)]
        for (inside,) in rows(_CONTENTS, (database, database)) if after_dots else ():
            start = re.compile(re.escape(_unquoted(inside)) + r"(?![a-z_])")
            if any(map(start.match, after_dots)):
                raise out_of_reach(f"{database}.{inside}")


def _unquoted(text: str) -> str:
    """And in one case. The server's lower case of İ is a plain i."""
    return re.sub(r'[`"\[\]]+', " ", text.replace("İ", "i").casefold()).strip()
