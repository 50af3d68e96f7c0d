"""Sums of money. They are exact, and each currency is kept apart."""

import re
from collections.abc import Iterable, Mapping
from decimal import MAX_PREC, Context, Decimal
from typing import Any

from msgspec import Struct

from agentreach.i18n import phrase

EXACT = Context(prec=MAX_PREC)
DEFAULT_CURRENCY = "USD"

_AMOUNT = re.compile(r"\s*([0-9]{1,15}(?:\.[0-9]{1,15})?)\s*([A-Za-z]{3})?\s*")


class Cost(Struct, frozen=True):
    amounts: dict[str, Decimal] = {}  # of the turns that have a price, by currency
    unknown_turns: int = 0

    @property
    def amount(self) -> Decimal | None:
        """None if a part is unknown, or if there are several currencies."""
        if self.unknown_turns or len(self.amounts) > 1:
            return None
        return next(iter(self.amounts.values()), Decimal(0))

    @property
    def currency(self) -> str | None:
        return next(iter(self.amounts)) if len(self.amounts) == 1 else None

    def __add__(self, other: "Cost") -> "Cost":
        amounts = dict(self.amounts)
        for currency, amount in other.amounts.items():
            amounts[currency] = EXACT.add(amounts.get(currency, 0), amount)
        return Cost(amounts, self.unknown_turns + other.unknown_turns)

    def __str__(self) -> str:
        return self.words

    @property
    def words(self) -> str:
        known = written(self.amounts)
        if not self.unknown_turns:
            return known or "0"
        return phrase("cost.partly_unknown", known=known) if known else phrase("cost.unknown")

    def to_json(self) -> dict[str, Any]:
        return {
            "amount": None if self.amount is None else _digits(self.amount),
            "currency": self.currency,
            "amounts": {currency: _digits(amount) for currency, amount in self.amounts.items()},
            "unknown_turns": self.unknown_turns,
        }


UNKNOWN = Cost(unknown_turns=1)


def total(costs: Iterable[Cost]) -> Cost:
    return sum(costs, Cost())


def written(amounts: Mapping[str, Decimal]) -> str:
    return " + ".join(f"{_digits(amount)} {currency}" for currency, amount in sorted(amounts.items()))


def amounts_in(limit: object) -> dict[str, Decimal]:
    """Reads `0.5`, `"3 CNY"` or `"1 USD + 7 CNY"`. Raises ValueError."""
    text = f"{Decimal(str(limit)):.15f}" if isinstance(limit, float) else str(limit)
    amounts: dict[str, Decimal] = {}
    for part in text.split("+"):
        match = _AMOUNT.fullmatch(part)
        currency = ((match and match[2]) or DEFAULT_CURRENCY).upper()
        if not (match and Decimal(match[1])) or currency in amounts:
            raise ValueError(phrase("cost.not_a_limit"))
        amounts[currency] = Decimal(match[1])
    return amounts


def checked_limit(limit: object) -> str:
    return written(amounts_in(limit))


def _digits(amount: Decimal) -> str:
    return f"{EXACT.normalize(amount):f}"
