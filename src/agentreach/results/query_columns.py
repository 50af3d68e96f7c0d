"""Giving a stored column the SQL type that holds all its values exactly. Failing that, it stays text.

DuckDB's own inference rounds long integers and drops offsets, and a tool may declare a type wrongly.
So each value is read as text, and a first pass measures the column.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

_MAX_DIGITS = 38
_EXACT_DOUBLE_DIGITS = 15
_DOUBLE_DIGITS = 17  # a program prints no more of a double
_DOUBLE_EXPONENT = 300
_MONEY_PLACES = 4

_NUMBER = r"-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d{1,4})?"
_DATE = r"\d{4}-\d\d-\d\d"
_TIME = r"\d\d:\d\d(:\d\d(\.\d{1,6})?)?"
_OFFSET = r"(Z|[+-]\d\d:\d\d)"
_ZONED = f"{_DATE}[T ]{_TIME}{_OFFSET}"

# For each declared type: the SQL types to try, each with the form that every value must have.
_BY_FORM = {
    "boolean": {"BOOLEAN": "true|false"},
    "date": {"DATE": _DATE},
    "time": {"TIME": _TIME},
    "datetime": {"TIMESTAMP": f"{_DATE}[T ]{_TIME}", "TIMESTAMPTZ": _ZONED},
}
_NUMERIC = ("integer", "number", "decimal", "mixed")

_OFFSET_FACTS = {
    "zoned": "count(utc_offset)",
    "least_offset": "min(utc_offset)",
    "most_offset": "max(utc_offset)",
}
_IS_INTEGER = "NOT (contains(number, '.') OR contains(number, 'e'))"
_DIGITS = "split_part(ltrim(number, '-'), 'e', 1)"
_EXPONENT = "CASE WHEN contains(number, 'e') THEN split_part(number, 'e', 2)::INTEGER ELSE 0 END"
_NUMBER_FACTS = {
    "numbers": "count(number)",
    "integers": f"count_if({_IS_INTEGER})",
    "integer_digits": f"max(CASE WHEN {_IS_INTEGER} THEN length({_DIGITS}) END)",
    "bigints": f"count(TRY_CAST(CASE WHEN {_IS_INTEGER} THEN number END AS BIGINT))",
    "significant": f"max(length(trim(replace({_DIGITS}, '.', ''), '0')))",
    "whole": f"max(length(split_part({_DIGITS}, '.', 1)) + {_EXPONENT})",
    "scale": f"max(length(split_part({_DIGITS}, '.', 2)) - {_EXPONENT})",
}


def measuring(cells: str, declared: Iterable[str]) -> str:
    """SQL that gives a row of facts for each column of `cells`, where each row is a list of texts.

    It goes cell by cell: DuckDB takes minutes to plan an aggregate for each of a thousand columns.
    """
    places: dict[str, list[str]] = defaultdict(list)
    for place, kind in enumerate(declared, 1):
        places[kind].append(str(place))

    def text_of(*kinds: str) -> str:
        listed = ", ".join(place for kind in kinds for place in places[kind])
        return f"CASE WHEN place IN ({listed}) THEN text END" if listed else "NULL::VARCHAR"

    facts = {"values": "count(text)", "JSON": f"count_if(json_valid({text_of('json')}))"}
    facts["infinities"] = f"count_if({text_of('number')} IN ('Infinity', '-Infinity'))"
    for kind, forms in _BY_FORM.items():
        for name, form in forms.items():
            text = text_of(kind)
            facts[name] = (
                f"count(TRY_CAST(CASE WHEN regexp_full_match({text}, '{form}') THEN text END AS {name}))"
            )
    facts |= _OFFSET_FACTS | _NUMBER_FACTS
    return f"""
        SELECT place, {{{", ".join(f"'{name}': {value}" for name, value in facts.items())}}}
        FROM (
            SELECT place, text,
                CASE WHEN regexp_full_match({text_of("datetime", "text")}, '{_ZONED}') AND text NOT LIKE '%Z'
                    THEN right(text, 6) END AS utc_offset,
                CASE WHEN regexp_full_match({text_of(*_NUMERIC)}, '{_NUMBER}') THEN lower(text) END AS number
            FROM (SELECT generate_subscripts(cells, 1) AS place, unnest(cells) AS text FROM {cells})
        ) GROUP BY place"""


def sql_type(declared: str, measured: dict[str, Any]) -> str:
    facts = Counter({name: value for name, value in measured.items() if value})  # the others count as 0
    if declared in _NUMERIC and facts["numbers"] + facts["infinities"] == facts["values"]:
        return _number_type(declared, facts)
    tried = ["JSON"] if declared == "json" else _BY_FORM.get(declared, ())
    return next((name for name in tried if facts[name] == facts["values"]), "VARCHAR")


def _number_type(declared: str, facts: dict[str, Any]) -> str:
    if declared == "number" and facts["integer_digits"] <= _EXACT_DOUBLE_DIGITS:
        return "DOUBLE"
    if facts["infinities"]:
        return "VARCHAR"
    if declared != "decimal" and facts["integers"] == facts["values"]:
        if facts["bigints"] == facts["values"]:
            return "BIGINT"
        return "HUGEINT" if facts["integer_digits"] <= _MAX_DIGITS else "BIGNUM"
    scale = max(facts["scale"], 0)
    if max(facts["whole"], 0) + scale <= _MAX_DIGITS:
        return f"DECIMAL({_MAX_DIGITS}, {scale})"
    is_in_range = max(facts["whole"], scale) <= _DOUBLE_EXPONENT
    return "DOUBLE" if is_in_range and facts["significant"] <= _DOUBLE_DIGITS else "VARCHAR"


def is_long_decimal(sql_type: str) -> bool:
    """A product has the places of all its factors, so a few of these would take all 38 digits."""
    return sql_type.startswith("DECIMAL") and int(sql_type.rstrip(")").rpartition(",")[2]) > _MONEY_PLACES


def offset_of(facts: dict[str, Any]) -> str | None:
    """The offset from UTC that all of a column's times have, if they share one."""
    is_shared = facts["zoned"] == facts["values"] and facts["least_offset"] == facts["most_offset"]
    return facts["least_offset"] if is_shared and facts["least_offset"] != "+00:00" else None
