"""Applying the app's own rules to a call.

Of the config's rules, the first that applies decides. Each stored rule that applies must be met as well, so
none of them can weaken the config's.
"""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import reduce
from typing import Any, NamedTuple

from agentreach.core import codec
from agentreach.core.bounds import Fields
from agentreach.core.calls import CallState
from agentreach.core.events import Charge
from agentreach.i18n import joined, phrase
from agentreach.policy import wording
from agentreach.policy.conditions import all_hold, number
from agentreach.policy.proposal import ProposedCall, Verdict
from agentreach.policy.rules import Rule, Total
from agentreach.registry.records import StoredRule
from agentreach.registry.registry import Registry
from agentreach.registry.task_tools import TaskTool
from agentreach.store import totals
from agentreach.store.database import Transaction
from agentreach.store.store import Clock
from agentreach.text import conditions as words
from agentreach.toolkit.tools import Tool

_BY_STRICTNESS = ("run", "confirm", "approve", "deny")


class _Match(NamedTuple):
    rule: Rule
    doubted: list[str]  # the arguments that leave it open whether the rule applies
    total: Decimal | None = None


def is_about(rule: Rule, tool: Tool) -> bool:
    """A wildcard leaves out the built-in reads, without which a task cannot look at its own results."""
    is_named = tool.name in rule.tools or (
        (tool.writes or not isinstance(tool, TaskTool))
        and any(fnmatchcase(tool.name, it) for it in rule.tools)
    )
    return is_named and (not rule.risks or tool.risk in rule.risks)


def _is_inherited(rule: Rule, tool: Tool) -> bool:
    """A rule that stops a tool's calls stops those of its variants. One that says `run` goes no further."""
    if not tool.variant_of or rule.then == "run" or (rule.risks and tool.risk not in rule.risks):
        return False
    return any(fnmatchcase(tool.variant_of, it) for it in rule.tools)


def parsed(stored: StoredRule) -> Rule:
    rule = Rule.from_table({**stored.keys, "place": phrase("rule.in_console")}, "")
    rule.is_stored = True
    return rule


def says_what_runs(rule: Rule, tool: Tool) -> bool:
    """Whether the config draws the line for this tool's unasked calls, which no stored rule may then move."""
    return not rule.is_stored and rule.then == "run" and is_about(rule, tool)


class RuleBook:
    def __init__(
        self, written: Sequence[Rule], registry: Registry, app: str, zone: str | None, clock: Clock
    ) -> None:
        self._written = written
        self._registry = registry
        # The stored rules, and all the rules as made from them. One value, since commits run in threads.
        self._made: tuple[Sequence[StoredRule], Sequence[Rule]] = (), written
        self._app = app
        self._zone = zone
        self._clock = clock

    @property
    def rules(self) -> Sequence[Rule]:
        """The stored ones that stop a call, then the config's, then the stored ones that let it run."""
        made_from, rules = self._made
        if (stored := self._registry.rules) is not made_from:
            added = list(map(parsed, stored))
            stopping = [it for it in added if it.then != "run"]
            rules = [*stopping, *self._written, *(it for it in added if it.then == "run")]
            self._made = stored, rules
        return rules

    def about(self, tool: Tool) -> list[Rule]:
        return [rule for rule in self.rules if is_about(rule, tool) or _is_inherited(rule, tool)]

    def verdicts(self, tx: Transaction, call: ProposedCall, known: CallState) -> list[Verdict]:
        """That of the config's rules, and that of each stored rule that applies."""
        if not self.rules:
            return []
        about = self.about(call.tool)
        may_run = not any(says_what_runs(it, call.tool) for it in about)
        books = [[it for it in about if not it.is_stored]]
        books += [[it] for it in about if it.is_stored and (it.then != "run" or may_run)]
        return [verdict for book in books if (verdict := self._first(tx, book, call, known))]

    def _first(
        self, tx: Transaction, rules: Sequence[Rule], call: ProposedCall, known: CallState
    ) -> Verdict | None:
        """In doubt, the call gets the strictest of the rules that may apply, and never runs by one."""
        possible = []
        for rule in rules:
            match = self._match(tx, rule, call, known)
            if match and not (match.doubted and rule.then == "run"):
                possible.append(match)
                if not match.doubted:
                    break
        return self._verdict_of(max(possible, key=_strictness)) if possible else None

    def charges(self, call: ProposedCall, known: CallState) -> tuple[Charge, ...]:
        """What the call adds to running totals, whichever rule lets it run."""
        if not self.rules:
            return ()
        found = {
            charge.total: charge
            for rule in self.about(call.tool)
            if rule.running_total and not known.call.undoes and _doubts(rule, call) is not None
            for charge in self._charges_under(rule, call)
        }
        charged = known.charged
        return tuple(it for it in found.values() if it.total not in charged)

    def _match(self, tx: Transaction, rule: Rule, call: ProposedCall, known: CallState) -> _Match | None:
        doubted = _doubts(rule, call)
        total = rule.running_total
        if doubted is None or (total and known.call.undoes):
            return None
        if total is None:
            return _Match(rule, doubted)
        reached = []
        charged = known.charged
        for charge in self._charges_under(rule, call):
            so_far = totals.so_far(tx, self._app, charge)
            is_counted = charge.total in charged
            reached.append(so_far if is_counted else totals.EXACT.add(so_far, Decimal(charge.amount)))
        holds = total.condition.holds(reached)
        if total.sum and not all(it is not None and it >= 0 for it in _amounts(total.sum, call)):
            return _Match(rule, [*doubted, total.sum])
        if holds is False:
            return None
        return _Match(rule, doubted if holds else [*doubted, total.per], max(reached))

    def _charges_under(self, rule: Rule, call: ProposedCall) -> list[Charge]:
        total = rule.running_total
        assert total is not None
        identity = [rule.name or _scope(rule), total.sum, total.per, total.period]
        since = total.since(self._clock(), self._zone)
        shares = _shares(total, call).items()
        return [Charge(codec.digest([*identity, owner]), f"{amount:f}", since) for owner, amount in shares]

    def _verdict_of(self, match: _Match) -> Verdict:
        rule = match.rule
        name = rule.name or f"rule {self._written.index(rule) + 1}"
        facts = wording.on_arguments(rule)
        if rule.running_total and match.total is not None:
            total = rule.running_total
            limits = words.all_of(wording.demands(total.condition))
            reached = f"{match.total:,f}"
            facts.append(
                phrase("rule.total_comes_to", total=wording.total_of(total), sum=reached, limits=limits)
            )
        said = phrase(f"ruled.{rule.then}", name=name, place=rule.place)
        if match.doubted:
            why = phrase("rule.in_doubt", arguments=", ".join(dict.fromkeys(match.doubted)))
        else:
            why = phrase("rule.because", facts=joined(facts, phrase("condition.semicolon"))) if facts else ""
        reason = joined([rule.reason, said, why])
        return Verdict(rule.then, name, reason, None, rule.place, rule.approver_role, rule.approvals)


def _doubts(rule: Rule, call: ProposedCall) -> list[str] | None:
    """None if the call is surely not one that the rule means, its total aside."""
    principal = call.principal
    if call.is_notification and not rule.principals:  # a notice that waited for approval would tell nobody
        return None
    # Not `holds`: a rule for interns is not meant for an admin.
    has_role = not rule.principal_roles or not set(rule.principal_roles).isdisjoint(principal.roles)
    if not (has_role and rule.is_for(principal.id) and rule.origin in (None, call.origin)):
        return None
    is_inherited = _is_inherited(rule, call.tool)
    answers = {
        path: None if is_inherited and not call.tool.takes(path) else condition.holds(_values(path, call))
        for path, condition in rule.conditions.items()
    }
    if all_hold(answers.values()) is False:
        return None
    return [path for path, answer in answers.items() if answer is None]


def _shares(total: Total, call: ProposedCall) -> dict[str, Decimal]:
    """What the call adds, for each value of `per`. A negative amount must not make room."""
    amounts = [Decimal(max(1, call.records))]
    if total.sum:
        amounts = [Decimal(0) if it is None else it.copy_abs() for it in _amounts(total.sum, call)]
    owners = [call.principal.id if total.per == "principal" else ""]
    if total.per in total.paths:
        owners = list(map(_spelt_one_way, _values(total.per, call) or [None]))
    rows = total.per.rpartition(".")[0]
    are_of_same_rows = rows and rows == (total.sum or "").rpartition(".")[0]
    if not (are_of_same_rows and len(owners) == len(amounts)):
        return dict.fromkeys(owners, reduce(totals.EXACT.add, amounts))
    shares: dict[str, Decimal] = {}
    for owner, amount in zip(owners, amounts, strict=True):
        shares[owner] = totals.EXACT.add(shares.get(owner, Decimal(0)), amount)
    return shares


def _values(path: str, call: ProposedCall) -> list[Any]:
    """One for each item of the lists on the way. One that is left out is its default, or None."""
    fields = Fields(call.tool.parameters)
    values: list[Any] = [call.arguments]
    for step in path.split("."):
        fields = fields.below(step)
        default = fields.default
        values = _spread([it.get(step, default) if isinstance(it, Mapping) else None for it in values])
    return values


def _spread(value: Any) -> list[Any]:
    return [found for item in value for found in _spread(item)] if isinstance(value, list) else [value]


def _amounts(path: str, call: ProposedCall) -> list[Decimal | None]:
    return [number(it) for it in _values(path, call) or [None]]


def _spelt_one_way(value: Any) -> str:
    amount = number(value)
    return codec.as_text(value).strip().casefold() if amount is None else str(totals.EXACT.normalize(amount))


def _scope(rule: Rule) -> list[Any]:
    """What tells the total of a rule without a name from others. Its limit may change, and its place."""
    conditions = sorted(condition.describe(path) for path, condition in rule.conditions.items())
    names = (rule.tools, rule.principals, rule.principal_roles, rule.risks)
    return [*map(sorted, names), rule.origin, conditions]


def _strictness(match: _Match) -> tuple[int, int, bool, Decimal, Decimal]:
    """Of two roles, the one for the larger amounts: a manager must not sign for the director."""
    rule = match.rule
    limits = [limit for condition in rule.conditions.values() for limit in condition.limits]
    upper = min((it.value for it in limits if not it.is_lower), default=Decimal("Infinity"))
    lower = max((it.value for it in limits if it.is_lower), default=Decimal(0))
    return _BY_STRICTNESS.index(rule.then), rule.approvals, bool(rule.approver_role), upper, lower
