"""Refusing a rule that does not fit the tools, or that could never decide."""

from collections.abc import Sequence
from typing import Any

from agentreach.core.bounds import Fields, check_path, fields_at
from agentreach.core.codec import to_text
from agentreach.core.errors import did_you_mean
from agentreach.i18n import phrase
from agentreach.policy.conditions import KEYS, Condition, matches
from agentreach.policy.rule_book import is_about, says_what_runs
from agentreach.policy.rules import Rule
from agentreach.toolkit.tools import Tool

_NUMBERS = {"number", "integer"}


def check_rules(rules: Sequence[Rule], tools: Sequence[Tool], is_whole: bool) -> None:
    """`is_whole` is false while a connector is down, so that a rule may name a tool that is missing."""
    about: dict[Rule, set[str]] = {}
    for position, rule in enumerate(rules):
        if is_whole and not rule.hosted:
            _check_tools(rule, tools)
        named = [tool for tool in tools if is_about(rule, tool)]
        for tool in named:
            check_fit(rule, tool)
        about[rule] = {tool.name for tool in named} | set(
            rule.tools if rule.hosted and not rule.risks else ()
        )
        earlier = rules[:position]
        if rule.name and (twin := next((it for it in earlier if it.name == rule.name), None)):
            raise rule.refused(phrase("rule.same_name", name=rule.name, other=twin.place))
        hiding = [it for it in earlier if _hides(it, rule) and about[it] & about[rule]]
        if hiding and all(any(name in about[it] for it in hiding) for name in about[rule]):
            raise rule.refused(phrase("rule.hidden", other=hiding[0].place))
        for other in earlier:
            if _lets_small_calls_past(other, rule) and about[other] & about[rule]:
                raise rule.refused(phrase("rule.total_hidden", other=other.place))


def check_stored(rule: Rule, tool: Tool, others: Sequence[Rule]) -> None:
    """For one that an admin is about to add."""
    check_fit(rule, tool)
    if not is_about(rule, tool):
        raise rule.refused(phrase("rule.no_tool_of_risk"))
    for other in others:
        if other.name == rule.name:
            raise rule.refused(phrase("rule.same_name", name=rule.name, other=other.place))
        if rule.then != "run" or not is_about(other, tool):
            continue
        if says_what_runs(other, tool):
            raise rule.refused(phrase("rule.config_says_what_runs", other=other.place))
        if other.then != "run" and _hides(other, rule):
            raise rule.refused(phrase("rule.overruled", other=other.name or other.place))


def check_fit(rule: Rule, tool: Tool) -> None:
    try:
        _check_arguments(rule, tool)
    except ValueError as error:
        raise rule.refused(error.args[0]) from None


def _check_tools(rule: Rule, tools: Sequence[Tool]) -> None:
    for name in rule.tools:
        named = Rule(tool=name, then="deny", place=rule.place)
        if not any(is_about(named, tool) for tool in tools):
            hint = did_you_mean(name, [tool.name for tool in tools])
            raise rule.refused(phrase("rule.unknown_tool", tool=name, hint=hint))
    if not any(is_about(rule, tool) for tool in tools):
        raise rule.refused(phrase("rule.no_tool_of_risk"))


def _check_arguments(rule: Rule, tool: Tool) -> None:
    for path in rule.paths:
        try:
            check_path("rules", path, tool.parameters)
        except ValueError:
            above = path.rpartition(".")[0]
            fields = fields_at(above, tool.parameters) if above else Fields(tool.parameters)
            # Below a plain value, the name was meant as a comparison. Below nothing, the fault is higher up.
            names = fields.names or (KEYS if above and fields.types else Fields(tool.parameters).names)
            hint = did_you_mean(path.rpartition(".")[2 if fields.types else 0] or path, names)
            raise ValueError(phrase("rule.unknown_argument", tool=tool.name, name=path, hint=hint)) from None
    compared = list(rule.conditions.items())
    if (total := rule.running_total) and total.sum:
        compared.append((total.sum, total.condition))
    for path, condition in compared:
        _check_comparison(condition, fields_at(path, tool.parameters), f"{tool.name}({path})")


def _check_comparison(condition: Condition, fields: Fields, subject: str) -> None:
    types = fields.types
    if condition.limits and types and not types & _NUMBERS:
        if "string" not in types or fields.has_only_choices:
            raise ValueError(phrase("rule.not_numeric", subject=subject))
        if not condition.is_for_text:
            raise ValueError(phrase("rule.numeric_text", subject=subject))
    for value in (*(condition.one_of or ()), *condition.none_of):
        is_a_choice = not fields.has_only_choices or any(matches(value, it) for it in fields.choices)
        if not is_a_choice or (types and not types & _types_of(value)):
            hint = did_you_mean(str(value), map(str, fields.choices or sorted(types)))
            raise ValueError(phrase("rule.never_equal", subject=subject, value=to_text(value), hint=hint))


def _types_of(value: Any) -> set[str]:
    return {"boolean"} if isinstance(value, bool) else {"string"} if isinstance(value, str) else _NUMBERS


def _hides(earlier: Rule, later: Rule) -> bool:
    """Whether `earlier` applies to each call that `later` applies to, their tools aside."""
    if not _is_for_all_of(earlier, later):
        return False
    if not all(
        path in later.conditions and condition.follows_from(later.conditions[path])
        for path, condition in earlier.conditions.items()
    ):
        return False
    first = earlier.running_total
    second = later.running_total
    return first is None or (
        second is not None
        and (first.sum, first.per, first.period) == (second.sum, second.per, second.period)
        and (earlier.tools, earlier.conditions) == (later.tools, later.conditions)
        and _is_for_all_of(later, earlier)
        and first.condition.follows_from(second.condition)
    )


def _is_for_all_of(earlier: Rule, later: Rule) -> bool:
    roles = set(earlier.principal_roles)
    return (
        earlier.origin in (None, later.origin)
        and (
            not earlier.principals or (bool(later.principals) and all(map(earlier.is_for, later.principals)))
        )
        and (not roles or (bool(later.principal_roles) and roles >= set(later.principal_roles)))
    )


def _lets_small_calls_past(earlier: Rule, later: Rule) -> bool:
    """A hundred small refunds would never meet a daily limit that stands below "small refunds run"."""
    total = later.running_total
    return bool(
        total
        and later.then != "run"
        and earlier.then == "run"
        and not earlier.running_total
        and list(earlier.conditions) == [total.sum]
        and _is_for_all_of(earlier, later)
    )
