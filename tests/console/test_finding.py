"""Searching and filtering tasks, and reading the audit by time."""

import asyncio
import html
import re

import pytest
from sqlalchemy import select

from agentreach import ReachError, Tool, ToolError
from agentreach.api import audit
from agentreach.store import retention, task_search
from agentreach.store.database import Query
from agentreach.store.schema import documents
from agentreach.testing import ScriptedModel
from tests.console.conftest import words
from tests.console.shop import plan

REQUESTS = {
    "long": "Sum up. " * 40 + "Then mail Zanzibar.",
    "east": "查一下华东地区的订单，还有库存",
    "south": "华南和广东订单",
    "cake": "Order an ÉCLAIR for ＳＫＵ１２３",
    "late": "List the late\norders, 100% of them",
    "apart": "Orders that are late",
}
SEARCHES = {
    "zanzibar SUM": "long",
    "华东订单": "east",
    "订单华东": "east",
    "华东区的库存": "east",
    "查库存": "east",
    "订单": "east south",
    "“东订单”": "south",
    '"华东订单"': "",
    "华北订单": "",
    "éclair": "cake",
    "eclair sku123": "cake",
    "ＬＡＴＥ": "late apart",
    '"late orders"': "late",
    '"late': "late apart",
    "%": "late",
    "_": "",
}


async def test_a_search_finds_words_however_they_are_typed_until_they_are_pruned(
    open_reach, clock, monkeypatch
):
    monkeypatch.setattr(task_search, "_TASKS_AT_A_TIME", 2)
    reach = await open_reach(ScriptedModel(*["Hello."] * 6), [])
    names = {}
    for name, request in REQUESTS.items():
        names[(await reach.run(request)).id] = name
        if name == "east":
            await asyncio.gather(reach.tasks(text="a"), reach.tasks(text="b"))
    for text, expected in SEARCHES.items():
        assert [names[it.id] for it in await reach.tasks(text=text)][::-1] == expected.split(), text
    assert await reach.tasks(text="".join(map(chr, range(0x4E00, 0x4E00 + 200)))) == []
    with pytest.raises(ReachError, match="at most 2000"):
        await reach.tasks(text="a" * 2001)
    pasted = "".join(map(chr, range(0x4E00, 0x4E00 + 1500)))
    long = await reach.run(f"请看：{pasted}。")
    assert [it.id for it in await reach.tasks(text=pasted)] == [long.id]
    clock.advance(86_400)
    await retention.prune(reach.runtime.store, reach.settings.app, 0)
    kept = await reach.runtime.store.db.scan(lambda tx: tx.all(Query(select(documents.c.body))))
    assert not [body for (body,) in kept if "zanzibar" in body]


async def test_filters_list_only_the_people_and_tools_that_the_reader_may_see(site, admin):
    await site.reach.call("echo", principal="Alice")
    await site.reach.call("query_orders", principal="小王")
    for path in ("/tasks", "/audit"):
        assert re.search("Tool All echo query_orders.*Asked by All Alice 小王", await admin.read(path))
    alice = await site.person("Alice")
    assert not re.search("query_orders|小王", await alice.read("/tasks") + await alice.read("/audit"))
    assert "Nothing matches" in await alice.read("/audit", asked_by="小王")


async def test_the_overview_goes_by_origin_and_its_links_keep_their_filters(site, admin):
    failing = plan(["read_catalogue", {}], "Sorry.")
    for _ in range(2):
        await site.reach.run(failing, session="chat.feishu:0123456789abcdef:1", principal="小王")
    await site.reach.run(failing, session="chat.notes")
    page = await admin.get("/overview", params={"origin": "chat", "span": "24h"})
    assert re.search("Volume 2 .*Conversations Chat 1 ", await admin.read(page.url))
    tasks, failures = map(html.unescape, re.findall(r'href="(/(?:tasks|audit)\?[^"]*)"', page.text))
    assert "Entries: 2," in await admin.read(failures)
    listed = await admin.get(tasks)
    assert words(listed).count('read_catalogue"') == 1 and "Chat 2 turns 小王" in words(listed)
    assert 'class="plain" href="/ask/' in listed.text
    assert (await admin.read(f"{tasks}&status=failed_call")).count("Chat 小王") == 2
    assert (await admin.get("/audit/export", params={"origin": "chat"})).text.count("read_catalogue") == 2
    person = re.search(r'href="(/tasks\?by=[^"]*)">小王', (await admin.get("/overview")).text)[1]
    assert "Cost of all tasks of 小王 since" in await admin.read(html.unescape(person))


async def test_the_audit_goes_by_time_across_tasks_whatever_the_page(open_reach, clock):
    release, held = asyncio.Event(), asyncio.Event()

    async def hold():
        held.set()
        await release.wait()

    async def fail():
        raise ToolError("Down.", retryable=True)

    async def go():
        clock.advance(1)

    reach = await open_reach(
        None,
        [
            Tool(name="hold", handler=hold, risk="L0", timeout=3600),
            Tool(name="go", handler=go, risk="L0"),
            Tool(name="flaky", handler=fail, risk="L0", retries=0, fallback="go"),
            Tool(name="pay", handler=go, risk="L2"),
        ],
    )
    first = await reach.run_sequence([{"tool_name": it} for it in ("flaky", "pay", "go")])
    holding = asyncio.create_task(reach.run_sequence([{"tool_name": "go"}, {"tool_name": "hold"}]))
    await held.wait()
    clock.advance(1)
    await reach.run_sequence([{"tool_name": "go"}] * 3)
    await reach.settle(first.waits[0].id, "approve")
    await reach.wait(first.id)
    expected = sorted([it async for it in reach.audit()], key=lambda it: it.time, reverse=True)
    assert len(expected) == 8 and expected[0].task_id == expected[-1].task_id == first.id
    for offset in range(9):
        lines, total = await audit.latest(reach, 3, offset=offset, principal="operator")
        assert ([it.entry for it in lines], total) == (expected[offset : offset + 3], 8)
    release.set()
    await holding


async def test_the_audit_and_its_export_are_in_the_readers_zone(site, admin):
    await site.reach.call("echo")
    admin.cookies["reach_zone"] = "Asia%2FShanghai"
    assert "Entries: 1, newest first. Times are in Asia/Shanghai (UTC+08:00)." in await admin.read("/audit")
    for form in ("csv", "jsonl"):
        assert "+08:00" in (await admin.get("/audit/export", params={"format": form})).text
