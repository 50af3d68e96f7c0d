"""The schema as a model reads it: dense, and bounded however large the database is."""

import re
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches

from agentreach.connectors.sql.confinement import quote
from agentreach.connectors.sql.database import BadQuery, Schema
from agentreach.connectors.sql.layout import Column
from agentreach.i18n import joined, phrase

DETAIL_CHARACTERS = 2400
NAME_CHARACTERS = 800
INSERT_CHARACTERS = 1200
COMMENT_CHARACTERS = 60


def describe(schema: Schema, schema_query: str) -> str:
    """Tables with their columns while there is room, then names alone, then how to see the rest."""
    if not schema:
        return phrase("sql.no_tables")
    lines = {table: _line(table, columns) for table, columns in schema.items()}
    detailed = _fitting(lines.values(), DETAIL_CHARACTERS)
    rest = [table for table, line in lines.items() if line not in detailed]
    if not rest:
        return joined([phrase("sql.tables"), *detailed], "\n")
    named = _fitting(rest, NAME_CHARACTERS)
    names = ", ".join(named) + (", …" if len(named) < len(rest) else "")
    return joined(
        [
            phrase("sql.tables"),
            *detailed,
            phrase("sql.more_tables", number=len(rest), names=names),
            phrase("sql.to_see_tables", query=schema_query),
        ],
        "\n",
    )


def describe_inserts(tables: Mapping[str, Sequence[Column]]) -> str:
    """What a change must know beyond the types."""
    lines = []
    for table, columns in tables.items():
        kinds = {
            "needs": [it.name for it in columns if it.is_required and not it.is_filled],
            "fills": [it.name for it in columns if it.is_filled and not it.is_computed],
            "computes": [it.name for it in columns if it.is_computed],
        }
        if said := "; ".join(f"{verb} {', '.join(names)}" for verb, names in kinds.items() if names):
            lines.append(f"{table} {said}")
    return "\n".join(["On INSERT:", *_fitting(lines, INSERT_CHARACTERS)]) if lines else ""


def advise(schema: Schema, sql: str, error: BadQuery, schema_query: str) -> str:
    """The tables that a failed query used or came near to, or all of them if there is no telling."""
    folded = sql.casefold()
    words = set(re.findall(r"\w+", folded))
    by_bare = {_bare(table): table for table in schema}
    near = get_close_matches(_bare(error.missing_table)[:128], by_bare) if error.missing_table else []
    used = [name for name in by_bare if name in words or (not name.isidentifier() and name in folded)]
    chosen = [by_bare[name] for name in near + used]
    if error.missing_table or not chosen:
        chosen += schema
    return describe({table: schema[table] for table in chosen}, schema_query)


def about_column(kind: str, is_key: bool, link: str | None, comment: str | None = None) -> str:
    note = comment and f"/* {' '.join(comment.split())[:COMMENT_CHARACTERS]} */"
    return " ".join(filter(None, [kind, "PK" if is_key else "", link and f"-> {link}", note]))


def referring_to(schema: Schema, table: str) -> list[tuple[str, str, str]]:
    """Each foreign key to this table: its table, its column, and the column that it refers to."""
    link = re.compile(rf'-> (?:\S+\.)?"?{re.escape(table)}"?(?:\.(.+?))?(?: /\*.*)?$', re.IGNORECASE)
    own = next((columns for name, columns in schema.items() if _bare(name) == table.casefold()), {})
    # On SQLite, a key that names no column means the primary key.
    primary = next((name for name, about in own.items() if "PK" in about.split()), "rowid")
    return [
        (name, column, (found[1] or primary).strip('"'))
        for name, columns in schema.items()
        for column, about in columns.items()
        if (found := link.search(about))
    ]


def quoted(name: str, mark: str) -> str:
    return name if name.isidentifier() else quote(name, mark)


def _bare(table: str) -> str:
    """Without its schema, quotes and case."""
    return table.rpartition(".")[2].strip('"`').casefold()


def _line(table: str, columns: dict[str, str]) -> str:
    listed = ", ".join(f"{name} {kind}".rstrip() for name, kind in columns.items())
    return f"{table}({listed})"


def _fitting(texts: Iterable[str], room: int) -> list[str]:
    kept = []
    for text in texts:
        if len(text) < room:
            kept.append(text)
            room -= len(text) + 2
    return kept
