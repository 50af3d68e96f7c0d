"""Retry, fallback and `unknown`, decided with no store and no handler."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from agentreach import Principal
from agentreach.core.events import (
    AttemptFailed,
    Call,
    CallDiverted,
    CallFinished,
    CallStarted,
    Limits,
    TaskStarted,
    WaitOpened,
)
from agentreach.core.outcome import Outcome, denial, refusal
from agentreach.core.state import TaskState
from agentreach.core.waits import open_wait
from agentreach.execution import failures
from agentreach.execution import next_step as steps
from agentreach.execution.next_step import FallBack, FinishCall, LeaveOpen, Retry, after_attempt, next_step
from agentreach.toolkit.tools import Tool


def handler() -> None: ...


READ = Tool(name="it", handler=handler, risk="L0", retries=2)
WRITE = replace(READ, risk="L1")
PUT = replace(WRITE, idempotent=True)
BACKED_READ = replace(READ, fallback="spare")
BACKED_WRITE = replace(WRITE, fallback="spare")
BACKED_PUT = replace(PUT, fallback="spare")

DONE = Outcome("success")
BUSY = Outcome("error", "busy", "Later.", retryable=True)
WRONG = Outcome("error", "wrong", "No.")
LOST = Outcome("unknown", "timeout", "No answer.", retryable=True)
LOST_FOR_GOOD = Outcome("unknown", "timeout", "No answer.")
CRASH = failures.interrupted(writes=True)

WROTE = CallStarted("c2", "it", "L1", {})
FIRST_FAILED = CallFinished("c1", WRONG)


def failed(outcome):
    return AttemptFailed("c2", outcome)


def waiting(kind, **fields):
    return WaitOpened(
        open_wait("t", kind=kind, rule="", reason="", requested_by="ann", opened_at=0, call_id="c2", **fields)
    )


def task_after(*events, contract=""):
    """The call under test is c2, which is chained to c1."""
    plan = Call("c1", "first", arguments={}), Call("c2", "it", contract, {}, chained=True)
    state = TaskState("t", TaskStarted("Go.", "app", Principal("ann"), "user", Limits(), plan=plan))
    for event in events:
        state.apply(event)
    return state


@pytest.mark.parametrize(
    ("tool", "events", "given", "step"),
    [
        (WRITE, [], {}, "attempt"),
        (WRITE, [], {"contract": WRITE.contract_hash}, "attempt"),
        (WRITE, [], {"has_allowance": False}, None),
        (WRITE, [], {"contract": "older"}, "ask_for_takeover"),
        (None, [], {"contract": "older"}, "ask_for_takeover"),
        (None, [], {}, "refuse"),
        (WRITE, [FIRST_FAILED], {}, "skip"),
        (WRITE, [CallFinished("c1", DONE)], {}, "attempt"),
        (WRITE, [CallFinished("c1", denial("dry_run", ""))], {}, "attempt"),
        (WRITE, [waiting("approval")], {}, None),
        (WRITE, [WROTE, CallFinished("c2", DONE)], {}, None),
        (WRITE, [WROTE], {}, "mark_interrupted"),
        (PUT, [WROTE], {"has_allowance": False}, "mark_interrupted"),
        (WRITE, [WROTE, failed(CRASH)], {}, "settle_doubt"),
        (None, [WROTE, failed(CRASH)], {}, "settle_doubt"),
        (WRITE, [FIRST_FAILED, WROTE, failed(CRASH)], {}, "settle_doubt"),
        (PUT, [WROTE, failed(CRASH)], {}, "attempt"),
        (PUT, [WROTE, failed(CRASH)], {"is_attempt_alive": True}, "settle_doubt"),
        (PUT, [WROTE, failed(CRASH)], {"has_allowance": False}, "settle_doubt"),
        (PUT, [WROTE, failed(CRASH)], {"contract": "older"}, "settle_doubt"),
        (PUT, [WROTE, failed(LOST_FOR_GOOD)], {}, "settle_doubt"),
    ],
)
def test_the_next_step_follows_from_the_calls_state(tool, events, given, step):
    facts = {"has_allowance": True, "is_attempt_alive": False, "contract": ""} | given
    call = task_after(*events, contract=facts.pop("contract")).calls["c2"]
    assert next_step(call, tool, **facts) == step


def test_a_call_whose_child_has_ended_takes_its_result_even_with_no_allowance():
    call = task_after(WROTE, waiting("child", child="kid")).calls["c2"]
    call.wait = None
    assert next_step(call, None, has_allowance=False, is_attempt_alive=False) == "collect_child"


STILL_UNKNOWN = Outcome(
    "unknown", "wrong", "An earlier attempt may have taken effect, and the last one failed: No."
)


@pytest.mark.parametrize(
    ("tool", "earlier", "outcome", "given", "decision"),
    [
        (WRITE, [], DONE, {}, FinishCall()),
        (PUT, [LOST], DONE, {"is_stopping": True}, FinishCall()),
        (READ, [], WRONG, {}, FinishCall()),
        (READ, [], BUSY, {}, Retry(0, 0.2)),
        (READ, [BUSY], BUSY, {"retry_after_seconds": 60}, Retry(60, 0.4)),
        (READ, [], BUSY, {"retry_after_seconds": 61}, FinishCall()),
        (READ, [BUSY, BUSY], BUSY, {}, FinishCall()),
        (replace(READ, retries=5000), [BUSY] * 2000, BUSY, {}, Retry(0, 10)),
        (WRITE, [], BUSY, {}, FinishCall()),
        (WRITE, [], LOST, {}, LeaveOpen(LOST_FOR_GOOD)),
        (PUT, [], LOST, {}, Retry(0, 0.2)),
        (PUT, [CRASH] * 3, LOST, {}, Retry(0, 0.2)),
        (PUT, [LOST, LOST], LOST, {}, LeaveOpen(LOST_FOR_GOOD)),
        (PUT, [], CRASH, {"is_stopping": True}, LeaveOpen(CRASH)),
        (BACKED_READ, [BUSY, BUSY], BUSY, {}, FallBack("spare")),
        (BACKED_READ, [], refusal("circuit_open", ""), {}, FallBack("spare")),
        (BACKED_READ, [], WRONG, {}, FinishCall()),
        (BACKED_WRITE, [], BUSY, {}, FallBack("spare")),
        (BACKED_WRITE, [], LOST, {}, LeaveOpen(LOST_FOR_GOOD)),
        (BACKED_PUT, [LOST], WRONG, {}, LeaveOpen(STILL_UNKNOWN)),
    ],
)
def test_what_follows_an_attempt(tool, earlier, outcome, given, decision, monkeypatch):
    monkeypatch.setattr(steps, "MAX_BACKOFF_SECONDS", 10)
    call = task_after(*(event for it in earlier for event in (WROTE, failed(it))), WROTE).calls["c2"]
    facts = {"retry_after_seconds": 0, "is_stopping": False} | given
    assert after_attempt(call, tool, outcome, **facts) == decision


def test_no_history_leads_to_a_second_attempt_of_an_unrepeatable_write_whose_outcome_is_open():
    """Nor does an open write go to a fallback, or end as a failure. Its tool may change at any step."""
    tools = [None, READ, WRITE, PUT, BACKED_WRITE, BACKED_PUT]
    outcomes = [None, DONE, BUSY, WRONG, LOST, LOST_FOR_GOOD, CRASH, refusal("exception", "")]
    seen = Counter()
    for seed in range(3000):
        chance = random.Random(seed)
        state = task_after(contract=chance.choice(["", WRITE.contract_hash, PUT.contract_hash]))
        call, is_open = state.calls["c2"], False  # kept apart from the state's own `in_doubt`
        for _ in range(12):
            tool, is_alive = chance.choice(tools), chance.random() < 0.2
            step = next_step(call, tool, has_allowance=chance.random() < 0.9, is_attempt_alive=is_alive)
            seen[step, is_open] += 1
            if step == "mark_interrupted":
                state.apply(failed(failures.interrupted(call.writes)))
            if step != "attempt":
                assert not is_open or step in ("mark_interrupted", "settle_doubt"), seed
                continue
            assert not is_open or (tool.idempotent and not is_alive), seed
            state.apply(CallStarted("c2", "it", tool.risk, {}))
            outcome = chance.choice(outcomes if tool.writes else [None, DONE, BUSY, WRONG])
            is_open |= tool.writes and (outcome is None or outcome.status == "unknown")
            if outcome is None:  # the worker dies
                continue
            wait, is_stopping = chance.choice([0, 100]), chance.random() < 0.2
            decision = after_attempt(call, tool, outcome, retry_after_seconds=wait, is_stopping=is_stopping)
            assert not is_open or outcome.succeeded or isinstance(decision, Retry | LeaveOpen), seed
            match decision:
                case FinishCall():
                    break
                case Retry():
                    state.apply(failed(outcome))
                case LeaveOpen(recorded):
                    state.apply(failed(recorded))
                case FallBack(name):
                    state.apply(CallDiverted("c2", name, outcome))
    assert min(seen["attempt", True], seen["settle_doubt", True], seen["mark_interrupted", True]) > 50
