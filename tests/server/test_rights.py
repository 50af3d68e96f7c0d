"""Whoever acts later acts with the rights that they hold now."""

import asyncio
import time
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from agentreach import Agent, Principal, tool
from agentreach.core.grants import Grant
from agentreach.core.principal import PROGRAM
from agentreach.store.documents import Documents
from agentreach.testing import ScriptedModel, call
from tests.server.test_oidc import provider
from tests.support.tasks import decide, offered, recorder

__all__ = ["provider"]

NEXT_YEAR = datetime.now() + timedelta(days=365)
HOURLY = {"task": "付款。", "cron": "0 * * * *", "overlap": "allow"}
PAYING = [call("pay"), "好。"]


def paying(risk="L2"):
    return recorder("pay", risk, roles=["财务"])


async def run_due(reach, clock, seconds=3600):
    """The tasks that the schedules start, once they have ended or wait."""
    before = {line.id for line in await reach.tasks()}
    clock.advance(seconds)
    await reach.runtime.triggers.start_due()
    return [await reach.wait(line.id) for line in await reach.tasks() if line.id not in before]


@pytest.mark.parametrize("later", [{"安": []}, {}])
@pytest.mark.parametrize("through_agent", [False, True])
async def test_a_removed_role_stops_a_waiting_call(new_reach, later, through_agent):
    pay, runs = paying()
    tools = [pay, Agent("clerk", description="Pays.", model=ScriptedModel(*PAYING), tools=["pay"])]
    script = [call("clerk", task="Pay."), "好。"] if through_agent else PAYING
    async with new_reach(script, tools, principals={"安": ["财务"]}) as reach:
        task = await reach.run("付款。", principal="安")
    async with new_reach(script, tools, principals=later) as reach:
        task = await decide(reach, task, "approve", principal="安")
        assert (await reach.verify_audit()).ok
    assert runs == [] and "role" in [entry.code for entry in task.receipt]


async def test_a_program_that_confirms_with_fewer_roles_has_only_those(open_reach):
    pay, runs = paying()
    reach = await open_reach(tools=[pay])
    for roles, code in ((["财务"], "ok"), ([], "role")):
        task = await reach.call("pay", {"code": code}, principal=Principal("安", ["财务"]))
        assert (await decide(reach, task, "approve", principal=Principal("安", roles))).outcome.code == code
    assert len(runs) == 1


async def test_a_schedule_has_the_roles_of_each_run(new_reach, clock):
    pay, runs = paying("L0")
    async with new_reach(PAYING, [pay], principals={"安": ["财务"]}) as reach:
        await reach.schedules.create("x", principal=reach.principal("安"), **HOURLY)
    for roles, count in (([], 0), (["财务"], 1)):
        async with new_reach(PAYING, [pay], principals={"安": roles}) as reach:
            await run_due(reach, clock)
            assert (len(runs), "pay" in offered(reach, 0)) == (count, bool(roles))


@pytest.mark.parametrize("later", [{"roles": []}, None])
async def test_an_event_triggers_waiting_task_loses_the_roles_that_its_table_lost(new_reach, later):
    pay, runs = paying()
    table = {"event": "bill", "task": "付款。", "roles": ["财务"]}
    script = [call("pay"), call("pay"), "好。"]
    async with new_reach(script, [pay], triggers={"t": table}) as reach:
        task = await reach.wait((await reach.emit({"type": "bill", "source": "s", "id": "1"})).task_ids[0])
    async with new_reach(script, [pay], triggers={"t": table | later} if later else {}) as reach:
        await decide(reach, task, "approve")
    assert runs == []


@pytest.mark.parametrize(("successor", "code"), [(None, "key_revoked"), ([], "role"), (["财务"], "ok")])
async def test_a_revoked_keys_work_goes_on_only_within_the_next_key(serve, clock, successor, code):
    api = await serve(PAYING, [paying()[0]])
    key, token = await api.keys.create("erp", roles=["财务"])
    await api.keys.create("erp", roles=["财务"], scopes=["read", "settle"])
    client = api.client(token)
    task = await api.reach.get((await client.call("pay"))["task_id"])
    await client.post("/agent/schedules", json={"name": "x", **HOURLY})
    if successor is not None:
        await api.keys.create("erp", roles=successor)
    await api.keys.revoke(key.id)
    assert (await decide(api.reach, task, "approve")).outcome.code == code
    assert len(await run_due(api.reach, clock)) == (successor is not None)
    (listed,) = await api.admin.every("/agent/schedules")
    assert (bool(listed["stopped"]), bool(listed["next_runs"])) == (successor is None, successor is not None)


async def test_a_key_that_is_revoked_in_the_middle_of_a_task_makes_no_further_call(serve):
    @tool(risk="L0")
    async def look() -> None:
        await api.keys.revoke(key.id)

    send, runs = recorder()
    api = await serve([call("look"), call("send"), "Done."], [look, send])
    key, token = await api.keys.create("erp")
    task = await api.reach.wait(await api.client(token).submit())
    assert (task.status, task.error["code"], runs) == ("failed", "key_revoked", [])


async def test_a_queued_task_of_a_revoked_key_never_reaches_the_model(serve):
    gate = asyncio.Event()

    @tool(risk="L0")
    async def hold() -> None:
        await gate.wait()

    api = await serve([call("hold"), "Done."], [hold], server={"concurrency": 1})
    key, token = await api.keys.create("erp")
    await api.admin.submit()
    queued = await api.client(token).submit("Queued.")
    await api.keys.revoke(key.id)
    gate.set()
    assert (await api.admin.outcome(queued))["error"]["code"] == "key_revoked"
    assert "Queued." not in str(api.reach.runtime.model().requests)


async def test_a_later_oidc_token_without_the_role_stops_the_waiting_call(serve, provider):
    pay, runs = paying()
    api = await serve(tools=[pay], server={"oidc": {"issuer": provider.issuer, "audience": "reach"}})
    now = time.time()
    earlier = api.client(provider.token(roles=["财务"], iat=now - 60))
    task = await api.reach.get((await earlier.call("pay"))["task_id"])
    await api.client(provider.token(roles=[], iat=now - 1)).fetch("/agent/tasks")
    await earlier.fetch("/agent/tasks")
    assert ((await decide(api.reach, task, "approve")).outcome.code, runs) == ("role", [])


@pytest.mark.parametrize(
    ("named", "key", "roles"),
    [({}, None, ("a", "b")), ({"x": ["a"]}, None, ("a",)), ({}, "active", ("b",)), ({}, "revoked", None)],
)
async def test_a_principal_with_no_recorded_source_keeps_what_its_name_holds(serve, named, key, roles):
    api = await serve(principals=named)
    if key:
        made, _ = await api.keys.create("x", roles=["b", "c"])
    if key == "revoked":
        await api.keys.revoke(made.id)
    runtime = api.reach.runtime
    now = await runtime.store.db.read(lambda tx: runtime.rights.now(tx, Principal("x", ["a", "b"])))
    assert (None if now.is_revoked else now.roles) == roles


def test_the_source_of_a_principal_is_no_part_of_its_value():
    assert {Principal("a", ["b"], PROGRAM)} == {Principal("a", ["b"])} != {Principal("a")}


@pytest.mark.parametrize("ending", ["deleted", "ran once", "deleted by 0.1.0"])
async def test_a_grant_does_not_cover_a_new_schedule_of_the_same_name(open_reach, clock, ending):
    pay, runs = recorder("pay")
    reach = await open_reach(PAYING, [pay])
    grant = await reach.grants.create("pay", trigger="operator/x", until=NEXT_YEAR)
    once = {"task": "付款。", "at": datetime.now(UTC) + timedelta(minutes=5)}
    await reach.schedules.create("x", **once if ending == "ran once" else HOURLY)
    assert [task.status for task in await run_due(reach, clock)] == ["success"]
    if ending != "ran once":
        await reach.schedules.delete("x")
    if ending == "deleted by 0.1.0":
        grants, left = Documents("default", "grant", Grant), replace(grant, edition=1)
        await reach.runtime.store.db.write(lambda tx: grants.put(tx, grant.id, left, "pay"))
    await reach.schedules.create("x", **HOURLY)
    assert ([task.status for task in await run_due(reach, clock)], len(runs)) == (["waiting"], 1)
