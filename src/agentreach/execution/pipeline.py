"""Taking a call to its outcome or to a wait: the stages, and what follows a failure."""

import asyncio
import logging
import random
from collections.abc import Sequence
from functools import partial, reduce

from msgspec.structs import replace

from agentreach.core.calls import CallState
from agentreach.core.errors import ReachError, ToolError
from agentreach.core.events import DEFAULT_QUEUE, AttemptFailed, CallDiverted, Event, WaitOpened
from agentreach.core.outcome import Outcome, denial, refusal
from agentreach.core.state import TaskState
from agentreach.core.views import takeover
from agentreach.core.waits import Wait, open_wait
from agentreach.execution import failures
from agentreach.execution.attempt import attempt
from agentreach.execution.attempt_results import bodies, finished
from agentreach.execution.invocation import (
    AttemptResult,
    Invocation,
    MessageCheck,
    Proceed,
    Services,
    Stage,
    StageResult,
)
from agentreach.execution.late_results import life_of_attempt
from agentreach.execution.reconciliation import may_land_until, was_made_here
from agentreach.execution.stages.cache import Cache
from agentreach.execution.stages.credentials import CredentialStage
from agentreach.execution.stages.delegate import delegate, ending_of_child
from agentreach.execution.stages.limits import Limiter
from agentreach.execution.stages.placeholders import refuse_scrubbed
from agentreach.execution.stages.policy import admit, dry_run, permit
from agentreach.execution.stages.resolve import resolve
from agentreach.execution.stages.undo import swap_in_undo, undoing
from agentreach.execution.stages.validate import require_prerequisites, validate
from agentreach.results import references
from agentreach.store.database import StoreError
from agentreach.store.nodes import LIVING
from agentreach.store.task_writer import TaskWriter
from agentreach.toolkit.tools import Tool

log = logging.getLogger("agentreach")

_FIRST_BACKOFF_SECONDS = 0.2
_MAX_BACKOFF_SECONDS = 10
_MAX_RETRY_AFTER_SECONDS = 60
_DIVERTING = ("circuit_open", "rate_limited", "tool_busy", "exception", "invalid_result")
_MAY_STILL_LAND = "A check did not find it, but it may still arrive, so it will be checked again. "
_CHECKED_ELSEWHERE = "A check did not find it, but that ran on another machine than the write. "


def chain(stages: Sequence[Stage], last: Proceed) -> Proceed:
    return reduce(lambda proceed, stage: partial(stage, proceed=proceed), reversed(stages), last)  # type: ignore[call-arg]


async def _nothing(invocation: Invocation) -> StageResult:
    return None


class Pipeline:
    def __init__(self, services: Services) -> None:
        self.services = services
        self._run = chain(
            [
                admit,
                dry_run,
                resolve,
                refuse_scrubbed,
                validate,
                require_prerequisites,
                permit,
                delegate,
                Cache(services.store, services.app),
                Limiter(services.store, services.app),
                CredentialStage(),
                swap_in_undo,
            ],
            attempt,
        )
        self._screen = chain([admit, resolve, refuse_scrubbed, validate, permit], _nothing)
        self.prepare = chain([resolve, validate], _nothing)

    def tool_of(self, state: TaskState, call: CallState) -> Tool | None:
        tool = self.services.registry.get(call.tool, state)
        if tool and call.call.undoes:
            return undoing(tool) if tool.undo else None
        return tool

    def queue_of(self, state: TaskState, call_id: str) -> str:
        tool = self.services.registry.get(state.calls[call_id].tool, state)
        return tool.queue if tool else DEFAULT_QUEUE

    async def run(self, writer: TaskWriter, call_id: str, check: MessageCheck | None = None) -> None:
        """Returns when the call has ended or waits, or when the task may not go on."""
        registry, call = self.services.registry, writer.state.calls[call_id]
        tool = self.tool_of(writer.state, call)
        # For a new read, the look at the registry that comes with its intent is enough.
        if not tool or tool.writes or not tool.enabled or call.attempts or _has_changed(call, tool):
            await registry.refresh()
        while await self._advance(writer, call_id, check) and not writer.state.calls[call_id].outcome:
            await registry.refresh()

    async def ask_ahead(self, writer: TaskWriter, call_id: str, check: MessageCheck | None) -> None:
        """Open the approval of a call whose turn has not come, so that a person can decide all at once."""
        state, call = writer.state, writer.state.calls[call_id]
        tool = self.tool_of(state, call)
        depends = (
            call.call.chained or not set(references.mentioned(str(call.arguments))) <= state.handles.keys()
        )
        if not (tool and tool.writes and self.services.store.serves(tool.queue)):
            return
        if not (depends or call.wait or call.approval or _has_changed(call, tool)):
            step = await _guarded(self._screen, Invocation(self.services, writer, call_id, tool, check))
            if isinstance(step, Wait):
                writer.record(WaitOpened(step))

    async def _advance(self, writer: TaskWriter, call_id: str, check: MessageCheck | None) -> bool:
        state, call = writer.state, writer.state.calls[call_id]
        if call.outcome or call.wait or writer.is_stopped:
            return False
        tool = self.tool_of(state, call)
        has_allowance = state.spent.calls < state.started.limits.max_calls
        if not self.services.store.serves(self.queue_of(state, call_id)):
            return False
        if call.child:
            ending = await ending_of_child(self.services, state.id, call.id, call.child)
            writer.record(finished(call, ending), bodies(call.id, ending))
        elif call.running:  # its worker died
            writer.record(AttemptFailed(call.id, failures.interrupted(call.writes)))
        elif call.in_doubt and not (tool and has_allowance and await self._may_repeat(state, call, tool)):
            await self._settle_doubt(writer, call, tool)
        elif skipped := _skipped(call):
            writer.record(finished(call, AttemptResult(skipped)))
        elif not has_allowance:
            return False
        elif _has_changed(call, tool):
            writer.record(WaitOpened(_takeover(writer, call, tool, self.services.registry.outages())))
        elif tool is None:
            message = self.services.registry.no_such_tool(call.tool, state.started.principal)
            writer.record(finished(call, AttemptResult(refusal("unknown_tool", message))))
        else:
            invocation = Invocation(self.services, writer, call.id, tool, check)
            await self._conclude(invocation, await _guarded(self._run, invocation))
            if tool.writes:
                await writer.flush()  # until this is on disk, a crash makes the outcome unknown
        return True

    async def _conclude(self, invocation: Invocation, step: StageResult) -> None:
        writer, call, tool = invocation.writer, invocation.call, invocation.tool
        if isinstance(step, Wait) and call.in_doubt:  # a denial or an expiry would say that it never ran
            step = AttemptResult(denial(step.rule, step.reason))
        if isinstance(step, Wait):
            await _unless_ended(writer, call.id, WaitOpened(step))
        if not isinstance(step, AttemptResult):
            return
        outcome, pause = step.outcome, step.retry_after_seconds or 0
        will_retry = tool.repeatable and outcome.retryable and call.failures < tool.retries
        if outcome.succeeded:
            writer.record(finished(call, step), bodies(call.id, step))
        elif outcome.code == "interrupted" and writer.is_stopped:
            writer.record(AttemptFailed(call.id, outcome))
        elif will_retry and pause <= _MAX_RETRY_AFTER_SECONDS:
            writer.record(AttemptFailed(call.id, outcome))
            backoff = min(_FIRST_BACKOFF_SECONDS * 2 ** min(call.failures - 1, 10), _MAX_BACKOFF_SECONDS)
            await writer.unless_stopped(asyncio.sleep(pause + backoff * random.uniform(0.5, 1)))
        elif outcome.status == "unknown":
            writer.record(AttemptFailed(call.id, replace(outcome, retryable=False)))
        elif call.in_doubt:
            message = f"An earlier attempt may have taken effect, and the last one failed: {outcome.message}"
            writer.record(
                AttemptFailed(call.id, Outcome("unknown", outcome.code, message, source=outcome.source))
            )
        elif tool.fallback and (outcome.retryable or outcome.code in _DIVERTING):
            writer.record(CallDiverted(call.id, tool.fallback, outcome))
        else:
            writer.record(finished(call, step))

    async def _may_repeat(self, state: TaskState, call: CallState, tool: Tool) -> bool:
        retryable = call.last_failure is not None and call.last_failure.retryable
        is_safe = tool.idempotent and not _has_changed(call, tool)
        return (
            retryable
            and is_safe
            and await life_of_attempt(self.services.store, state.id, call.id) not in LIVING
        )

    async def _settle_doubt(self, writer: TaskWriter, call: CallState, tool: Tool | None) -> None:
        """The hook decides, or else a person. The model gets no turn in which to send the write again."""
        straggling = await life_of_attempt(self.services.store, writer.state.id, call.id) != "gone"
        happened, asked_at = None, writer.store.clock()
        if tool and tool.reconcile and not _has_changed(call, tool):
            happened = await self._reconcile(Invocation(self.services, writer, call.id, tool))
        if happened is True:
            event: Event = finished(
                call, AttemptResult(Outcome("success", message="It was checked: done.", source="reconcile"))
            )
        elif happened is not False or straggling or tool is None:
            event = WaitOpened(_outcome_wait(writer, call))
        elif (until := may_land_until(writer.store, writer.state, call, tool)) > asked_at:
            event = WaitOpened(_outcome_wait(writer, call, _MAY_STILL_LAND, ask_again_at=until))
        elif not was_made_here(writer.store, writer.state, call):
            event = WaitOpened(_outcome_wait(writer, call, _CHECKED_ELSEWHERE))
        else:
            outcome = Outcome(
                "error", "not_done", "It was checked: the write did not happen.", True, "reconcile"
            )
            event = finished(call, AttemptResult(outcome))
        await _unless_ended(writer, call.id, event)

    async def _reconcile(self, invocation: Invocation) -> object:
        assert invocation.tool.reconcile is not None
        try:
            await self.prepare(invocation)
            return await invocation.hook(invocation.tool.reconcile)
        except Exception as error:
            log.warning("`reconcile` of %s failed: %s", invocation.tool.name, invocation.explain(error))
            return None


async def _unless_ended(writer: TaskWriter, call_id: str, event: Event) -> None:
    """A late result or an early callback may have ended the call from outside."""
    await writer.commit(lambda _, state: () if state.calls[call_id].outcome else [event])


async def _guarded(stages: Proceed, invocation: Invocation) -> StageResult:
    """What a stage raises is about this call alone, and comes before its handler."""
    try:
        return await stages(invocation)
    except ToolError as error:
        outcome = refusal(failures.code_of(invocation, error), invocation.explain(error), error.retryable)
        return AttemptResult(outcome, retry_after_seconds=error.retry_after_seconds)
    except StoreError:
        raise
    except (ReachError, OSError) as error:
        if invocation.call.running:
            raise
        return AttemptResult(refusal("setup_error", invocation.explain(error)))


def _has_changed(call: CallState, tool: Tool | None) -> bool:
    return bool(call.contract) and (
        tool is None or (tool.contract_hash != call.contract and not call.call.undoes)
    )


def _skipped(call: CallState) -> Outcome | None:
    before = call.before() if call.call.chained else None
    if before is None or before.outcome is None or before.succeeded or before.rehearsed:
        return None
    return refusal("skipped", "Not run, because a step before it did not succeed.")


def _takeover(writer: TaskWriter, call: CallState, tool: Tool | None, outages: str) -> Wait:
    reason = f'The tool "{call.tool}" {"has changed" if tool else "is gone"} since this call was written.'
    reason += "" if tool else outages
    return takeover(writer.state, writer.store.clock(), "tool_changed" if tool else "tool_gone", reason, call)


def _outcome_wait(
    writer: TaskWriter, call: CallState, finding: str = "", ask_again_at: float | None = None
) -> Wait:
    assert call.intent is not None and call.last_failure is not None
    started = writer.state.started
    return open_wait(
        writer.state.id,
        kind="outcome",
        rule=call.last_failure.code,
        reason=f"{call.last_failure.message} {finding}Check whether this {call.tool} call took effect.",
        requested_by=started.principal.id,
        settler=writer.state.overseer,
        opened_at=writer.store.clock(),
        deadline=ask_again_at,
        call_id=call.id,
        tool=call.tool,
        risk=call.intent.risk,
        arguments=call.intent.arguments,
    )
