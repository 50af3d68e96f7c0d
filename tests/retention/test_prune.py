import asyncio
import os
import random
import threading
from operator import methodcaller

import pytest
from sqlalchemy import select, update

from agentreach import Agent, Tool, tool
from agentreach.core.errors import Conflict, NotFound
from agentreach.store import sqlite
from agentreach.store.database import Query
from agentreach.store.nodes import is_locked
from agentreach.store.outbox import Delivery, Outbox
from agentreach.store.retention import prune, sole_upkeep
from agentreach.store.schema import documents, session_calls
from agentreach.testing import ScriptedModel, call
from tests.support.tasks import decide, recorder, until

DAY = 86400


@tool(risk="L0")
def echo(text: str, times: int = 1) -> str:
    return text * times


@pytest.fixture
def prune_all(clock):
    """Forty days on, prunes what is thirty days old."""

    async def run(reach, **options):
        clock.advance(40 * DAY)
        return await prune(reach.runtime.store, reach.settings.app, 30 * DAY, **options)

    return run


def stored_bytes(reach):
    files = reach.runtime.store.path.parent.rglob("*")
    return b"".join(path.read_bytes() for path in files if path.is_file() and not path.name.endswith("-shm"))


async def listed(reach):
    return {line.id for line in await reach.tasks()}


async def test_old_ended_tasks_go_and_the_rest_stay_and_verify(open_reach, clock):
    reach = await open_reach(None, [echo, recorder("drop", "L2")[0]], policy={"approval_seconds": 90 * DAY})
    other_app = await open_reach(None, [echo], app="other")
    old = await reach.call("echo", {"text": "x", "times": 100_000})
    waiting, theirs = await reach.call("drop"), await other_app.call("echo", {"text": "x"})
    clock.advance(31 * DAY)
    young = await reach.call("echo", {"text": "y", "times": 100_000})
    store = reach.runtime.store
    rehearsed = await prune(store, "default", 30 * DAY, dry_run=True)
    assert await listed(reach) == {old.id, waiting.id, young.id}
    done = await prune(store, "default", 30 * DAY)
    assert (done.tasks, done.events, done.file_bytes) == (
        rehearsed.tasks,
        rehearsed.events,
        rehearsed.file_bytes,
    )
    assert (rehearsed.tasks, rehearsed.file_bytes) == (1, 100_002)
    assert (await listed(reach), await listed(other_app)) == ({waiting.id, young.id}, {theirs.id})
    assert not store.results_folder(old.id).exists()
    assert (await reach.result(young.id, "$r1")).value() == "y" * 100_000
    with pytest.raises(NotFound):
        await reach.get(old.id)
    verified = await reach.verify_audit()
    assert (verified.ok, verified.tasks, verified.pruned) == (True, 4, 1)
    assert (await decide(reach, waiting, "approve")).status == "success"


@pytest.mark.sqlite
async def test_pruned_text_leaves_every_file_while_the_store_is_open(open_reach, prune_all):
    reach = await open_reach(
        [call("echo", text="机密"), "机密"],
        [echo, recorder("drop", "L2")[0]],
        policy={"approval_seconds": 90 * DAY},
    )
    sizes = random.Random(1)
    for number in range(6):
        times = [sizes.choice([1, 20, 300, 2000, 20_000]) for _ in range(40)]
        await asyncio.gather(
            *(reach.call("echo", {"text": "机密", "times": n}) for n in times),
            *(reach.run("机密" * sizes.randint(1, 90)) for _ in range(40)),
            *(reach.call("drop", {"stays": [number, n]}) for n in range(20)),
        )
        await decide(reach, await reach.call("drop", {"text": "机密"}), "approve")
    assert "机密".encode() in stored_bytes(reach)
    assert (await prune_all(reach)).erased
    assert stored_bytes(reach).count("机密".encode()) == 0


@pytest.mark.sqlite
async def test_a_large_database_is_rewritten_only_when_asked(open_reach, prune_all, monkeypatch):
    monkeypatch.setattr(sqlite, "QUICK_REWRITE_BYTES", 0)
    reach = await open_reach(None, [echo])
    await reach.call("echo", {"text": "机密", "times": 5000})
    assert not (await prune_all(reach)).erased
    assert ("机密" * 1000).encode() not in stored_bytes(reach)
    assert (await prune_all(reach, rewrite=True)).erased


async def test_a_family_goes_whole_once_its_webhook_is_delivered(open_reach, prune_all):
    helper = Agent(
        "helper", description="Helps.", model=ScriptedModel(call("echo", text="a"), "a"), tools=["echo"]
    )
    reach = await open_reach([call("helper", task="Echo."), "a"], [helper, echo])
    task, store = await reach.run("Ask the helper."), reach.runtime.store
    await store.db.write(lambda tx: Outbox(reach.settings.app).put(tx, task.id, Delivery()))
    assert (await prune_all(reach)).kept == 2
    await store.db.write(
        lambda tx: tx.run(Query(update(documents).where(documents.c.key == task.id).values(owner="done")))
    )
    assert (await prune_all(reach)).tasks == 2
    for rest in (select(session_calls), select(documents).where(documents.c.key == task.id)):
        assert await store.db.read(methodcaller("all", Query(rest))) == []


async def test_an_idempotency_key_is_still_not_run_again(open_reach, prune_all):
    send, runs = recorder()
    reach = await open_reach(None, [send])
    await reach.call("send", idempotency_key="order-7")
    assert (await prune_all(reach)).tasks == 1
    with pytest.raises(NotFound):
        await reach.call("send", idempotency_key="order-7")
    assert len(runs) == 1


async def test_an_open_task_keeps_its_sessions_earlier_tasks(open_reach, prune_all):
    drop, runs = recorder("drop", "L2")
    reach = await open_reach(None, [echo, drop], policy={"approval_seconds": 90 * DAY})
    await reach.call("echo", {"text": "rows"}, session="s")
    waiting = await reach.call("drop", {"what": "$r1"}, session="s")
    await reach.call("echo", {"text": "later"}, session="s")
    done = await prune_all(reach)
    assert (done.tasks, done.kept) == (1, 1)
    await decide(reach, waiting, "approve")
    assert runs == [{"what": "rows"}]
    assert (await prune_all(reach)).tasks == 2


async def test_a_busy_gateway_session_is_pruned_all_the_same(open_reach, prune_all):
    may_end = asyncio.Event()
    reach = await open_reach(None, [echo, Tool(name="slow", handler=may_end.wait, risk="L0", timeout=100)])
    await reach.call("echo", {"text": "old"}, session="mcp")
    running = asyncio.create_task(reach.call("slow", session="mcp"))
    await until(lambda: reach.tasks(status="running"))
    assert (await prune_all(reach)).tasks == 1
    may_end.set()
    assert (await running).outcome.handle == "$r2"


async def test_a_task_and_its_undo_go_together_so_nothing_is_undone_twice(open_reach, prune_all):
    undone = []
    pay, _ = recorder("pay", "L2", undo=lambda: undone.append(1))
    reach = await open_reach(None, [pay], policy={"approval_seconds": 900 * DAY})
    paid = await decide(reach, await reach.call("pay", session="s"), "approve")
    undoing = (await reach.undo(paid.id)).task
    assert (await prune_all(reach)).kept == 1  # the parent of an open task
    await decide(reach, undoing, "approve")
    holder = await reach.call("pay", session="s")
    assert (await prune_all(reach)).kept == 2
    assert (await reach.undo(paid.id)).task is None
    await reach.cancel(holder.id)
    assert (await prune_all(reach, dry_run=True)).tasks == (await prune_all(reach)).tasks == 3
    assert undone == [1]


async def test_a_session_keeps_its_handle_numbers_its_mark_and_its_unknown_writes(open_reach, prune_all):
    def lose():
        raise ConnectionResetError

    tools = [echo, recorder("browse", "L0", outside_text=True)[0], recorder()[0]]
    reach = await open_reach(None, [*tools, Tool(name="charge", handler=lose, risk="L1")])
    await reach.call("browse", session="marked")
    await reach.call("echo", {"text": "a"}, session="marked")
    await reach.cancel((await reach.call("charge", session="doubt")).id)
    assert (await prune_all(reach)).tasks == 3
    assert (await reach.call("echo", {"text": "b"}, session="marked")).outcome.handle == "$r3"
    assert (await prune_all(reach)).tasks == 1
    stale = await reach.call("echo", {"text": "$r3"}, session="marked")
    assert 'No result has the handle "$r3"' in stale.outcome.message
    assert (await reach.call("send", session="marked")).waits[0].rule == "outside_text"
    assert (await reach.call("charge", session="doubt")).waits[0].rule == "repeat"
    assert (await reach.call("send", session="doubt")).outcome.handle == "$r2"


async def test_recent_writes_stay_for_as_long_as_they_could_be_resent(open_reach):
    reach = await open_reach(None, [echo, recorder()[0]])
    await reach.call("echo", {"text": "a"})
    sent = await reach.call("send")
    assert (await prune(reach.runtime.store, "default", 0)).kept == 1
    assert await listed(reach) == {sent.id}


async def test_a_write_that_outlives_its_task_can_still_record_its_result(open_reach, prune_all):
    may_end = threading.Event()
    reach = await open_reach(None, [Tool(name="send", handler=may_end.wait, risk="L1", timeout=0.05)])
    task = await reach.cancel((await reach.call("send")).id)
    assert (await prune_all(reach)).kept == 1
    may_end.set()

    async def is_recorded():
        return (await reach.get(task.id)).receipt[0].status == "success"

    await until(is_recorded)


@pytest.mark.sqlite
async def test_leftovers_of_dead_processes_and_of_a_cut_short_prune_are_swept(open_reach, prune_all):
    reach = await open_reach(None, [echo])
    store, task = reach.runtime.store, await reach.call("echo", {"text": "a"})
    await prune_all(reach)
    store.scratch_folder(task.id).mkdir(parents=True)
    (store.folder / "locks" / "dead").touch()
    for lock in (store.folder / "locks").iterdir():
        os.utime(lock, (0, 0))
    assert (await prune_all(reach)).locks == 1
    assert not store.scratch_folder(task.id).exists()
    assert is_locked(store.folder / "locks" / store.nodes.own)


async def test_tasks_run_undisturbed_beside_a_prune_of_many_batches(open_reach, prune_all):
    server, pruner = await open_reach(None, [echo]), await open_reach()
    await asyncio.gather(*(server.call("echo", {"text": "a"}, session="s") for _ in range(450)))
    pruning, handles = asyncio.create_task(prune_all(pruner)), []
    await asyncio.sleep(0)
    while not pruning.done():
        handles.append((await server.call("echo", {"text": "b"}, session="s")).outcome.handle)
    assert pruning.result().tasks == 450
    assert handles == [f"$r{451 + n}" for n in range(len(handles))] != []
    assert (await server.verify_audit()).ok


async def test_only_one_prune_or_backup_runs_at_a_time(open_reach, prune_all):
    reach = await open_reach()
    async with sole_upkeep(reach.runtime.store):
        with pytest.raises(Conflict, match="is running"):
            await prune_all(reach)
