import asyncio
import threading
from datetime import UTC, datetime

import pytest

from agentreach import (
    Agent,
    AlreadySettled,
    Conflict,
    ReachError,
    Tool,
    ToolContext,
    ToolError,
    UnknownOutcome,
    tool,
)
from agentreach.core.errors import KeyReused
from agentreach.testing import call
from tests.support.tasks import decide, endings, recorder, told, until


def flaky(*results, **contract):
    """A tool that raises or returns each of `results` in turn, and the keys that it was given."""
    keys = []

    async def handler(context: ToolContext):
        keys.append(context.idempotency_key)
        if isinstance(result := results[len(keys) - 1], Exception):
            raise result
        return result

    return Tool(name="send", handler=handler, **{"risk": "L1"} | contract), keys


LOST = ConnectionResetError("reset")


@pytest.mark.parametrize(
    ("contract", "results", "status", "attempts"),
    [
        ({}, ["ok"], "success", 1),
        ({}, [ToolError("no", retryable=True)], "error", 1),
        ({}, [LOST], "unknown", 1),
        ({}, [ValueError("bug")], "unknown", 1),
        ({"idempotent": True}, [LOST, ValueError("bug"), "ok"], "success", 3),
        ({"idempotent": True}, [LOST] * 7, "unknown", 7),
        ({"idempotent": True}, [LOST, ToolError("no")], "unknown", 2),
        ({"idempotent": True, "retries": 0}, [LOST], "unknown", 1),
        ({"risk": "L0"}, [LOST, ToolError("busy", retryable=True), "ok"], "success", 3),
        ({"risk": "L0"}, [TimeoutError()] * 7, "timeout", 7),
        ({"risk": "L0"}, [ValueError("bug")], "error", 1),
        ({"risk": "L0"}, [ToolError("no such order")], "error", 1),
        ({"risk": "L0"}, [ToolError("later", retryable=True, retry_after_seconds=3600)], "error", 1),
    ],
)
async def test_how_a_call_ends_and_how_often_it_is_tried(open_reach, contract, results, status, attempts):
    send, keys = flaky(*results, **contract)
    task = await (await open_reach(tools=[send])).call("send")
    assert (task.outcome.status, len(keys), len(set(keys))) == (status, attempts, 1)
    assert (task.status == "waiting") is (status == "unknown")


@pytest.mark.parametrize(
    ("decision", "status", "attempts"),
    [("done", "success", 1), ("not_done", "error", 1), ("retry", "success", 2)],
)
async def test_an_unknown_outcome_waits_for_a_person_and_gives_the_model_no_turn(
    open_reach, clock, decision, status, attempts
):
    send, keys = flaky(LOST, "ok")
    reach = await open_reach([call("send"), "Finished."], [send])
    task = await reach.run("Go.")
    assert (endings(task), task.waits[0].kind, len(reach.runtime.model().requests)) == (
        [("send", "unknown")],
        "outcome",
        1,
    )
    clock.advance(400 * 86400)
    with pytest.raises(ReachError, match="done or not_done or retry"):
        await reach.settle(task.waits[0].id, "approve")
    ended = await decide(reach, task, decision)
    assert (told(reach)[0]["status"], len(keys), ended.status) == (status, attempts, "success")
    said = {"done": "It happened", "not_done": "It did not happen", "retry": "Sent again"}[decision]
    with pytest.raises(AlreadySettled, match=said):
        await reach.settle(task.waits[0].id, "retry")


async def test_later_calls_of_the_turn_wait_behind_an_unknown_write(open_reach):
    after, runs = recorder("after")
    reach = await open_reach(
        [[call("send"), call("after", id="$r1.id")], "Finished."], [flaky(LOST)[0], after]
    )
    task = await reach.run("Go.")
    assert runs == []
    await decide(reach, task, "done", {"id": 7})
    assert runs == [{"id": 7}]


@pytest.mark.parametrize(
    ("found", "status"),
    [(True, "success"), (False, "error"), (None, "unknown"), ([], "unknown"), (LOST, "unknown")],
)
async def test_reconcile_decides_an_unknown_outcome_where_it_can(open_reach, found, status):
    asked = []

    def reconcile(context: ToolContext):
        asked.append(context.idempotency_key)
        if isinstance(found, Exception):
            raise found
        return found

    send, keys = flaky(LOST, reconcile=reconcile, landing_seconds=0)
    task = await (await open_reach(tools=[send])).call("send")
    assert (task.outcome.status, asked) == (status, keys)


@pytest.mark.parametrize("failure", [LOST, TimeoutError(), UnknownOutcome("504")])
@pytest.mark.parametrize(("lands", "status"), [(True, "success"), (False, "error")])
async def test_a_no_from_reconcile_counts_only_once_the_request_can_no_longer_land(
    open_reach, clock, failure, lands, status
):
    upstream = []
    send, keys = flaky(failure, reconcile=lambda: bool(upstream))
    reach = await open_reach([call("send"), "Finished."], [send])
    task = await reach.run("Go.")
    clock.advance(250)
    assert (await reach.wait(task.id)).waits == task.waits
    assert "may still arrive" in task.waits[0].reason
    upstream += [1] * lands
    clock.advance(60)
    [ended] = await reach.resume()
    assert (endings(ended), len(keys)) == ([("send", status)], 1)
    with pytest.raises(AlreadySettled, match="checked again"):
        await reach.settle(task.waits[0].id, "retry")


async def test_a_write_that_is_due_for_another_check_stays_open_to_a_person(open_reach, clock):
    reach = await open_reach(tools=[flaky(LOST, reconcile=lambda: False)[0]])
    task = await reach.call("send")
    clock.advance(3600)
    assert await reach.waits() == (await reach.get(task.id)).waits == task.waits
    assert (await decide(reach, task, "done")).status == "success"


def straggler(late, **contract):
    release, runs = threading.Event(), []

    def handler():
        runs.append("began")
        release.wait(30)
        if isinstance(late, Exception):
            raise late
        return late

    return Tool(name="send", handler=handler, risk="L1", timeout=0.05, **contract), release, runs


@pytest.mark.parametrize(("late", "status"), [("receipt 7", "success"), (ToolError("refused"), "error")])
async def test_nothing_retries_a_thread_past_its_timeout_and_its_late_result_settles_the_wait(
    new_reach, open_reach, late, status
):
    send, release, runs = straggler(late, idempotent=True, reconcile=lambda: False)
    async with new_reach([call("send"), "Finished."], [send]) as first:
        task = await first.run("Go.")
    reach = await open_reach([call("send"), "Finished."], [send])
    for decision in ("retry", "not_done"):
        with pytest.raises(Conflict, match="still runs"):
            await reach.settle(task.waits[0].id, decision)
    release.set()

    async def is_settled():
        return not await reach.waits()

    await until(is_settled)
    assert (endings(await reach.wait(task.id)), runs) == ([("send", status)], ["began"])
    assert told(reach)[0].get("data") == (late if status == "success" else None)


async def test_a_thread_behind_an_async_write_is_waited_for_too(open_reach):
    release = threading.Event()

    async def handler():
        return await asyncio.to_thread(release.wait, 30)

    reach = await open_reach(tools=[Tool(name="send", handler=handler, risk="L1", timeout=0.05)])
    task = await reach.call("send")
    with pytest.raises(Conflict, match="still runs"):
        await reach.settle(task.waits[0].id, "retry")
    release.set()
    await until(lambda: gives(reach.waits(), []))
    assert (await reach.wait(task.id)).result is True


async def gives(awaited, expected):
    return await awaited == expected


async def test_a_late_result_corrects_the_receipt_of_a_cancelled_task(open_reach):
    send, release, _ = straggler("ok")
    reach = await open_reach(tools=[send])
    task = await reach.cancel((await reach.call("send")).id)
    assert (task.status, endings(task)) == ("cancelled", [("send", "unknown")])
    release.set()

    async def is_corrected():
        return endings(await reach.get(task.id)) == [("send", "success")]

    await until(is_corrected)
    assert (await reach.get(task.id)).status == "cancelled"


@pytest.mark.parametrize(("seconds", "status"), [(0.1, "success"), (30, "unknown")])
async def test_a_cancel_gives_a_write_a_moment_and_then_tells_the_truth(open_reach, seconds, status):
    began = asyncio.Event()

    async def handler():
        began.set()
        await asyncio.sleep(seconds)

    reach = await open_reach([call("send"), call("send")], [Tool(name="send", handler=handler, risk="L1")])
    task_id = await reach.submit("Go.", session="s")
    await began.wait()
    assert endings(await reach.cancel(task_id))[0] == ("send", status)
    if status == "unknown":
        assert (await reach.run("Again.", session="s")).waits[0].rule == "repeat"


async def test_an_idempotency_key_names_one_task_and_one_request(open_reach):
    send, runs = recorder()
    reach = await open_reach(tools=[send])
    tasks = [await reach.call("send", {"n": 1}, idempotency_key="k") for _ in range(2)]
    assert (tasks[0].id, len(runs)) == (tasks[1].id, 1)
    with pytest.raises(Conflict, match="different request"):
        await reach.call("send", {"n": 2}, idempotency_key="k")


@pytest.mark.parametrize(
    "other",
    [
        {"data": {"sku": 2}},
        {"agent": "writer"},
        {"output": {"type": "object"}},
        {"webhook": "http://127.0.0.1/"},
    ],
)
async def test_an_idempotency_key_covers_all_that_was_asked(open_reach, other):
    hooks = {"webhooks": {"hosts": ["127.0.0.1"], "secret": "whsec_" + "A" * 32}}
    reach = await open_reach(["Hello."] * 2, [Agent("writer", description="Writes.")], server=hooks)
    asked = {"idempotency_key": "k", "data": {"sku": 1}}
    assert await reach.submit("Go.", **asked) == await reach.submit("Go.", **asked)
    with pytest.raises(KeyReused):
        await reach.submit("Go.", **asked | other)


async def test_a_write_in_doubt_is_never_put_up_for_an_approval_that_could_call_it_not_done(
    open_reach, clock
):
    async def send():
        clock.advance(7200)  # past the end of the grant
        raise ConnectionResetError

    reach = await open_reach(tools=[tool(send, idempotent=True)])
    await reach.grants.create("send", principal="operator", until=datetime.fromtimestamp(clock() + 3600, UTC))
    task = await reach.call("send")
    assert ([wait.kind for wait in task.waits], task.outcome.status) == (["outcome"], "unknown")


async def test_repeating_a_write_that_its_fallback_made_needs_confirmation(open_reach):
    send, keys = flaky(ToolError("down", retryable=True), "ok", fallback="backup")
    backup, runs = recorder("backup")
    task = await (await open_reach([call("send"), call("send"), "Finished."], [send, backup])).run("Go.")
    assert ([wait.rule for wait in task.waits], len(keys), len(runs)) == (["repeat"], 1, 1)


@pytest.mark.parametrize(
    ("contract", "status", "attempts"), [({"risk": "L0"}, "error", 1), ({"idempotent": True}, "unknown", 7)]
)
async def test_a_handlers_own_cancelled_error_is_a_failure_like_any_other(
    open_reach, contract, status, attempts
):
    async def send():
        raise asyncio.CancelledError

    task = await (await open_reach(tools=[tool(send, **{"risk": "L1"} | contract)])).call("send", max_calls=9)
    assert [(entry.status, entry.attempts) for entry in task.receipt] == [(status, attempts)]


async def test_a_late_result_leaves_the_result_that_a_person_gave_whole(open_reach):
    release = threading.Event()
    send = Tool(name="send", handler=lambda: release.wait(30) and "late " * 2000, risk="L1", timeout=0.05)
    reach = await open_reach(tools=[send])
    task = await decide(reach, await reach.call("send"), "done", "given " * 2000)
    release.set()
    await until(lambda: not reach.runtime.store.late_results)
    assert (await reach.result(task.id, "$r1")).value() == "given " * 2000


async def test_a_hook_is_told_that_it_only_reads_so_a_connector_it_calls_fails_like_a_read(open_reach):
    seen = []

    async def handler(context: ToolContext):
        seen.append(context.writes)
        raise ConnectionResetError

    async def reconcile(context: ToolContext):
        seen.append(context.writes)
        return True

    reach = await open_reach(tools=[Tool(name="pay", handler=handler, risk="L1", reconcile=reconcile)])
    assert ((await reach.call("pay")).status, seen) == ("success", [True, False])
