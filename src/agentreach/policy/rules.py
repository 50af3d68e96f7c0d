"""A rule of the app's own, as it is written in `[[policy.rules]]` or in Python."""

import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import timedelta
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal, get_args

from agentreach.core.errors import ConfigError, did_you_mean
from agentreach.core.principal import Origin
from agentreach.core.waits import MODEL_UNAVAILABLE, PREVIEW_CHANGED
from agentreach.core.zones import local_time
from agentreach.i18n import phrase
from agentreach.policy.conditions import COMPARISONS, KEYS, Condition, check_keys

Decision = Literal["run", "confirm", "approve", "deny"]
Names = str | Sequence[str]

# A verdict or a wait under one of these names means something to the runtime.
_RESERVED_NAMES = {
    "risk",
    "approval_stale",
    "param_error",
    "rule_failed",
    "restored",
    MODEL_UNAVAILABLE,
    PREVIEW_CHANGED,
}
_CALENDAR = ("day", "week", "month")
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_INSTANT_SECONDS = 1e-5  # a call that is exactly a window old has left it
_WINDOW = re.compile(r"([1-9][0-9]{0,5})([smhd])")


@dataclass(frozen=True)
class Total:
    """A sum or a count of the calls that meet a rule's other conditions."""

    condition: Condition
    period: str
    sum: str | None  # None counts calls
    per: str  # "principal", "everyone" or an argument

    @classmethod
    def parse(cls, written: Any) -> "Total":
        if not isinstance(written, Mapping):
            raise ValueError(phrase("rule.total_shape"))
        check_keys(written, ["sum", "per", "period", *COMPARISONS])
        limits = {key: written[key] for key in COMPARISONS if key in written}
        if not limits or not all(isinstance(written.get(key, ""), str) for key in ("sum", "per")):
            raise ValueError(phrase("rule.total_shape"))
        period = str(written.get("period", ""))
        if period not in _CALENDAR and not _WINDOW.fullmatch(period):
            raise ValueError(phrase("rule.period"))
        return cls(Condition.parse(limits), period, written.get("sum"), written.get("per", "principal"))

    @property
    def paths(self) -> list[str]:
        per = None if self.per in ("principal", "everyone") else self.per
        return [path for path in (self.sum, per) if path is not None]

    def since(self, now: float, zone: str | None) -> float:
        """When the period that holds `now` began."""
        if window := _WINDOW.fullmatch(self.period):
            return now - int(window[1]) * _UNIT_SECONDS[window[2]] + _INSTANT_SECONDS
        today = local_time(now, zone).replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
        days = {"day": 0, "week": today.weekday(), "month": today.day - 1}[self.period]
        start = today - timedelta(days=days)
        return (start if zone else start.replace(tzinfo=None)).timestamp()


@dataclass(kw_only=True, eq=False)
class Rule:
    """If a call of `tool` meets every condition that is given, `then` decides it."""

    tool: Names
    then: Decision
    when: Mapping[str, Any] = field(default_factory=dict)
    total: Mapping[str, Any] | None = None
    principal: Names | None = None
    principal_role: Names | None = None
    origin: Origin | None = None
    risk: Names | None = None
    approver_role: str | None = None
    approvals: int = 1
    hosted: bool = False  # its tools belong to another framework's agent, so start-up cannot see them
    name: str = ""
    reason: str = ""
    place: str = ""  # its file and line

    def __post_init__(self) -> None:
        self.is_stored = False  # an admin made it at run time
        if not self.place:
            caller = inspect.stack(0)[2]  # above the dataclass's `__init__`
            self.place = f"{Path(caller.filename).name}:{caller.lineno}"
        try:
            self._check()
            self.tools = _names("tool", self.tool or "")
            self.principals = _names("principal", self.principal)
            self.principal_roles = _names("principal_role", self.principal_role)
            self.risks = _names("risk", self.risk)
            for risk in self.risks:
                _check_choice("risk", risk, ("L0", "L1", "L2"))
            self.conditions = dict(_conditions(self.when))
            self.running_total = None if self.total is None else Total.parse(self.total)
        except ValueError as error:
            raise self.refused(error.args[0]) from None

    @classmethod
    def from_table(cls, table: Mapping[str, Any], place: str) -> "Rule":
        keys = {key: value for key, value in table.items() if key != "place"}
        place = table.get("place", place)
        try:
            if "role" in keys:
                raise ValueError(phrase("rule.which_role"))
            check_keys(keys, [it.name for it in fields(cls) if it.name != "place"])
            if missing := [key for key in ("tool", "then") if key not in keys]:
                raise ValueError(phrase("rule.lacks", key=missing[0]))
        except ValueError as error:
            raise ConfigError(phrase("rule.wrong", place=place, problem=error.args[0])) from None
        return cls(**keys, place=place)

    @property
    def paths(self) -> list[str]:
        """The arguments that it looks at."""
        return [*self.conditions, *(self.running_total.paths if self.running_total else ())]

    def is_for(self, principal: str) -> bool:
        return not self.principals or any(fnmatchcase(principal, it) for it in self.principals)

    def refused(self, problem: str) -> ConfigError:
        return ConfigError(phrase("rule.wrong", place=self.place, problem=problem))

    def _check(self) -> None:
        _check_choice("then", self.then, get_args(Decision))
        if self.origin is not None:
            _check_choice("origin", self.origin, get_args(Origin))
        if not isinstance(self.when, Mapping):
            raise ValueError(phrase("rule.when_shape"))
        if type(self.approvals) is not int or self.approvals < 1:
            raise ValueError(phrase("rule.approvals"))
        for key in ("name", "reason", "approver_role"):
            if getattr(self, key) is not None and not isinstance(getattr(self, key), str):
                raise ValueError(phrase("rule.not_text", key=key))
        if self.name in _RESERVED_NAMES:
            raise ValueError(phrase("rule.reserved_name", name=self.name))
        if self.then != "approve" and (self.approver_role or self.approvals > 1):
            raise ValueError(phrase("rule.only_for_approve"))


def _check_choice(key: str, value: Any, choices: Sequence[str]) -> None:
    if value not in choices:
        hint = did_you_mean(str(value), choices)
        raise ValueError(phrase("rule.wrong_value", key=key, value=str(value), hint=hint))


def _names(key: str, written: Any) -> tuple[str, ...]:
    if written is None:
        return ()
    names = tuple(written) if isinstance(written, list | tuple) else (written,)
    if not names or not all(isinstance(it, str) and it for it in names):
        raise ValueError(phrase("rule.names", key=key))
    return names


def _conditions(when: Mapping[str, Any], above: str = "") -> Iterator[tuple[str, Condition]]:
    """TOML reads `lines.amount.max = 5` as tables inside tables."""
    for name, written in when.items():
        if isinstance(written, Mapping) and written and written.keys().isdisjoint(KEYS):
            yield from _conditions(written, f"{above}{name}.")
            continue
        try:
            yield above + name, Condition.parse(written)
        except ValueError as error:
            raise ValueError(f"when.{above}{name}: " + error.args[0]) from None
