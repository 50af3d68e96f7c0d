"""What a caller's role unmasks stays hidden from the other readers of the task."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from agentreach import Agent, NotAllowed, Principal, Table, ToolContext, tool
from agentreach.testing import ScriptedModel, call

PHONE = "13800001111"
SUPPORT = Principal("sue", ("support",))
AUDITOR = Principal("al", ("auditor",))
CLEARED = Principal("cleo", ("auditor", "support"))
LEAD = Principal("lead", ("approver",))
READ = call("run_sql_query", sql="SELECT phone FROM customers WHERE id = 1")


@tool(risk="L0")
def echo(text: str) -> str:
    """Says it again."""
    return text


@tool(risk="L2")
def upload(rows: Table) -> None:
    """Sends rows away."""


@pytest.fixture
def shop(open_reach, tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as db, db:
        db.execute("CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, phone TEXT)")
        db.executemany("INSERT INTO customers VALUES (?, '张三', ?)", [(n, PHONE) for n in range(1, 31)])

    def make(*turns, tools=()):
        masked = {"customers.phone": ["support", "finance"]}
        connectors = {
            "db": {"type": "sql", "url": "sqlite:///shop.db", "masked": masked, "allow_changes": True},
            "out": {"type": "export"},
        }
        return open_reach(list(turns) or None, [echo, upload, *tools], connectors=connectors)

    return make


async def audit(reach, who):
    return [entry async for entry in reach.audit(principal=who)]


async def is_refused(reach, task):
    try:
        await reach.get(task.id, principal=AUDITOR)
    except NotAllowed:
        return True
    return False


async def test_an_auditor_gets_neither_the_result_nor_what_was_made_of_it(shop):
    export = call("export_to_csv", rows="$r1", filename="phones")
    reach = await shop(READ, export, call("echo", text=PHONE), f"It is {PHONE}.")
    task = await reach.run("What is the number?", principal=SUPPORT)
    for look in (
        reach.get(task.id, principal=AUDITOR),
        reach.wait(task.id, principal=AUDITOR),
        reach.result(task.id, "$r1", principal=AUDITOR),
        reach.result(task.id, "$r2", principal=AUDITOR),
        anext(reach.events(task.id, principal=AUDITOR)),
    ):
        with pytest.raises(NotAllowed, match="finance / support"):
            await look
    entries = await audit(reach, AUDITOR)
    assert [entry.tool for entry in entries] == ["run_sql_query", "export_to_csv", "echo"]
    assert "SELECT phone" in entries[0].arguments["sql"] and PHONE not in repr(entries)
    for who in (SUPPORT, CLEARED, Principal("root", ("admin",))):
        assert PHONE in (await reach.get(task.id, principal=who)).result
        assert PHONE in repr(await audit(reach, who))


async def test_only_a_query_that_may_read_the_column_restricts_its_task(shop):
    reach = await shop()
    for sql, who, restricts in [
        ("SELECT * FROM customers", SUPPORT, True),
        ("SELECT c.* FROM Customers AS c", SUPPORT, True),
        ('SELECT "PHONE" AS name FROM main.customers', SUPPORT, True),
        ("WITH t(a, b, c) AS (SELECT * FROM customers) SELECT c FROM t", SUPPORT, True),
        ("SELECT json_extract('{}', phone) FROM customers", SUPPORT, True),  # the error quotes it
        ("SELECT name, count(*) FROM customers GROUP BY name", SUPPORT, False),
        ("SELECT * FROM customers", Principal("clerk"), False),
    ]:
        task = await reach.call("run_sql_query", {"sql": sql}, principal=who)
        assert await is_refused(reach, task) == restricts, sql
    assert PHONE not in repr(await audit(reach, AUDITOR))


async def test_the_mark_covers_the_whole_session(shop):
    reach = await shop()
    first = await reach.call("echo", {"text": "hi"}, principal=SUPPORT, session="s")
    await reach.call("run_sql_query", {"sql": "SELECT * FROM customers"}, principal=SUPPORT, session="s")
    later = await reach.call("echo", {"text": "$r2[0].phone"}, principal=SUPPORT, session="s")
    apart = await reach.call("echo", {"text": "hi"}, principal=SUPPORT, session="other")
    assert later.outcome.data == PHONE
    assert [await is_refused(reach, it) for it in (first, later, apart)] == [True, True, False]
    assert PHONE not in repr(await audit(reach, AUDITOR))


async def test_a_cached_result_keeps_its_mark(open_reach):
    @tool(risk="L0", cache_seconds=60)
    def wage(context: ToolContext) -> int:
        """Looks it up."""
        context.restrict_to("hr")
        return 7

    reach = await open_reach(tools=[wage])
    await reach.call("wage", principal=SUPPORT)
    again = await reach.call("wage", principal=SUPPORT)
    assert again.outcome.source == "cache" and await is_refused(reach, again)


async def test_an_agents_brief_is_masked_in_the_list_of_tasks(shop):
    clerk = Agent("clerk", description="Calls.", tools=["echo"], model=ScriptedModel("Done."))
    reach = await shop(READ, call("clerk", task=f"Ring {PHONE}"), "Done.", tools=[clerk])
    await reach.run("Have her rung.", principal=SUPPORT)
    assert [line.request for line in await reach.tasks(principal=AUDITOR)] == ["***", "Have her rung."]
    assert await reach.tasks(principal=AUDITOR, text=PHONE[:5]) == []
    assert len(await reach.tasks(principal=CLEARED, text=PHONE[:5])) == 1


async def test_a_watcher_is_cut_off_when_the_values_arrive(shop):
    is_watched = asyncio.Event()

    async def read_once_watched(request):
        await is_watched.wait()
        return READ

    reach = await shop(read_once_watched, f"It is {PHONE}.")
    task_id = await reach.submit("What is the number?", principal=SUPPORT)
    seen = []
    with pytest.raises(NotAllowed):
        async for progress in reach.events(task_id, principal=AUDITOR):
            is_watched.set()
            seen.append(progress)
    assert seen and PHONE not in repr(seen)


async def test_an_approver_pages_a_masked_preview_but_not_unmasked_rows(shop):
    reach = await shop()
    options = {"principal": SUPPORT, "session": "s"}
    await reach.call("run_sql_query", {"sql": "SELECT * FROM customers"}, **options)
    [sending] = (await reach.call("upload", {"rows": "$r1"}, **options)).waits
    with pytest.raises(NotAllowed):
        await reach.wait_data(sending.id, principal=LEAD)
    assert len(await reach.wait_data(sending.id, principal=Principal("bo", ("approver", "finance")))) == 30
    sql = "UPDATE customers SET name = phone WHERE id > 0"
    [changing] = (await reach.call("submit_db_change", {"sql": sql}, **options)).waits
    for name in ("preview.before", "preview.after"):
        rows = list(await reach.wait_data(changing.id, name, principal=LEAD))
        assert len(rows) == 30 and PHONE not in repr(rows)
