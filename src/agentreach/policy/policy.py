"""The rules that every call is held to, in the order in which they apply."""

from agentreach.core.bounds import first_objection
from agentreach.core.calls import CallState
from agentreach.core.principal import revoked_message
from agentreach.core.state import TaskState
from agentreach.i18n import phrase
from agentreach.policy.copied import stale_figures
from agentreach.policy.grants import Grants
from agentreach.policy.proposal import ProposedCall, Verdict
from agentreach.policy.repeats import Repeats
from agentreach.policy.settings import PolicySettings
from agentreach.registry.task_tools import TaskTool
from agentreach.store import sessions
from agentreach.store.database import Transaction
from agentreach.store.store import Store
from agentreach.toolkit.tools import Tool

READ = Verdict("run", "risk", "L0 calls only read, and run unasked.")
_ORDINARY = Verdict("run", "risk", "L1 calls that a user asked for run unasked.")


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
    return Verdict("deny", "bounds", f"{objection}.") if objection else None


class Policy:
    def __init__(self, settings: PolicySettings, grants: Grants, store: Store) -> None:
        self.settings = settings
        self._grants = grants
        self._clock = store.clock
        self._repeats = Repeats(store)

    def verdict(self, tx: Transaction, state: TaskState, call: ProposedCall) -> Verdict:
        """Who has to agree, given what the task and its session have done. Asked again with the intent."""
        if not call.tool.writes:
            return READ
        known = state.calls[call.call_id]
        if known.approval and (
            known.approval.binding != call.binding or known.approval.records < call.records
        ):
            return Verdict("deny", "approval_stale", phrase("policy.changed_after_approval"))
        if known.intent and known.intent.binding != call.binding:
            return Verdict("deny", "arguments_changed", phrase("policy.changed_between_attempts"))
        if known.intent and not known.intent.grant:
            return Verdict("run", "retry", "An earlier attempt of this call was allowed.")
        needed = self._unconditional(tx, state, known, call) or self._by_risk(tx, state, call)
        if needed.decision == "run":
            return needed
        if call.origin == "automatic":  # there is no person behind it who could confirm
            needed = Verdict("approve", needed.rule, needed.reason)
        if known.approval and (known.approval.by_approver or needed.decision == "confirm"):
            return Verdict("run", "approved", f"{known.approval.by} approved this call.")
        return needed

    def _unconditional(
        self, tx: Transaction, state: TaskState, known: CallState, call: ProposedCall
    ) -> Verdict | None:
        """What no standing grant can waive."""
        if known.intent:
            return None  # counted already
        limit = self.settings.max_records
        total = sessions.records_changed(tx, state) + call.records
        if call.records and total > limit:
            return Verdict("approve", "record_cap", phrase("policy.bulk", total=total, limit=limit))
        if call.tool.needs_approver:
            return Verdict("approve", "needs_approver", phrase("policy.always_approver", tool=call.tool.name))
        if earlier := self._repeats.earlier(tx, state, call):
            return Verdict("confirm", "repeat", earlier)
        if stale := stale_figures(state, known):
            return Verdict("confirm", "stale_figure", phrase("policy.stale_figure", figure=stale[0]))
        if self._is_manual(tx, state):
            calls = self.settings.burst_calls
            minutes = self.settings.burst_seconds / 60
            return Verdict("confirm", "burst", phrase("policy.manual_mode", calls=calls, minutes=minutes))
        return None

    def _by_risk(self, tx: Transaction, state: TaskState, call: ProposedCall) -> Verdict:
        if call.origin == "automatic":
            needed = Verdict("approve", "risk", phrase("policy.automatic", risk=call.tool.risk))
        elif call.tool.risk == "L2":
            needed = Verdict("confirm", "risk", phrase("policy.sensitive"))
        elif sessions.has_read_outside_text(tx, state):
            reason = phrase("policy.outside_text")
            needed = Verdict("confirm", "outside_text", reason)
        else:
            return _ORDINARY
        if grant := self._grants.covering(tx, call, state):
            return Verdict("run", "grant", f"Standing grant {grant.id} covers this call.", grant.id)
        return needed

    def _is_manual(self, tx: Transaction, state: TaskState) -> bool:
        now = self._clock()
        window = self.settings.burst_seconds
        since, until = now - window, now + window  # the clock may have been set back
        if state.session_key:
            return sessions.sensitive_calls(tx, state.session_key, since, until) >= self.settings.burst_calls
        latest = state.sensitive_calls_at[-self.settings.burst_calls :]
        return len(latest) == self.settings.burst_calls and since < latest[0] < until
