import asyncio
import sqlite3
from contextlib import closing

import pytest

from agentreach import ConfigError, Conflict, NotAllowed, NotFound, Principal, ReachError, Tool
from agentreach.testing import call
from tests.registry.shop import found, manager, plain, shop, versions
from tests.support.tasks import offered, recorder, until


@pytest.mark.sqlite
async def test_opening_with_unchanged_tools_writes_nothing(open_reach):
    first = await open_reach(None, [*shop(), *versions(1, 2)])
    with closing(sqlite3.connect(first.runtime.store.path)) as watcher:
        before = watcher.execute("PRAGMA data_version").fetchone()
        await open_reach(None, [])
        await open_reach(None, [*shop(), *versions(1, 2)])
        assert watcher.execute("PRAGMA data_version").fetchone() == before
        await open_reach(None, shop(get_stock={"timeout": 3}))
        assert watcher.execute("PRAGMA data_version").fetchone() != before


async def test_a_contract_stays_stored_after_its_version_leaves_the_code(open_reach):
    await open_reach(None, versions(1, description="The first."))
    reach = await open_reach(None, versions(2))
    old, new = (await manager(reach).show("get_price")).versions
    assert (old.version, old.state, old.contract["description"]) == ("1", "gone", "The first.")
    assert (new.version, new.state) == ("2", "stable")


@pytest.mark.parametrize(
    ("tools", "message"),
    [
        ([plain("a"), plain("a")], 'Two tools are named "a"'),
        ([plain("a", requires=["b"]), plain("b", requires=["a"])], "goes in a circle"),
        ([plain("a", requires=["b"]), plain("b"), plain("b", version="2", requires=["a"])], "in a circle"),
        ([plain("a", requires=["bb"]), plain("b")], 'names no tool: "bb". Did you mean "b"'),
        ([plain("a", version=2)], "version is text"),
        ([plain("a", parameters={"default": object()})], 'Tool "a": its contract cannot be stored'),
    ],
)
async def test_tools_that_do_not_fit_together_are_refused_at_the_start(open_reach, tools, message):
    with pytest.raises(ConfigError, match=message):
        await open_reach(None, tools)


async def test_an_edited_description_reaches_the_model_the_router_and_a_running_process(open_reach):
    running, admin = await open_reach(["Done."], shop()), await open_reach(None, shop())
    assert await found(running, "brolly", 1) != ["get_weather"]
    await manager(admin).describe("get_weather", "Says whether to take a brolly.")
    assert await found(running, "brolly", 1) == ["get_weather"]
    await running.run("brolly?")
    assert running.runtime.model().requests[0].tools[0].description == "Says whether to take a brolly."
    assert (await manager(admin).describe("get_weather", None)).description.startswith("Get the weather")


async def test_the_later_of_an_edit_and_a_change_in_code_wins_and_the_loser_is_named(open_reach, caplog):
    await manager(await open_reach(None, [plain("a", description="Old.")])).describe("a", "Edited.")
    restarted = await open_reach(None, [plain("a", description="Old.", timeout=9)])
    assert restarted.tools()[0].description == "Edited."
    assert not caplog.text

    deployed = await open_reach(None, [plain("a", description="New.")])
    tools = manager(deployed)
    assert deployed.tools()[0].description == "New."
    assert "the edit is not used" in caplog.text
    assert (await tools.show("a")).versions[0].unused_edit == "Edited."
    assert "overtaken" in [finding.rule for finding in await tools.lint()]
    assert (await tools.describe("a", None)).warnings == []
    assert (await tools.changes())[0].before["unused_edit"] == "Edited."


async def test_off_wins_whether_it_comes_from_code_or_from_the_store(open_reach):
    await manager(await open_reach(None, [plain("a"), plain("b")])).disable("a")
    deployed = await open_reach(None, [plain("a", version="2"), plain("b", enabled=False)])
    assert deployed.tools() == []
    with pytest.raises(Conflict, match=r"off in code or in reach\.toml"):
        await manager(deployed).enable("b")
    await manager(deployed).enable("a")
    assert (await deployed.call("a")).status == "success"


async def test_a_tool_disabled_after_its_approval_does_not_run(open_reach):
    close, runs = recorder("close", "L2")
    reach, admin = await open_reach([call("close"), "I could not."], [close]), await open_reach(None, [close])
    task = await reach.run("Close it.")
    await admin.settle(task.waits[0].id, "approve")
    await manager(admin).disable("close")
    task = await reach.wait(task.id)
    assert (task.receipt[0].status, task.receipt[0].code, runs) == ("denied", "tool_disabled", [])
    assert "close" not in offered(reach)


async def test_a_write_disabled_while_it_queues_does_not_run(open_reach):
    gate, runs = asyncio.Event(), []

    async def send(n):
        runs.append(n)
        await gate.wait()

    tool = Tool(name="send", handler=send, risk="L1", concurrency=1)
    reach = await open_reach(None, [tool])
    calls = [asyncio.create_task(reach.call("send", {"n": n})) for n in (1, 2)]
    await until(lambda: runs and len(reach.runtime.dispatcher.runs) == 2)
    await asyncio.sleep(0.05)
    await manager(reach).disable("send")
    gate.set()
    assert [task.outcome.code for task in await asyncio.gather(*calls)] == ["ok", "tool_disabled"]
    assert runs == [1]


@pytest.mark.sqlite
async def test_every_change_is_audited_and_covered_by_the_hash_chain(open_reach):
    reach = await open_reach(None, versions(1, 2, description="Old."))
    tools, ops = manager(reach), Principal("ops", ("admin",))
    await tools.describe("get_price", "新的说明", by=ops)
    await tools.release("get_price", "2", 25, by=ops)
    await tools.disable("get_price")
    await tools.disable("get_price")  # changes nothing

    disabled, released, described = await tools.changes("get_price")
    assert (disabled.by, disabled.before, disabled.after) == (
        "operator",
        {"enabled": True},
        {"enabled": False},
    )
    assert (released.by, released.after) == ("ops", {"stable": "1-edit1", "candidate": "2", "percent": 25})
    assert (described.before["description"], described.after["description"]) == ("Old.", "新的说明")
    assert described.time <= released.time <= disabled.time
    assert await tools.changes("another") == []
    entries = [(entry.tool, entry.asked_by) async for entry in reach.audit()]
    assert entries == [
        ("registry.describe", "ops"),
        ("registry.release", "ops"),
        ("registry.disable", "operator"),
    ]
    assert await reach.tasks() == []

    assert (await reach.verify_audit()).ok
    with closing(sqlite3.connect(reach.runtime.store.path)) as database, database:
        database.execute("UPDATE events SET body = replace(body, 'ops', 'dev')")
    assert not (await reach.verify_audit()).ok


async def test_changes_made_at_once_from_two_places_all_hold(open_reach):
    one, other = await open_reach(None, shop()), await open_reach(None, shop())
    names = [tool.name for tool in one.tools()]
    await asyncio.gather(
        *(manager(one).disable(name) for name in names),
        *(manager(other).describe(name, "New.") for name in names),
    )
    assert {(line.enabled, line.description) for line in await manager(one).all()} == {(False, "New.")}
    assert len(await manager(one).changes()) == 2 * len(names)


async def test_only_an_admin_changes_tools_and_only_an_auditor_sees_the_registry(open_reach):
    tools = manager(await open_reach(None, versions(1, 2)))
    auditor, user = Principal("audit", ("auditor", "approver")), Principal("buyer")
    for change, arguments in [
        (tools.register, [{}]),
        (tools.describe, ["get_price", "New."]),
        (tools.release, ["get_price", "2", 5]),
        *((it, ["get_price"]) for it in (tools.enable, tools.disable, tools.promote, tools.rollback)),
    ]:
        with pytest.raises(NotAllowed):
            await change(*arguments, by=auditor)
    for look, arguments in [
        (tools.show, ["get_price"]),
        (tools.evaluate, [[("price", ["get_price"])]]),
        *((it, []) for it in (tools.all, tools.changes, tools.map, tools.lint)),
    ]:
        await look(*arguments, principal=auditor)
        with pytest.raises(NotAllowed):
            await look(*arguments, principal=user)
    assert await tools.changes() == []


async def test_a_mistaken_change_says_what_to_do(open_reach):
    tools = manager(await open_reach(None, versions(1, 2)))
    for change, error, message in [
        (tools.disable("get_prices"), NotFound, 'Did you mean "get_price"'),
        (tools.disable("find_tools"), NotFound, "built in"),
        (tools.describe("get_price", " "), ReachError, "1 to 10,000 characters"),
        (tools.release("get_price", "3", 5), NotFound, "Choose from: 1, 2"),
        (tools.release("get_price", "1", 5), Conflict, "is the stable one"),
        (tools.release("get_price", "2", float("nan")), ReachError, "percentage"),
        (tools.promote("get_price"), Conflict, "Name the version"),
        (tools.rollback("get_price"), Conflict, "no earlier version"),
    ]:
        with pytest.raises(error, match=message):
            await change


async def test_decisions_hold_when_the_code_tools_are_replaced_at_run_time(open_reach):
    reach = await open_reach(None, [plain("a"), plain("b")])
    await manager(reach).disable("a")
    await reach.runtime.registry.replace_code([plain("a", "new"), plain("c")])
    assert [tool.name for tool in reach.tools()] == ["c"]
    await manager(reach).enable("a")
    assert (await reach.call("a")).outcome.data == "new"
