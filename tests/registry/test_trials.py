"""Trying a tool, and deleting one that was registered."""

from datetime import UTC, datetime

import pytest

from agentreach import Conflict, NotAllowed, NotFound, Principal, ReachError, UnknownOutcome, api, tool
from tests.registry.shop import manager, plain
from tests.support.tasks import decide, endings


@tool(risk="L0")
def sign_in(user: str) -> str:
    return user


@tool(name="get_price", risk="L0", version="2", requires=["sign_in"])
def by_code(code: int) -> int:
    return code


@pytest.fixture
async def reach(open_reach, upstream):
    return await open_reach(None, [sign_in, plain("get_price"), by_code], registry={"hosts": [upstream.url]})


@pytest.fixture
def register(reach, upstream):
    def register(name="close", path="/a", **more):
        return manager(reach).register(
            {"name": name, "description": "A.", "url": upstream.url + path, **more}
        )

    return register


async def test_an_unreleased_version_is_tried_after_what_it_requires(reach):
    registry, before = manager(reach), {"sign_in": {"user": "a"}}
    task = await registry.try_call("get_price", {"code": 7}, version="2", before=before)
    assert (endings(task), task.outcome.data) == ([("sign_in", "success"), ("get_price", "success")], 7)
    with pytest.raises(ReachError, match="get_price: code"):
        await registry.try_call("get_price", version="2", before=before)
    with pytest.raises(NotAllowed):
        await registry.try_call("get_price", version="2", by=Principal("buyer"))
    assert len(await reach.tasks()) == 1


@pytest.mark.parametrize("name", ["..", ".", "-/lint", "-", "a/../b", "a//b", "/a", "a/"])
async def test_a_name_that_no_address_can_hold_is_refused(register, name):
    with pytest.raises(ReachError, match="cannot be part of an address"):
        await register(name)


async def test_only_a_registered_tool_that_none_requires_is_deleted(reach, register):
    await register("first")
    await register("second", requires=["first"])
    for name, reason in [("first", '"second" requires it'), ("sign_in", "comes from code")]:
        with pytest.raises(Conflict, match=reason):
            await manager(reach).delete(name)
    await manager(reach).delete("second")
    with pytest.raises(NotFound):
        await reach.call("second")
    assert (await manager(reach).changes())[0].before["1"]["requires"] == ["first"]


async def test_a_tool_is_not_deleted_from_under_its_stored_rule(reach, register):
    await register(method="POST")
    rule = await api.rules.create(reach, {"tool": "close", "name": "any time", "then": "run"})
    with pytest.raises(Conflict, match='"any time"'):
        await manager(reach).delete("close")
    await api.rules.delete(reach, rule.stored.id)
    await manager(reach).delete("close")


async def test_what_was_allowed_for_a_deleted_tool_does_not_pass_to_its_namesake(
    reach, register, upstream, open_reach
):
    await register(method="POST")
    other = await open_reach(None, [], registry={"hosts": [upstream.url]})
    await reach.grants.create("close", until=datetime(2099, 1, 1, tzinfo=UTC), principal="clerk")
    waiting = await reach.call("close")
    await manager(reach).delete("close")
    await register(path="/b", method="POST")
    await decide(reach, waiting, "approve")
    anew = await other.call("close", principal="clerk")
    assert (anew.status, upstream.seen) == ("waiting", [])
    await decide(other, anew, "approve")
    assert [it["path"] for it in upstream.seen] == ["/b"]


@pytest.mark.parametrize("kind", ["plain", "reworded", "requires"])
async def test_a_write_whose_trial_had_no_known_outcome_is_not_repeated_unasked(open_reach, kind):
    runs = []

    @tool(risk="L1", requires=["sign_in"] if kind == "requires" else [])
    def pay(amount: int) -> None:
        runs.append(amount)
        raise UnknownOutcome("The line went dead.")

    registry = manager(await open_reach(None, [sign_in, pay]))
    if kind == "reworded":
        await registry.describe("pay", "Pays a supplier.")
    before = {"sign_in": {"user": "a"}} if kind == "requires" else None
    tried = [await registry.try_call("pay", {"amount": 5}, before=before) for _ in range(2)]
    assert (runs, tried[1].waits[0].rule) == ([5], "repeat")
