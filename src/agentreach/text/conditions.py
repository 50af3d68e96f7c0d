"""What a grant or a rule asks of an argument, in plain words."""

from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from agentreach.core.bounds import Bound
from agentreach.core.codec import as_text
from agentreach.core.labels import Names, spelt_out
from agentreach.i18n import joined, phrase


def argument(path: str, names: Names | None = None) -> str:
    first, *inner = path.split(".")
    return " › ".join([names.field(first) if names else spelt_out(first), *map(spelt_out, inner)])


def all_of(texts: Iterable[str]) -> str:
    return joined(texts, phrase("condition.and"))


def any_of(texts: Iterable[str]) -> str:
    return joined(texts, phrase("condition.or"))


def limit(key: str, value: Decimal | float) -> str:
    """`key` is min, above, max or below."""
    number = f"{Decimal(str(value)):,f}"
    return phrase(f"condition.limit.{key}", number=number.removesuffix(".0"))


def one_of(values: Sequence[Any]) -> str:
    if not values:
        return phrase("condition.absent")
    return phrase("condition.one_of" if len(values) > 1 else "condition.equals", values=_listed(values))


def none_of(values: Sequence[Any]) -> str:
    return phrase("condition.none_of" if len(values) > 1 else "condition.differs", values=_listed(values))


def holds(subject: str, demands: Iterable[str]) -> str:
    return phrase("condition.holds", subject=subject, demands=all_of(demands) or phrase("condition.anything"))


def bound(path: str, it: Bound, names: Names | None = None) -> str:
    demands = [limit(key, value) for key, value in (("min", it.min), ("max", it.max)) if value is not None]
    return holds(
        argument(path, names), demands if it.allow in (None, ("**",)) else [*demands, one_of(it.allow)]
    )


def bounds(every: Mapping[str, Bound], names: Names | None = None) -> str:
    if not every:
        return phrase("condition.no_bounds")
    clauses = (bound(path, it, names) for path, it in every.items())
    return phrase("condition.only_if", conditions=joined(clauses, phrase("condition.semicolon")))


def _listed(values: Sequence[Any]) -> str:
    return joined(map(_value, values), phrase("condition.comma"))


def _value(value: Any) -> str:
    if isinstance(value, bool):
        return phrase("receipt.yes" if value else "receipt.no")
    return phrase("condition.quoted", text=value) if isinstance(value, str) else as_text(value)
