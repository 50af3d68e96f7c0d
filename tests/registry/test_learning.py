import sqlite3
from contextlib import closing

import pytest

from agentreach import NotAllowed, NotFound, Principal, ReachError, ToolError
from agentreach.routing.examples import Head
from agentreach.store.retention import prune
from agentreach.testing import call
from tests.registry.shop import found, manager, shop

REQUEST, SIMILAR = "My printer is on fire", "the printer is on fire again"
BUYER = Principal("buyer")


async def lessons(reach):
    finder = reach.runtime.finder
    await finder.saved()
    return (await reach.runtime.store.db.scan(lambda tx: finder.examples.after(tx, Head())))[1]


async def test_a_request_that_succeeded_improves_routing_here_elsewhere_and_after_a_restart(open_reach):
    reach, other = await open_reach([call("create_ticket"), "Done."], shop()), await open_reach(None, shop())
    assert "create_ticket" not in await found(other, SIMILAR)
    await reach.run(REQUEST, principal=BUYER)
    for each in (reach, other, await open_reach(None, shop())):
        assert await found(each, SIMILAR, 1) == ["create_ticket"]
    assert "printer is on fire'" not in repr((await manager(other).find("printer")).tools)


async def test_closing_keeps_what_was_just_learned(new_reach, open_reach):
    async with new_reach([call("create_ticket"), "Done."], shop(), routing={"keywords_only": True}) as reach:
        await reach.run(REQUEST)
    assert await lessons(await open_reach(None, shop())) == [(REQUEST, "create_ticket", False)]


async def test_only_the_tools_that_served_a_successful_task_learn(open_reach):
    tools = shop(
        book_room={"result": ToolError("No.")},
        list_invoices={"result": []},
        track_parcel={"result": 7},
        create_ticket={"requires": ["read_sales"]},
    )
    names = ["book_room", "list_invoices", "track_parcel", "read_sales", "create_ticket"]
    reach = await open_reach([call("find_tools", query="x"), *map(call, names), "Done."], tools)
    await reach.run(REQUEST)
    await reach.call("send_mail")
    failing = await open_reach([call("get_weather")], tools)
    assert (await failing.run("Rain?")).status == "failed"
    assert [lesson.tool for lesson in await lessons(failing)] == ["track_parcel", "create_ticket"]


async def test_with_ten_tools_nothing_is_learned_or_loaded(open_reach):
    reach = await open_reach([call("send_mail"), "Done."], shop()[:10])
    await reach.run(REQUEST)
    assert await lessons(reach) == []
    assert "router" not in vars(reach.runtime.finder)


async def test_a_tool_keeps_five_examples_renews_them_slowly_and_keeps_its_corrections(open_reach, clock):
    reach = await open_reach([call("create_ticket"), "Done."], shop())
    await manager(reach).correct("create_ticket", request="corrected")
    for request in ("a", "A ", "b", "c", "d", "too soon"):
        await reach.run(request)
    assert [lesson.request for lesson in await lessons(reach)] == ["corrected", "a", "b", "c", "d"]
    clock.advance(3601)
    await reach.run("e")
    assert [lesson.request for lesson in await lessons(reach)] == ["corrected", "b", "c", "d", "e"]


async def test_a_correction_replaces_what_was_wrongly_learned(open_reach):
    reach, other = await open_reach([call("book_room"), "Done."], shop()), await open_reach(None, shop())
    task = await reach.run(REQUEST, principal=BUYER)
    await reach.runtime.finder.saved()
    assert await found(other, SIMILAR, 1) == ["book_room"]
    await manager(reach).correct("create_ticket", task_id=task.id, by=BUYER)
    learned = {tool.name for tool in (await manager(other).find(SIMILAR, 20)).tools if tool.learned}
    assert learned == {"create_ticket"}
    [change] = await manager(reach).changes()
    assert (change.by, change.after) == ("buyer", {"tools": ["create_ticket"], "task_id": task.id})


async def test_a_user_corrects_only_their_own_tasks_with_tools_they_may_use(open_reach):
    reach = await open_reach(["Done."], shop(refund_order={"roles": ["finance"]}))
    tools, task, direct = (
        manager(reach),
        await reach.run(REQUEST, principal=BUYER),
        await reach.call("send_mail"),
    )
    for correction, error in [
        (tools.correct("send_mail", task_id=task.id, by=Principal("seller")), NotFound),
        (tools.correct("send_mail", task_id=task.id, by=Principal("audit", ("auditor",))), NotAllowed),
        (tools.correct("refund_order", task_id=task.id, by=BUYER), NotFound),
        (tools.correct("send_mail", request="anything", by=BUYER), NotAllowed),
        (tools.correct("send_mail", task_id=direct.id), ReachError),
        (tools.correct("send_mail"), ReachError),
        (tools.correct([], request="anything"), ReachError),
    ]:
        with pytest.raises(error):
            await correction
    assert await lessons(reach) == []


@pytest.mark.sqlite
async def test_pruning_a_task_leaves_no_text_of_its_request(open_reach, clock):
    reach = await open_reach([call("create_ticket"), "Done."], shop())
    await reach.run(REQUEST)
    await manager(reach).correct("send_mail", task_id=(await reach.run("The printer leaks")).id)
    assert len(await lessons(reach)) == 2
    clock.advance(86400)
    await prune(reach.runtime.store, "default", 60)
    assert await lessons(reach) == []
    with closing(sqlite3.connect(reach.runtime.store.path)) as database:
        assert "printer" not in "".join(database.iterdump())
    await reach.run(REQUEST)
    assert await lessons(reach) == [(REQUEST, "create_ticket", False)]
