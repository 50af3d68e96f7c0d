import asyncio
import sqlite3
import stat
from contextlib import closing, nullcontext

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentreach import (
    AlreadySettled,
    ConfigError,
    Principal,
    Reach,
    ReachError,
    Tool,
    ToolContext,
    ToolError,
    api,
    tool,
)
from agentreach.core.messages import RawCall, Reply, Usage
from agentreach.core.views import task_view
from agentreach.core.waits import DECISIONS
from agentreach.store import migrate, sqlite
from agentreach.store.documents import Documents
from agentreach.testing import ScriptedModel, call
from tests.support.tasks import decide, recorder


def schema_of(path):
    with closing(sqlite3.connect(path)) as connection:
        found = connection.execute(
            "SELECT sql FROM sqlite_master WHERE tbl_name != 'reach_version'"
        ).fetchall()
        return sorted(" ".join(str(sql).split()) for (sql,) in found), connection.execute(
            "SELECT * FROM reach_version"
        ).fetchall()


@pytest.mark.sqlite
async def test_the_migrations_give_the_schema_of_a_new_store(open_reach, tmp_path):
    migrate.upgrade_file(tmp_path / "migrated.db")
    assert schema_of(tmp_path / "migrated.db") == schema_of((await open_reach()).runtime.store.path)


@pytest.mark.sqlite
async def test_a_store_of_the_first_format_opens_with_its_tasks_and_goes_on(new_reach, tmp_path):
    send, runs = recorder(risk="L2")
    async with new_reach(tools=[send]) as reach:
        task, path = await reach.call("send"), reach.runtime.store.path
    migrate.upgrade_file(tmp_path / "old.db", "0001")
    with closing(sqlite3.connect(tmp_path / "old.db")) as old, old:
        old.execute("ATTACH ? AS new", [str(path)])
        for table in ("tasks", "events", "waits"):
            columns = ", ".join(row[1] for row in old.execute(f"PRAGMA main.table_info({table})"))
            old.execute(f"INSERT INTO {table} SELECT {columns} FROM new.{table}")
    async with new_reach(tools=[send], store="sqlite:///old.db") as reach:
        assert ((await decide(reach, task, "approve")).status, runs) == ("success", [{}])
        await reach.call("send")
        assert ([line.number for line in await reach.tasks()], (await reach.verify_audit()).ok) == (
            [2, 1],
            True,
        )


@pytest.mark.sqlite
async def test_a_store_is_private_and_synced(open_reach):
    store = (await open_reach()).runtime.store
    assert [stat.S_IMODE(path.stat().st_mode) for path in (store.path, store.folder)] == [0o600, 0o700]
    with closing(sqlite.connect(store.path)) as connection:
        assert [
            connection.execute(f"PRAGMA {name}").fetchone()[0] for name in ("journal_mode", "synchronous")
        ] == ["wal", 2]


@pytest.mark.sqlite
@pytest.mark.parametrize(("risk", "before_the_handler"), [("L0", [False, False]), ("L1", [False, True])])
async def test_a_direct_call_is_synced_before_its_write_and_its_reply(open_reach, risk, before_the_handler):
    steps = []

    @tool(risk=risk)
    async def act() -> None:
        steps.append("handler")

    def note_commit():
        steps.append(database._writer.execute("PRAGMA synchronous").fetchone()[0] == 2)
        return nullcontext()

    reach = await open_reach(None, [act])
    database = reach.runtime.store.db
    database.commit_hook = note_commit
    await reach.call("act")
    assert steps[:3] == [*before_the_handler, "handler"] and steps[-1] is True

    steps.clear()
    await api.tasks.accept_call(reach, "act", {}, {})  # its caller may pass the id on at once
    assert steps[0] is True


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("CREATE TABLE orders (id)", "some other database"),
        ("CREATE TABLE reach_version AS SELECT '9999' AS version_num", "newer Agent-Reach"),
    ],
)
async def test_a_file_that_is_not_ours_to_open_is_left_as_it_is(open_reach, tmp_path, script, reason):
    with closing(sqlite3.connect(tmp_path / "other.db")) as connection:
        connection.executescript(script)
    before = (tmp_path / "other.db").read_bytes()
    with pytest.raises(ConfigError, match=reason):
        await open_reach(store="sqlite:///other.db")
    assert (tmp_path / "other.db").read_bytes() == before


async def test_a_write_that_fails_half_way_takes_none_of_its_batch_along(open_reach):
    db, notes = (await open_reach()).runtime.store.db, Documents("app", "note", str)

    def put(key):
        def work(tx):
            notes.put(tx, key, key)
            if key == "b":
                raise ValueError

        return db.write(work)

    results = await asyncio.gather(*map(put, "abc"), return_exceptions=True)
    assert ([type(result) for result in results], await db.read(notes.all)) == (
        [type(None), ValueError, type(None)],
        ["a", "c"],
    )


@pytest.mark.sqlite
async def test_the_loop_stays_free_while_another_process_holds_the_lock(open_reach):
    reach = await open_reach(tools=[recorder()[0]])
    with closing(sqlite.connect(reach.runtime.store.path)) as other:
        other.execute("BEGIN IMMEDIATE")
        calling = asyncio.create_task(reach.call("send"))
        await asyncio.sleep(0.1)
        assert not calling.done()
        other.execute("COMMIT")
    assert (await calling).status == "success"


@pytest.mark.sqlite
async def test_a_disk_that_fills_during_a_write_loses_no_task_and_repeats_nothing(open_reach):
    runs = []

    async def send():
        runs.append(writer.execute("PRAGMA max_page_count = 1"))
        await asyncio.sleep(0.05)
        return "x" * 60_000

    reach = await open_reach(tools=[Tool(name="send", handler=send, risk="L1")])
    writer = reach.runtime.store.db._writer
    with pytest.raises(ReachError, match=r"full.*reach resume"):
        await reach.call("send")
    writer.execute("PRAGMA max_page_count = 1000000")
    (task,) = await reach.resume()
    assert (task.status, len(runs)) == ("success", 1)  # the process lived, and so did the outcome


KINDS = {
    "read": {"risk": "L0"},
    "write": {"risk": "L1"},
    "put": {"risk": "L1", "idempotent": True},
    "drop": {"risk": "L2"},
}
calls = st.builds(
    lambda tool, ending: call(tool, ending=ending),
    st.sampled_from([*KINDS, "invented"]),
    st.sampled_from(["ok", "refuse", "lose", "$r1"]),
)


@settings(max_examples=60)
@given(st.lists(st.lists(calls, min_size=1, max_size=4), max_size=4), st.randoms(use_true_random=False))
def test_whatever_the_model_and_people_do_the_promises_hold(turns, random):
    runs, retries = [], []

    async def handler(ending, context: ToolContext):
        runs.append(context.call_id)
        if ending in ("refuse", "lose"):
            raise ToolError("no") if ending == "refuse" else ConnectionResetError
        return "ok"

    tools = [Tool(name=name, handler=handler, retries=0, **contract) for name, contract in KINDS.items()]

    async def play():
        async with Reach(ScriptedModel(*turns, "Finished."), tools, store="sqlite://") as reach:
            task = await reach.run("Go.", max_calls=6)
            for _ in range(12):
                if task.status == "waiting":
                    wait = random.choice(task.waits)
                    decision = random.choice([d for d in DECISIONS[wait.kind] if d != "approve_part"])
                    await reach.settle(wait.id, decision)
                    retries.extend([wait.call_id] * (decision == "retry"))
                    with pytest.raises(AlreadySettled):
                        await reach.settle(wait.id, decision)
                    task = await reach.wait(task.id)
            task = await reach.cancel(task.id)
            assert task == task_view(await reach.runtime.store.load(task.id))
            assert (await reach.verify_audit()).ok and await reach.waits() == []
            return task

    task = asyncio.run(play())
    handles = [entry.handle for entry in task.receipt if entry.handle]
    assert task.status in ("success", "cancelled") and len(handles) == len(set(handles))
    for entry in task.receipt:
        assert entry.status in ("success", "error", "denied", "unknown")
        assert runs.count(entry.call_id) == entry.attempts <= 1 + retries.count(entry.call_id)
        assert entry.tool != "drop" or not entry.attempts or entry.approved_by


@pytest.mark.parametrize(
    "options",
    [{"principal": 42}, {"session": 42}, {"dry_run": None}, {"principal": Principal("buyer", (1,))}],
)
async def test_an_option_of_the_wrong_type_is_refused_before_it_can_spoil_a_journal(open_reach, options):
    reach = await open_reach(["Hello."])
    with pytest.raises(ReachError, match=next(iter(options))):
        await reach.run("Go.", **options)
    assert await reach.tasks() == []


async def test_a_direct_calls_arguments_must_be_an_object(open_reach):
    reach = await open_reach(tools=[recorder()[0]])
    with pytest.raises(ReachError, match="arguments"):
        await reach.call("send", '{"to": "ops"}')
    assert await reach.tasks() == []


async def test_a_tool_error_may_be_filled_straight_from_an_http_response(open_reach):
    def fetch():
        raise ToolError("Busy.", code=429, retryable=None, retry_after_seconds="5")

    reach = await open_reach(tools=[tool(fetch, risk="L0")])
    task = await reach.get((await reach.call("fetch")).id)
    assert (task.status, task.outcome.code, task.outcome.retryable) == ("failed", "429", False)


@pytest.mark.parametrize(
    "reply",
    [
        lambda _: Reply(None, (call("send"),)),
        lambda _: Reply(calls=(RawCall("1", "send", {"to": "ops"}),)),
        lambda _: Reply("Hello.", stop="stop"),
        lambda _: Reply("Hello.", usage=Usage(None)),
    ],
)
async def test_a_malformed_reply_from_a_users_own_model_fails_the_task_and_runs_nothing(open_reach, reply):
    send, runs = recorder()
    reach = await open_reach([reply, "Finished."], [send])
    task = await reach.get((await reach.run("Go.")).id)
    assert (task.status, task.error["code"], runs) == ("failed", "model_rejected", [])


@pytest.mark.parametrize(
    ("header", "seconds"),
    [("7", 7), ("1.5", 1.5), ("Wed, 21 Oct 2015 07:28:00 GMT", 0), ("soon", None), ("nan", None), ("", None)],
)
def test_a_tool_error_reads_a_retry_after_header(header, seconds):
    assert ToolError("Busy.", retry_after_seconds=header).retry_after_seconds == seconds
