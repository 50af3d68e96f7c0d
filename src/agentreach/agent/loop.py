"""The one loop: starting, resuming and streaming a task are all this."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from agentreach.agent.model_turn import AgentDeps, ModelSession, OnText
from agentreach.agent.next_action import (
    Action,
    AskForTakeover,
    AskModel,
    CheckAnswer,
    Finish,
    Pause,
    ReadData,
    ReceiveFiles,
    RunCalls,
    next_action,
)
from agentreach.agent.outages import after_failure
from agentreach.core.calls import CallState
from agentreach.core.events import (
    Call,
    CallFinished,
    Event,
    FilesReceived,
    ModelFailed,
    ModelReplied,
    TaskEnded,
    TaskPaused,
    WaitOpened,
    WaitSettled,
)
from agentreach.core.messages import RawCall, Reply
from agentreach.core.outcome import Outcome, refusal
from agentreach.core.state import TaskState
from agentreach.core.task_tree import TaskTree
from agentreach.core.views import canceller, takeover
from agentreach.execution.invocation import MessageCheck
from agentreach.execution.pipeline import Pipeline
from agentreach.grounding.verdict import CheckResult
from agentreach.i18n import phrase
from agentreach.models.base import ModelError
from agentreach.store import sessions
from agentreach.store.database import Transaction
from agentreach.store.task_writer import Interrupted, TaskWriter


@dataclass
class Loop:
    _writer: TaskWriter
    _pipeline: Pipeline
    _deps: AgentDeps
    _listener: Callable[[str], OnText | None]
    _session: ModelSession | None = None

    async def run(self) -> None:
        """Returns when the task has ended or waits, or when its worker is shutting down."""
        writer = self._writer
        if changed := await self._pipeline.services.rights.change(writer.state):
            writer.record(changed)
        while (action := next_action(writer.state)) and (writer.state.cancelling or not writer.is_stopped):
            with suppress(Interrupted):
                await self._perform(action)
        await writer.flush()

    async def _perform(self, action: Action) -> None:
        writer = self._writer
        match action:
            case ReadData():  # as a result, where a model is least likely to obey it
                reading = Reply(calls=(RawCall("input", "read_input", "{}"),))
                writer.record(ModelReplied(reading, (Call(writer.state.next_call_id(), "read_input"),)))
            case AskModel():
                await self._ask_model()
            case RunCalls([call_id]):
                await self._pipeline.run(writer, call_id, self._message_check)
            case RunCalls(call_ids):
                await _all_of([self._run_and_save(call_id) for call_id in call_ids])
            case CheckAnswer():
                await self._check_answer()
            case ReceiveFiles():
                await writer.commit(_handles_for_files)
            case AskForTakeover(rule, reason):
                writer.record(WaitOpened(takeover(writer.state, writer.store.clock(), rule, reason)))
            case Pause():
                await self._pause()
            case Finish():
                await self.end(TaskEnded(action.status, action.result, action.code, action.message))

    async def end(self, ended: TaskEnded) -> None:
        await self._writer.commit(lambda _, state: closing_events(state, ended))

    async def _model_session(self) -> ModelSession:
        if self._session is None:
            self._session = await self._writer.unless_stopped(ModelSession.begin(self._deps, self._writer))
        return self._session

    async def _ask_model(self) -> None:
        writer = self._writer
        session = await self._model_session()
        if writer.state.turns:
            await writer.flush()  # a finished call is on disk before anything is built on it
        model = self._deps.model(writer.state.started)
        if stop := await self._deps.budgets.stop_before_turn(writer.state, model):
            writer.record(stop)
            return
        began = time.perf_counter()
        try:
            writer.record(await session.ask(self._listener(writer.state.id)))
        except ModelError as error:
            await self._model_failed(error, round(time.perf_counter() - began, 4))

    async def _model_failed(self, error: ModelError, seconds: float) -> None:
        writer = self._writer
        tree = await writer.store.with_descendants(writer.state)
        model = self._deps.model(writer.state.started)
        writer.record(ModelFailed(f"model_{error.code}", model.name, seconds))
        message = self._deps.services.scrubber.text(str(error))
        following = after_failure(
            TaskTree(writer.state, tree.descendants), error, message, writer.store.clock()
        )
        if isinstance(following, TaskEnded):
            await self.end(following)
        else:
            writer.record(following)

    async def _check_answer(self) -> None:
        judged = await (await self._model_session()).judge_answer()
        if isinstance(judged, TaskEnded):
            await self.end(judged)
        else:
            self._writer.record(judged)

    @property
    def _message_check(self) -> MessageCheck | None:
        """A plan's calls were written by no model."""
        return self._check_message if self._writer.state.started.plan is None else None

    async def _check_message(self, text: str) -> CheckResult:
        return await (await self._model_session()).checker().check_message(text)

    async def _run_and_save(self, call_id: str) -> None:
        await self._pipeline.run(self._writer, call_id, self._message_check)
        await self._writer.flush()

    async def _pause(self) -> None:
        state = self._writer.state
        if all(wait.kind == "approval" for wait in state.waits.values()):
            for call in state.unfinished()[: state.started.limits.max_calls]:
                if not call.call.chained:
                    await self._pipeline.ask_ahead(self._writer, call.id, self._message_check)

        def unless_settled(_: Transaction, state: TaskState) -> Sequence[Event]:
            return [TaskPaused()] if isinstance(next_action(state), Pause) else ()

        await self._writer.commit(unless_settled)


def _handles_for_files(tx: Transaction, state: TaskState) -> Sequence[Event]:
    first = 1 + (sessions.last_handle(tx, state.session_key) if state.session_key else 0)
    return [FilesReceived(tuple(f"$r{first + offset}" for offset in range(len(state.started.files))))]


async def _all_of(work: list[Awaitable[None]]) -> None:
    """Unlike a bare gather, it leaves none running when one fails."""
    for result in await asyncio.gather(*work, return_exceptions=True):
        if result is not None:
            raise result


def closing_events(state: TaskState, ended: TaskEnded) -> list[Event]:
    if state.cancelling:  # it came in while the answer was being checked
        ended = TaskEnded("cancelled")
    return [
        *(WaitSettled(wait_id, "cancelled", canceller(state) or "runtime") for wait_id in state.waits),
        *(CallFinished(call.id, _cut_short(call)) for call in state.unfinished()),
        ended,
    ]


def _cut_short(call: CallState) -> Outcome:
    if call.may_have_happened:
        return Outcome("unknown", "cancelled", phrase("call.task_ended_in_doubt"), source="runtime")
    return refusal("cancelled", phrase("call.task_ended"))
