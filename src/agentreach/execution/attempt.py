"""The last stage: record the intent, run the handler, take in its result.

The intent of a write is committed and synced before its handler starts. After a crash, it is our
only evidence that the write may have happened.
"""

import asyncio
import inspect
import threading
import time
import weakref
from collections.abc import AsyncIterable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from agentreach import telemetry
from agentreach.core import codec
from agentreach.core.events import Call, CallProgressed, CallsAdded, CallStarted, Event
from agentreach.core.outcome import Outcome
from agentreach.core.state import TaskState
from agentreach.core.user_code import UserCode
from agentreach.core.waits import open_wait
from agentreach.execution import failures, kept, previews, threads
from agentreach.execution.attempt_results import capture_for, from_captured, summarised, with_pictures
from agentreach.execution.injection import Bound, Injection
from agentreach.execution.invocation import AttemptResult, Invocation, StageResult
from agentreach.execution.late_results import follow_straggler
from agentreach.execution.reconciliation import machine_of
from agentreach.i18n import phrase
from agentreach.policy.policy import barred
from agentreach.registry.registry import Registry
from agentreach.registry.task_tools import Pending, TaskTool
from agentreach.results.capture import is_lazy
from agentreach.results.spool import ResultError
from agentreach.store import sessions
from agentreach.store.database import Transaction
from agentreach.store.task_writer import Decider
from agentreach.toolkit.tools import Tool

_FREE_MESSAGES = 50  # after these, one a second is journalled
CALLBACK_TOOL = "wait_for_callback"

_CANCEL_GRACE_SECONDS = 2  # for a write in flight: a known outcome is worth a short wait
_UNWIND_SECONDS = 1
_CLOSE_SECONDS = 1  # for dependencies, once the timeout has passed


async def attempt(invocation: Invocation) -> StageResult:
    urls = invocation.services.urls
    if invocation.tool.callback_seconds or urls.public_url:
        await urls.load()
    injection = None
    signature = invocation.tool.signature
    if signature.needs_injection or (invocation.undone and invocation.undone.needs_injection):
        injection = await invocation.injection(signature, invocation.arguments.values, invocation.context)
    if not await record_intent(invocation):
        return None
    with telemetry.in_tool_span(invocation.services.store, invocation.state.id, invocation.call_id):
        ending = await Attempt(invocation, injection).finish()
    if isinstance(ending, Pending):
        return open_wait(
            invocation.state.id,
            kind=ending.kind,
            rule=invocation.tool.name,
            reason=ending.reason,
            deadline=ending.deadline,
            requested_by=invocation.context.principal.id,
            opened_at=invocation.services.store.clock(),
            call_id=invocation.call_id,
            tool=invocation.tool.name,
        )
    if groups := invocation.context.restricted_to:  # also of an error, which may quote a value
        ending.outcome = replace(ending.outcome, restricted_to=tuple(sorted(groups)))
    context = invocation.context
    if (captured := ending.captured) and (captured.is_shown or context.shown) and context.can_show:
        ending.captured = await with_pictures(invocation, captured)
    return await summarised(invocation, ending) if invocation.tool.summarise else ending


async def record_intent(invocation: Invocation, also: Decider | None = None) -> bool:
    """False if the call may no longer start: policy, cancellation and the counters are checked again.

    `also` is committed with it.
    """
    tool = invocation.tool
    proposal = invocation.proposal
    writer = invocation.writer

    def decide(tx: Transaction, state: TaskState) -> Sequence[Event]:
        call = state.calls[invocation.call_id]
        if state.cancelling or call.outcome or state.spent.calls >= state.started.limits.max_calls:
            return ()
        if not invocation.services.registry.is_current(tx, tool):  # it may have been disabled
            return ()
        if proposal.stored_rules != invocation.services.registry.rules:
            return ()
        if changed := invocation.services.rights.change_in(tx, state):
            return [changed]
        if proposal.principal != state.started.principal or barred(tool, state):  # a call beside it found out
            return ()
        verdict = invocation.services.policy.verdict(tx, state, proposal)
        if verdict.decision != "run":
            return ()
        handle = call.intent.handle if call.intent else next_handle(tx, state, invocation.services.registry)
        intent = CallStarted(
            call.id,
            tool.name,
            tool.risk,
            invocation.arguments.shown,
            handle=handle if _gives_handle(tool) else None,
            outside_text=tool.outside_text,
            binding=proposal.binding if tool.writes else "",
            effect=proposal.effect if tool.writes else "",
            records=proposal.records,
            rows_out=proposal.exposure.rows,
            grant=verdict.grant,
            rule=verdict.rule if verdict.place else call.intent.rule if call.intent else "",
            charges=invocation.services.policy.rule_book.charges(proposal, call),
            callback=call.callback,
            machine=machine_of(invocation.services.store) if tool.reconcile else "",
            receipt=tool.receipt_templates,
        )
        if tool.callback_seconds and not call.callback:
            intent.callback = state.next_call_id()
            waiting = Call(
                intent.callback, CALLBACK_TOOL, arguments={"seconds": tool.callback_seconds}, chained=True
            )
            return [intent, CallsAdded(call.id, (waiting,))]
        return [intent, *(also(tx, state) if also else ())]

    # A read can be run again, so its intent shares the sync of its outcome.
    committed = () if writer.is_stopped else await writer.commit(decide, synced=tool.writes)
    return any(isinstance(event, CallStarted) for event in committed)


def next_handle(tx: Transaction, state: TaskState, registry: Registry) -> str:
    last = sessions.last_handle(tx, state.session_key) if state.session_key else state.last_handle
    return f"$r{last + (_rehearsed_handles(state, registry) if state.started.dry_run else 0) + 1}"


def _rehearsed_handles(state: TaskState, registry: Registry) -> int:
    """Those that writes would have taken since the last real one. Later steps count on them."""
    count = 0
    for call in (call for turn in state.turns for call in turn.calls):
        if call.handle or (call.running and call.intent and call.intent.handle):
            count = 0
        elif call.rehearsed and (tool := registry.get(call.tool, state)) and _gives_handle(tool):
            count += 2 if tool.callback_seconds else 1
    return count


def _gives_handle(tool: Tool) -> bool:
    return not isinstance(tool, TaskTool) or tool.gives_handle


class Attempt:
    """One run of a handler, as an asyncio task or in a thread."""

    def __init__(self, invocation: Invocation, injection: Injection | None) -> None:
        self._invocation = invocation
        self._injection = injection
        self._loop = asyncio.get_running_loop()
        self._has_returned = False
        context = invocation.context
        signature = invocation.tool.signature
        context.attempt = invocation.call.attempts
        context.progress = Reporter(invocation)
        approval = invocation.call.approval
        # Where the preview was checked, fewer records are the work of the turn's own earlier calls.
        context.records = (approval if approval and not approval.before else invocation.proposal).records
        context.link_to = partial(invocation.services.urls.link, context.task_id)
        if invocation.tool.writes:
            # Weakly, since a cycle would hold the call's data until a full collection.
            context.keep = partial(kept.keep, weakref.proxy(invocation), self._loop)
            context.is_as_approved = partial(previews.is_as_approved, weakref.proxy(invocation))
        if invocation.call.callback:
            context.callback_url = invocation.services.urls.callback_url(
                context.task_id, invocation.call.callback
            )
        self._handler = signature.bind(invocation.arguments.values, context)
        if invocation.tool.writes:  # even if the store is closed under it, this node must not look dead
            invocation.services.store.nodes.stay()
        self._thread: Future[Any] | None = (
            None if signature.is_async else threads.start_thread(self._run_sync)
        )
        self._done: asyncio.Future[Any] = (
            asyncio.wrap_future(self._thread) if self._thread else self._loop.create_task(self._run_async())
        )
        if invocation.tool.writes:
            (self._thread or self._done).add_done_callback(lambda _: invocation.services.store.nodes.leave())

    async def finish(self) -> AttemptResult | Pending:
        invocation = self._invocation
        done = self._done
        writer = invocation.writer
        tool = invocation.tool
        deadline = self._loop.time() + tool.timeout_seconds
        try:
            if not self._thread:
                await asyncio.sleep(0)  # a handler that waits for nothing needs no timer
            if started := invocation.on_start:
                invocation.on_start = None
                started()
            if not done.done():
                await writer.wait_for(done, tool.timeout_seconds)
            while tool.writes and not done.done() and self._loop.time() < deadline:
                if writer.state.cancelling:
                    deadline = min(deadline, self._loop.time() + _CANCEL_GRACE_SECONDS)
                await asyncio.wait([done], timeout=min(0.25, deadline - self._loop.time()))
            while self._is_storing() and not done.done():
                await asyncio.wait([done], timeout=_CLOSE_SECONDS if self._injection else None)
        except asyncio.CancelledError:
            self._stop()
            raise
        if done.done() and not done.cancelled():
            result: AttemptResult | Pending = done.result()
            return result
        return await self._give_up()

    def _is_storing(self) -> bool:
        """Only our own work is left, which no timeout cuts short."""
        return self._has_returned and not (self._injection and self._injection.is_closing)

    async def _give_up(self) -> AttemptResult:
        invocation = self._invocation
        done = self._done
        stopped = invocation.writer.is_stopped or done.cancelled()
        if invocation.tool.writes and threads.waits_for_thread(done):
            invocation.context.stopped.set()  # a cancel would lose track of the thread, and not stop it
        else:
            self._stop()
            if not self._thread:
                await asyncio.wait([done], timeout=_UNWIND_SECONDS)
        if not done.done():
            invocation.overrun = done
            if not self._thread:
                threads.make_room_beside(done)
            if invocation.tool.writes:
                await follow_straggler(invocation, self._thread or done)
        elif not done.cancelled() and (invocation.tool.writes or done.result().outcome.succeeded):
            ending: AttemptResult = done.result()
            return ending
        return (
            AttemptResult(failures.interrupted(invocation.tool.writes))
            if stopped
            else failures.timed_out(invocation)
        )

    def _stop(self) -> None:
        self._invocation.context.stopped.set()
        if not self._thread:
            self._done.cancel()

    def _run_sync(self) -> AttemptResult | Pending:
        try:
            if self._injection:
                return self._injection.run_sync(self._call_sync, lambda: self._has_returned)
            return self._call_sync(self._handler)
        except BaseException as error:
            return self._failed(error)

    def _call_sync(self, handler: Bound) -> AttemptResult | Pending:
        value = handler()
        if inspect.isawaitable(value):
            value = threads.awaited_on(self._loop, value)
        if isinstance(value, Pending):
            return value
        self._has_returned = not is_lazy(value)
        capture = capture_for(self._invocation)
        if isinstance(value, AsyncIterable):
            return from_captured(self._invocation, threads.awaited_on(self._loop, capture.take_async(value)))
        return from_captured(self._invocation, capture.take(value))

    async def _run_async(self) -> AttemptResult | Pending:
        try:
            with UserCode():  # which includes reading a lazy result
                if self._injection:
                    return await self._injection.run_async(self._call_async, lambda: self._has_returned)
                return await self._call_async(self._handler)
        except Exception as error:
            return self._failed(error)

    async def _call_async(self, handler: Bound) -> AttemptResult | Pending:
        value = handler()
        value = await value if inspect.isawaitable(value) else value
        if isinstance(value, Pending):
            return value
        self._has_returned = not is_lazy(value)
        return from_captured(self._invocation, await capture_for(self._invocation).take_async(value))

    def _failed(self, error: BaseException) -> AttemptResult:
        invocation = self._invocation
        if self._has_returned and invocation.tool.writes and isinstance(error, ResultError):
            message = phrase("call.result_lost", error=invocation.explain(error))
            return AttemptResult(Outcome("success", "result_lost", message))
        return failures.from_exception(invocation, error)


class Reporter:
    """It keeps no invocation: that would be a cycle, and hold a call's data until a full collection."""

    def __init__(self, invocation: Invocation) -> None:
        self._writer = invocation.writer
        self._call_id = invocation.call_id
        self._scrubber = invocation.services.scrubber
        self._stopped = invocation.context.stopped
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self._count = 0
        self._last_at = 0.0

    def __call__(self, message: str) -> None:
        now = time.monotonic()
        if self._count >= _FREE_MESSAGES and now < self._last_at + 1:
            return
        self._count = self._count + 1
        self._last_at = now
        text = codec.clip(self._scrubber.text(str(message)), 500)
        if threading.get_ident() == self._loop_thread:
            self._record(text)
            return
        with suppress(RuntimeError):  # an attempt past its timeout may outlive the loop
            self._loop.call_soon_threadsafe(self._record, text)

    def _record(self, text: str) -> None:
        if self._writer.state.calls[self._call_id].running and not self._stopped.is_set():
            self._writer.record(CallProgressed(self._call_id, text))
