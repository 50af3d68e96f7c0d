"""An edited description is a version, and a change names what it acts on."""

import asyncio
from datetime import UTC, datetime

import pytest

from agentreach import Conflict, Principal
from agentreach.registry.changes import MAX_REWORDINGS
from agentreach.registry.records import Edit, ToolRecord
from agentreach.testing import ScriptedModel, call
from tests.registry.shop import manager, plain, versions
from tests.support.tasks import decide, recorder


async def shown_to_the_model(reach, tasks):
    for _ in range(tasks):
        await reach.run("Hello.")
    return {request.tools[0].description for request in reach.runtime.model().requests[-tasks:]}


async def test_a_draft_is_tried_released_made_live_and_rolled_back(open_reach, clock):
    tools = [
        plain("get_price", description="Old."),
        plain("get_stock", description="Says the cost of stock."),
    ]
    reach = await open_reach(ScriptedModel("Hi."), tools)
    registry = manager(reach)
    view = await registry.describe("get_price", "Says the cost.", draft=True)
    assert [(it.version, it.state) for it in view.versions] == [("1", "stable"), ("1-edit1", "idle")]
    tried = await registry.find("says the cost", descriptions={"get_price": "Says the cost."})
    assert [it.tools[0].name for it in (tried, await registry.find("says the cost"))] == [
        "get_price",
        "get_stock",
    ]
    assert await shown_to_the_model(reach, 2) == {"Old."}
    await registry.release("get_price", "1-edit1", 50)
    assert await shown_to_the_model(reach, 24) == {"Old.", "Says the cost."}
    await registry.promote("get_price")
    assert await shown_to_the_model(reach, 2) == {"Says the cost."}
    await registry.rollback("get_price", "1")
    assert await shown_to_the_model(reach, 2) == {"Old."}


async def test_a_grant_and_a_waiting_approval_outlive_an_edit(open_reach):
    close, runs = recorder("close", "L2")
    reach = await open_reach([call("close"), "Done."], [close])
    await reach.grants.create("close", until=datetime(2099, 1, 1, tzinfo=UTC), principal="clerk")
    waiting = await reach.run("Close it.")
    await manager(reach).describe("close", "Live.")
    await manager(reach).describe("close", "Being released.", draft=True)
    assert (await manager(reach).release("close", "1-edit2", 100)).warnings == []
    assert (await decide(reach, waiting, "approve")).status == "success"
    assert (await reach.call("close", principal="clerk")).status == "success"
    assert len(runs) == 2
    assert [(it.version, it.calls) for it in (await manager(reach).stats()).tools] == [("1", 2)]


async def test_an_edit_during_a_release_outlives_the_promotion(open_reach):
    registry = manager(await open_reach(None, versions(2, 3, description="Old.")))
    await registry.release("get_price", "3", 10)
    edited = await registry.describe("get_price", "New.")
    assert (edited.version, edited.candidate, edited.percent, edited.warnings) == ("2-edit1", "3", 10, [])
    promoted = await registry.promote("get_price")
    assert (promoted.version, promoted.description) == ("3-edit2", "New.")


async def test_a_release_that_would_replace_an_edit_is_warned_of(open_reach):
    registry = manager(
        await open_reach(None, [*versions(2, description="Old."), *versions(3, description="Own.")])
    )
    await registry.release("get_price", "3", 10)
    [warning] = (await registry.describe("get_price", "New.")).warnings
    assert "has a description of its own" in warning
    await registry.describe("get_price", "Its own, edited.", version="3")
    assert (await registry.promote("get_price", "3")).description == "Its own, edited."


async def test_a_rollback_to_a_named_version_acts_once(open_reach):
    one, other = [manager(await open_reach(None, versions(1, 2, 3))) for _ in range(2)]
    await one.promote("get_price", "2")
    target = (await one.release("get_price", "3", 10)).rollback_to
    ends = await asyncio.gather(
        *(it.rollback("get_price", target) for it in (one, other)), return_exceptions=True
    )
    assert sum(isinstance(it, Conflict) for it in ends) == 1
    view = await one.show("get_price")
    assert (view.version, view.candidate) == ("2", None)
    with pytest.raises(Conflict, match="not an earlier stable version"):
        await one.rollback("get_price", "3")


@pytest.mark.parametrize("draft", [False, True])
async def test_the_later_of_two_editors_is_warned(open_reach, draft):
    one, other = [manager(await open_reach(None, versions(1))) for _ in range(2)]
    seen = (await one.show("get_price")).revision
    await one.describe("get_price", "First.", draft=draft, seen=seen, by=Principal("ops", ("admin",)))
    with pytest.raises(Conflict, match="latest change was by ops"):
        await other.describe("get_price", "Second.", draft=draft, seen=seen)
    assert len((await other.show("get_price")).versions) == 2


async def test_an_edit_that_was_stored_in_place_stays_in_force(open_reach):
    reach = await open_reach(None, versions(1, description="Original."))
    record = ToolRecord("get_price", edits={"1": Edit("Stored.", "Original.")})
    await reach.runtime.store.db.write(lambda tx: reach.runtime.registry.shelf.put_record(tx, record))
    registry = manager(reach)
    assert (await registry.show("get_price")).description == "Stored."
    await registry.describe("get_price", "Newer.")
    assert (await registry.rollback("get_price")).description == "Stored."
    assert (await registry.describe("get_price", None)).description == "Original."


async def test_old_drafts_make_room_and_the_live_description_stays(open_reach):
    registry = manager(await open_reach(None, versions(1)))
    await registry.describe("get_price", "Live.")
    for number in range(MAX_REWORDINGS + 1):
        view = await registry.describe("get_price", f"Draft {number}.", draft=True)
    assert (view.description, len(view.versions)) == ("Live.", MAX_REWORDINGS + 1)
