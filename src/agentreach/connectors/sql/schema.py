"""The schema as a model reads it: dense, and bounded however large the database is."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

from agentreach.connectors.sql.database import Schema

DETAIL_CHARACTERS = 2400
NAME_CHARACTERS = 800


def describe(schema: Schema, schema_query: str) -> str:
    """Tables with their columns while there is room, then names alone, then how to see the rest."""
    if not schema:
        return "The database has no tables."
    lines = {table: _line(table, columns) for table, columns in schema.items()}
    detailed = _fitting(lines.values(), DETAIL_CHARACTERS)
    rest = [_quote(table) for table, line in lines.items() if line not in detailed]
    if not rest:
        return "\n".join(["Tables:", *detailed])
    named = _fitting(rest, NAME_CHARACTERS)
    names = ", ".join(named) + (", …" if len(named) < len(rest) else "")
    return "\n".join(["Tables:", *detailed, f"{len(rest)} more: {names}", f"To see them: {schema_query}"])


def advise(schema: Schema, sql: str, problem: str, schema_query: str) -> str:
    """The tables that a failed query used or came near to, or all of them if there is no telling."""
    folded = sql.casefold()
    words = set(re.findall(r"\w+", folded))
    by_folded = {table.casefold(): table for table in schema}
    culprit = problem.rpartition(": ")[2].casefold()[:128]
    missed_table = "table" in problem.partition(":")[0]
    near = get_close_matches(culprit, by_folded) if missed_table else []
    used = [name for name in by_folded if name in words or (not name.isidentifier() and name in folded)]
    chosen = [by_folded[name] for name in near + used]
    if missed_table or not chosen:
        chosen += schema
    return describe({table: schema[table] for table in chosen}, schema_query)


def _line(table: str, columns: dict[str, str]) -> str:
    listed = ", ".join(f"{_quote(name)} {kind}".rstrip() for name, kind in columns.items())
    return f"{_quote(table)}({listed})"


def _quote(name: str) -> str:
    return name if name.isidentifier() else '"' + name.replace('"', '""') + '"'


def _fitting(texts: Iterable[str], room: int) -> list[str]:
    kept = []
    for text in texts:
        if len(text) < room:
            kept.append(text)
            room -= len(text) + 2
    return kept
