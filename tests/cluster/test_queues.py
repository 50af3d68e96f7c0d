"""A queue that has no worker is bounded, and `reach doctor` names it."""

import asyncio

import pytest

from agentreach import Tool
from agentreach.api.doctor import Doctor
from agentreach.core.errors import Busy
from agentreach.testing import call
from tests.cluster.serving import serve
from tests.support.tasks import recorder, until


async def queue_findings(folder, store):
    (folder / "reach.toml").write_text(f'store = "{store}"\n')
    findings = await Doctor(folder / "reach.toml").examine()
    return {it.part: (it.status, it.detail) for it in findings if it.part.startswith("queues.")}


async def test_calls_past_a_queues_size_are_refused_and_the_rest_run_once_it_has_a_worker(
    node, postgresql, tmp_path
):
    (send, runs), (look, _) = recorder(queue="仓库"), recorder("look", "L0")
    front = await node([call("send"), "Finished."], [send, look], server={"queue_size": 3})
    ids = await asyncio.gather(*[front.submit("Go.") for _ in range(10)])
    await until(lambda: not front.runtime.dispatcher.runs)
    tasks = [await front.get(it) for it in ids]
    assert sum(task.status == "running" for task in tasks) == 3
    assert [task.receipt[0].code for task in tasks if task.status != "running"] == ["queue_full"] * 7
    with pytest.raises(Busy, match="reach worker --queue 仓库"):
        await front.call("send")
    assert (await front.call("look")).status == "success"

    status, detail = (await queue_findings(tmp_path, postgresql))["queues.仓库"]
    assert (status, "no worker, and 3 tasks waiting" in detail) == ("error", True)

    await serve(await node(tools=[send]), queues=["仓库"])
    assert {(await front.wait(it)).status for it in ids} == {"success"}
    assert len(runs) == 3
    assert await queue_findings(tmp_path, postgresql) == {}


@pytest.mark.parametrize("is_shared", [False, True], ids=["sqlite", "postgresql"])
async def test_doctor_tells_a_server_that_only_accepts_from_one_that_works(
    open_reach, postgresql, tmp_path, is_shared
):
    store, is_released = postgresql if is_shared else "sqlite:///store.db", asyncio.Event()

    async def slow():
        await is_released.wait()

    script, tools = [call("slow"), "Finished."], [Tool(name="slow", handler=slow, risk="L0", timeout=100)]
    front = await open_reach(script, tools, store=store)
    front.serve(concurrency=0, queue_size=3)
    for _ in range(3):
        await front.submit("Go.")
    with pytest.raises(Busy):
        await front.submit("Go.")
    status, detail = (await queue_findings(tmp_path, store))["queues.default"]
    assert (status, "no worker, and 3 tasks waiting" in detail) == ("warning", True)

    (await open_reach(script, tools, store=store)).serve(concurrency=1)

    async def has_worker():
        return (await queue_findings(tmp_path, store))["queues.default"][0] == "ok"

    await until(has_worker)
    is_released.set()
