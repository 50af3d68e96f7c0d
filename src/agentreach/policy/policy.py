"""The rules that every call is held to. The lists below give the order in which they apply."""

from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from agentreach.core.bounds import first_objection
from agentreach.core.calls import CallState
from agentreach.core.principal import APPROVER, revoked_message
from agentreach.core.state import TaskState
from agentreach.i18n import joined, phrase
from agentreach.policy.caps import approved_intents, intents, tree_calls
from agentreach.policy.copied import stale_figures
from agentreach.policy.destinations import is_named_by
from agentreach.policy.grants import Grants
from agentreach.policy.proposal import ProposedCall, Verdict
from agentreach.policy.repeats import Repeats
from agentreach.policy.settings import PolicySettings
from agentreach.registry.task_tools import TaskTool
from agentreach.store import sessions
from agentreach.store.database import Transaction
from agentreach.store.store import Store
from agentreach.toolkit.tools import Tool

READ = Verdict("run", "risk", phrase("policy.only_reads"))
_ORDINARY = Verdict("run", "risk", phrase("policy.ordinary_change"))


def barred(tool: Tool, state: TaskState) -> Verdict | None:
    """Whether the tool is closed to this task, whatever the arguments."""
    principal = state.started.principal
    if principal.is_revoked:
        return Verdict("deny", "key_revoked", revoked_message(principal))
    if not tool.enabled:
        return Verdict("deny", "tool_disabled", phrase("policy.disabled", tool=tool.name))
    if not principal.may_use(tool.roles) and tool.name not in state.granted_tools:
        return Verdict("deny", "role", phrase("policy.no_role", principal=principal.id, tool=tool.name))
    if (
        state.started.tools is not None
        and tool.name not in state.started.tools
        and not isinstance(tool, TaskTool)
    ):
        return Verdict(
            "deny",
            "not_this_agent",
            phrase("policy.not_the_agents", agent=state.started.agent, tool=tool.name),
        )
    return None


def out_of_bounds(call: ProposedCall) -> Verdict | None:
    objection = first_objection(call.tool.checked_bounds, call.arguments, call.tool.parameters)
    return Verdict("deny", "bounds", objection + ".") if objection else None


@dataclass(slots=True)
class Case:
    """All that a rule may look at."""

    policy: "Policy"
    tx: Transaction
    state: TaskState
    call: ProposedCall
    known: CallState  # what the journal says of the call


def approval_stale(case: Case) -> Verdict | None:
    approval = case.known.approval
    if approval and (approval.binding != case.call.binding or approval.records < case.call.records):
        return Verdict("deny", "approval_stale", phrase("policy.changed_after_approval"))
    return None


def retry(case: Case) -> Verdict | None:
    intent = case.known.intent
    if not (intent and case.call.tool.writes):
        return None
    if intent.binding != case.call.binding:
        return Verdict("deny", "arguments_changed", phrase("policy.changed_between_attempts"))
    return None if intent.grant else Verdict("run", "retry", "An earlier attempt of this call was allowed.")


def record_cap(case: Case) -> Verdict | None:
    limit = case.policy.settings.max_records
    if not case.call.records:
        return None
    total = sessions.records_changed(case.tx, case.state) + case.call.records
    if total <= limit:  # as is usual, so the calls need not be read
        return None
    if total - sum(it.records for it in approved_intents(tree_calls(case.tx, case.state))) <= limit:
        return None
    return Verdict("approve", "record_cap", phrase("policy.bulk", total=total, limit=limit))


def rows_out(case: Case) -> Verdict | None:
    limit = case.policy.settings.max_rows_out
    if not case.call.exposure.rows:
        return None
    calls = tree_calls(case.tx, case.state)
    total = sum(it.rows_out for it in intents(calls)) + case.call.exposure.rows
    if total - sum(it.rows_out for it in approved_intents(calls)) <= limit:
        return None
    return Verdict("approve", "rows_out", phrase("policy.rows_out", total=total, limit=limit))


def needs_approver(case: Case) -> Verdict | None:
    tool = case.call.tool
    if tool.writes and tool.needs_approver:
        return Verdict("approve", "needs_approver", phrase("policy.always_approver", tool=tool.name))
    return None


def makes_grants(case: Case) -> Verdict | None:
    return (
        Verdict("approve", "makes_grants", phrase("policy.makes_grants")) if case.call.makes_grants else None
    )


def repeat(case: Case) -> Verdict | None:
    earlier = case.policy.repeats.earlier(case.tx, case.state, case.call)
    return Verdict("confirm", "repeat", earlier) if earlier else None


def stale_figure(case: Case) -> Verdict | None:
    if case.call.tool.writes and (stale := stale_figures(case.state, case.known)):
        return Verdict("confirm", "stale_figure", phrase("policy.stale_figure", figure=stale[0]))
    return None


def destination(case: Case) -> Verdict | None:
    call = case.call
    if not call.exposure.unknown:
        return None
    grant = case.policy.grants.covering(case.tx, call, case.state)
    if grant and is_named_by(grant, call.exposure, call.tool):
        return None
    reason = phrase("policy.destination") if call.tool.writes else phrase("policy.read_carries_data")
    return Verdict("confirm", "destination", reason)


def burst(case: Case) -> Verdict | None:
    if case.known.intent or not _is_manual(case):
        return None
    settings = case.policy.settings
    reason = phrase("policy.manual_mode", calls=settings.burst_calls, minutes=settings.burst_seconds / 60)
    return Verdict("confirm", "burst", reason)


def risk(case: Case) -> Verdict | None:
    call = case.call
    if call.origin == "automatic":
        return _unless_granted(case, Verdict("approve", "risk", phrase("policy.automatic")))
    if call.tool.risk == "L2":
        return _unless_granted(case, Verdict("confirm", "risk", phrase("policy.sensitive")))
    return None


def outside_text(case: Case) -> Verdict | None:
    if not case.call.exposure.is_contained and sessions.has_read_outside_text(case.tx, case.state):
        return _unless_granted(case, Verdict("confirm", "outside_text", phrase("policy.outside_text")))
    return None


Check = Callable[[Case], Verdict | None]

# In each list, the first that applies decides.
EARLIER_DECISIONS: list[Check] = [approval_stale, retry]
# Nothing waives a guard. Those that need an approver come first.
GUARDS: list[Check] = [record_cap, rows_out, needs_approver, makes_grants, repeat, stale_figure, destination]
# The app's own rules come next. These are for a write that none of them decides.
DEFAULTS: list[Check] = [burst, risk, outside_text]
# What is left of those for a write that one of the app's rules lets run.
DESPITE_RUN: list[Check] = [outside_text]


class Policy:
    def __init__(self, settings: PolicySettings, grants: Grants, store: Store) -> None:
        self.settings = settings
        self.grants = grants
        self.clock = store.clock
        self.repeats = Repeats(store)
        self.rule_book = grants.rule_book

    def looks_at(self, call: ProposedCall) -> bool:
        """False for an ordinary read, which runs without a look at the store."""
        return bool(call.exposure.unknown) or call.tool.writes or bool(self.rule_book.about(call.tool))

    def verdict(self, tx: Transaction, state: TaskState, call: ProposedCall) -> Verdict:
        """Who has to agree, given what the task and its session have done. Asked again with the intent."""
        if not self.looks_at(call):
            return READ
        known = state.calls[call.call_id]
        case = Case(self, tx, state, call, known)
        if decided := _first(EARLIER_DECISIONS, case):
            return decided
        guard = None if known.intent else _first(GUARDS, case)  # a retry has been counted already
        ruled = self.rule_book.verdicts(tx, call, known)
        if denials := [it for it in ruled if it.decision == "deny"]:
            return denials[0]
        needs = [it for it in (*ruled, guard) if it and it.decision != "run"]
        needs = needs or [_by_default(case, ruled[0] if ruled else None)]
        return needs[0] if needs[0].decision == "run" else _still_needed(case, needs)


def _by_default(case: Case, ruled: Verdict | None) -> Verdict:
    if not case.call.tool.writes:
        return ruled or READ
    return (_first(DESPITE_RUN, case) or ruled) if ruled else (_first(DEFAULTS, case) or _ORDINARY)


def _still_needed(case: Case, needs: list[Verdict]) -> Verdict:
    """A rule and a guard must both be met. The person who is asked first reads both reasons."""
    known = case.known
    if case.call.origin == "automatic":  # there is no person behind it who could confirm
        needs = [replace(it, decision="approve") for it in needs]
    for needed in needs:
        if (
            needed.decision == "approve"
            and len(known.approvers(needed.approver_role or APPROVER)) < needed.approvals
        ):
            return replace(needed, reason=joined(it.reason for it in needs))
    if known.approval:
        return Verdict("run", "approved", f"{known.approval.by} approved this call.")
    return replace(needs[0], reason=joined(it.reason for it in needs))


def _first(checks: list[Check], case: Case) -> Verdict | None:
    for check in checks:
        if verdict := check(case):
            return verdict
    return None


def _unless_granted(case: Case, needed: Verdict) -> Verdict:
    if grant := case.policy.grants.covering(case.tx, case.call, case.state):
        return Verdict("run", "grant", phrase("policy.granted", id=grant.id), grant.id)
    return needed


def _is_manual(case: Case) -> bool:
    state = case.state
    settings = case.policy.settings
    now = case.policy.clock()
    since = now - settings.burst_seconds
    until = now + settings.burst_seconds  # the clock may have been set back
    if state.session_key:
        return sessions.sensitive_calls(case.tx, state.session_key, since, until) >= settings.burst_calls
    latest = state.sensitive_calls_at[-settings.burst_calls :]
    return len(latest) == settings.burst_calls and since < latest[0] < until
