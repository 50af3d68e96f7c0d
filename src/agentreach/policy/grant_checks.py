"""Why a grant of a tool could never cover a call."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from agentreach.core.bounds import Bound, Fields, fields_at, parse_bounds
from agentreach.core.codec import clip, to_text
from agentreach.core.errors import ReachError
from agentreach.core.principal import Principal
from agentreach.i18n import phrase
from agentreach.policy.conditions import Condition, Limit, number
from agentreach.policy.rule_book import is_about
from agentreach.policy.rules import Rule
from agentreach.toolkit.tools import Tool

_JSON_TYPES = {
    str: {"string"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"integer", "number"},
    dict: {"object"},
}
_NUMBER_AS_TEXT = re.compile(r"(?i)amount|price|total|sum|fee|cost|value|quantity|qty|count|金额|价|数量")


def checked_bounds(tool: Tool, bounds: Mapping[str, Any], holder: Principal | None) -> dict[str, Bound]:
    """Raises if no call could be covered. `holder` is whom the calls are made for, if its roles are known."""
    try:
        parsed = parse_bounds(bounds, tool.parameters)
    except ValueError as error:
        raise ReachError(phrase("grant.bad_bounds", problem=error)) from None
    if not (tool.writes or tool.destination_paths or tool.recipients):  # a read may be asked where it goes
        raise ReachError(phrase("grant.only_reads", tool=tool.name))
    if tool.needs_approver:
        raise ReachError(phrase("grant.always_approver", tool=tool.name))
    if holder and not holder.may_use(tool.roles):
        roles = ", ".join(tool.roles)
        raise ReachError(phrase("grant.no_role", principal=holder.id, tool=tool.name, roles=roles))
    for path, bound in parsed.items():
        _check_range(tool, path, bound)
        _check_allowed(tool, path, bound)
    return parsed


def rules_over(
    tool: Tool, bounds: Mapping[str, Bound], rules: Sequence[Rule], holder: str | None, is_automatic: bool
) -> list[Rule]:
    """The rules that may decide a call within the bounds. Raises if they stop all: no grant waives one."""
    found = []
    for rule in rules:
        is_for_others = (holder and not rule.is_for(holder)) or (is_automatic and rule.origin == "user")
        if is_about(rule, tool) and not is_for_others and not _is_outside(rule, bounds):
            found.append(rule)
            if decides_all(rule, bounds, holder, is_automatic):
                if all(it.then != "run" for it in found):
                    raise ReachError(phrase("grant.ruled_out", tool=tool.name, place=rule.place))
                break
    return found


def decides_all(rule: Rule, bounds: Mapping[str, Bound], holder: str | None, is_automatic: bool) -> bool:
    """Whether a rule that may decide a call within the bounds applies to every one of them."""
    is_for_caller = (holder or not rule.principals) and not rule.principal_roles
    return (
        bool(is_for_caller and (is_automatic or rule.origin is None))
        and not rule.running_total
        and all(
            path in bounds and it.follows_from(_as_condition(bounds[path]))
            for path, it in rule.conditions.items()
        )
    )


def _is_outside(rule: Rule, bounds: Mapping[str, Bound]) -> bool:
    return any(
        path in bounds and it.excludes(_as_condition(bounds[path])) for path, it in rule.conditions.items()
    )


def _as_condition(bound: Bound) -> Condition:
    """It holds for every value within the bound. A pattern counts as any value."""
    if bound.allow and not any(it is None or "*" in str(it) for it in bound.allow):
        return Condition(one_of=tuple(bound.allow))
    ends = {"min": number(bound.min), "max": number(bound.max)}
    return Condition(tuple(Limit(key, value) for key, value in ends.items() if value is not None))


def _check_range(tool: Tool, path: str, bound: Bound) -> None:
    if bound.min is None and bound.max is None:
        return
    fields = fields_at(path, tool.parameters)
    is_number_as_text = "string" in fields.types and (
        _NUMBER_AS_TEXT.search(path) or fields.values_of("pattern") or fields.values_of("format")
    )
    if fields.types and not (fields.types & {"integer", "number"} or is_number_as_text):
        raise ReachError(phrase("grant.not_a_number", argument=path))
    own = tool.checked_bounds.get(path, Bound())
    # The schema's may be alternatives, so the widest counts.
    lowest = [bound.min, own.min, min(fields.values_of("minimum"), default=None)]
    highest = [bound.max, own.max, max(fields.values_of("maximum"), default=None)]
    least = max((it for it in lowest if it is not None), default=-math.inf)
    most = min((it for it in highest if it is not None), default=math.inf)
    if least > most:
        raise ReachError(phrase("grant.empty_range", argument=path, least=f"{least:g}", most=f"{most:g}"))


def _check_allowed(tool: Tool, path: str, bound: Bound) -> None:
    if bound.allow == () and path in tool.parameters.get("required", ()):
        raise ReachError(phrase("grant.allows_nothing", argument=path))
    fields = fields_at(path, tool.parameters)
    own = tool.checked_bounds.get(path, Bound())
    for value in bound.allow or ():
        if value is None or value == "**":
            continue
        is_pattern = isinstance(value, str) and "*" in value
        is_excluded = not is_pattern and (bound.objection(value) or own.objection(value))
        if is_excluded or not _fits(fields, value):
            raise ReachError(phrase("grant.impossible_value", argument=path, value=clip(to_text(value), 100)))


def _fits(fields: Fields, value: Any) -> bool:
    if fields.types and fields.types.isdisjoint(_JSON_TYPES.get(type(value), ())):
        return False
    if fields.has_only_choices:
        return any(Bound(allow=(value,)).objection(it) is None for it in fields.choices)
    least = min(fields.values_of("minimum"), default=-math.inf)
    most = max(fields.values_of("maximum"), default=math.inf)
    return type(value) not in (int, float) or bool(least <= value <= most)
