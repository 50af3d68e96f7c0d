"""A store that is deleted or swapped under a running process acknowledges nothing more."""

import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest
from httpx2 import ASGITransport, AsyncClient

from agentreach import ReachError
from agentreach.server.app import create_app
from agentreach.store.backup import back_up
from tests.support import servers, stores
from tests.support.tasks import recorder


def swap(folder):
    shutil.copytree(folder, folder.with_name("copy"))
    shutil.rmtree(folder)
    folder.with_name("copy").rename(folder)


async def check_refuses_after(damage, new_reach, **settings):
    send, runs = recorder()
    app = create_app(reach := new_reach(["Hi."], [send], **settings))
    client = AsyncClient(transport=ASGITransport(app), base_url="http://localhost")
    async with app.router.lifespan_context(app), client:
        await reach.call("send", {"n": 1})
        assert (await client.get("/healthz")).status_code == 200
        damage()
        for work in (lambda: reach.call("send", {"n": 2}), lambda: reach.submit("Hello.")):
            with pytest.raises(ReachError, match="deleted or replaced"):
                await work()
        health = await client.get("/healthz")
        assert (health.status_code, "deleted or replaced" in health.text) == (503, True)
        assert reach.runtime.store.db.place not in health.text
    assert runs == [{"n": 1}]


@pytest.mark.sqlite
@pytest.mark.parametrize(
    ("damage", "kept"),
    [
        (shutil.rmtree, 0),
        (swap, 1),
        (lambda folder: (folder / "reach.db-wal").unlink(), 1),
        (lambda folder: (folder / "reach.db").unlink(), 0),
    ],
    ids=["deleted", "swapped", "without its log", "without its file"],
)
async def test_on_sqlite(new_reach, tmp_path, damage, kept):
    await check_refuses_after(lambda: damage(tmp_path / ".reach"), new_reach)
    async with new_reach() as restarted:
        assert len(await restarted.tasks()) == kept


@pytest.mark.sqlite
@pytest.mark.parametrize("source", ["backup/reach.db", "older.db", "empty", "text"])
async def test_a_file_that_is_overwritten_in_place(new_reach, tmp_path, source):
    path, (send, _) = tmp_path / ".reach" / "reach.db", recorder()
    (tmp_path / "empty").touch()
    (tmp_path / "text").write_text("no database" * 100)
    async with new_reach(tools=[send]) as reach:
        await reach.call("send")
    shutil.copy(path, tmp_path / "older.db")
    async with new_reach(tools=[send]) as reach:
        await reach.call("send")
        await back_up(reach.runtime.store, tmp_path / "backup")
    await check_refuses_after(lambda: subprocess.run(["cp", tmp_path / source, path], check=True), new_reach)


@pytest.mark.sqlite
async def test_checkpoints_and_rewrites_by_others_are_no_replacement(open_reach, tmp_path):
    send, runs = recorder()
    reaches = [await open_reach(tools=[send]) for _ in range(2)]
    with closing(sqlite3.connect(tmp_path / ".reach" / "reach.db")) as other:
        for command in ["PRAGMA wal_checkpoint(TRUNCATE)", "VACUUM", "PRAGMA wal_checkpoint"] * 2:
            other.execute(command).fetchall()
            for reach in reaches:
                await reach.call("send")
    assert len(runs) == 12


@pytest.mark.parametrize(
    "damage",
    [
        "DROP SCHEMA reach CASCADE",
        "UPDATE reach.documents SET body = '\"another\"' WHERE kind = 'store'",
        "CREATE TABLE reach.copy (LIKE reach.documents INCLUDING ALL);"
        "INSERT INTO reach.copy TABLE reach.documents;"
        "DROP TABLE reach.documents; ALTER TABLE reach.copy RENAME TO documents",
    ],
    ids=["dropped", "another store", "restored from a dump"],
)
async def test_on_postgresql(new_reach, postgresql, damage):
    with stores.connect(postgresql) as admin:
        await check_refuses_after(lambda: admin.execute(damage), new_reach, store=postgresql)
        admin.execute("DROP SCHEMA IF EXISTS reach CASCADE")


async def test_a_restored_dump_holds_the_tasks_that_could_repeat_a_write(new_reach, postgresql):
    send, runs = recorder(risk="L2")
    async with new_reach(tools=[send], store=postgresql) as reach:
        task = await reach.call("send")
        await reach.settle(task.waits[0].id, "approve")
        dumping = [servers.program("pg_dump", "postgresql"), "--clean", "--schema=reach", postgresql]
        dump = subprocess.run(dumping, capture_output=True, check=True).stdout
    async with new_reach(tools=[send], store=postgresql) as reach:
        assert [it.status for it in await reach.resume()] == ["success"]
    subprocess.run(
        [servers.program("psql", "postgresql"), postgresql], input=dump, capture_output=True, check=True
    )
    for _ in range(2):
        async with new_reach(tools=[send], store=postgresql) as reach:
            assert await reach.resume() == []
            assert [wait.rule for wait in await reach.waits()] == ["restored"]
    assert len(runs) == 1
