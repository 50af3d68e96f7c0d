import asyncio
import itertools

import pytest

from agentreach import ConfigError, NotAllowed, ReachError, ToolContext, tool
from agentreach.store.retention import prune
from agentreach.testing import call
from tests.support.tasks import recorder, until

SCRIPT = ["(the runtime's own turn)", call("look", what="$r1.data"), "Finished."]


def event(number, type="stock.low", **data):
    return {"specversion": "1.0", "type": type, "source": "erp", "id": str(number), "data": data}


def restock(**keys):
    return {"restock": {"event": "stock.*", "task": "Suggest a restock order."} | keys}


async def test_an_event_starts_one_automatic_task_however_often_it_comes(new_reach, clock):
    look, runs = recorder("look", "L0")
    async with new_reach(SCRIPT, [look], triggers=restock()) as reach:
        emitted = await asyncio.gather(*(reach.emit(event(1, sku="A")) for _ in range(3)))
        task = await reach.wait(emitted[0].task_ids[0])
    clock.advance(5 * 3600)
    async with new_reach(SCRIPT, [look], triggers=restock(task="Edited since.")) as reach:
        again = await reach.emit(event(1, sku="A"))
        assert (again.duplicate, again.task_ids, len(await reach.tasks())) == (True, [task.id], 1)
    assert (task.origin, task.principal, runs) == ("automatic", "trigger:restock", [{"what": {"sku": "A"}}])


@pytest.mark.parametrize(
    ("given", "tasks"),
    [
        (event(1, stock=3), 1),
        (event(1, stock=30), 0),
        (event(1), 0),
        (event(1, stock="3"), 0),
        (event(1, "order.paid", stock=3), 0),
    ],
)
async def test_a_trigger_filters_on_type_and_data(open_reach, given, tasks):
    reach = await open_reach(SCRIPT, triggers=restock(filter="stock < `10`"))
    assert len((await reach.emit(given)).task_ids) == tasks


async def test_debouncing_gives_one_task_for_each_key_with_the_latest_event_across_a_restart(
    new_reach, clock
):
    look, runs = recorder("look", "L0")
    triggers = restock(debounce_seconds=30, debounce_by="sku")
    async with new_reach(SCRIPT, [look], triggers=triggers) as reach:
        for number in (*range(50), 3):
            emitted = await reach.emit(event(number, sku="AB"[number % 2], stock=number))
        await reach.runtime.triggers.start_due()
        assert (emitted.held_by, emitted.duplicate, await reach.tasks()) == (["restock"], True, [])
    clock.advance(31)
    async with new_reach(SCRIPT, [look], triggers=triggers) as reach:
        reach.serve()
        await until(lambda: len(runs) == 2)
        await reach.runtime.triggers.start_due()
        assert len(await reach.tasks()) == 2
    assert sorted(run["what"]["stock"] for run in runs) == [48, 49]


async def test_events_over_the_rate_wait_their_turn_and_none_is_dropped(open_reach):
    look, runs = recorder("look", "L0")
    reach = await open_reach(SCRIPT, [look], triggers=restock(rate="3/s"))
    for number in range(5):
        await reach.emit(event(number, n=number))
    await reach.runtime.triggers.start_due()
    assert len(await reach.tasks()) == 3
    reach.serve()
    await until(lambda: len(runs) == 5)
    assert sorted(run["what"]["n"] for run in runs) == list(range(5))


@pytest.mark.parametrize("through", ["python", "another system"])
async def test_a_task_cannot_trigger_itself_for_ever(open_reach, through):
    numbers, outside = itertools.count(1), asyncio.Queue()

    async def other_system():
        while True:
            await reach.emit(await outside.get())
            outside.task_done()

    @tool(risk="L0")
    async def look(what: dict, context: ToolContext) -> None:
        if through == "python":
            await reach.emit(event(next(numbers)))
        else:
            await outside.put(event(next(numbers)) | {"reachtask": context.task_id})
        await outside.join()

    reach = await open_reach(SCRIPT, [look], triggers=restock())
    echoing = asyncio.create_task(other_system())
    await reach.emit(event(0))
    (wait,) = await until(reach.waits)
    echoing.cancel()
    assert (wait.rule, wait.settler, len(await reach.tasks())) == ("trigger_loop", "approver", 11)


async def test_only_an_emitter_may_send_and_only_real_events(open_reach):
    reach = await open_reach(SCRIPT, triggers=restock())
    with pytest.raises(NotAllowed, match="emitter"):
        await reach.emit(event(1), principal="buyer")
    with pytest.raises(ReachError, match="`id`"):
        await reach.emit({"type": "stock.low", "source": "erp"})


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"event": "a", "task": "t", "filter": "stock < 10"}, "triggers.t.filter: write JMESPath"),
        ({"event": "a"}, "either `task`"),
        ({"task": "t"}, "give `event`, `cron`"),
        ({"task": "t", "cron": "0 25 * * *"}, "Bad hour"),
        ({"task": "t", "cron": "0 9 * * *", "timezone": "Beijing"}, "Asia/Shanghai"),
        ({"task": "t", "cron": "0 9 * * *", "timezon": "UTC"}, 'Did you mean "timezone"'),
    ],
)
async def test_a_wrong_trigger_names_the_key_and_the_fix(open_reach, table, message):
    with pytest.raises(ConfigError, match=message):
        await open_reach(triggers={"t": table})


async def test_a_steady_stream_that_looks_like_a_loop_is_not_stopped(open_reach):
    gate, arrived = asyncio.Event(), []

    @tool(risk="L0", timeout=100)
    async def look(what: dict) -> None:
        arrived.append(what)
        await gate.wait()

    reach = await open_reach(SCRIPT, [look], triggers=restock())
    for number in range(13):  # each comes during a call of the task before
        await reach.emit(event(number))
        await until(lambda number=number: len(arrived) == number + 1)
    gate.set()
    assert [(await reach.wait(line.id)).status for line in await reach.tasks()] == ["success"] * 13


async def test_an_event_is_kept_while_its_trigger_is_broken(new_reach):
    async with new_reach(triggers=restock()) as reach:  # with no model
        assert (await reach.emit(event(1, sku="A"))).held_by == ["restock"]
    look, runs = recorder("look", "L0")
    async with new_reach(SCRIPT, [look], triggers=restock()) as reach:
        reach.serve()
        assert await until(lambda: runs) == [{"what": {"sku": "A"}}]


async def test_pruning_forgets_debounced_events_only_after_a_week(open_reach, clock):
    reach = await open_reach(SCRIPT, triggers=restock(debounce_seconds=30))
    for number in range(2):
        await reach.emit(event(number))
        clock.advance(5 * 86400)
    await prune(reach.runtime.store, reach.settings.app, 0)
    assert [(await reach.emit(event(number))).duplicate for number in range(2)] == [False, True]
