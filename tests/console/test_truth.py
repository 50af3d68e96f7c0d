"""Pages say what happened, in words that a buyer can read, and never what did not."""

import asyncio
import html
import re

import pytest

from agentreach import ReachError, Tool, tool
from agentreach.core.masking import mask_json
from agentreach.server.console.markdown import render_answer
from agentreach.testing import ScriptedModel, call
from tests.console.conftest import words
from tests.console.shop import plan
from tests.console.test_cards import stocked  # noqa: F401
from tests.runtime.test_cards import one_each
from tests.support.tasks import decide, recorder


def in_view(response):
    """As `words`, without what is behind "Details" and "Edit"."""
    text = re.sub(
        r'<details id="(details|edit).*?(?=</article>|<div id="offline")', "", response.text, flags=re.S
    )
    main = re.search(r'<main.*(?=<div id="offline")', text, re.S)[0]
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", main)).split())


def repricing():
    def preview(items):
        return {
            "before": [{"sku": it, "price": 1} for it in items],
            "after": [{"sku": it, "price": 2} for it in items],
        }

    return recorder("reprice", "L2", affects=lambda items: len(items), preview=preview)


async def test_a_part_shows_what_was_approved_and_what_still_waits(open_site):
    site = await open_site(tools=[repricing()[0]])
    admin, task = (
        await site.person(),
        await site.reach.call("reprice", {"items": [f"k{n}" for n in range(6)]}),
    )
    link = f"/inbox/{task.waits[0].id}"
    page = await admin.get(link)
    assert 'max="5"' in page.text and "<summary>6 items</summary>" in page.text
    for typed in ("6", "two"):
        refused = words(await admin.send_form(link, 400, decision="approve_part", approve_part=typed))
        assert "from 1 to 5" in refused and "approve_part" not in refused
    await admin.send_form(link, decision="approve_part", approve_part="2")
    [rest] = (await site.reach.wait(task.id)).waits
    page = await admin.get(link)
    assert "The first 2 of 6 were approved" in words(page) and "The other 4 still wait" in words(page)
    assert page.text.count("<ins>") == 2 and "k2" not in page.text and f"/inbox/{rest.id}" in page.text
    second = await admin.send_form(link, 409, decision="approve_part", approve_part="3")
    assert "already settled (Approved in part, by operator), and what counts is: 2" in words(second)


async def test_a_call_without_a_list_offers_no_part(open_site):
    site = await open_site(tools=[recorder("purge", "L2", affects=lambda: 40)[0]])
    await site.reach.call("purge", {"table": "logs"})
    assert "Approve some" not in await (await site.person()).read("/inbox")


async def test_a_settled_batch_shows_each_decision(stocked):  # noqa: F811
    site, _, task = await stocked(one_each(6))
    for wait in task.waits[:2]:
        await site.reach.settle(wait.id, "approve")
    page = await (await site.person()).get(f"/inbox/{task.waits[0].id}")
    assert "2 were approved and 0 denied. The other 4 still wait." in words(page)
    assert page.text.count('<tbody class="not-made">') == 4


async def test_an_edit_shows_the_change_that_was_approved(site, admin):
    task = await site.reach.call("set_stock", {"quantity": 200})
    page = await admin.send_form(
        f"/inbox/{task.waits[0].id}", decision="edit", **{"argument.quantity": "150"}
    )
    assert "Edited and approved" in words(page) and "Before 12 After 150" in words(page)
    assert "200" not in in_view(page)
    await site.reach.wait(task.id)
    assert "(quantity: 150): 12 → 150 (edited by operator)" in await admin.read(f"/tasks/{task.id}")


async def test_a_receipt_tells_each_change_from_where_the_last_one_left_it(open_reach):
    level = [29]

    @tool(receipt="{before} → {after}", preview=lambda to: {"before": level[0], "after": to})
    def set_level(to: int):
        level[0] = to

    reach = await open_reach([[call("set_level", to=79), call("set_level", to=100)], "Done."], [set_level])
    task = await reach.run("Go.")
    level[0] = 30
    await reach.decide(await reach.card(task.waits[0].id), "approve")
    assert [it.line for it in (await reach.wait(task.id)).receipt] == ["30 → 79", "79 → 100"]


async def test_a_second_answer_is_told_which_one_counted(site, admin):
    task = await site.reach.run(plan(["ask_user", {"question": "Which shop?"}], "Fine."))
    link = f"/inbox/{task.waits[0].id}"
    assert "Your answer was sent" in words(await admin.send_form(link, decision="answer", answer="华东"))
    second = words(await admin.send_form(link, 409, decision="answer", answer="South"))
    assert "already settled (Answered, by operator), and what counts is: 华东" in second
    assert "Nothing was changed" in words(await admin.send_form(link, decision="answer", answer="华东"))
    assert re.search("Answered · operator .* The answer 华东", await admin.read(link))


async def test_a_result_may_be_text_that_starts_with_a_bracket(site, admin):
    task = await site.reach.call("pay_supplier", {"amount": 5})
    page = await admin.send_form(f"/inbox/{task.waits[0].id}", decision="done", done="[bank] no. 77")
    assert re.search(r"It happened · operator .* Its result \[bank\] no. 77", words(page))


async def test_the_owner_sees_an_admins_undo(site, admin):
    task = await decide(
        site.reach, await site.reach.call("set_stock", {"quantity": 5}, principal="buyer"), "approve"
    )
    buyer = await site.person("buyer")
    assert "Undo…" in await buyer.read(f"/tasks/{task.id}")
    undo_id = (await admin.send_form(f"/tasks/{task.id}/undo")).url.path.removeprefix("/tasks/")
    assert "already under way" in words(await admin.send_form(f"/tasks/{task.id}/undo"))
    assert "operator asked for an undo" in await buyer.read(f"/tasks/{task.id}")
    await decide(site.reach, await site.reach.get(undo_id), "approve")
    page = await buyer.get(f"/tasks/{task.id}")
    assert "Status Undone" in words(page) and "Undo…" not in words(page) and f"/tasks/{undo_id}" in page.text
    assert "Undid set stock" in await buyer.read(f"/tasks/{undo_id}")
    assert "Undone" in await buyer.read("/tasks")
    assert "nothing left to undo" in words(await buyer.send_form(f"/tasks/{task.id}/undo"))
    await (await site.person("seller")).read(f"/tasks/{undo_id}", 404)


async def test_a_task_whose_call_failed_is_marked_and_found(site, admin):
    task = await site.reach.run(plan(["read_catalogue", {}], "Sorry."))
    await site.reach.run(plan(["query_orders", {}], "Fine."))
    page = await admin.read("/tasks", status="failed_call")
    assert "No call succeeded" in page and "query_orders" not in page.partition(" Filter ")[2]
    [line] = await site.reach.tasks(with_failed_call=True)
    assert (line.id, line.standing, task.standing) == (task.id, "nothing_done", "nothing_done")


async def test_a_cancel_is_no_failure_and_a_failure_links_to_its_own_entries(site, admin):
    await site.reach.cancel((await site.reach.call("set_stock", {"quantity": 5})).id)
    assert "What fails most" not in await admin.read("/overview")
    await site.reach.call("query_orders")
    await site.reach.call("query_orders", {"count": "many"})
    link = re.search(r'href="(/audit\?tool[^"]*)"', (await admin.get("/overview")).text)[1]
    assert "Entries: 1," in await admin.read(html.unescape(link))


async def test_a_cancel_says_when_it_came_too_late(open_site, monkeypatch):
    monkeypatch.setattr("agentreach.execution.attempt._CANCEL_GRACE_SECONDS", 0)
    loop, started, release = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event()

    @tool(risk="L1", receipt="Paid {amount}")
    def pay(amount: int):
        loop.call_soon_threadsafe(started.set)
        asyncio.run_coroutine_threadsafe(release.wait(), loop).result()

    site = await open_site(tools=[pay])
    admin, ended = await site.person(), await site.reach.run(plan("Hello."))
    assert "Too late: the task had already ended" in words(await admin.send_form(f"/tasks/{ended.id}/cancel"))
    task_id = await site.reach.submit(plan(["pay", {"amount": 5}]))
    await started.wait()
    try:
        page = await admin.send_form(f"/tasks/{task_id}/cancel")
    finally:
        release.set()
    assert (
        "Too late to stop this. May or may not have happened" in words(page) and "data-refresh" in page.text
    )
    while (await site.reach.get(task_id)).receipt[0].status == "unknown":
        await asyncio.sleep(0.01)
    assert "Too late to stop this. Paid 5" in await admin.read(f"/tasks/{task_id}")
    assert "operator had already cancelled" in words(await admin.send_form(f"/tasks/{task_id}/cancel"))


async def test_the_card_of_a_disabled_tool_says_so_first(site, admin):
    task = await site.reach.call("set_stock", {"quantity": 5})
    await site.reach.registry.disable("set_stock")
    link = f"/inbox/{task.waits[0].id}"
    page = await admin.read(link)
    assert re.search('cannot run, even if it is approved. "set_stock" is disabled. Asked by', page)
    assert "Approve" not in page
    assert "still open" in words(await admin.send_form(link, 409, decision="approve"))
    assert "disabled" in (await site.reach.cards())[0].to_json()["calls"][0]["obstacle"]


async def test_a_dry_run_is_listed_as_one_and_its_follow_up_is_one_too(site, admin):
    request = plan(
        ["set_stock", {"quantity": 3}], ["set_stock", {"quantity": 4, "note": "$REF_TO_PREV"}], "Fine."
    )
    asked = await admin.send_form("/ask", request=request, dry_run="on", session="s")
    await site.reach.wait(asked.url.path.removeprefix("/ask/"))
    page = await admin.get(asked.url.path)
    assert re.search(r'name="dry_run" checked', page.text)
    receipt = words(page).partition("Receipt")[2]
    assert "Dry run, not done: set stock" in receipt and "Denied" not in receipt and "$REF" not in receipt
    await site.reach.call("set_stock", {"quantity": 3}, dry_run=True)
    assert [it.standing for it in await site.reach.tasks()] == ["dry_run"] * 2


@pytest.mark.parametrize(
    ("method", "path"), [("POST", "/inbox/a-b"), ("GET", "/audit/export"), ("GET", "/tasks/a/results/r1")]
)
async def test_an_action_after_the_sign_in_ended_says_that_it_was_not_done(open_site, method, path):
    site = await open_site(prefix="/reach")
    page = await site.stranger(Referer=f"{site.url}/tasks?q=a").request(method, path)
    assert "Not done: sign in again." in words(page) and 'name="next" value="/tasks?q=a"' in page.text


async def test_secrets_are_masked_everywhere_and_outlive_an_edit(open_site):
    runs = []

    def connect(api_key: str, host: str):
        runs.append((api_key, host))
        return [{"token": "t-456", "host": host}]

    site = await open_site(tools=[tool(connect, preview=lambda api_key: {"api_key": api_key})])
    admin, task = await site.person(), await site.reach.call("connect", {"api_key": "k-123", "host": "a"})
    link = f"/inbox/{task.waits[0].id}"
    shown = [task.to_json(), task.waits, await site.reach.waits(), await site.reach.card(task.waits[0].id)]
    shown.append((await admin.get(link)).text)
    await admin.send_form(link, decision="edit", **{"argument.api_key": "[redacted]", "argument.host": "b"})
    await site.reach.wait(task.id)
    shown += [(await admin.get(it)).text for it in (link, f"/tasks/{task.id}", f"/tasks/{task.id}/calls/c1")]
    assert "k-123" not in str(shown) and "t-456" not in str(shown)
    assert runs == [("k-123", "b")]


async def test_the_note_of_an_edit_holds_no_secret(open_site, monkeypatch):
    model = ScriptedModel(call("connect", api_key="k-123", host="a"), "Done.")
    monkeypatch.setattr("tests.console.conftest.model", lambda: model)
    site = await open_site(tools=[recorder("connect", "L2")[0]])
    task = await decide(site.reach, await site.reach.run("Go."), "approve", {"api_key": "k-456", "host": "b"})
    page = await (await site.person()).read(f"/tasks/{task.id}/calls/c1")
    assert "A person changed the arguments" in page and "k-123" not in page and "k-456" not in page


async def test_the_columns_that_change_follow_the_first(open_site):
    def preview():
        return {side: [{"id": 1, "note": "x", "price": n}] for n, side in enumerate(("before", "after"))}

    site = await open_site(tools=[recorder("reprice", "L2", preview=preview)[0]])
    await site.reach.call("reprice")
    assert "id price note 1 0 → 1 x" in await (await site.person()).read("/inbox")


async def test_a_change_to_a_tool_is_a_plain_line_in_the_audit(site, admin):
    await site.reach.registry.disable("set_stock")
    assert "Disabled: set_stock" in await admin.read("/audit")


async def test_the_rows_behind_a_card_are_masked(open_reach):
    reach = await open_reach([], [recorder("add", "L2")[0]])
    task = await reach.call("add", {"users": [{"id": n, "login": {"password": "p"}} for n in range(20)]})
    rows = await reach.wait_data(task.waits[0].id)
    assert [row["login"] for row in rows] == [{"password": "[redacted]"}] * 20


def test_json_that_is_cut_off_is_masked_too():
    cut = '{"a":"token","b":[{"token":"x\\"y","n":1}],"密码":123,"api_key":"k-1'
    assert (
        mask_json(cut)
        == '{"a":"token","b":[{"token":"[redacted]","n":1}],"密码":"[redacted]","api_key":"[redacted]"'
    )


async def test_a_changed_item_of_a_list_cannot_take_a_hidden_secret_along(open_reach):
    add, runs = recorder("add", "L2")
    reach = await open_reach([], [add])
    task = await reach.call("add", {"users": [{"id": n, "password": f"p{n}"} for n in (1, 2)]})
    [wait] = task.waits
    with pytest.raises(ReachError, match="`password` is hidden"):
        await reach.settle(wait.id, "approve", {"users": [{"id": 3, "password": "[redacted]"}]})
    await reach.settle(wait.id, "approve", {"users": wait.arguments["users"][1:]})
    await reach.wait(task.id)
    assert runs == [{"users": [{"id": 2, "password": "p2"}]}]


@pytest.mark.parametrize("edit", [{"note": "Bearer {}"}, {"note": "{}"}, {"api_key": "{}-2"}])
async def test_a_program_that_edits_a_wait_cannot_write_its_mask(open_reach, edit):
    connect, runs = recorder("connect", "L2")
    reach = await open_reach([], [connect])
    task = await reach.call("connect", {"api_key": "k-123", "note": "a"})
    [wait] = task.waits
    built = {name: it.format(wait.arguments["api_key"]) for name, it in edit.items()}
    with pytest.raises(ReachError, match="is hidden"):
        await reach.settle(wait.id, "approve", wait.arguments | built)
    await decide(reach, task, "approve", wait.arguments | {"note": "b"})
    assert runs == [{"api_key": "k-123", "note": "b"}]


async def test_a_refused_edit_speaks_to_a_person(open_site):
    schema = {"properties": {"a": {"type": "integer"}}, "minProperties": 1}
    site = await open_site(tools=[recorder("send", "L2", parameters=schema)[0]])
    task = await site.reach.call("send", {"a": 1})
    page = await (await site.person()).send_form(
        f"/inbox/{task.waits[0].id}", 400, decision="edit", **{"argument.a": ""}
    )
    assert "still open" in words(page) and not re.search("top level|call again", words(page))


async def test_handles_codes_and_json_are_behind_details(open_site, monkeypatch):
    rows = [{"id": n, "mail": f"u{n}@other.test"} for n in range(1200)]
    script = [call("get"), call("send", rows="$r1", to="u7@other.test"), "Done."]
    monkeypatch.setattr("tests.console.conftest.model", lambda: ScriptedModel(*script))
    send = recorder("send", "L2", destinations=["to"])[0]
    site = await open_site(tools=[Tool(name="get", handler=lambda: rows, risk="L0", outside_text=True), send])
    admin, task = await site.person(), await site.reach.run("Send them.")
    waiting = [await admin.get(path) for path in ("/inbox", f"/ask/{task.id}")]
    assert (
        "Check where this goes The destination u7@other.test is only in the result of get, row 8"
        in in_view(waiting[0])
    )
    await decide(site.reach, task, "approve")
    for page in (*waiting, await admin.get(f"/tasks/{task.id}")):
        assert "1,200" in in_view(page) and not re.search(
            r"\$r\d|L[012]|sha256|[{}]|[0-9a-f]{16}", in_view(page)
        )


@pytest.mark.parametrize(
    ("answer", "row"),
    [
        ("The webcam has 29.", 2),
        ("摄像头还有 29 件。", 2),
        ("The cable has 1,500.", 0),
        ("One has 29.", None),
        ("There are 4 products.", None),
    ],
)
async def test_a_source_links_its_figure_to_its_row(open_site, monkeypatch, answer, row):
    stock = [("cable", "线", 1500), ("mouse", "鼠标", 29), ("webcam", "摄像头", 29), ("hub", "集线器", 4)]
    rows = [dict(zip(("product", "名称", "quantity"), it, strict=True)) for it in stock]
    monkeypatch.setattr("tests.console.conftest.model", lambda: ScriptedModel(call("list_stock"), answer))
    site = await open_site(tools=[Tool(name="list_stock", handler=lambda: rows, risk="L0")])
    task = await site.reach.run("How is the stock?")
    page = await (await site.person()).get(f"/ask/{task.id}")
    link = re.search(r'<a href="([^"]*)"><b>', page.text)[1]
    assert link == f"/tasks/{task.id}/calls/c1" + ("" if row is None else f"?row={row}")
    assert re.findall(r'<a class="figure" href="([^"]*)">[\d,]+</a>', page.text) == [link]


@pytest.mark.parametrize(
    ("answer", "links"),
    [
        ("共12单，另有 12 件。", 2),
        ("120, 3.12, 12.5, A12, 12%, 2026-12-01", 0),
        ("[12](https://a.test) `12` 12 [unverified], then 12.", 1),
    ],
)
def test_only_a_whole_figure_is_a_link(answer, links):
    assert render_answer(answer, {"12": "/row"}).count('href="/row"') == links


async def test_a_large_json_result_keeps_its_raw_start_under_details(open_site):
    def report():
        return {f"k{n}": {"text": "x" * 300} for n in range(800)}

    site = await open_site(tools=[tool(report, risk="L0")])
    task = await site.reach.call("report")
    page = await (await site.person()).get(f"/tasks/{task.id}/calls/c1")
    assert "too large" in in_view(page) and "k0" not in in_view(page) and "k0" in words(page)


async def test_a_task_lists_its_attached_files(site, admin, tmp_path):
    (tmp_path / "报价.txt").write_text("42")
    task = await site.reach.run(plan("Seen."), files=[tmp_path / "报价.txt"])
    assert "Attached files ↓ 报价.txt" in await admin.read(f"/tasks/{task.id}")


async def test_an_undo_is_listed_in_words(site, admin):
    task = await decide(site.reach, await site.reach.call("set_stock", {"quantity": 5}), "approve")
    await site.reach.undo(task.id)
    page = await admin.read("/tasks")
    assert "Undo a task" in page and task.id not in page


async def test_a_task_that_only_apologises_does_not_raise_the_success_rate(site, admin):
    await site.reach.run(plan(["read_catalogue", {}], "Sorry."))
    await site.reach.run(plan("Hello."))
    assert "Success rate 50%" in await admin.read("/overview")


@pytest.mark.parametrize(("language", "reason"), [("en", "Grant does not cover it"), ("zh", "授权未覆盖")])
async def test_a_card_keeps_the_id_of_a_grant_under_details(site, admin, language, reason):
    await admin.send_form(
        "/triggers/grants",
        tool="set_stock",
        principal="operator",
        until="2099-01-31",
        **{"max:quantity": "5"},
    )
    await site.reach.call("set_stock", {"quantity": 9})
    assert reason in in_view(await admin.get("/inbox", headers={"accept-language": language}))


async def test_the_success_filter_lists_only_what_says_success(site, admin, monkeypatch):
    monkeypatch.setattr("agentreach.server.console.pages.tasks.ROWS_ON_A_PAGE", 1)
    done = await site.reach.run(plan(["query_orders", {}], "Fine."))
    await site.reach.run(plan(["read_catalogue", {}], "Sorry."))
    for _ in range(2):
        await site.reach.run(plan("Fine."), dry_run=True)
    page = await admin.get("/tasks?status=success")
    assert set(re.findall(r"/tasks/([0-9a-f]+)", page.text)) == {done.id} and "before=" not in page.text
