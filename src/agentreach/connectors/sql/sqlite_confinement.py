"""On SQLite, a stand-in is a temporary view, which is found before the table of the same name.

The statement must first compile in an empty database that has only the stand-ins, so `main.customers` fails.
The authorizer would not do: it is not asked about the columns of USING and NATURAL JOIN.
"""

import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing

from agentreach.connectors.sql.confinement import Catalog, Confinement, Derivation, out_of_reach, quote
from agentreach.connectors.sql.schema import quoted

# Every database has these, the empty one too.
_BUILT_IN_TABLES = re.compile(
    r"\b(sqlite_(?!version\b)\w+|pragma_\w+|(dbstat|bytecode|tables_used)\b)", re.IGNORECASE
)
_VIRTUAL = "CREATE VIRTUAL TABLE"


def read_catalog(connection: sqlite3.Connection) -> Catalog:
    found = connection.execute("SELECT name, sql FROM sqlite_master WHERE type IN ('table', 'view')")
    definitions = dict(found.fetchall())
    homes = {quoted(name, '"'): "main" for name in definitions}
    return Catalog(homes, list(_derivations(connection, definitions)))


def confine(connection: sqlite3.Connection, sql: str, confinement: Confinement) -> None:
    if found := _BUILT_IN_TABLES.search(sql):
        raise out_of_reach(found[0])
    with closing(sqlite3.connect(":memory:")) as empty:
        for name, table in confinement.stand_ins.items():
            if name != table.name or table.restricted:
                view = f"{quote(name, '`')} AS SELECT {table.select_list('`')}"
                connection.execute(f"CREATE TEMP VIEW {view} FROM main.{quote(table.name, '`')}")
                # A view's rowid is null, so asking for it had better fail.
                layout = f"{_listed(table.columns)}, PRIMARY KEY ({_listed(table.columns[:1])})"
                empty.execute(f"CREATE TEMP TABLE {quote(name, '`')} ({layout}) WITHOUT ROWID")
        for name, table in confinement.stand_ins.items():
            if name == table.name and not table.restricted:  # read as it is, so that MATCH and rowid work
                [(made,)] = connection.execute(
                    "SELECT sql FROM sqlite_master WHERE name = ? AND type != 'trigger'", [name]
                )
                alike = f"CREATE TABLE IF NOT EXISTS {quote(name, '`')} ({_listed(table.columns)})"
                empty.execute(made if made.startswith(_VIRTUAL) else alike)
        empty.execute(f"EXPLAIN SELECT * FROM ({sql}\n)")  # alone, a PRAGMA would take effect


def _listed(columns: Sequence[str]) -> str:
    return ", ".join(quote(it, "`") for it in columns)


def _derivations(connection: sqlite3.Connection, definitions: dict[str, str]) -> Iterator[Derivation]:
    for name, sql in definitions.items():
        table = quoted(name, '"')
        if sql.startswith("CREATE VIEW"):
            yield Derivation(table, sql)
        elif sql.startswith(_VIRTUAL):  # a full-text index has its source's text, and keeps it in more tables
            yield Derivation(table, sql + (" SELECT *" if "vocab" in sql.lower() else ""))
            for other in definitions:
                if re.fullmatch(rf"{re.escape(name)}_(content|data|idx|segments|segdir)", other):
                    yield Derivation(quoted(other, '"'), f"SELECT * FROM {table}")
        else:
            generated = "SELECT name FROM pragma_table_xinfo(?) WHERE hidden > 1"
            for (column,) in connection.execute(generated, [name]).fetchall():
                yield Derivation(table, _expression(sql, column), column)


def _expression(create_table: str, column: str) -> str | None:
    import sqlglot  # slow to import

    try:
        columns = sqlglot.parse_one(create_table, "sqlite").find_all(sqlglot.exp.ColumnDef)
    except sqlglot.errors.SqlglotError:
        return None
    return next((it.sql("sqlite") for it in columns if it.name == column), None)
