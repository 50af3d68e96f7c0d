from prometheus_client.parser import text_string_to_metric_families

from agentreach import Tool
from agentreach.core.messages import Reply, Usage
from agentreach.telemetry.metrics import Metrics
from agentreach.testing import call
from tests.support.tasks import decide, recorder


def metrics_of(reach):
    return Metrics(reach.runtime.store, reach.settings.app, lambda: reach.runtime.worker.queued)


async def scrape(metrics):
    trees = text_string_to_metric_families((await metrics.render()).decode())
    return {(s.name, *s.labels.values()): s.value for family in trees for s in family.samples}


async def test_tasks_calls_latency_and_tokens_are_counted(open_reach):
    reach = await open_reach(
        [call("查询"), Reply("Done.", usage=Usage(120, 7, 100))], [recorder("查询", "L0")[0]]
    )
    metrics = metrics_of(reach)
    await reach.run("Look it up.")
    await reach.call("查询")
    found = await scrape(metrics)
    assert found["reach_tasks_ended_total", "agent", "success"] == 1
    assert found["reach_tasks_ended_total", "direct", "success"] == 1
    assert found["reach_calls_total", "success", "查询"] == found["reach_call_seconds_count", "查询"] == 2
    assert found["reach_model_seconds_count",] == 2
    assert [found["reach_tokens_total", kind] for kind in ("input", "output", "cached")] == [120, 7, 100]


async def test_names_that_a_model_invents_share_one_label(open_reach):
    reach = await open_reach([[call(f"made_up_{n}") for n in range(20)], "I cannot."])
    metrics = metrics_of(reach)
    await reach.run("Try.")
    assert b"made_up" not in await metrics.render()
    assert (await scrape(metrics))["reach_calls_total", "error", "(unknown)"] == 20


async def test_open_waits_are_read_from_the_store_whoever_opened_them(open_reach, clock):
    def lose():
        raise ConnectionResetError

    tools = [recorder("drop", "L2")[0], Tool(name="send", handler=lose, risk="L1")]
    other, reach = await open_reach(None, tools), await open_reach(None, tools)
    metrics = metrics_of(reach)
    waiting = await other.call("drop")
    await reach.call("send")
    clock.advance(600)
    found = await scrape(metrics)
    assert found["reach_waits_open", "approval"] == found["reach_waits_open", "outcome"] == 1
    assert found["reach_oldest_wait_seconds", "approval"] >= 600
    assert found["reach_tasks_open", "waiting"] == 2
    assert found["reach_attempts_failed_total", "unknown", "send"] == 1
    await decide(reach, waiting, "approve")
    found = await scrape(metrics)
    assert found["reach_waits_open", "approval"] == found["reach_oldest_wait_seconds", "approval"] == 0
    assert found["reach_waits_settled_total", "approve"] == 1


async def test_the_queue_shows_what_has_no_worker_yet(open_reach):
    reach = await open_reach(["Done."])
    metrics = metrics_of(reach)
    reach.serve(concurrency=0)
    for _ in range(3):
        await reach.submit("Wait.")
    assert (await scrape(metrics))["reach_tasks_queued",] == 3
