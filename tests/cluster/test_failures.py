"""Workers that die, freeze or are told to stop, and a server that goes away."""

import asyncio
import itertools
import os
import signal
from contextlib import asynccontextmanager

import pytest

from agentreach import Conflict, tool
from agentreach.execution.late_results import life_of_attempt
from agentreach.store.database import StoreError
from agentreach.testing import call
from tests.cluster import workers
from tests.cluster.network import link_to
from tests.cluster.serving import serve
from tests.support.processes import exit_code, noted, spawn
from tests.support.tasks import endings, recorder, until


@pytest.fixture
async def begun(postgresql, tmp_path, impatient):
    """A worker's process in the middle of a task's first call, and an idle worker in this process."""

    @asynccontextmanager
    async def begin(*script, seconds=60):
        worker = spawn(workers.work, tmp_path, postgresql, script)
        try:
            async with workers.shop(tmp_path, postgresql, script, seconds) as idle:
                async with workers.shop(tmp_path, postgresql, script) as front:
                    front.serve(concurrency=0)
                    task_id = await front.submit("Go.")
                await until(lambda: noted(tmp_path) or not worker.is_alive(), 100)
                idle.serve()
                yield worker, idle, task_id
        finally:
            worker.kill()

    return begin


async def once_it_is(reach, task_id, status):
    async def look():
        return (task := await reach.get(task_id)).status == status and task

    return await until(look)


async def test_a_killed_workers_task_and_its_slot_go_to_another(begun, tmp_path):
    async with begun("look") as (worker, idle, task_id):
        worker.kill()
        await until(lambda: noted(tmp_path) == ["look", "look"])
        (tmp_path / "go").touch()
        await once_it_is(idle, task_id, "success")


async def test_a_killed_workers_write_is_left_to_reconcile(begun, tmp_path):
    async with begun("pay", seconds=1) as (worker, idle, task_id):
        worker.kill()
        task = await once_it_is(idle, task_id, "success")
    assert ([entry.code for entry in task.receipt], noted(tmp_path)) == (["not_done"], ["paying"])


@pytest.mark.parametrize(("folder", "status"), [(".", "error"), ("another machine", "unknown")])
async def test_a_no_from_reconcile_counts_only_on_the_machine_that_wrote(
    postgresql, open_reach, tmp_path, clock, folder, status
):
    @tool(risk="L1", reconcile=lambda: False)
    async def pay() -> None:
        raise ConnectionResetError

    task = await (await open_reach(tools=[pay], store=postgresql)).call("pay")
    other = await open_reach(tools=[pay], store=postgresql, folder=tmp_path / folder)
    clock.advance(3600)
    task = await other.wait(task.id)
    assert endings(task) == [("pay", status)]
    assert all("another machine" in wait.reason and not wait.deadline for wait in task.waits)


async def test_a_frozen_worker_is_fenced_and_its_late_result_settles_the_wait(begun, tmp_path):
    async with begun("pay", "look") as (worker, idle, task_id):
        os.kill(worker.pid, signal.SIGSTOP)
        [wait] = (await once_it_is(idle, task_id, "waiting")).waits  # although `reconcile` says no
        for decision in ("retry", "not_done"):
            with pytest.raises(Conflict, match="still runs"):
                await idle.settle(wait.id, decision)
        (tmp_path / "go").touch()
        os.kill(worker.pid, signal.SIGCONT)
        task = await once_it_is(idle, task_id, "success")
        assert (await idle.result(task_id, "$r1")).value() == "receipt 7"
        assert (await idle.verify_audit()).ok
    assert (endings(task), noted(tmp_path)) == (
        [("pay", "success"), ("look", "success")],
        ["paying", "paid", "look"],
    )


async def test_a_worker_that_is_frozen_through_a_restart_is_not_taken_for_dead(
    begun, tmp_path, postgresql_server
):
    async with begun("pay") as (worker, idle, task_id):
        os.kill(worker.pid, signal.SIGSTOP)
        await asyncio.to_thread(postgresql_server.restart)
        assert [wait.kind for wait in (await once_it_is(idle, task_id, "waiting")).waits] == ["outcome"]
        (tmp_path / "go").touch()
        os.kill(worker.pid, signal.SIGCONT)
        task = await once_it_is(idle, task_id, "success")
    assert (endings(task), noted(tmp_path)) == ([("pay", "success")], ["paying", "paid"])


async def test_on_sigterm_a_worker_finishes_its_write_and_hands_the_task_on(begun, tmp_path):
    async with begun("pay", "look") as (worker, idle, task_id):
        worker.terminate()
        await asyncio.sleep(0.3)
        (tmp_path / "go").touch()
        assert await exit_code(worker) == 0
        await once_it_is(idle, task_id, "success")
        assert len(idle.runtime.model().requests) == 2
    assert noted(tmp_path) == ["paying", "paid", "look"]


async def test_a_restart_of_the_server_costs_running_tasks_nothing(node, postgresql_server, monkeypatch):
    monkeypatch.setattr("agentreach.dispatch.cluster_worker.POLL_SECONDS", 0.5)
    runs = []

    @tool(risk="L1")
    async def pay(step: int) -> None:
        runs.append(step)
        await asyncio.sleep(0.05)

    reach = await node([*(call("pay", step=step) for step in range(6)), "Finished."], [pay])
    reach.serve(concurrency=10)
    task_ids = await asyncio.gather(*(reach.submit("Go.") for _ in range(30)))
    await until(lambda: len(runs) > 25)
    await asyncio.to_thread(postgresql_server.restart)
    for task_id in task_ids:
        assert endings(await once_it_is(reach, task_id, "success")) == [("pay", "success")] * 6
    assert (len(runs), (await reach.verify_audit()).ok) == (180, True)


@pytest.fixture
def link(postgresql, postgresql_server):
    with link_to(postgresql, postgresql_server.port) as link:
        yield link


@pytest.mark.parametrize("delivers", [True, False])
async def test_a_commit_whose_answer_is_lost_happens_once(link, node, delivers):
    (send, runs), commits = recorder(), itertools.count(1)
    reach = await node([call("send"), "Finished."], [send], store=link.url)
    link.breaks_at, link.delivers = lambda it: b"INSERT INTO events" in it and next(commits) % 2, delivers
    task = await reach.run("Go.")
    assert (endings(task), task.receipt[0].attempts, runs) == ([("send", "success")], 1, [{}])
    assert (len(await reach.tasks()), (await reach.verify_audit()).ok, next(commits) > 4) == (1, True, True)


async def _is_alive(life):
    return await life == "alive"


async def test_a_worker_that_is_only_cut_off_does_not_have_its_write_repeated(link, impatient, node):
    paid, began, may_pay = [], asyncio.Event(), asyncio.Event()

    @tool(risk="L1", reconcile=lambda: bool(paid))
    async def pay() -> None:
        began.set()
        await may_pay.wait()
        paid.append(1)

    script = [call("pay"), "Finished."]
    cut_off, other = await node(script, [pay], store=link.url), await node(script, [pay])
    task_id = await cut_off.submit("Go.")
    await began.wait()
    await serve(other)
    link.go_down()
    await once_it_is(other, task_id, "waiting")
    link.is_down = False
    store = other.runtime.store
    await until(lambda: _is_alive(life_of_attempt(store, task_id, "c1")))  # so no person may retry it either
    may_pay.set()
    assert (endings(await once_it_is(other, task_id, "success")), paid) == ([("pay", "success")], [1])


async def test_a_task_whose_storing_outlasts_our_patience_is_not_left_with_an_idle_owner(
    link, node, monkeypatch
):
    monkeypatch.setattr("agentreach.store.postgres.server.OUTAGE_SECONDS", 0)
    monkeypatch.setattr("agentreach.store.postgres.pubsub.PostgresPubSub.poll_seconds", 0.1)
    reach, other = await node(["Finished."], store=link.url), await node(["Finished."])
    link.breaks_at = lambda message: b"INSERT INTO tasks" in message
    with pytest.raises(StoreError):
        await reach.submit("Go.")
    [line] = await until(other.tasks)
    assert (await other.wait(line.id)).status == "success"


async def test_a_long_outage_fails_the_caller_and_the_outcome_is_stored_afterwards(
    node, postgresql_server, monkeypatch
):
    monkeypatch.setattr("agentreach.store.postgres.server.OUTAGE_SECONDS", 0)
    restarts = []

    @tool(risk="L1", concurrency=1)
    async def pay(again: bool = False) -> str:
        if again:
            return "its slot was freed"
        restarts.append(asyncio.create_task(asyncio.to_thread(postgresql_server.restart, 2)))
        await asyncio.sleep(0.5)
        return "paid"

    reach = await node(tools=[pay])
    with pytest.raises(StoreError, match=r"postgresql://127.0.0.1.* failed"):
        await reach.call("pay")
    monkeypatch.setattr("agentreach.store.postgres.server.OUTAGE_SECONDS", 60)
    await restarts[0]
    task = await reach.wait((await reach.tasks())[0].id)
    assert (task.result, len(restarts)) == ("paid", 1)
    assert (await reach.call("pay", {"again": True})).status == "success"
