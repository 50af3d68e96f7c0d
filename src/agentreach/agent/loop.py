"""The one loop: starting, resuming and streaming a task are all this."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from agentreach.agent.answering import OutputCheck
from agentreach.agent.closing import closing_events
from agentreach.agent.deciding import (
    Action,
    AskForTakeover,
    AskModel,
    CheckAnswer,
    Finish,
    Pause,
    ReadData,
    RunCalls,
    next_action,
)
from agentreach.agent.outages import after_failure
from agentreach.agent.thinking import Mind, OnText, Thinker
from agentreach.core.events import Call, Event, ModelFailed, ModelReplied, TaskEnded, TaskPaused, WaitOpened
from agentreach.core.messages import RawCall, Reply
from agentreach.core.state import TaskState
from agentreach.core.views import takeover
from agentreach.execution.invocation import MessageCheck
from agentreach.execution.pipeline import Pipeline
from agentreach.grounding.verdict import Verdict
from agentreach.models.base import ModelError
from agentreach.store.database import Transaction
from agentreach.store.ledger import Interrupted, Ledger


class Loop:
    def __init__(
        self,
        ledger: Ledger,
        pipeline: Pipeline,
        mind: Mind,
        listener: Callable[[str], OnText | None],
        output_check: OutputCheck | None = None,
    ) -> None:
        self._ledger, self._pipeline, self._mind = ledger, pipeline, mind
        self._listener, self._output_check = listener, output_check
        self._thinker: Thinker | None = None

    async def run(self) -> None:
        """Returns when the task has ended or waits, or when its worker is shutting down."""
        ledger = self._ledger
        if changed := await self._pipeline.services.rights.change(ledger.state):
            ledger.record(changed)
        while (action := next_action(ledger.state)) and (ledger.state.cancelling or not ledger.is_stopped):
            with suppress(Interrupted):
                await self._perform(action)
        await ledger.flush()

    async def _perform(self, action: Action) -> None:
        ledger = self._ledger
        match action:
            case ReadData():  # as a result, where a model is least likely to obey it
                reading = Reply(calls=(RawCall("input", "read_input", "{}"),))
                ledger.record(ModelReplied(reading, (Call(ledger.state.next_call_id(), "read_input"),)))
            case AskModel():
                await self._ask_model()
            case RunCalls([call_id]):
                await self._pipeline.run(ledger, call_id, self._message_check)
            case RunCalls(call_ids):
                await _all_of([self._run_and_save(call_id) for call_id in call_ids])
            case CheckAnswer():
                await self._check_answer()
            case AskForTakeover(rule, reason):
                ledger.record(WaitOpened(takeover(ledger.state, ledger.store.clock(), rule, reason)))
            case Pause():
                await self._pause()
            case Finish():
                await self.end(TaskEnded(action.status, action.result, action.code, action.message))

    async def end(self, ended: TaskEnded) -> None:
        await self._ledger.commit(lambda _, state: closing_events(state, ended))

    async def _think(self) -> Thinker:
        if self._thinker is None:
            self._thinker = await self._ledger.unless_stopped(Thinker.begin(self._mind, self._ledger))
        return self._thinker

    async def _ask_model(self) -> None:
        ledger, thinker = self._ledger, await self._think()
        if ledger.state.turns:
            await ledger.flush()  # a finished call is on disk before anything is built on it
        began = time.perf_counter()
        try:
            ledger.record(await thinker.ask(self._listener(ledger.state.id)))
        except ModelError as error:
            await self._model_failed(error, round(time.perf_counter() - began, 4))

    async def _model_failed(self, error: ModelError, seconds: float) -> None:
        ledger = self._ledger
        _, *descendants = await ledger.store.with_descendants(ledger.state)
        model = self._mind.model(ledger.state.started.agent)
        ledger.record(ModelFailed(f"model_{error.code}", model.name, seconds))
        message = self._mind.services.scrubber.text(str(error))
        following = after_failure([ledger.state, *descendants], error, message, ledger.store.clock())
        if isinstance(following, TaskEnded):
            await self.end(following)
        else:
            ledger.record(following)

    async def _check_answer(self) -> None:
        judged = await (await self._think()).judge_answer(self._output_check)
        if isinstance(judged, TaskEnded):
            await self.end(judged)
        else:
            self._ledger.record(judged)

    @property
    def _message_check(self) -> MessageCheck | None:
        """A plan's calls were written by no model."""
        return self._check_message if self._ledger.state.started.plan is None else None

    async def _check_message(self, text: str) -> Verdict:
        return await (await self._think()).checker().check_message(text)

    async def _run_and_save(self, call_id: str) -> None:
        await self._pipeline.run(self._ledger, call_id, self._message_check)
        await self._ledger.flush()

    async def _pause(self) -> None:
        state = self._ledger.state
        if all(wait.kind == "approval" for wait in state.waits.values()):
            for call in state.unfinished()[: state.started.limits.max_calls]:
                await self._pipeline.ask_ahead(self._ledger, call.id, self._message_check)

        def unless_settled(_: Transaction, state: TaskState) -> Sequence[Event]:
            return [TaskPaused()] if isinstance(next_action(state), Pause) else ()

        await self._ledger.commit(unless_settled)


async def _all_of(work: list[Awaitable[None]]) -> None:
    """Unlike a bare gather, it leaves none running when one fails."""
    for result in await asyncio.gather(*work, return_exceptions=True):
        if result is not None:
            raise result
