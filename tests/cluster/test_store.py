import asyncio
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentreach import ConfigError, Conflict, Reach, tool
from agentreach.store.backup import back_up
from agentreach.store.copying import move_to_postgresql
from agentreach.store.documents import Documents
from agentreach.store.postgres import opening
from agentreach.store.postgres.server import Server
from agentreach.store.postgres.transaction import PostgresTransaction
from agentreach.store.retention import prune
from agentreach.testing import call
from tests.support import stores
from tests.support.processes import context, exit_code, spawn
from tests.support.tasks import decide, recorder

DESCRIBE = """
    SELECT concat_ws(' ', table_name, column_name, data_type, is_nullable, column_default, collation_name)
    FROM information_schema.columns WHERE table_schema = 'reach' AND table_name != 'reach_version'
    UNION SELECT indexdef FROM pg_indexes WHERE schemaname = 'reach' AND tablename != 'reach_version'
"""


@pytest.fixture
def new_database(postgresql_server, tmp_path):
    def make(name):
        with stores.connect(postgresql_server.url) as admin:
            admin.execute(f'CREATE DATABASE "{tmp_path.name}{name}"')
        return f"{postgresql_server.url}/{tmp_path.name}{name}"

    return make


def described(url):
    with stores.connect(url) as connection:
        return sorted(connection.execute(DESCRIBE))


async def open_and_call(folder, url, barrier):
    await asyncio.to_thread(barrier.wait, 100)
    async with Reach(tools=[recorder("look", "L0")[0]], store=url, folder=folder) as reach:
        assert (await reach.call("look")).status == "success"


async def test_nodes_may_create_or_migrate_a_store_at_once_and_both_ways_give_one_schema(
    new_database, tmp_path
):
    new, old = new_database("new"), new_database("old")
    with stores.connect(new) as connection:
        connection.execute("CREATE TABLE tasks (of_another_program int)")
    with stores.connect(old) as connection:
        connection.execute("CREATE SCHEMA reach")
    opening.upgrade(Server(old), "0001")
    barrier = context.Barrier(4)
    starting = [spawn(open_and_call, tmp_path, url, barrier) for url in (new, new, old, old)]
    assert [await exit_code(process) for process in starting] == [0] * 4
    assert described(new) == described(old)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://app:hunter2@{address}/postgres", "password authentication failed"),
        ("postgresql://postgres:hunter2@{address}/absent", 'database "absent" does not exist'),
        ("postgresql://app:x@hunter2@{address}/postgres", "%40 for an @"),
        ("postgresql://app:hunter2/x@{address}/postgres", "%2F for a /"),
        ("postgresql://app:hunter2%@{address}/postgres", "%25 for a %"),
        ("postgresql:/app:hunter2@db/postgres", "is mistyped"),
        ("host=db password=hunter2", "is not a kind of store"),
    ],
)
async def test_a_wrong_url_names_the_cause_and_never_the_password(open_reach, postgresql_server, url, cause):
    with pytest.raises(ConfigError, match=cause) as raised:
        await open_reach(store=url.format(address=f"127.0.0.1:{postgresql_server.port}"))
    assert "hunter2" not in str(raised.value)


def test_any_text_stays_text_in_a_statement(postgresql):
    server, _ = opening.prepared(postgresql)
    notes = Documents("app", "note", str)
    tricky = st.sampled_from(["'", "\\", "%s", "%(key)s", " VALUES ", ";--", "$$", "\0", "华东", "{", '"'])
    texts = st.lists(tricky | st.text(), max_size=6).map("".join)

    @given(st.dictionaries(texts.filter(lambda key: "␀" not in key), texts, max_size=4))
    def check(given):
        tx = PostgresTransaction(connection, b"BEGIN", may_write=True)
        tx.lock_ahead(given, given.values())
        for key, text in given.items():
            notes.put(tx, key, text)
        assert {key: notes.get(tx, key) for key in given} == given
        assert len(notes.all(tx)) == len(given)
        connection.rollback()

    with server.connect() as connection:
        check()


@tool(risk="L0")
def orders() -> list[dict]:
    return [{"id": n} for n in range(20_000)]


SCRIPT = [call("orders"), call("send"), "Finished."]


async def test_a_copy_takes_everything_along_and_the_old_store_opens_no_more(
    new_reach, node, postgresql, tmp_path
):
    send, runs = recorder(risk="L2")
    await (await node()).memory.add("operator", "Was here first.")
    old = {"store": "sqlite:///old.db", "tools": [orders, send]}
    async with new_reach(SCRIPT, **old) as reach:
        waiting, woken = await reach.run("First.", session="s"), await reach.run("Second.")
        done = await reach.call("orders", session="s", idempotency_key="k")
        await reach.registry.describe("orders", "所有订单")
        with pytest.raises(Conflict, match="in use"):
            await move_to_postgresql(old["store"], tmp_path, postgresql)
        await reach.settle(woken.waits[0].id, "approve")
        before = await reach.tasks()
    (tmp_path / "reach.toml").write_text('store = "sqlite:///old.db"')
    command = [
        sys.executable,
        "-c",
        "from agentreach.cli.main import main; main()",
        "store",
        "copy",
        postgresql,
    ]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert "Copied 4 tasks, 2 of them open, and 3 files" in printed
    with pytest.raises(ConfigError, match="has moved to postgresql://"):
        await new_reach(**old).__aenter__()
    with pytest.raises(Conflict, match="holds tasks already"):
        await move_to_postgresql(old["store"], tmp_path, postgresql)

    reach = await node(SCRIPT, [orders, send])
    assert (await reach.tasks(), reach.tools()[0].description) == (before, "所有订单")
    assert [it.text for it in await reach.memory.list("operator")] == ["Was here first."]
    reach.serve()
    assert [it.type async for it in reach.events(woken.id)][-1] == "task_ended"
    assert ((await decide(reach, waiting, "approve")).status, len(runs)) == ("success", 2)
    assert (await reach.call("orders", session="s", idempotency_key="k")).id == done.id
    assert len(await reach.result((await reach.call("orders", session="s")).id, "$r1")) == 20_000
    assert (await reach.verify_audit()).ok


async def test_a_backup_of_a_cluster_is_a_sqlite_store_and_a_prune_removes_its_files(
    node, open_reach, tmp_path, postgresql
):
    send, _ = recorder(risk="L2")
    worker, operator = await node(SCRIPT, [orders, send]), await node()
    waiting, done = await worker.run("Go."), await worker.call("orders")
    backup = await back_up(operator.runtime.store, tmp_path / "backup")
    assert (backup.tasks, backup.held, backup.files) == (2, 1, 2)
    restored = await open_reach(store=f"sqlite:///{backup.path}")
    assert len(await restored.result(done.id, "$r1")) == 20_000
    assert "restored" in [wait.rule for wait in (await restored.get(waiting.id)).waits]
    assert (await restored.verify_audit()).ok

    pruned = await prune(operator.runtime.store, "default", 0, rewrite=True)
    with stores.connect(postgresql) as connection:
        left = connection.execute("SELECT DISTINCT task_id FROM reach.chunks").fetchall()
    assert (pruned.tasks, pruned.erased, left) == (1, True, [(waiting.id,)])
