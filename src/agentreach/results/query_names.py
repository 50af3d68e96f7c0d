"""The names in a query: handles that stand for tables, and columns that SQL cannot tell apart."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from agentreach.core.errors import ToolError
from agentreach.i18n import phrase
from agentreach.results import references
from agentreach.results.query_job import quoted
from agentreach.results.references import Reference

_QUOTED_NAME = r'"(?:[^"]|"")*+"'
_STEP = re.compile(rf"\.\w+|\.{_QUOTED_NAME}|\[(?:\d*|\*)\]")
_HANDLE = r"(?:\$?r[1-9]\d{0,8}|\$REF_TO_PREV)"
# Texts and comments come first, so that nothing inside them is taken for a name.
_TOKEN = re.compile(
    rf"""e'(?:[^'\\]|\\.|'')*+'? | '[^']*+'? | --[^\n]* | /\*.*?(?:\*/|\Z)
    | (?P<tag>\$\w*\$).*?(?:(?P=tag)|\Z)
    | (?<!\.)(?P<quote>"?)(?P<handle>{_HANDLE})(?P=quote)(?![\w$])(?P<path>(?:{_STEP.pattern}){{0,16}})
    | (?P<name>{_QUOTED_NAME}) | \w[\w$]*""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)


def mentions(sql: str) -> list[Reference]:
    """All that may name a table. Any of them may as well be a column or an alias called r2."""
    found = (_reference(token) for token in _TOKEN.finditer(sql) if token["handle"])
    return list(dict.fromkeys(found))


def table_name(reference: Reference) -> str:
    return str(reference).removeprefix("$")


def with_tables(sql: str, tables: Mapping[Reference, Reference]) -> str:
    """`tables` gives, for a mention, the part of it that is a table. The rest names a column."""

    def rewrite(token: re.Match[str]) -> str:
        if not token["handle"]:
            return token[0]
        mention = _reference(token)
        table = tables.get(mention, Reference(mention.handle))
        if not table.path and "$" not in token["handle"]:
            return token[0]
        return quoted(table_name(table)) + mention.path[len(table.path) :]

    return _TOKEN.sub(rewrite, sql)


def with_handles(sql: str, renamed: Mapping[str, str]) -> str:
    """For a query that is to run again where its results have other handles."""

    def rewrite(token: re.Match[str]) -> str:
        handle = renamed.get(_reference(token).handle) if token["handle"] else None
        return handle + token["path"] if handle else token[0]

    return _TOKEN.sub(rewrite, sql)


def rows_at(mention: Reference, value: Any) -> tuple[Reference, list[dict[str, Any]]]:
    """The list of objects that the longest part of a path leads to."""
    value = references.structured(value)
    steps = _STEP.findall(mention.path)
    for count in range(len(steps), -1, -1):
        table = Reference(mention.handle, "".join(steps[:count]))
        with suppress(ToolError):
            if _is_rows(found := references.follow(table, value)):
                return table, found
    paths = [table_name(Reference(mention.handle, path)) for path in islice(_paths_to_rows(value), 5)]
    advice = f"Use {' or '.join(paths)}." if paths else phrase("query.use_fetch_more")
    raise ToolError(phrase("query.no_table_there", name=table_name(mention), advice=advice))


def aliases_for(tables: Iterable[Iterable[str]]) -> dict[str, str]:
    """SQL ignores case, so of "id" and "ID" it would silently read the first. Each gets a name of its own."""
    unusable: dict[str, None] = {}
    for columns in tables:
        counts = Counter(name.lower() for name in columns)
        unusable |= {name: None for name in columns if counts[name.lower()] > 1 or not name or "\0" in name}
    return {name: f"{name.replace(chr(0), '')}⟨{number}⟩" for number, name in enumerate(unusable, 1)}


def with_aliases(sql: str, aliases: Mapping[str, str]) -> str:
    """Such a column is named by its exact spelling, in double quotes."""
    swaps = {quoted(name): quoted(alias) for name, alias in aliases.items()}

    def rewrite(token: re.Match[str]) -> str:
        has_names = token["name"] or token["handle"]
        return re.sub(_QUOTED_NAME, lambda it: swaps.get(it[0], it[0]), token[0]) if has_names else token[0]

    return _TOKEN.sub(rewrite, sql)


def without_aliases(text: str, aliases: Mapping[str, str]) -> str:
    for name, alias in aliases.items():
        text = text.replace(alias, name)
    return text


def _reference(token: re.Match[str]) -> Reference:
    handle = "$" + token["handle"].removeprefix("$")
    is_previous = handle.upper() == references.PREVIOUS
    return Reference(references.PREVIOUS if is_previous else handle.lower(), token["path"])


def _is_rows(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(row, dict) for row in value)


def _paths_to_rows(value: Any, path: str = "", depth: int = 4) -> Iterator[str]:
    if value and _is_rows(value):
        yield path
    elif depth and isinstance(value, dict):
        for key, item in value.items():
            yield from _paths_to_rows(item, f"{path}.{key if key.isidentifier() else quoted(key)}", depth - 1)
