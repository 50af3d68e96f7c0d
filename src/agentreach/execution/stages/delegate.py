"""The stage that hands a call of an agent to a child task, and what becomes of the call when that ends."""

import secrets
from collections.abc import Sequence

from msgspec.structs import replace

from agentreach.core import codec
from agentreach.core.errors import ToolError
from agentreach.core.events import Event, Limits, TaskStarted, WaitOpened
from agentreach.core.masking import Scrubber
from agentreach.core.outcome import Outcome
from agentreach.core.state import TaskState
from agentreach.core.views import brief
from agentreach.core.waits import open_wait
from agentreach.execution.attempt import record_intent
from agentreach.execution.attempt_results import given_value
from agentreach.execution.invocation import AttemptResult, Invocation, Proceed, Services, StageResult
from agentreach.i18n import joined, phrase
from agentreach.store import journal
from agentreach.store.database import Transaction
from agentreach.toolkit.agents import AgentTool

MAX_DEPTH = 4


async def delegate(invocation: Invocation, proceed: Proceed) -> StageResult:
    agent = invocation.tool
    store = invocation.services.store
    if not isinstance(agent, AgentTool):
        return await proceed(invocation)
    if invocation.state.started.depth >= MAX_DEPTH:
        raise ToolError(phrase("agent.too_deep", limit=MAX_DEPTH), code="too_deep")
    shown = invocation.arguments.shown
    child_id = secrets.token_hex(8)
    request = (
        shown["task"] if shown.keys() == {"task"} and isinstance(shown["task"], str) else codec.to_text(shown)
    )

    def start_child(tx: Transaction, state: TaskState) -> Sequence[Event]:
        now = store.clock()
        wait = open_wait(
            state.id,
            kind="child",
            rule="agent",
            reason=phrase("agent.working", agent=agent.name),
            requested_by=state.started.principal.id,
            opened_at=now,
            call_id=invocation.call_id,
            tool=agent.name,
            child=child_id,
        )
        child = as_agent(_child_of(state, request, wait.id, now), agent, invocation.services.scrubber)
        journal.create(tx, child_id, child, owner=None)
        return [WaitOpened(wait)]

    await record_intent(invocation, start_child)
    return None


def as_agent(started: TaskStarted, agent: AgentTool, scrubber: Scrubber) -> TaskStarted:
    rounds = min(started.limits.max_rounds, agent.max_rounds or started.limits.max_rounds)
    return replace(
        started,
        agent=agent.name,
        instructions=scrubber.json(agent.instructions),
        tools=agent.tool_names,
        output=scrubber.json(agent.returns) or started.output,
        limits=replace(started.limits, max_rounds=rounds),
    )


def _child_of(parent: TaskState, request: str, wait_id: str, now: float) -> TaskStarted:
    started = parent.started
    return TaskStarted(
        request,
        started.app,
        started.principal,
        started.origin,
        _share_of_budget(parent),
        scope=parent.session_key,
        root=started.root or parent.id,
        parent=parent.id,
        parent_wait=wait_id,
        depth=started.depth + 1,
        trigger=started.trigger,
        hops=started.hops,
        dry_run=started.dry_run,
        outside_text=parent.outside_text,
        timezone=started.timezone,
        deps=started.deps,
        model=started.model,
        memories=started.memories,
        at=now,
    )


def _share_of_budget(parent: TaskState) -> Limits:
    """Children that run side by side split what is left. The parent is charged what they use."""
    limits = parent.started.limits
    unfinished = parent.unfinished()
    sharers = 1 + sum(call.call.joins for call in unfinished)
    unstarted = sum(call.intent is None for call in unfinished[:sharers])
    calls = (limits.max_calls - parent.spent.calls - unstarted) // sharers
    tokens = limits.max_tokens and max(1, (limits.max_tokens - parent.spent.tokens) // sharers)
    return replace(limits, max_calls=max(1, calls), max_tokens=tokens)


async def ending_of_child(services: Services, task_id: str, call_id: str, child_id: str) -> AttemptResult:
    child = await services.store.load(child_id)
    assert child.ended is not None
    calls = list(child.handles.values())[-10:]
    results = "; ".join(
        f"{c.handle} {c.tool}: {codec.clip(brief(c, c.outcome), 60)}" for c in calls if c.outcome
    )
    made = f"Its results: {results}" if results else ""
    if child.ended.status != "success":
        message = joined([phrase("agent.ended", status=child.ended.status), child.ended.message, made])
        return AttemptResult(Outcome("error", child.ended.code or "cancelled", message))
    outcome = Outcome("success", message=made)
    return await given_value(services.store, services.scrubber, task_id, call_id, outcome, child.ended.result)
