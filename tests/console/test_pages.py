"""The pages and forms, through plain HTTP."""

import csv
import io
import json
import re

from agentreach import Tool
from agentreach.store.retention import prune
from tests.console.conftest import words
from tests.console.shop import plan
from tests.support.tasks import decide, recorder

MARKUP = '"><x-tag onx=1></textarea></title>'


async def asks_for_stock(site, **options):
    task = await site.reach.call("set_stock", {"quantity": 62, "note": "a\r\nb "}, **options)
    return task, f"/inbox/{task.waits[0].id}"


async def test_an_empty_console_says_what_to_do(open_site):
    admin = await (await open_site(tools=[])).person()
    for path, advice in {
        "/": "Ask in your own words",
        "/inbox": "Nothing waits for you",
        "/tasks": "No tasks yet",
        "/tools": "Add modules or connectors",
        "/tools/-/register": "No host is allowed yet",
        "/tools/-/routing?request=x": "No tool fits",
        "/tools/-/map": "No tool depends on another",
        "/triggers": "A grant is approval given ahead",
        "/audit": "No calls yet",
        "/overview": "No task has ended",
    }.items():
        assert advice in await admin.read(path)


async def test_markup_stays_text_on_every_page_under_a_prefix(open_site):
    async def echo(**given):
        return [given]

    schema = {"properties": {MARKUP: {"description": MARKUP, "enum": [MARKUP]}, "text": {"type": "string"}}}
    odd = Tool(name=MARKUP, description=MARKUP, purpose=MARKUP, parameters=schema, handler=echo, preview=echo)
    site = await open_site(prefix="/我们/reach", tools=[odd, Tool(name="b", handler=echo, fallback=MARKUP)])
    for _ in range(2):
        task = await site.reach.run(
            plan([MARKUP, {MARKUP: MARKUP, "text": MARKUP}], MARKUP), principal=MARKUP
        )
    await decide(site.reach, task, "approve")
    await site.reach.schedules.create("<x-tag>", cron="0 9 1 1 *", task=MARKUP)
    admin = await site.person()
    pending, seen = [str(admin.base_url), f"{admin.base_url}ask/{task.id}"], set()
    for url in pending:
        response = await admin.get(url)
        assert response.status_code == 200, url
        if response.headers["content-type"].startswith("text/html"):
            assert "<x-tag" not in response.text, url
            for link in re.findall(r'(?:href|src)="([^"#]+)', response.text):
                assert link.startswith("/%E6%88%91%E4%BB%AC/reach/"), url
                pending += [] if link in seen else [str(response.url.join(link.replace("&amp;", "&")))]
                seen.add(link)
    assert len(seen) > 30


async def test_sending_a_form_twice_starts_one_task_and_a_follow_up_shows_the_first(site, admin):
    first, again = [
        await admin.send_form("/ask", request=plan("你好"), nonce="n", session="s") for _ in range(2)
    ]
    assert first.url == again.url
    await site.reach.wait(first.url.path.removeprefix("/ask/"))
    follow_up = await admin.send_form("/ask", request=plan("Again."), nonce="n", session="s")
    assert "你好" in words(follow_up)
    assert len(await site.reach.tasks()) == 2
    assert "The request is empty" in words(await admin.send_form("/ask", 400, request=" "))


async def test_an_answer_shows_its_sources_and_what_is_unverified(site, admin):
    task = await site.reach.run(
        plan(["query_orders", {"count": 120}], "Amounts reach 840, from MADE_UP buyers.")
    )
    page = await admin.read(f"/ask/{task.id}")
    assert re.search(
        r"98,765 \[unverified\] buyers.*Unverified .* 98,765 Sources 840 .*row 120.*120 rows",
        page,
    )


async def test_an_edit_changes_only_what_was_edited_and_a_bad_one_loses_nothing(site, admin):
    task, link = await asks_for_stock(site)
    assert re.search(
        "by operator .* Why This is a sensitive .* quantity 62 .* Before 12 After 62", await admin.read(link)
    )
    form = {"decision": "edit", "argument.note": "a\r\nb ", "argument.tags": ""}
    refused = await admin.send_form(link, 400, **form, **{"argument.quantity": "1.5"})
    assert "still open" in words(refused) and 'value="1.5"' in refused.text
    assert "quantity 70" in words(await admin.send_form(link, **form, **{"argument.quantity": "７０"}))
    await site.reach.wait(task.id)
    assert site.shop.writes == [("set_stock", 70, "a\r\nb ")]


async def test_a_second_decision_counts_only_if_it_is_the_same(site, admin):
    task, link = await asks_for_stock(site)
    for _ in range(2):
        assert "Denied · operator" in words(await admin.send_form(link, decision="deny", deny="太多了"))
    assert "already settled" in words(await admin.send_form(link, 409, decision="approve"))
    assert "太多了" in (await site.reach.wait(task.id)).outcome.message
    assert site.shop.writes == []


async def test_the_requester_of_an_automatic_task_may_only_withdraw(site):
    _, link = await asks_for_stock(site, principal="buyer", origin="automatic")
    buyer = await site.person("buyer", scopes=["read", "settle"])
    page = await buyer.read(link)
    assert "who is not the person who asked. Deny… Reason Optional. The model reads it. Deny Details" in page
    await buyer.send_form(link, 403, decision="approve")


async def test_a_batch_is_approved_in_part_and_an_edit_of_its_rest_leaves_the_first_part_out(open_site):
    delete, runs = recorder("delete", "L2", affects=lambda ids: len(ids))
    site = await open_site(tools=[delete])
    admin, task = await site.person(), await site.reach.call("delete", {"ids": [1, 2, 3], "why": "old"})
    await admin.send_form(f"/inbox/{task.waits[0].id}", decision="approve_part", approve_part="2")
    [rest] = (await site.reach.wait(task.id)).waits
    await admin.send_form(f"/inbox/{rest.id}", decision="edit", **{"argument.why": "sold"})
    await site.reach.wait(task.id)
    assert runs == [{"ids": [1, 2], "why": "old"}, {"ids": [3], "why": "sold"}]


async def test_questions_and_takeovers_are_settled_and_timers_stay_out(site, admin):
    task = await site.reach.run(plan(["ask_user", {"question": "Which shop?"}], "Fine."), max_rounds=1)
    timer = await site.reach.submit(plan(["wait", {"seconds": 3600}]))
    [_ async for _ in site.reach.events(timer, until_waiting=True)]
    inbox = await admin.read("/inbox")
    assert "Which shop?" in inbox and "Timer" not in inbox
    await admin.send_form(f"/inbox/{task.waits[0].id}", decision="answer", answer="East")
    [takeover] = (await site.reach.wait(task.id)).waits
    assert "Done so far Asked “Which shop?”, and was told “East”" in await admin.read("/inbox")
    await admin.send_form(f"/inbox/{takeover.id}", decision="continue")
    assert (await site.reach.wait(task.id)).result == "Fine."
    assert "The task was cancelled" in words(await admin.send_form(f"/tasks/{timer}/cancel"))


async def test_tasks_are_searched_filtered_and_paged(site, admin):
    await site.reach.run(plan(["query_orders", {}], "华东 100% Sales"), principal="buyer")
    for _ in range(50):
        last = await site.reach.call("echo")
    for query in (
        {"q": "sales 华东"},
        {"q": "%"},
        {"by": "buyer"},
        {"tool": "query_orders"},
        {"q": last.id[:8]},
    ):
        assert (await admin.read("/tasks", **query)).count("Success") == 2  # once in the filter
    assert "Nothing matches" in await admin.read("/tasks", status="failed")
    for path in ("/tasks", "/audit"):
        first = await admin.get(path)
        second = await admin.read(re.search('rel="next" href="(.*?)"', first.text)[1])
        first, second = (it.partition(" Filter ")[2] for it in (words(first), second))
        assert "query_orders" not in first and "query_orders" in second and "echo" not in second


async def test_a_task_shows_its_children_and_each_result_beside_what_the_model_saw(site, admin):
    inner = plan(["query_orders", {"region": "South"}], "Seen.")
    task = await site.reach.run(
        plan(["analyst", {"task": inner}], ["echo", {"password": "hunter2"}], "Done.")
    )
    page = await admin.read(f"/tasks/{task.id}")
    assert re.search("Timeline.*Calls analyst.*Child task.*Calls query_orders.*120 rows.*Calls echo", page)
    assert "hunter2" not in page.partition("Timeline")[2]
    child = f"/tasks/{task.receipt[1].task_id}"
    page = await admin.read(f"{child}/calls/c1", offset=100)
    assert re.search(
        r'amount 101 101 South 707.*101–120 / 120.*wrote it {"region":"South"}.*was shown.*"rows": 120', page
    )
    saved = await admin.get(f"{child}/results/{task.receipt[1].handle[1:]}", params={"format": "csv"})
    assert saved.content.decode("utf-8-sig").splitlines()[::120] == ["id,region,amount", "120,South,840"]


async def test_undo_says_what_it_leaves(site, admin):
    request = plan(
        ["set_stock", {"quantity": 5}], ["query_orders", {}], ["send_report", {"to": "ops"}], "Done."
    )
    task = await decide(site.reach, await site.reach.run(request), "approve")
    assert "“send report” is left as it is. Its tool has no undo hook" in words(
        await admin.send_form(f"/tasks/{task.id}/undo")
    )
    [wait] = await site.reach.waits()
    assert wait.preview == {"takes back the call that gave": '{"before":12,"after":5}'}
    for path in ("/inbox", "/audit", f"/tasks/{wait.task_id}"):
        assert re.search("(?i)Undo (of )?set.stock", await admin.read(path))
    await admin.send_form(f"/inbox/{wait.id}", decision="approve")
    await site.reach.wait(wait.task_id)
    assert site.shop.stock == 12


async def test_a_tool_is_edited_released_and_rolled_back(site, admin):
    async def change(action, status=200, **fields):
        return words(
            await admin.send_form("/tools/-/change", status, name="prices/查询", action=action, **fields)
        )

    assert "Description edited 查价格" in await change("describe", description="查价格")
    assert "Description – " in await change("reset")
    assert "The share is a percentage" in await change("release", 400, version="2", percent="200")
    assert "2 Being released 25% of new tasks" in await change("release", version="2", percent="25")
    assert "2 Stable 100%" in await change("promote", version="2")
    assert "1 Stable 100%" in await change("rollback")


async def test_an_http_tool_is_registered_and_a_refused_form_keeps_its_text(site, admin):
    form = {"name": "get_order", "description": "Get an order.", "method": "GET", "more": '{"timeout": 9}'}
    form["parameters"] = '{"properties": {"id": {"type": "string"}}}'
    refused = await admin.send_form("/tools/-/register", 400, **form, url="https://other.test/{id}")
    assert "is not allowed" in words(refused) and "Get an order." in words(refused)
    await admin.send_form("/tools/-/register", **form, url="https://crm.example.com/{id}")
    assert site.reach.runtime.registry.get("get_order").timeout == 9


async def test_a_call_is_tried_from_its_schema_and_counts_for_its_health(site, admin):
    refused = await admin.send_form("/tools/-/try", 400, name="query_orders", **{"argument.count": "1.5"})
    assert "count" in words(refused) and await site.reach.tasks() == []
    tried = await admin.send_form(
        "/tools/-/try", name="query_orders", **{"argument.region": '"South"', "argument.count": "1"}
    )
    task = await site.reach.wait(tried.url.path.removeprefix("/tasks/"))
    assert task.outcome.data == [{"id": 1, "region": "South", "amount": 7}]
    await site.reach.call("read_catalogue")
    page = await admin.read("/tools")
    assert "query_orders Sales figures for reports Only reads Healthy 0 of 1 failed" in page
    assert "read_catalogue Only reads Failing 1 of 1 failed" in page
    assert "does not say when to use it" in await admin.read("/tools/query_orders")


async def test_a_tool_with_an_invalid_schema_has_a_page_that_says_so(open_site):
    site = await open_site(tools=[recorder(parameters={"properties": {"a": {"enum": 5}}})[0]])
    assert "is not a valid JSON Schema" in await (await site.person()).read("/tools/send")


async def test_a_preview_of_rows_marks_the_cells_that_change(open_site):
    before, after = [{"id": 1, "price": 5}], [{"id": 1, "price": 6}]
    site = await open_site(
        tools=[recorder("update", "L2", preview=lambda: {"before": before, "after": after, "rows": 1})[0]]
    )
    await site.reach.call("update")
    assert "Before and after id price 1 5 → 6 rows 1" in await (await site.person()).read("/inbox")


async def test_a_dry_run_shows_the_write_and_does_not_make_it(site, admin):
    asked = await admin.send_form("/ask", request=plan(["set_stock", {"quantity": 3}], "Fine."), dry_run="on")
    await site.reach.wait(asked.url.path.removeprefix("/ask/"))
    assert "Before 12 After 3" in await admin.read(asked.url.path)
    assert site.shop.writes == []


async def test_a_wrong_pick_is_shown_and_corrected(site, admin):
    task = await site.reach.run(plan(["read_catalogue", {}], ["query_orders", {}], "Done."))
    assert "read_catalogue failed with tool_error, and then query_orders served" in await admin.read(
        "/tools/-/routing"
    )
    await admin.send_form(f"/tasks/{task.id}/correct", tool="query_orders")
    await admin.send_form("/tools/-/routing", request="mail the boss", tool="send_report")
    assert "Learned send_report" in await admin.read("/tools/-/routing", request="mail the boss")
    assert [it.tool for it in await site.reach.registry.changes()] == ["send_report", "query_orders"]
    scopeless = await site.person("root", roles=["admin"])
    await scopeless.send_form("/tools/-/routing", 403, request="mail", tool="echo")


async def test_schedules_and_grants_are_made_and_removed(site, admin):
    admin.cookies["reach_zone"] = "Asia%2FShanghai"
    schedule = {"name": "daily", "task": "Report.", "timezone": "UTC"}
    assert "Write minute, hour" in words(
        await admin.send_form("/triggers/schedules", 400, **schedule, cron="9")
    )
    page = words(await admin.send_form("/triggers/schedules", **schedule, cron="0 9 * * *"))
    assert page.count(" 17:00") == 3 and "restock stock.low" in page
    assert "restock stock.low Suggest a restock order. Runs as trigger:restock" in page
    grant = {"tool": "send_report", "trigger": "operator/daily", "until": "2099-01-31"}
    page = words(await admin.send_form("/triggers/grants", **grant, bounds='{"to": {"allow": ["ops"]}}'))
    assert "send report Active" in page and "2099-02-01 00:00" in page
    [made] = await site.reach.grants.list()
    assert "send report Revoked" in words(await admin.send_form("/triggers/grants/revoke", grant=made.id))
    await admin.send_form("/triggers/schedules/delete", schedule="operator/daily")
    assert await site.reach.schedules.list() == []


async def test_the_audit_is_exported_as_it_is_filtered(site, admin):
    await site.reach.call("echo", principal="=1+1")
    await site.reach.call("read_catalogue")
    saved = await admin.get("/audit/export", params={"status": "success"})
    [row] = csv.DictReader(io.StringIO(saved.content.decode("utf-8-sig")))
    assert (row["tool"], row["asked_by"]) == ("echo", "'=1+1")
    lines = (await admin.get("/audit/export", params={"format": "jsonl"})).text.splitlines()
    assert [json.loads(line)["tool"] for line in lines] == ["echo", "read_catalogue"]


async def test_the_overview_leaves_out_waits_and_pruned_tasks(site, admin, clock):
    await site.reach.call("read_catalogue", principal="buyer")
    task, _ = await asks_for_stock(site)
    clock.advance(7200)
    await decide(site.reach, task, "approve")
    page = await admin.read("/overview", span="24h")
    assert "Volume 2 " in page and "Success rate 50%" in page and "read catalogue Error 1" in page
    assert re.search(r"Latency <?[\d.]+ m?s ", page)
    assert "Volume 1 " in await (await site.person("buyer")).read("/overview")
    await prune(site.reach.runtime.store, site.reach.settings.app, 3600)
    page = await admin.read("/overview")
    assert "Volume 1 " in page and "read_catalogue" not in page
