"""Taking a call to its outcome or to a wait: the stages, and carrying out what `next_step` decides."""

import asyncio
import logging
import random
from collections.abc import Sequence
from functools import partial, reduce

from agentreach.core.calls import CallState
from agentreach.core.errors import ReachError, ToolError
from agentreach.core.events import (
    DEFAULT_QUEUE,
    AttemptFailed,
    CallDiverted,
    CallFinished,
    Event,
    TaskPaused,
    WaitOpened,
)
from agentreach.core.outcome import denial, refusal
from agentreach.core.state import TaskState
from agentreach.core.views import takeover
from agentreach.core.waits import FOR_HOST, Wait, open_wait
from agentreach.execution import failures, previews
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
    nothing,
)
from agentreach.execution.late_results import life_of_attempt
from agentreach.execution.next_step import (
    FallBack,
    FinishCall,
    LeaveOpen,
    Retry,
    after_attempt,
    has_changed,
    needs_host,
    next_step,
)
from agentreach.execution.reconciliation import after_check
from agentreach.execution.stages.cache import Cache
from agentreach.execution.stages.credentials import CredentialStage
from agentreach.execution.stages.delegate import delegate, ending_of_child
from agentreach.execution.stages.limits import Limiter
from agentreach.execution.stages.placeholders import refuse_scrubbed
from agentreach.execution.stages.policy import admit, dry_run, permit
from agentreach.execution.stages.resolve import resolve
from agentreach.execution.stages.undo import swap_in_undo, undoing
from agentreach.execution.stages.validate import require_prerequisites, validate
from agentreach.i18n import phrase
from agentreach.results import references
from agentreach.store.database import StoreError, Transaction
from agentreach.store.nodes import LIVING
from agentreach.store.task_writer import TaskWriter
from agentreach.toolkit.tools import Tool

log = logging.getLogger("agentreach")


def chain(stages: Sequence[Stage], last: Proceed) -> Proceed:
    return reduce(lambda proceed, stage: partial(stage, proceed=proceed), reversed(stages), last)  # type: ignore[call-arg]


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
        self._screen = chain([admit, resolve, refuse_scrubbed, validate, permit], nothing)
        self.prepare = chain([resolve, validate], nothing)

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
        call = writer.state.calls[call_id]
        tool = self.tool_of(writer.state, call)
        # For a new call, the look at the registry that comes with its intent or its approval is enough.
        if not tool or not tool.enabled or call.approval or call.attempts or has_changed(call, tool):
            await self.services.registry.refresh()
        while await self._advance(writer, call_id, check) and not writer.state.calls[call_id].outcome:
            await self.services.registry.refresh()

    async def ask_ahead(self, writer: TaskWriter, call_id: str, check: MessageCheck | None) -> None:
        """Open the approval of a call whose turn has not come, so that a person can decide all at once.

        A call that is approved may need more: a second person, or a look at a preview that has changed.
        """
        state = writer.state
        call = writer.state.calls[call_id]
        tool = self.tool_of(state, call)
        depends = not set(references.mentioned(str(call.arguments))) <= state.handles.keys()
        if not (tool and tool.writes and self.services.store.serves(tool.queue)):
            return
        if not (depends or call.wait or call.attempts or has_changed(call, tool)):
            step = await _guarded(self._screen, Invocation(self.services, writer, call_id, tool, check))
            if isinstance(step, Wait):
                writer.record(WaitOpened(step))

    async def _advance(self, writer: TaskWriter, call_id: str, check: MessageCheck | None) -> bool:
        """Takes one step. False if there is none to take here."""
        services = self.services
        state = writer.state
        call = state.calls[call_id]
        is_alive = call.in_doubt and await life_of_attempt(services.store, state.id, call_id) in LIVING
        if writer.is_stopped or not services.store.serves(self.queue_of(state, call_id)):
            return False
        tool = self.tool_of(state, call)
        has_allowance = state.spent.calls < state.started.limits.max_calls
        step = next_step(call, tool, has_allowance=has_allowance, is_attempt_alive=is_alive)
        if (host := state.started.host) and host not in services.registry.loans and needs_host(step, host):
            writer.record(WaitOpened(_wait_for_host(writer, call)))
            return False
        match step:
            case "attempt":
                assert tool is not None
                invocation = Invocation(services, writer, call_id, tool, check)
                if call.approval:
                    await previews.look_ahead(invocation)
                await _conclude(invocation, await _guarded(self._run, invocation))
                if tool.writes and (call.approval or not _has_only_its_end_left(writer.state)):
                    await writer.flush()  # until this is on disk, a crash makes the outcome unknown
                if call.approval:
                    await previews.note_change(invocation)
            case "collect_child":
                assert call.child is not None
                result = await ending_of_child(services, state.id, call_id, call.child)
                writer.record(finished(call, result), bodies(call_id, result))
            case "mark_interrupted":
                writer.record(AttemptFailed(call_id, failures.interrupted(call.writes)))
            case "settle_doubt":
                await self._settle_doubt(writer, call, tool)
            case "skip":
                writer.record(CallFinished(call_id, refusal("skipped", phrase("call.skipped"))))
            case "ask_for_takeover":
                writer.record(WaitOpened(_takeover(writer, call, tool, services.registry.outages())))
            case "refuse":
                message = services.registry.no_such_tool(call.tool, state.started.principal)
                writer.record(CallFinished(call_id, refusal("unknown_tool", message)))
        return step is not None

    async def _settle_doubt(self, writer: TaskWriter, call: CallState, tool: Tool | None) -> None:
        """The hook decides, or else a person. The model gets no turn in which to send the write again."""
        store = writer.store
        is_gone = await life_of_attempt(store, writer.state.id, call.id) == "gone"
        asked_at = store.clock()
        happened = None
        if tool and tool.reconcile and not has_changed(call, tool):
            happened = await self._reconcile(Invocation(self.services, writer, call.id, tool))
        event = after_check(store, writer.state, call, tool, happened, is_gone=is_gone, asked_at=asked_at)
        await _unless_ended(writer, call.id, event)

    async def _reconcile(self, invocation: Invocation) -> object:
        assert invocation.tool.reconcile is not None
        try:
            await self.prepare(invocation)
            return await invocation.hook(invocation.tool.reconcile)
        except Exception as error:
            log.warning("`reconcile` of %s failed: %s", invocation.tool.name, invocation.explain(error))
            return None


async def _conclude(invocation: Invocation, result: StageResult) -> None:
    writer = invocation.writer
    call = invocation.call
    if result is None:
        return
    if isinstance(result, Wait):
        if not call.in_doubt:
            await _unless_ended(writer, call.id, WaitOpened(result))
            return
        # If this wait were opened, its denial or expiry would say that the write never ran.
        result = AttemptResult(denial(result.rule, result.reason))
    pause = result.retry_after_seconds or 0
    match after_attempt(
        call, invocation.tool, result.outcome, retry_after_seconds=pause, is_stopping=writer.is_stopped
    ):
        case FinishCall():
            writer.record(finished(call, result), bodies(call.id, result))
        case Retry(after_seconds, backoff_seconds):
            writer.record(AttemptFailed(call.id, result.outcome))
            seconds = after_seconds + backoff_seconds * random.uniform(0.5, 1)
            await writer.unless_stopped(asyncio.sleep(seconds))
        case LeaveOpen(outcome):
            writer.record(AttemptFailed(call.id, outcome))
        case FallBack(tool):
            writer.record(CallDiverted(call.id, tool, result.outcome))


async def _unless_ended(writer: TaskWriter, call_id: str, event: Event) -> None:
    """A late result or an early callback may have ended the call from outside."""

    def decide(_: Transaction, state: TaskState) -> Sequence[Event]:
        if state.calls[call_id].outcome:
            return ()
        # A task of one call waits as soon as the call does, so no list shows it as running beside its wait.
        pauses = state.is_single_call and isinstance(event, WaitOpened) and not state.cancelling
        return [event, TaskPaused()] if pauses else [event]

    await writer.commit(decide)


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


def _has_only_its_end_left(state: TaskState) -> bool:
    """The commit that ends the task then follows at once, and saves the last outcome too."""
    return state.started.plan is not None and not state.unfinished()


def _wait_for_host(writer: TaskWriter, call: CallState) -> Wait:
    return open_wait(
        writer.state.id,
        kind="child",
        rule=FOR_HOST,
        reason=phrase("call.awaits_host", tool=call.tool),
        requested_by=writer.state.started.principal.id,
        opened_at=writer.store.clock(),
        tool=call.tool,
    )


def _takeover(writer: TaskWriter, call: CallState, tool: Tool | None, outages: str) -> Wait:
    reason = phrase("call.tool_changed" if tool else "call.tool_gone", tool=call.tool)
    reason += "" if tool else outages
    return takeover(writer.state, writer.store.clock(), "tool_changed" if tool else "tool_gone", reason, call)
