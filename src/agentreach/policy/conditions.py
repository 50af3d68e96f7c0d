"""What a rule asks of an argument or a total.

The answer is True, False, or None for doubt: the value cannot be compared, or the items of a batch differ.
"""

import operator
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from agentreach.core.bounds import Bound
from agentreach.core.codec import to_text
from agentreach.core.errors import did_you_mean
from agentreach.i18n import phrase

COMPARISONS = {
    "min": ("≥", operator.ge),
    "above": (">", operator.gt),
    "max": ("≤", operator.le),
    "below": ("<", operator.lt),
}
KEYS = (*COMPARISONS, "not", "given")
_DECIMAL = re.compile(r"-?[0-9]{1,100}(\.[0-9]{1,100})?")


def number(value: Any) -> Decimal | None:
    """Exact: 0.1 is a tenth, whether it comes as a float or as text."""
    if isinstance(value, str):
        return Decimal(value) if _DECIMAL.fullmatch(value) else None
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        return None
    exact = Decimal(repr(value) if isinstance(value, float) else value)
    return exact if exact.is_finite() else None


def all_hold(answers: Iterable[bool | None]) -> bool | None:
    given = set(answers)
    return False if False in given else None if None in given else True


def check_keys(table: Mapping[str, Any], known: Iterable[str]) -> None:
    for key in table:
        if key not in known:
            raise ValueError(phrase("rule.unknown_key", key=key, hint=did_you_mean(str(key), known, 20)))


class Limit(NamedTuple):
    key: str  # of COMPARISONS
    value: Decimal

    @property
    def is_lower(self) -> bool:
        return self.key in ("min", "above")

    def admits(self, value: Decimal) -> bool:
        return bool(COMPARISONS[self.key][1](value, self.value))

    def follows_from(self, other: "Limit") -> bool:
        return self.is_lower == other.is_lower and (self == other or self.admits(other.value))


@dataclass(frozen=True)
class Condition:
    limits: tuple[Limit, ...] = ()
    one_of: tuple[Any, ...] | None = None
    none_of: tuple[Any, ...] = ()
    given: bool | None = None
    is_for_text: bool = False  # its limits are written as text

    @classmethod
    def parse(cls, written: Any) -> "Condition":
        """From a value, a list of values, or a table."""
        if not isinstance(written, Mapping):
            return cls(one_of=_values(written))
        check_keys(written, KEYS)
        if not written or not isinstance(written.get("given", True), bool):
            raise ValueError(phrase("rule.condition_shape"))
        limits = tuple(_limit(key, written[key]) for key in COMPARISONS if key in written)
        condition = cls(
            limits,
            none_of=_values(written["not"]) if "not" in written else (),
            given=written.get("given"),
            is_for_text=any(isinstance(written[it.key], str) for it in limits),
        )
        if _leave_no_value(limits) or (condition.given is False and len(written) > 1):
            raise ValueError(phrase("rule.never_holds", condition=to_text(written)))
        return condition

    def holds(self, values: list[Any]) -> bool | None:
        """`values` has one item for each of a batch's, and None for one that is missing."""
        answers = set(map(self._holds_for, values or [None]))
        return answers.pop() if len(answers) == 1 else None

    def _holds_for(self, value: Any) -> bool | None:
        if value is None:
            return not self.given if self.given is not None else None if self.limits else False
        answers = [self.given is not False, self._is_within(value)]
        if self.one_of is not None:
            answers.append(_is_among(value, self.one_of))
        if self.none_of:
            is_excluded = _is_among(value, self.none_of)
            answers.append(None if is_excluded is None else not is_excluded)
        return all_hold(answers)

    def _is_within(self, value: Any) -> bool | None:
        if not self.limits:
            return True
        amount = number(value)
        # A refund of -5000 is not a small one. A limit of zero or less shows that signs were thought of.
        if amount is None or (amount < 0 and all(it.value > 0 for it in self.limits)):
            return None
        return all(it.admits(amount) for it in self.limits)

    def follows_from(self, other: "Condition") -> bool:
        """Whether this holds for every value for which `other` does."""
        if other.one_of is not None:
            return all(self._holds_for(it) and not (self.none_of and "*" in str(it)) for it in other.one_of)
        return (
            self.one_of is None
            and (self.given is False) == (other.given is False)
            and all(it in other.none_of for it in self.none_of)
            and all(any(map(limit.follows_from, other.limits)) for limit in self.limits)
        )

    def excludes(self, other: "Condition") -> bool:
        """Whether this fails for every value for which `other` holds."""
        if other.one_of is not None:
            return all(self._holds_for(it) is False for it in other.one_of)
        return _leave_no_value((*self.limits, *other.limits))

    def describe(self, subject: str) -> str:
        """In signs. Running totals are stored under a digest of this text, so it must not change."""
        parts = [f"{COMPARISONS[it.key][0]} {it.value:f}" for it in self.limits]
        if self.one_of is not None:
            parts.append("= " + " | ".join(map(to_text, self.one_of)))
        parts += [f"≠ {to_text(it)}" for it in self.none_of]
        return f"{subject} " + (", ".join(parts) or ("≠ null" if self.given else "= null"))


def _leave_no_value(limits: tuple[Limit, ...]) -> bool:
    lower = [it for it in limits if it.is_lower]
    upper = [it for it in limits if not it.is_lower]
    return any(not (a.admits(b.value) and b.admits(a.value)) for a in lower for b in upper)


def _limit(key: str, written: Any) -> Limit:
    if (value := number(written)) is None:
        raise ValueError(phrase("rule.not_a_number", key=key, value=repr(written)))
    return Limit(key, value)


def _values(written: Any) -> tuple[Any, ...]:
    values = tuple(written) if isinstance(written, list | tuple) else (written,)
    if not values or not all(isinstance(it, str | int | float | Decimal) for it in values):
        raise ValueError(phrase("rule.condition_shape"))
    return values


def matches(named: Any, value: Any) -> bool:
    """With the wildcards of bounds."""
    return Bound(allow=(named,)).objection(value) is None


def _is_among(value: Any, named: tuple[Any, ...]) -> bool | None:
    """Another case, or a named value inside a list of addresses, may be the same to the tool: a doubt."""
    amount = number(value)
    if any(matches(it, value) or (amount is not None and amount == _as_number(it)) for it in named):
        return True
    if isinstance(value, Mapping):
        return None
    text = (value if isinstance(value, str) else to_text(value)).casefold().strip()
    for it in named:
        pattern = (it if isinstance(it, str) else to_text(it)).casefold()
        if text == pattern or ("*" in pattern and fnmatchcase(text, f"*{pattern}*")):
            return None
        if "@" in pattern and pattern in re.split(r"[\s,;<>]", text):
            return None
    return False


def _as_number(named: Any) -> Decimal | None:
    return None if isinstance(named, str) else number(named)
