"""A rule of the app's own, in plain words."""

from agentreach.core.labels import Names, spelt_out
from agentreach.i18n import joined, phrase
from agentreach.policy.conditions import Condition
from agentreach.policy.rules import Rule, Total
from agentreach.text import conditions as words
from agentreach.text.waits import people


def sentence(rule: Rule, names: Names | None = None) -> str:
    """Such as "A call of refund runs without asking, if amount is at most 100."."""
    tools = words.any_of(phrase("rule.says.any_tool") if it == "*" else _tool(it, names) for it in rule.tools)
    decided = _decision(rule)
    if clauses := joined(_clauses(rule, names), phrase("condition.semicolon")):
        return phrase("rule.says.if", tools=tools, decided=decided, conditions=clauses)
    return phrase("rule.says.always", tools=tools, decided=decided)


def on_arguments(rule: Rule, names: Names | None = None) -> list[str]:
    return [words.holds(words.argument(path, names), demands(it)) for path, it in rule.conditions.items()]


def demands(condition: Condition) -> list[str]:
    found = [words.limit(*it) for it in condition.limits]
    if condition.one_of is not None:
        found.append(words.one_of(condition.one_of))
    if condition.none_of:
        found.append(words.none_of(condition.none_of))
    return found or [phrase("condition.given" if condition.given else "condition.absent")]


def total_of(total: Total, names: Names | None = None) -> str:
    if total.per in ("principal", "everyone"):
        whose = phrase(f"rule.says.per.{total.per}")
    else:
        whose = phrase("rule.says.per_argument", argument=words.argument(total.per, names))
    if total.period[0].isdigit():
        period = phrase(f"rule.says.window.{total.period[-1]}", number=int(total.period[:-1]))
    else:
        period = phrase(f"rule.says.period.{total.period}")
    if total.sum:
        return phrase("rule.says.sum", argument=words.argument(total.sum, names), whose=whose, period=period)
    return phrase("rule.says.count", whose=whose, period=period)


def _tool(name: str, names: Names | None) -> str:
    return phrase(
        "condition.quoted", text=names.action if names else name if "*" in name else spelt_out(name)
    )


def _decision(rule: Rule) -> str:
    if rule.then == "approve":
        return phrase("rule.says.approved_by", people=people(rule.approver_role, rule.approvals))
    return phrase(f"rule.says.then.{rule.then}")


def _clauses(rule: Rule, names: Names | None) -> list[str]:
    found = on_arguments(rule, names)
    if total := rule.running_total:
        found.append(words.holds(total_of(total, names), demands(total.condition)))
    if rule.principals:
        found.append(phrase("rule.says.principal", who=words.any_of(rule.principals)))
    if rule.principal_roles:
        found.append(phrase("rule.says.role", roles=words.any_of(rule.principal_roles)))
    if rule.origin:
        found.append(phrase(f"rule.says.origin.{rule.origin}"))
    if rule.risks:
        found.append(words.any_of(phrase(f"rule.says.risk.{it}") for it in rule.risks))
    return found
