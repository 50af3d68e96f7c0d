"""Nodes in one process, each with a folder of its own. Polling is off, so all that arrives was notified."""

import asyncio
import time

import pytest

from agentreach import ConfigError, File, Table, Tool, ToolContext, ToolError, tool
from agentreach.testing import call
from tests.cluster.serving import serve
from tests.support import stores
from tests.support.tasks import decide, endings, recorder, until


async def ended(reach, task_id):
    """Without taking the task, as `wait` would."""
    async with asyncio.timeout(60):
        async for _ in reach.events(task_id, until_waiting=True):
            pass
    return await reach.get(task_id)


async def front_and_worker(node, *arguments, **settings):
    front, worker = await node(*arguments, **settings), await node(*arguments, **settings)
    front.serve(concurrency=0)
    await serve(worker)
    return front, worker


async def test_a_task_is_woken_on_a_worker_by_its_start_its_approval_and_its_timer(node):
    send, runs = recorder(risk="L2")
    script = [call("send"), call("wait", seconds=0.2), "Finished."]
    front, worker = await front_and_worker(node, script, [send])
    task = await ended(front, await front.submit("Go."))
    await front.settle(task.waits[0].id, "approve")
    progress = [it.type async for it in front.events(task.id)]
    assert (progress[-1], (await front.get(task.id)).status, runs) == ("task_ended", "success", [{}])
    assert (len(front.runtime.model().requests), len(worker.runtime.model().requests)) == (0, 3)


async def test_an_event_stream_carries_another_nodes_text_in_order(node):
    answer, may_answer = "好" * 5000, asyncio.Event()

    async def reply(_):
        await may_answer.wait()
        return answer

    front, worker = await front_and_worker(node, [reply])
    worker.runtime.feed.always_stream, seen = True, []
    async for progress in front.events(await front.submit("Say it.")):
        seen.append(progress)
        may_answer.set()
    assert [*dict.fromkeys(it.type for it in seen)] == ["task_started", "text", "model_replied", "task_ended"]
    assert "".join(it.data["text"] for it in seen if it.type == "text") == answer


async def test_a_cancel_reaches_a_call_on_another_node(node):
    began = asyncio.Event()

    async def hang():
        began.set()
        await asyncio.sleep(1000)

    front, _ = await front_and_worker(node, [call("hang")], [tool(hang, risk="L0", timeout=1000)])
    task_id = await front.submit("Go.")
    await began.wait()
    task = await front.cancel(task_id)
    assert (task.status, endings(task)) == ("cancelled", [("hang", "error")])


async def test_large_results_and_files_are_within_every_nodes_reach(node, tmp_path):
    content = bytes(range(256)) * 10_000

    @tool(risk="L0")
    def orders() -> list[dict]:
        return [{"id": n, "地区": "华东"} for n in range(20_000)]

    @tool(risk="L0")
    def sheet(empty: bool = False) -> bytes:
        return b"" if empty else content

    @tool(risk="L0")
    def measure(rows: Table, file: File, empty: File) -> list:
        return [sum(row["id"] for row in rows), file.read_bytes() == content, len(empty.read_bytes())]

    first, second = [await node(tools=[orders, sheet, measure]) for _ in range(2)]
    for name, arguments in (("orders", {}), ("sheet", {}), ("sheet", {"empty": True})):
        await first.call(name, arguments, session="s")
    task = await second.call("measure", {"rows": "$r1", "file": "$r2", "empty": "$r3"}, session="s")
    assert task.outcome.data == [sum(range(20_000)), True, 0]


async def test_a_tool_disabled_on_one_node_does_not_run_on_another(node):
    send, runs = recorder()
    first, second = [await node(tools=[send]) for _ in range(2)]
    await second.call("send", {"n": 1})
    await first.registry.disable("send")
    assert ((await second.call("send", {"n": 2})).outcome.code, runs) == ("tool_disabled", [{"n": 1}])


async def test_nodes_that_share_a_session_never_give_out_a_handle_twice(node):
    reaches = [await node(tools=[recorder("look", "L0")[0]]) for _ in range(3)]
    tasks = await asyncio.gather(
        *(it.call("look", {"n": n}, session="s") for it in reaches for n in range(20))
    )
    assert {task.outcome.handle for task in tasks} == {f"$r{n + 1}" for n in range(60)}
    assert (await reaches[0].verify_audit()).ok


async def test_one_idempotency_key_on_many_nodes_makes_one_write(node):
    send, runs = recorder()
    reaches = [await node(tools=[send]) for _ in range(3)]
    tasks = await asyncio.gather(*(it.call("send", idempotency_key="k") for it in reaches * 4))
    assert (len({task.id for task in tasks}), runs) == (1, [{}])


async def test_ten_a_second_holds_across_three_workers(node):
    starts = []

    async def ping(n: int):
        starts.append(time.time())

    reaches = [await node(tools=[tool(ping, risk="L0", rate="10/s")]) for _ in range(3)]
    await asyncio.gather(*(it.call("ping", {"n": n}) for it in reaches for n in range(8)))
    assert len(starts) == 24
    assert min(later - earlier for earlier, later in zip(starts, starts[10:], strict=False)) >= 1


async def test_a_concurrency_cap_holds_across_nodes(node):
    running, seen = set(), []

    async def work(n: str):
        running.add(n)
        seen.append(len(running))
        await asyncio.sleep(0.05)
        running.remove(n)

    reaches = [await node(tools=[tool(work, risk="L0", concurrency=2)]) for _ in range(3)]
    await asyncio.gather(*(it.call("work", {"n": f"{id(it)} {n}"}) for it in reaches for n in range(4)))
    assert (len(seen), max(seen)) == (12, 2)


async def test_failures_on_several_nodes_open_one_breaker_and_one_success_closes_it(node, clock):
    tries = []

    async def flaky(works: bool = False):
        tries.append(works)
        if not works:
            raise ToolError("Down.", retryable=True)

    shared = tool(flaky, risk="L0", retries=0, breaker_failures=2)
    reaches = [await node(tools=[shared]) for _ in range(3)]
    await reaches[2].call("flaky", {"works": True})
    for reach in reaches[:2]:
        await reach.call("flaky")

    async def code(reach):
        return (await reach.call("flaky", {"works": True})).outcome.code

    await asyncio.sleep(0.5)
    assert (await code(reaches[2]), tries) == ("circuit_open", [True, False, False])
    clock.advance(31)
    assert await code(reaches[0]) == "ok"
    await until(lambda: _is(code(reaches[2]), "ok"))


async def _is(coming, expected):
    return await coming == expected


@pytest.mark.parametrize("size", [10, 10_000, 100_000])
async def test_the_cache_answers_on_another_node(node, size):
    runs = []

    async def look():
        runs.append(1)
        return "字" * size

    first, second = [await node(tools=[tool(look, risk="L0", cache_seconds=60)]) for _ in range(2)]
    await first.call("look")
    task = await second.call("look")
    assert (task.outcome.source, runs) == ("cache", [1])
    assert (await first.result(task.id, "$r1")).value() == "字" * size


async def test_a_schedule_fires_once_among_three_workers(node, clock):
    reaches = [await node(["Finished."]) for _ in range(3)]
    await reaches[0].schedules.create("report", cron="0 9 * * *", timezone="Asia/Shanghai", task="Report.")
    clock.advance(86400)
    await asyncio.gather(*(it.runtime.triggers.start_due() for it in reaches))
    assert len(await reaches[0].tasks()) == 1


async def test_a_tool_with_a_queue_runs_on_that_queues_worker_and_the_rest_does_not(node):
    places = []

    def tools(machine):
        async def handler(context: ToolContext):
            places.append(machine)

        return [
            Tool(name="print", handler=handler, risk="L1", queue="打印"),
            Tool(name="look", handler=handler, risk="L0"),
        ]

    script = [[call("look"), call("print"), call("look")], "Finished."]
    front, office = await node(script, tools("front")), await node(script, tools("office"))
    await serve(office, queues=["打印"])
    task = await front.run("Go.")
    assert (task.status, places) == ("success", ["front", "office", "front"])
    assert office.runtime.model().requests == []


async def test_a_task_whose_queue_has_no_worker_can_be_cancelled(node):
    send, runs = recorder(queue="nobody")
    reach = await node([call("send")], [send])
    task_id = await reach.submit("Go.")
    async for progress in reach.events(task_id):
        if progress.data.get("message") == 'Waiting for a worker of "nobody".':
            break
    assert ((await reach.cancel(task_id)).status, runs) == ("cancelled", [])


@pytest.mark.sqlite
async def test_queues_are_refused_on_sqlite_and_a_tools_own_is_ignored(open_reach):
    send, runs = recorder(queue="gpu")
    reach = await open_reach(tools=[send])
    with pytest.raises(ConfigError, match="need a PostgreSQL store"):
        reach.serve(queues=["gpu"])
    assert ((await reach.call("send")).status, runs) == ("success", [{}])


async def test_a_tool_that_takes_longer_than_a_stall_runs_once_beside_an_idle_worker(node, impatient):
    runs = []

    def crunch():
        runs.append(1)
        time.sleep(3)

    front, _ = await front_and_worker(node, [call("crunch"), "Finished."], [tool(crunch, risk="L0")])
    (await node([call("crunch"), "Finished."], [tool(crunch, risk="L0")])).serve()
    assert ((await ended(front, await front.submit("Go."))).status, runs) == ("success", [1])


async def test_a_busy_node_does_not_keep_another_from_a_slot(node):
    served = []

    async def work(who: str):
        served.append(who)
        await asyncio.sleep(0.01)

    busy, other = [await node(tools=[tool(work, risk="L0", concurrency=1)]) for _ in range(2)]

    async def keep_busy(client):
        while "other" not in served and len(served) < 100:
            await busy.call("work", {"who": client})

    load = asyncio.gather(*map(keep_busy, "abc"))
    await until(lambda: served)
    await asyncio.gather(other.call("work", {"who": "other"}), load)
    assert served.index("other") < 100


async def test_nodes_that_disagree_on_a_tools_queue_do_not_pass_its_task_back_and_forth(node, postgresql):
    front = await node([call("send")], [recorder(queue="office")[0]])
    await serve(await node([call("send")], [recorder()[0]]), queues=["office"])
    await serve(front, workers=2)
    await front.submit("Go.")
    with stores.connect(postgresql) as db:
        await until(
            lambda: (
                db.execute("SELECT FROM reach.procrastinate_jobs WHERE scheduled_at > now() + '9s'").rowcount
            )
        )
        assert db.execute("SELECT epoch FROM reach.tasks").fetchone()[0] < 10


async def test_a_schedule_with_no_zone_fires_once_on_machines_in_different_zones(node, clock, monkeypatch):
    reaches = []
    for zone in ("Asia/Shanghai", "UTC"):
        monkeypatch.setattr("tzlocal.get_localzone_name", lambda zone=zone: zone)
        reaches.append(
            await node(["Finished."], triggers={"report": {"cron": "0 9 * * *", "task": "Report."}})
        )
    for _ in range(25):
        for reach in reaches:
            await reach.runtime.triggers.start_due()
        clock.advance(3600)
    assert len(await reaches[0].tasks()) == 1


async def test_a_handlers_note_is_there_for_a_retry_on_another_node(node):
    posted = []

    @tool(risk="L1")
    async def post(context: ToolContext) -> None:
        for part in range(int(context.notes.get("next", 0)), 3):
            if (part, context.attempt) == (2, 1):
                raise ConnectionResetError
            posted.append(part)
            await context.note("next", str(part + 1))

    first, second = [await node(tools=[post]) for _ in range(2)]
    task = await decide(second, await first.call("post"), "retry")
    assert (task.status, posted) == ("success", [0, 1, 2])
