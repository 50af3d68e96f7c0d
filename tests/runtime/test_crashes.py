import asyncio
import itertools
import signal
import sys
import threading
from collections import Counter

import pytest

from agentreach import (
    NotAllowed,
    Tool,
)
from agentreach.store import journal
from agentreach.store.task_writer import OwnershipLost, TaskWriter
from agentreach.testing import call
from tests.support import bank
from tests.support.processes import context, exit_code, noted, spawn
from tests.support.tasks import decide, endings, recorder, until


def effect_of(entry):
    return f"{entry.tool} {next(iter(entry.arguments.values()))}"


async def finish_truthfully(reach, task, folder):
    """Approve what is asked, and settle each unknown outcome by looking at the effects."""
    while task.status == "waiting":
        wait = task.waits[0]
        decision = (
            "approve" if wait.kind == "approval" else "done" if effect_of(wait) in noted(folder) else "retry"
        )
        task = await decide(reach, task, decision)
    return task


@pytest.mark.timeout(600)
async def test_a_kill_at_any_commit_boundary_loses_no_task_and_repeats_no_write(tmp_path):
    # Parallel calls share a commit or not, as timing has it, so one sweep may step over a boundary.
    unknowns = set()
    for sweep in range(12):
        unknowns |= await kill_at_each_boundary(tmp_path / str(sweep))
        if len(unknowns) >= 6:
            break
    assert len(unknowns) >= 6  # each of three writes, killed before it began and after it ended


async def kill_at_each_boundary(parent):
    """Returns the calls that were left unknown, each with whether its write had happened."""
    unknowns = set()
    for boundary in itertools.count():
        folder = parent / str(boundary)
        folder.mkdir(parents=True)
        if (code := await exit_code(spawn(bank.run_and_die, folder, boundary))) == 0:
            break
        assert code == -signal.SIGKILL
        async with bank.bank(folder) as reach:
            accepted = [line.split()[1] for line in noted(folder) if line.startswith("accepted")]
            stored = [line.id for line in await reach.tasks()]
            assert set(accepted) <= set(stored)
            if not stored:
                continue
            finished = [effect_of(e) for e in (await reach.get(stored[0])).receipt if e.status == "success"]
            before = Counter(noted(folder))
            await reach.resume()
            task = await reach.get(stored[0])
            in_doubt = [effect_of(entry) for entry in task.receipt if entry.status == "unknown"]
            unknowns |= {(effect, effect in before) for effect in in_doubt}
            task = await finish_truthfully(reach, task, folder)
            effects = Counter(noted(folder))
            assert task.status == "success", boundary
            assert {status for _, status in endings(task)} == {"success"}
            assert [effects[write] for write in ("pay a", "pay b", "close a")] == [1, 1, 1], boundary
            assert len([line for line in effects if line.startswith("put")]) == 1  # one idempotency key
            assert all(effects[effect] == before[effect] for effect in finished), boundary
            rows = [len(await reach.result(task.id, e.handle)) for e in task.receipt if e.tool == "look"]
            assert rows == [300, 5000, 300, 300]
            assert (await reach.verify_audit()).ok
    assert boundary > 30
    return unknowns


async def test_a_living_owner_keeps_its_task_and_a_dead_one_loses_it_at_once(tmp_path):
    owner = spawn(bank.run, tmp_path, [call("hang")])
    await until(lambda: noted(tmp_path), 100)
    async with bank.bank(tmp_path) as reach:
        assert await reach.resume() == []
        owner.kill()
        await exit_code(owner)
        resuming = asyncio.create_task(reach.resume())
        await until(lambda: noted(tmp_path) == ["hang", "hang"])
        await reach.cancel((await reach.tasks())[0].id)
        assert [task.status for task in await resuming] == ["cancelled"]


async def test_a_cancel_reaches_a_call_in_another_process(tmp_path):
    owner = spawn(bank.run, tmp_path, [call("hang")])
    await until(lambda: noted(tmp_path), 100)
    async with bank.bank(tmp_path) as reach:
        task = await reach.cancel((await reach.tasks())[0].id)
    assert (task.status, endings(task)) == ("cancelled", [("hang", "error")])
    assert await exit_code(owner) == 0


async def test_twenty_processes_approving_at_once_make_one_write(tmp_path):
    async with bank.bank(tmp_path, [call("close", account="a"), "Finished."]) as reach:
        task = await reach.run("Close it.")
    barrier = context.Barrier(20)
    approvers = [spawn(bank.approve, tmp_path, task.waits[0].id, barrier) for _ in range(20)]
    assert [await exit_code(approver) for approver in approvers] == [0] * 20
    assert sorted(noted(tmp_path)) == ["close a", "won"]


async def test_opening_resumes_nothing_and_another_app_leaves_the_task_alone(new_reach):
    send, runs = recorder(risk="L2")
    async with new_reach([call("send"), "Done."], [send]) as reach:
        task = await reach.run("Send.")
        await reach.settle(task.waits[0].id, "approve")
    async with (
        new_reach([], [send], app="other") as other,
        new_reach([call("send"), "Done."], [send]) as reach,
    ):
        assert await other.resume() == [] == await other.tasks()
        assert runs == []
        assert [task.status for task in await reach.resume()] == ["success"]
    assert runs == [{}]


async def test_a_worker_whose_task_has_moved_cannot_append(open_reach):
    reach = await open_reach([call("send")], [recorder(risk="L2")[0]])
    task = await reach.run("Send.")
    store = reach.runtime.store
    stale = TaskWriter(store, await store.load(task.id), epoch=1)
    await store.db.write(lambda tx: journal.set_owner(tx, journal.head(tx, task.id), "another"))
    with pytest.raises(OwnershipLost):
        await stale.commit()


async def test_closing_lets_a_write_finish_and_leaves_the_rest_for_later(new_reach):
    began, runs = asyncio.Event(), []

    async def slow():
        began.set()
        await asyncio.sleep(0.3)
        runs.append("slow")

    def opened():
        return new_reach([call("slow"), "Done."], [slow], overrides={"slow": {"risk": "L1"}})

    async with opened() as reach:
        task_id = await reach.submit("Go.")
        await began.wait()
    async with opened() as reach:
        left = await reach.get(task_id)
        assert (left.status, endings(left)) == ("running", [("slow", "success")])
        assert (await reach.wait(task_id)).status == "success"
    assert runs == ["slow"]


@pytest.mark.parametrize(
    ("deployed", "rule"), [({"name": "post"}, "tool_gone"), ({"version": "2"}, "tool_changed")]
)
async def test_a_task_whose_tool_is_gone_or_changed_asks_for_takeover(new_reach, deployed, rule):
    script = [call("send"), "It is not possible."]
    async with new_reach(script, [recorder(risk="L2")[0]]) as reach:
        task = await reach.run("Send.")
    changed, runs = recorder(risk="L2", **deployed)
    async with new_reach(script, [changed]) as reach:
        task = await decide(reach, task, "approve")
        assert [(wait.kind, wait.rule) for wait in task.waits] == [("takeover", rule)]
        task = await decide(reach, task, "continue")
    assert task.receipt[0].code == ("unknown_tool" if rule == "tool_gone" else "approval_stale")
    assert runs == []


async def test_only_an_approver_carries_an_automatic_task_past_a_changed_tool(new_reach):
    async with new_reach(tools=[recorder()[0]]) as reach:
        task = await reach.call("send", origin="automatic", principal="nightly")
        await reach.settle(task.waits[0].id, "approve")
    async with new_reach(tools=[recorder(version="2")[0]]) as reach:
        [takeover] = (await reach.wait(task.id)).waits
        with pytest.raises(NotAllowed):
            await reach.settle(takeover.id, "continue", principal="nightly")


async def test_a_close_that_is_cancelled_does_not_let_a_live_write_pass_for_dead(new_reach):
    began, may_end = threading.Event(), threading.Event()
    pay = Tool(
        name="pay", handler=lambda: began.set() or may_end.wait(60), risk="L1", reconcile=lambda: False
    )
    reach = await new_reach([call("pay"), "Done."], [pay]).__aenter__()
    await reach.submit("Go.")
    await until(began.is_set)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(reach.__aexit__(), 0.1)
    async with new_reach([call("pay"), "Done."], [pay]) as other:
        assert await other.resume() == []
    may_end.set()


@pytest.mark.sqlite
def test_an_exit_in_the_middle_of_a_commit_ends_the_program(new_reach, monkeypatch):
    async def main():
        async with new_reach(tools=[recorder()[0]]) as reach:
            monkeypatch.setattr(journal, "append", lambda *_, **__: sys.exit(3))
            await reach.call("send")

    with pytest.raises(SystemExit, match="3"):
        asyncio.run(main())
