"""What every interface gets from the application layer, seen through `Reach`."""

from datetime import UTC, datetime, timedelta

import pytest
from pydantic import BaseModel, field_validator

from agentreach import NotAllowed, Principal
from agentreach.api.keys import Keys
from agentreach.testing import call
from tests.support.tasks import recorder

TOMORROW = datetime.now(UTC) + timedelta(days=1)


async def test_tools_leaves_out_at_once_what_another_process_has_disabled(open_reach):
    here = await open_reach(tools=[recorder("发货")[0]])
    there = await open_reach(tools=[recorder("发货")[0]])
    assert [tool.name for tool in here.tools()] == ["发货"]
    await there.registry.disable("发货")
    assert here.tools() == []
    await there.registry.enable("发货")
    assert [tool.name for tool in here.tools()] == ["发货"]


async def test_a_grant_is_listed_for_its_holder_and_for_overseers_and_says_when_it_is_outdated(
    open_reach, clock
):
    reach = await open_reach(tools=[recorder(risk="L2")[0]])
    changed = await open_reach(tools=[recorder(risk="L2", version="2")[0]])
    grant = await reach.grants.create("send", principal="buyer", until=TOMORROW)
    for reader in ("buyer", Principal("a", ("approver",)), Principal("b", ("auditor",))):
        assert await reach.grants.list(principal=reader) == [grant]
    assert await reach.grants.list(principal="seller") == []
    assert grant.status(clock()) == "active"
    assert [it.status(clock()) for it in await changed.grants.list()] == ["outdated"]


async def test_filtering_by_requester_shows_no_more_than_the_reader_may_see(open_reach):
    reach = await open_reach(tools=[recorder(risk="L0")[0]])
    task = await reach.call("send", principal="buyer")
    await reach.call("send", principal="seller")
    assert [it.id for it in await reach.tasks(asked_by="buyer")] == [task.id]
    assert [it.id for it in await reach.tasks(asked_by="buyer", principal="buyer")] == [task.id]
    assert await reach.tasks(asked_by="buyer", principal="seller") == []


async def test_resume_finishes_every_task_and_returns_only_those_that_its_caller_may_see(new_reach):
    send, runs = recorder(risk="L2")
    async with new_reach(tools=[send]) as reach:
        tasks = [await reach.call("send", principal=name) for name in ("buyer", "seller")]
        for task in tasks:
            await reach.settle(task.waits[0].id, "approve")
    async with new_reach(tools=[send]) as reach:
        assert [it.id for it in await reach.resume(principal="buyer")] == [tasks[0].id]
    assert runs == [{}, {}]


async def test_keys_are_for_admins_to_manage(open_reach):
    keys = Keys(await open_reach())
    key, token = await keys.create("buyer")
    for refused in (
        keys.create("x", by="buyer"),
        keys.all(principal="buyer"),
        keys.revoke(key.id, by="buyer"),
    ):
        with pytest.raises(NotAllowed):
            await refused
    assert await keys.find(token) == key


async def test_the_scrubber_and_the_vault_are_also_where_the_first_release_documented_them(open_reach):
    reach = await open_reach()
    assert reach.scrubber is reach.runtime.scrubber
    assert reach.vault is reach.runtime.vault


class Even(BaseModel):
    orders: int

    @field_validator("orders")
    @classmethod
    def is_even(cls, orders):
        assert orders % 2 == 0, "must be even"
        return orders


@pytest.mark.parametrize("named_at", ["submit", "wait"])
async def test_a_validator_holds_after_an_approval_whichever_call_named_it(open_reach, named_at):
    reach = await open_reach([call("send"), '{"orders": 1}', '{"orders": 2}'], [recorder(risk="L2")[0]])
    task = await reach.run(
        "Send 2 orders.", output=Even if named_at == "submit" else Even.model_json_schema()
    )
    await reach.settle(task.waits[0].id, "approve")
    task = await reach.wait(task.id, output=Even if named_at == "wait" else None)
    assert (task.error, task.to_json()["result"]) == (None, {"orders": 2})
