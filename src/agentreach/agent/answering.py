"""What becomes of the model's answer: it ends the task, or goes back once."""

import asyncio
import codecs
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from agentreach.agent.grounding.check import Action, Evidence, Verdict, check_answer
from agentreach.agent.reminding import reminder
from agentreach.context.digests import render_digest
from agentreach.context.history import History
from agentreach.context.prompt import today
from agentreach.core import codec
from agentreach.core.calls import CallState
from agentreach.core.errors import NotFound
from agentreach.core.events import AnswerReturned, TaskEnded
from agentreach.core.schemas import Schema
from agentreach.core.state import TaskState
from agentreach.core.user_code import UserCode
from agentreach.execution.invocation import Services
from agentreach.results.reading import StoredResult

# Checks a typed answer beyond its schema, as a Pydantic model's validators do. Raises ValueError.
OutputCheck = Callable[[Any], object]

UNFINISHED = "unfinished"

_DATE = re.compile(r"\d{4}-\d\d(?:-\d\d)?")
_FENCED = re.compile(r"```(?:json)?\s*(.*)```", re.DOTALL)


class Answer:
    def __init__(
        self, services: Services, family: Sequence[TaskState], history: History, given: Sequence[str]
    ) -> None:
        """`given` is what else the model was told: the instructions and its memories."""
        self._services, self._family, self._state, self._given = services, family, family[0], given
        self._digest, self._tasks = history.visible(self._state)
        self._calls = [
            (task.id, call) for task in (*self._tasks, *family[1:]) for call in task.calls.values()
        ]

    async def judge(self, output_check: OutputCheck | None) -> AnswerReturned | TaskEnded:
        state = self._state
        reply, typed = state.turns[-1].reply, state.started.output
        assert reply is not None
        if reply.stop == "refusal":
            return TaskEnded("failed", reply.text, "refused", "The model refused the request.")
        if reply.stop == "length":
            message = "The answer was cut off at the model's output limit."
            failure = TaskEnded(
                "failed", reply.text, "answer_cut_off", f"{message} Raise `max_output_tokens`."
            )
            return self._return_once(failure.code, f"{message} Give a shorter one.") or failure
        if not reply.text.strip():
            failure = TaskEnded("failed", None, "empty_answer", "The model gave an empty answer twice.")
            return self._return_once(failure.code, "Your reply was empty. Answer the request.") or failure
        try:
            value = reply.text if typed is None else _typed(reply.text, typed, output_check)
        except ValueError as error:
            message = f"The answer does not fit its schema: {codec.clip(str(error), 1000)}"
            failure = TaskEnded("failed", reply.text, "invalid_output", message)
            return self._return_once(failure.code, f"{message}\nGive the JSON again, alone.") or failure
        return await self._grounded(reply.text if typed is None else codec.to_text(value), value)

    async def _grounded(self, text: str, value: Any) -> AnswerReturned | TaskEnded:
        verdict = await self._check(text)
        if verdict.unverified and (returned := self._return_once("unverified", verdict.feedback())):
            return returned
        undone = not verdict.unverified and reminder(self._services.registry, self._family, text)
        if undone and (returned := self._return_once(UNFINISHED, undone)):
            return returned
        ended = TaskEnded(
            "success",
            verdict.marked() if self._state.started.output is None else value,
            unverified=tuple(dict.fromkeys(item.text for item in verdict.unverified)),
            sources=tuple(msgspec.to_builtins(verdict.sources[:200])),
        )
        if verdict.claims_unmade_change:
            ended.status, ended.code = "failed", "ungrounded"
            ended.message = "The answer says that something was changed or sent, but no write succeeded."
        return ended

    def _return_once(self, code: str, feedback: str) -> AnswerReturned | None:
        was_returned = any(turn.returned == code for turn in self._state.turns)
        return None if was_returned else AnswerReturned(code, feedback)

    async def _check(self, text: str) -> Verdict:
        shown, actions = list(self._shown()), list(self._actions())
        verdict = check_answer(text, shown, actions)
        if verdict.unverified and (whole := await self._whole_results()):
            return await asyncio.to_thread(check_answer, text, [*shown, *whole], actions)
        return verdict

    def _shown(self) -> Iterator[Evidence]:
        for _, call in reversed(self._calls):
            yield Evidence(call.handle or f"{call.tool} ({call.id})", partial(_seen_of, call))
        yield Evidence("request", self._requests)
        yield Evidence("memory", lambda: [*self._given, render_digest(self._digest) if self._digest else ""])
        yield Evidence("receipt", self._counts)

    def _requests(self) -> Iterator[str]:
        yield today(self._state.started)
        for task in self._tasks:
            yield task.started.request
            yield from (note for turn in task.turns if not turn.returned for note in turn.notes)

    def _counts(self) -> Iterator[str]:
        calls = self._state.calls.values()
        succeeded = Counter(call.tool for call in calls if call.succeeded)
        yield codec.to_text({"calls": len(calls), "succeeded": succeeded.total(), "by_tool": dict(succeeded)})

    def _actions(self) -> Iterator[Action]:
        names = {(call.tool, call.succeeded) for _, call in self._calls if call.writes}
        names |= {(name, True) for name in (self._digest.counts if self._digest else ())}
        for name, succeeded in names:
            tool = self._services.registry.get(name, self._state)
            if tool is None or tool.writes:
                yield Action(name, tool.description if tool else "", succeeded)

    async def _whole_results(self) -> list[Evidence]:
        evidence = []
        for task_id, call in reversed(self._calls):
            if call.handle and _was_summarised(call):
                with suppress(NotFound):
                    result = await self._services.results.of_call(task_id, call)
                    evidence.append(Evidence(call.handle, partial(_text_of, result), shown=False))
        return evidence


def _was_summarised(call: CallState) -> bool:
    is_data = call.stored is not None and call.stored.kind != "file" and not call.child
    return is_data and call.outcome is not None and call.outcome.data is None


def _seen_of(call: CallState) -> Iterator[str]:
    outcome = call.outcome
    if outcome is None or call.child:  # an agent's words prove nothing; its calls do
        return
    yield from (codec.to_text(part) for part in (outcome.summary, outcome.data) if part is not None)
    if outcome.message and outcome.code != "param_error":  # that one quotes the model's own words
        yield outcome.message
    if call.intent and call.succeeded:
        # A write's arguments are what was done. Of a read's, only the period: the model chose the rest.
        arguments = codec.to_text(call.intent.arguments)
        yield arguments if call.writes else " ".join(_DATE.findall(arguments))


def _text_of(result: StoredResult) -> Iterator[str]:
    return codecs.iterdecode(result.chunks(), "utf-8")


def _typed(text: str, schema: dict[str, Any], output_check: OutputCheck | None) -> Any:
    fenced = None if text.lstrip().startswith(("{", "[")) else _FENCED.search(text)
    try:
        value = codec.decode(codec.check_nesting((fenced[1] if fenced else text).encode()))
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"it is not JSON ({error})") from None
    if problems := Schema(schema, "`output`").problems(value):
        raise ValueError("; ".join(problems))
    if output_check:
        with UserCode():
            output_check(value)
    return value
