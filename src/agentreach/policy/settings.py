"""The `[policy]` table."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from pydantic import (
    BaseModel,
    ConfigDict,
    ImportString,
    InstanceOf,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    ValidationError,
    field_validator,
)

from agentreach.core.errors import ConfigError
from agentreach.i18n import phrase
from agentreach.policy.rules import Rule


class PolicySettings(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    max_records: PositiveInt = 100
    """A task that changes more records than this needs an approver."""
    max_rows_out: PositiveInt = 100
    """A task that sends more rows than this to outside destinations needs an approver."""
    known_destinations: list[str] = []
    """Patterns of the addresses, hosts and accounts that any tool may send to, such as `*@partner.com`."""
    internal_destinations: list[str] = []
    """Patterns of your organisation's own destinations. They are known, and `max_rows_out` does not apply."""
    burst_calls: PositiveInt = 3
    """This many L2 calls within `burst_seconds` put a session in manual mode."""
    burst_seconds: PositiveFloat = 300
    """The time window for `burst_calls`."""
    approval_seconds: PositiveFloat = 24 * 3600
    """How long an approval waits for a decision before it expires."""
    rules: list[InstanceOf[Rule] | ImportString[Callable[..., Any]]] = []
    """Your own rules, each in a `[[policy.rules]]` table. In Python, a `Rule`, a dict or a function."""

    @field_validator("rules", mode="before")
    @classmethod
    def _parsed(cls, rules: Any) -> Any:
        if not isinstance(rules, list | tuple):
            raise ValueError(phrase("rule.not_a_list"))
        return [_rule(written, f"policy.rules[{index}]") for index, written in enumerate(rules)]

    @cached_property
    def written_rules(self) -> list[Rule]:
        return [it for it in self.rules if isinstance(it, Rule)]

    @cached_property
    def functions(self) -> list[Callable[..., Any]]:
        return [it for it in self.rules if not isinstance(it, Rule)]


def _rule(written: Any, place: str) -> Any:
    if isinstance(written, Mapping):
        place = written.get("place", place)
        if written.keys() - {"place"} != {"function"}:
            return Rule.from_table(written, place)
        written = written["function"]
    if isinstance(written, Rule):
        return written
    try:
        return TypeAdapter(ImportString[Callable[..., Any]]).validate_python(written)
    except ValidationError as error:
        raise ConfigError(phrase("rule.wrong", place=place, problem=error.errors()[0]["msg"])) from None
