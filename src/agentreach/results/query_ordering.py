"""Noticing a query that ranks numbers by their letters, because their column is text: "9" after "100"."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

import duckdb
import msgspec

from agentreach.results.query_job import quoted

Node = dict[str, Any]

_SAMPLE_ROWS = 10_000
# Each with the place of the argument that it ranks by.
_RANKING = {
    **dict.fromkeys(("min", "max", "median", "quantile", "quantile_disc"), 0),
    **dict.fromkeys(("arg_min", "arg_max", "min_by", "max_by", "argmin", "argmax"), 1),
}
_COMPARING = ("COMPARE_LESSTHAN", "COMPARE_GREATERTHAN", "COMPARE_BETWEEN")
_TEXT_FUNCTIONS = ("replace", "regexp_replace", "translate", "trim", "ltrim", "rtrim", "nullif")
# Only roughly the value: enough to tell that letters would rank two amounts the wrong way round.
_NUMBERED = r"""
    SELECT text, TRY_CAST(regexp_replace(
        translate(text, '０１２３４５６７８９．，％（）(−', '0123456789.,%-)--'),
        '{around}', '', 'g'
    ) AS DOUBLE)
        * CASE WHEN contains(text, '亿') THEN 1e8 WHEN contains(text, '万') THEN 1e4 ELSE 1 END AS number
    FROM ({texts})"""
_AROUND = (
    r"[A-Z]{0,2}\p{Sc}|[\pZ\s,%)''元円원万亿]|USD|EUR|GBP|CNY|RMB|JPY|HKD|CHF|zł|kr|руб\.?"
    r"|(?:/\pL+|公斤|千克|小时|[件个箱台只张套包袋瓶盒斤克吨米升人天次笔]|(?i:kg|ml|pcs|units?|days?))$"
)
_HOLDS_NUMBERS = """
    SELECT 2 * count(number) >= count(*) OR 2 * count(DISTINCT number) >= count(DISTINCT text)
        OR count(number) FILTER (regexp_matches(text, '[\\p{{Sc}}元]')) > 1
    FROM ({numbered})"""
_MISORDERED = """
    SELECT text, next_text FROM (
        SELECT text, number, lead(text) OVER by_letters AS next_text, lead(number) OVER by_letters AS next
        FROM ({numbered}) WHERE isfinite(number) WINDOW by_letters AS (ORDER BY text)
    ) WHERE number > next ORDER BY text LIMIT 1"""
_ODD = "SELECT min(text) FROM ({numbered}) WHERE number IS NULL"


def misordering(
    db: duckdb.DuckDBPyConnection, sql: str, tables: Mapping[str, Mapping[str, str]]
) -> str | None:
    """What is wrong, and how to put it right. `tables` has each column's SQL type."""
    if not any("VARCHAR" in columns.values() for columns in tables.values()):
        return None
    [(tree,)] = db.execute("SELECT json_serialize_sql($1::VARCHAR, skip_null := true)", [sql]).fetchall()
    try:
        ranked = _ranked_names(list(_nodes(msgspec.json.decode(tree))))
    except RecursionError:  # a sum of some hundred terms is that deep, and may be honest
        return None
    found = [(table, name) for table, columns in tables.items() for name in columns if name.lower() in ranked]
    typed = {name.lower() for table, name in found if tables[table][name] != "VARCHAR"}  # that may be meant
    for table, name in found:
        if name.lower() not in typed and (problem := _problem(db, quoted(table), quoted(name))):
            return problem
    return None


def _problem(db: duckdb.DuckDBPyConnection, table: str, column: str) -> str | None:
    def ask(question: str, texts: str) -> list[tuple[Any, ...]]:
        numbered = _NUMBERED.format(texts=texts, around=_AROUND)
        return db.execute(question.format(numbered=numbered)).fetchall()

    filled = f"{column} AS text FROM {table} WHERE {column} <> ''"
    if not ask(_HOLDS_NUMBERS, f"SELECT {filled} LIMIT {_SAMPLE_ROWS}")[0][0]:
        return None
    pairs = ask(_MISORDERED, f"SELECT DISTINCT {filled}")
    if not pairs:
        return None
    larger, smaller = (text[:40] for text in pairs[0])
    [(odd,)] = ask(_ODD, f"SELECT DISTINCT {filled}")
    cause = f' It holds "{odd[:40]}", which is not a number.' if odd else ""
    return (
        f'{column} is text, so "{larger}" would rank below "{smaller}".{cause} To rank by value, use '
        f"TRY_CAST({column} AS DOUBLE), after replace() of any symbols. "
        f"To rank by letters, use {column}::VARCHAR."
    )


def _ranked_names(nodes: list[Node]) -> set[str]:
    """A name that the query gives to something else, as in `v::INTEGER AS v`, is not the column's."""
    aliased = {node["alias"].lower(): node for node in nodes if node.get("alias") and "class" in node}
    names = set()
    for ranked in chain.from_iterable(map(_ranked_by, nodes)):
        name = _column_name(ranked)
        meant = aliased.get(name, ranked)
        names.add(name if meant.get("function_name") in _RANKING else _column_name(meant))
    return names - {""}


def _ranked_by(node: Node) -> Iterator[Node]:
    yield from (order["expression"] for order in node.get("orders", ()))
    if (place := _RANKING.get(node.get("function_name", ""))) is not None:
        yield from (argument["expression"] for argument in node.get("arguments", [])[place : place + 1])
    if node.get("function_name") in ("greatest", "least"):
        yield from (argument["expression"] for argument in node.get("arguments", []))
    if str(node.get("type")).startswith(_COMPARING):
        yield from (node[side] for side in ("left", "right", "input") if side in node)
    for order in (order for modifier in node.get("modifiers", ()) for order in modifier.get("orders", ())):
        literal = order["expression"].get("literal", {})
        if order["expression"].get("class") == "STAR":  # ORDER BY ALL
            yield from node.get("select_list", [])[:1]
        if literal.get("kind") == "INTEGER":  # ORDER BY 2
            yield from node.get("select_list", [])[int(literal["text"]) - 1 :][:1]


def _column_name(node: Node) -> str:
    """Also inside functions that leave it text, such as one that takes its currency sign off."""
    while node.get("function_name") in _TEXT_FUNCTIONS and node.get("arguments"):
        node = node["arguments"][0]["expression"]
    return str(node.get("column_names", [""])[-1]).lower()


def _nodes(tree: Any) -> Iterator[Node]:
    pending = [tree]
    while pending:
        if isinstance(part := pending.pop(), dict):
            yield part
            pending += part.values()
        elif isinstance(part, list):
            pending += part
