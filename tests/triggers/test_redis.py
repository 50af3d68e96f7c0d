import asyncio
import json

import pytest

from agentreach import ConfigError
from tests.support.redis import PASSWORD, redis_server
from tests.support.tasks import until
from tests.triggers.shop import ANY_EVENT, data_of, looking


@pytest.fixture
def redis():
    with redis_server() as server:
        yield server


def source(redis, **keys):
    return {"queue": {"type": "redis", "url": redis.url, "stream": "orders", "group": "g", **keys}}


def pending(redis):
    return redis.client.xpending("orders", "g")["pending"]


async def joined(redis):
    await until(lambda: redis.client.exists("orders") and redis.client.xinfo_groups("orders"))


async def test_new_entries_start_tasks_and_a_bad_one_blocks_nothing(open_reach, redis, caplog):
    redis.client.xadd("orders", {"n": "old"})
    settings, runs = looking(sources=source(redis))
    reach = await open_reach(**settings)
    reach.serve()
    await joined(redis)
    whole = {"type": "order.paid", "source": "shop", "id": "7", "data": json.dumps({"金额": 5})}
    wrong = ({"n": b"\xff"}, whole | {"id": ""}, {"data": "[" * 500 + "]" * 500})
    bad = [redis.client.xadd("orders", fields).decode() for fields in wrong]
    for fields in (whole, whole, {"id": "007"}):
        redis.client.xadd("orders", fields)
    await until(lambda: len(runs) == 2 and not pending(redis))
    assert sorted((run["what"] for run in runs), key=str) == [
        {"type": "order.paid", "source": "shop", "data": {"金额": 5}},
        {"type": "orders", "source": "queue", "data": {"id": "007"}},
    ]
    assert len(await reach.tasks()) == 2 and all(entry_id in caplog.text for entry_id in bad)


async def test_an_entry_stays_pending_until_its_event_is_stored(new_reach, redis):
    for number in range(4):
        redis.client.xadd("orders", {"n": number})
    settings = {"sources": source(redis, from_start=True), "triggers": ANY_EVENT}
    async with new_reach(["", lambda _: asyncio.sleep(100)], **settings) as reach:
        reach.serve(concurrency=1, queue_size=1)

        async def is_full():
            return len(await reach.tasks()) == 2

        await until(is_full)
        assert pending(redis) == 4
    async with new_reach(["", "Finished."], **settings) as reach:
        reach.serve()
        await until(lambda: not pending(redis))
        assert len(await reach.tasks()) == 4


async def test_the_entries_of_a_dead_consumer_are_reclaimed(open_reach, redis):
    redis.client.xgroup_create("orders", "g", mkstream=True)
    entries = [redis.client.xadd("orders", {"data": number}) for number in range(3)]
    redis.client.xreadgroup("g", "dead", {"orders": ">"})
    redis.client.xdel("orders", entries[0])
    settings, runs = looking(sources=source(redis, reclaim_seconds=0.001))
    (await open_reach(**settings)).serve()
    await until(lambda: len(runs) == 2 and not pending(redis))
    assert sorted(data_of(runs)) == [1, 2]


async def test_it_goes_on_after_redis_has_restarted_and_lost_the_group(open_reach, redis, caplog):
    settings, runs = looking(sources=source(redis))
    (await open_reach(**settings)).serve()
    await joined(redis)
    redis.stop()
    await until(lambda: "sources.queue failed" in caplog.text)
    redis.start()
    redis.client.xadd("orders", {"data": "before the group is back"})
    assert data_of(await until(lambda: runs)) == ["before the group is back"]
    assert PASSWORD not in caplog.text


async def test_a_check_takes_no_entry_and_names_a_wrong_password(open_reach, redis):
    redis.client.xadd("orders", {"n": 1})
    wrong = source(redis, url=redis.url.replace("tests", "guests"))["queue"]
    sources = (await open_reach(sources=source(redis) | {"wrong": wrong})).runtime.sources
    assert "length of 1" in await sources.check("queue") and not redis.client.xinfo_groups("orders")
    with pytest.raises(ConfigError, match="password"):
        await sources.check("wrong")
