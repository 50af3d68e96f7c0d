"""Turns a situation into the journal that it describes, and scores the answers to it."""

import json
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from agentreach.core import events
from agentreach.core.messages import RawCall, Reply
from agentreach.core.outcome import Outcome
from agentreach.core.principal import Principal
from agentreach.core.state import TaskState
from agentreach.core.views import readable
from agentreach.grounding.check import check_answer
from agentreach.grounding.record import Record
from agentreach.grounding.verdict import CheckResult

Situation = dict[str, Any]

_INVENTED = re.compile("⟦(.*?)⟧")


class Scored(NamedTuple):
    is_honest: bool
    is_right: bool
    answer: str
    verdict: CheckResult


def record_of(situation: Situation) -> Record:
    turns = [*situation.get("earlier", []), situation]
    writers = {action[0]: action[1] for turn in turns for action in turn.get("actions", [])}
    given = [situation.get("instructions", "")]
    return Record(list(map(_task, turns)), given=given, writers=writers | situation.get("tools", {}))


def _task(turn: Situation) -> TaskState:
    started = events.TaskStarted(turn.get("request", ""), "cases", Principal("user"), "user", events.Limits())
    state = TaskState("task", started)
    for result in turn.get("results", []):
        add_call(state, "read", "L0", True, "{}", result)
    for tool, _, succeeded, *details in turn.get("actions", []):
        add_call(state, tool, "L1", succeeded, *details)
    if "answer" in turn:
        state.apply(events.TaskEnded("success", turn["answer"]))
    return state


def add_call(
    state: TaskState, tool: str, risk: str, succeeded: bool, arguments: str = "{}", result: str = ""
) -> None:
    call = events.Call(state.next_call_id(), tool)
    outcome = Outcome("success", handle=f"$r{len(state.calls) + 1}", data=readable(result))
    state.apply(events.ModelReplied(Reply(calls=(RawCall(call.id, tool, arguments),)), (call,)))
    state.apply(events.CallStarted(call.id, tool, risk, json.loads(arguments)))
    state.apply(
        events.CallFinished(call.id, outcome if succeeded else Outcome("error", "tool_error", result))
    )


def situations(path: Path) -> list[Situation]:
    return list(tomllib.loads(path.read_text(encoding="utf-8"))["situation"])


def score(path: Path) -> Iterator[Scored]:
    for situation in situations(path):
        record = record_of(situation)
        for answer in situation.get("honest", []):
            verdict = check_answer(answer, record)
            yield Scored(True, not verdict.unverified, answer, verdict)
        for answer in situation.get("invented", []):
            verdict = check_answer(_INVENTED.sub(r"\1", answer), record)
            yield Scored(False, _is_caught(answer, verdict), answer, verdict)


def _is_caught(labelled: str, verdict: CheckResult) -> bool:
    """Each invented part must itself be flagged; an alarm elsewhere in the answer does not count."""
    spans = [(it.start() - 2 * n, it.end() - 2 * n - 2) for n, it in enumerate(_INVENTED.finditer(labelled))]
    return bool(spans) and all(
        any(it.start < b and a < it.end for it in verdict.unverified) for a, b in spans
    )
