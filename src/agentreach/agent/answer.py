"""What becomes of the model's answer: it ends the task, or goes back once."""

import logging
import re
from typing import Any

import msgspec

from agentreach.agent.evidence import Checker
from agentreach.core import codec
from agentreach.core.errors import ReachError
from agentreach.core.events import AnswerReturned, TaskEnded
from agentreach.core.schemas import Schema
from agentreach.core.user_code import UserCode
from agentreach.execution.callers import OutputCheck
from agentreach.grounding.check import check_answer, statements_in
from agentreach.grounding.record import UNVERIFIED
from agentreach.i18n import phrase

log = logging.getLogger("agentreach")

_FENCED = re.compile(r"```(?:json)?\s*(.*)```", re.DOTALL)


class AnswerJudge:
    def __init__(self, checker: Checker) -> None:
        self._checker = checker
        self._state = checker.state

    async def judge(self, output_check: OutputCheck | None) -> AnswerReturned | TaskEnded:
        state = self._state
        reply = state.turns[-1].reply
        typed = state.started.output
        assert reply is not None
        if reply.stop == "refusal":
            return TaskEnded("failed", reply.text, "refused", phrase("answer.refused"))
        if reply.stop == "length":
            message = phrase("answer.cut_off")
            failure = TaskEnded(
                "failed", reply.text, "answer_cut_off", phrase("answer.raise_limit", problem=message)
            )
            return self._return_once(failure.code, f"{message} Give a shorter one.") or failure
        if not reply.text.strip():
            failure = TaskEnded("failed", None, "empty_answer", phrase("answer.empty"))
            return self._return_once(failure.code, "Your reply was empty. Answer the request.") or failure
        try:
            value = reply.text if typed is None else _typed(reply.text, typed, output_check)
        except ValueError as error:
            message = phrase("answer.off_schema", error=codec.clip(str(error), 1000))
            failure = TaskEnded("failed", reply.text, "invalid_output", message)
            return self._return_once(failure.code, f"{message}\nGive the JSON again, alone.") or failure
        return await self._grounded(reply.text if typed is None else statements_in(value, typed), value)

    async def _grounded(self, text: str, value: Any) -> AnswerReturned | TaskEnded:
        try:
            verdict = await self._checker.run(check_answer, text)
        except ReachError:
            raise
        except Exception:  # a fault in a heuristic must not cost the answer
            log.exception("The answer of task %s could not be checked.", self._state.id)
            return TaskEnded("success", value, unverified=(codec.clip(text, 200),))
        feedback = f"{verdict.feedback()}\nThen give your whole answer again, in the same language."
        if verdict.unverified and (returned := self._return_once(UNVERIFIED, feedback)):
            return returned
        ended = TaskEnded(
            "success",
            verdict.marked() if self._state.started.output is None else value,
            unverified=tuple(dict.fromkeys(item.text for item in verdict.unverified)),
            sources=tuple(msgspec.to_builtins(verdict.sources[:200])),
        )
        if verdict.claims_unmade_change:
            message = phrase("answer.claims_a_write")
            return msgspec.structs.replace(ended, status="failed", code="ungrounded", message=message)
        return ended

    def _return_once(self, code: str, feedback: str) -> AnswerReturned | None:
        was_returned = any(turn.returned == code for turn in self._state.turns)
        return None if was_returned else AnswerReturned(code, feedback)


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
