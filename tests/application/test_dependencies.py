import asyncio
import os
import sqlite3
from contextlib import asynccontextmanager, closing
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Annotated

import fastapi
import pytest

from agentreach import Agent, ConfigError, Depends, Principal, ReachError, ToolContext, tool
from agentreach.testing import ScriptedModel, call
from tests.application import shop
from tests.support.processes import exit_code, noted, spawn
from tests.support.tasks import decide, until

ACME = Principal("li", tenant="acme")
GLOBEX = Principal("li", tenant="globex")
CARRIED_ON = "Be brief. | 订单 A-17 迟到了 | 抱歉"


@dataclass
class Shop:
    id: int


def tenant_of(principal: Principal):
    return principal.tenant


Tenant = Annotated[str, Depends(tenant_of)]


@tool(risk="L0", cache_seconds=60)
def where(tenant: Tenant, shop: Annotated[Shop, Depends()]) -> str:
    return f"{tenant}/{shop.id}"


async def test_a_task_approved_in_another_process_has_its_tenant_model_instructions_and_history(tmp_path):
    await exit_code(spawn(shop.start, tmp_path, {}))
    assert noted(tmp_path) == []
    assert await exit_code(spawn(shop.approve, tmp_path, {})) == 0
    assert noted(tmp_path) == ["A-17 in acme/7", "closed"]
    async with shop.shop(tmp_path) as reach:
        [line] = await reach.tasks()
        assert (await reach.get(line.id)).result == CARRIED_ON


async def test_dependencies_are_rebuilt_after_a_kill_inside_the_handler(tmp_path):
    await exit_code(spawn(shop.start, tmp_path, {"risk": "L1", "dies": True}))
    async with shop.shop(tmp_path, "L1") as reach:
        [line] = await reach.tasks()
        assert (await reach.wait(line.id)).result == CARRIED_ON
    assert noted(tmp_path) == ["A-17 in acme/7", "closed"]


async def test_another_worker_of_a_cluster_rebuilds_them(tmp_path, postgresql):
    async with shop.shop(tmp_path, store=postgresql) as reach:
        task = await shop.ask(reach)
        assert await exit_code(spawn(shop.approve, tmp_path, {"store": postgresql})) == 0
        assert (await reach.wait(task.id)).result == CARRIED_ON
        assert (await reach.result(task.id, "$r1")).value() != os.getpid()
    assert noted(tmp_path) == ["A-17 in acme/7", "closed"]


async def test_no_caller_sees_or_sets_a_dependency(open_reach):
    @tool(risk="L0")
    def loose(
        who: Principal,
        a: Tenant | None = None,
        b: str = Depends(lambda context: context.principal.tenant),
        c: Annotated[str, fastapi.Depends(tenant_of)] = "",
        **rest,
    ):
        return [who.id, a, b, c]

    reach = await open_reach(tools=[loose, where])
    assert loose.parameters["properties"] == where.parameters["properties"] == {}
    assert (await reach.call("loose", principal=ACME)).outcome.data == ["li", "acme", "acme", "acme"]
    for name, arguments in [("loose", {"a": "globex"}), ("where", {"tenant": "globex"})]:
        assert (await reach.call(name, arguments, principal=ACME)).outcome.code == "param_error"


async def test_the_cache_sessions_and_keys_never_cross_tenants(open_reach):
    reach = await open_reach(tools=[where])
    asked = [(ACME, 1), (GLOBEX, 1), (ACME, 2), (ACME, 1)]
    got = [(await reach.call("where", principal=who, deps=Shop(n), session="s")).outcome for who, n in asked]
    assert [it.data for it in got] == ["acme/1", "globex/1", "acme/2", "acme/1"]
    assert [it.source == "cache" for it in got] == [False, False, False, True]
    assert [it.handle for it in got] == ["$r1", "$r1", "$r2", "$r3"]
    keyed = [
        await reach.call("where", principal=it, deps=Shop(1), idempotency_key="k") for it in (ACME, GLOBEX)
    ]
    assert [task.outcome.data for task in keyed] == ["acme/1", "globex/1"]


@pytest.mark.parametrize("async_provider", [False, True])
@pytest.mark.parametrize("async_handler", [False, True])
async def test_a_dependency_is_made_once_and_told_how_the_call_ended(
    open_reach, async_provider, async_handler
):
    log = []
    current = ContextVar("current")

    def plain():
        token = current.set(1)
        log.append("open")
        try:
            yield log
            log.append("commit")
        except ValueError:  # and swallows it
            log.append("rollback")
        current.reset(token)

    @asynccontextmanager
    async def awaited():
        token = current.set(1)
        log.append("open")
        try:
            yield log
            log.append("commit")
        except ValueError:
            log.append("rollback")
        current.reset(token)

    Db = Annotated[list, Depends(awaited if async_provider else plain)]

    class Repository:
        def __init__(self, db: Db):
            self.db = db

    def rows(fail: bool, db: Db, repository: Annotated[Repository, Depends(Repository)]):
        assert repository.db is db
        yield {"n": 1}
        db.append("read")
        if fail:
            raise ValueError("no")

    async def rows_async(fail: bool, db: Db, repository: Annotated[Repository, Depends(Repository)]):
        return rows(fail, db, repository)

    reach = await open_reach(tools=[tool(rows_async if async_handler else rows, name="rows", risk="L0")])
    assert (await reach.call("rows", {"fail": False})).outcome.data == [{"n": 1}]
    assert (await reach.call("rows", {"fail": True})).outcome.message == "ValueError: no"
    assert log == ["open", "read", "commit", "open", "read", "rollback"]


async def test_a_dependency_is_closed_at_a_timeout(open_reach):
    closed = []

    async def connection():
        try:
            yield
        finally:
            closed.append(True)

    @tool(risk="L0", timeout=0.05, retries=0)
    async def hang(db=Depends(connection)):
        await asyncio.Event().wait()

    reach = await open_reach(tools=[hang])
    assert (await reach.call("hang")).outcome.code == "timeout"
    await until(lambda: closed)


async def test_a_write_fails_for_certain_if_opening_does_and_is_in_doubt_if_its_commit_does(open_reach):
    def db(context: ToolContext):
        yield context.deps["db"]
        raise OSError("commit failed")

    reach = await open_reach(tools=[tool(lambda db=Depends(db): 1, name="save", risk="L1"), where])
    outcome = (await reach.call("save", deps={})).outcome
    assert (outcome.status, outcome.code) == ("error", "dependency_failed")
    assert (await reach.call("save", deps={"db": 1})).waits[0].kind == "outcome"
    assert "deps.id" in (await reach.call("where", deps={})).outcome.message


async def test_a_result_that_cannot_be_stored_rolls_no_write_back(open_reach, tmp_path):
    def open_db():
        with closing(sqlite3.connect(tmp_path / "own.db")) as db, db:
            db.execute("CREATE TABLE IF NOT EXISTS notes (text)")
            yield db

    @tool(risk="L1")
    def save(db=Depends(open_db)):
        return db.execute("INSERT INTO notes VALUES ('a')").connection

    reach = await open_reach(tools=[save])
    assert (await reach.call("save")).outcome.code == "result_lost"
    with closing(sqlite3.connect(tmp_path / "own.db")) as db:
        assert db.execute("SELECT * FROM notes").fetchall() == [("a",)]


async def test_hooks_get_dependencies_and_an_undo_gets_those_of_the_write(open_reach):
    undone = []

    def undo(tenant, who: Principal, shop: Annotated[Shop, Depends()]):
        undone.append((tenant, who.id, shop))

    @tool(preview=lambda tenant: {"in": tenant}, undo=undo)
    def close_shop(tenant: Tenant):
        return tenant

    reach = await open_reach(tools=[close_shop])
    task = await reach.call("close_shop", principal=ACME, deps=Shop(7))
    assert task.waits[0].preview == {"in": "acme"}
    assert (await decide(reach, task, "approve")).outcome.data == "acme"
    await decide(reach, (await reach.undo(task.id)).task, "approve")
    assert undone == [("acme", "li", Shop(7))]


async def test_an_agent_has_the_dependencies_and_the_model_of_its_parent(open_reach):
    def turn(request):
        return call("where") if "Look." in request.system else call("helper", task="Where?")

    chosen = ScriptedModel(turn, lambda request: request.messages[-1].content)
    helper = Agent(name="helper", description="Helps.", instructions="Look.", tools=["where"])
    reach = await open_reach([], [where, helper], models={"chosen": chosen})
    assert "acme/7" in (await reach.run("Go.", principal=ACME, deps=Shop(7), model=chosen)).result


async def test_mistakes_are_named(open_reach):
    def from_request(request: fastapi.Request): ...

    with pytest.raises(ConfigError, match='from_request has a parameter "request"'):
        tool(lambda db=Depends(from_request): 1)
    reach = await open_reach(tools=[where])
    with pytest.raises(ReachError, match="only ids and plain data"):
        await reach.call("where", deps=object())


async def test_a_schedule_keeps_the_tenant_zone_and_deps_of_whoever_made_it(new_reach, clock):
    script = [call("where"), lambda request: request.messages[-1].content]
    async with new_reach(script, [where], timezone="UTC") as reach:
        made = await reach.schedules.create(
            "a", task="Go.", cron="0 9 * * *", principal=shop.LI, deps=Shop(1)
        )
        assert made.timing["timezone"] == "Asia/Shanghai"
        arguments = {"name": "b", "task": "Go.", "cron": "0 9 * * *"}
        await decide(
            reach, await reach.call("create_schedule", arguments, principal=GLOBEX, deps=Shop(2)), "approve"
        )
    clock.advance(86_400)
    async with new_reach(script, [where]) as reach:
        reach.serve()

        async def both():
            lines = await reach.tasks(origin="automatic", status="success")
            return len(lines) == 2 and [(await reach.result(it.id, "$r1")).value() for it in lines]

        assert sorted(await until(both)) == ["acme/1", "globex/2"]
