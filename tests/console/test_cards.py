"""Cards in the console and over HTTP."""

import html
import re
from functools import partial

import pytest

from agentreach import Rule, Table, Tool, tool
from agentreach.testing import ScriptedModel, call
from tests.console.conftest import words
from tests.runtime.test_cards import Stock, one_each

APPROVER = {"roles": ["approver"], "scopes": ["read", "settle"]}
ROWS = [{"id": n, "name": "=1+1<b>客户</b>"} for n in range(120)]


@tool(risk="L2")
def send(rows: Table) -> None: ...


@pytest.fixture
async def stocked(open_site, monkeypatch):
    """Starts a task of the buyer's with this script."""

    async def start(script):
        stock = Stock()
        monkeypatch.setattr("tests.console.conftest.model", lambda: ScriptedModel(*script))
        site = await open_site(tools=[stock.tool, send, Tool(name="get", handler=lambda: ROWS, risk="L0")])
        return site, stock, await site.reach.run("请<i>补货</i>。", principal="buyer")

    return start


def form_of(page):
    """As a browser would send the form that approves."""
    inputs = re.findall(r'<input [^>]*name="((?:seen|run)[^"]*)"(?: value="([^"]*)")?', page.text)
    return {name: html.unescape(value) or "on" for name, value in inputs} | {"decision": "approve"}


async def client_of(site, name, **rights):
    return site.stranger(Authorization=f"Bearer {(await site.keys.create(name, **rights))[1]}")


async def test_one_form_decides_thirty_calls_and_a_second_click_changes_nothing(stocked):
    site, stock, task = await stocked(one_each())
    lead, other = [await site.person(name, **APPROVER) for name in ("lead", "other")]
    page = await lead.get("/inbox")
    assert page.text.count("<article") == 1 and "请<i>补货</i>。" in words(page) and "<i>" not in page.text
    form = form_of(page)
    del form[f"run.{task.waits[4].id}"]
    path = f"/inbox/{task.waits[0].id}/all"
    await lead.send_form(path, **form)
    assert "29 were approved and 1 denied" in words(await lead.send_form(path, **form))
    await other.send_form(path, 409, **form_of(page))
    await site.reach.wait(task.id)
    assert stock.runs == [(f"茶-{n}", 1) for n in range(30) if n != 4]


async def test_a_page_is_fresh_and_approves_only_what_it_showed(stocked):
    site, stock, task = await stocked(one_each(1))
    lead = await site.person("lead", **APPROVER)
    for level_at_click, status in ((556, "waiting"), (555, "success")):
        path = f"/inbox/{task.waits[0].id}"
        stock.levels["茶-0"] = 555
        page = await lead.get(path)
        assert "555" in words(page)
        stock.levels["茶-0"] = level_at_click
        await lead.send_form(path, **form_of(page))
        task = await site.reach.wait(task.id)
        assert task.status == status


async def test_an_approver_pages_and_downloads_the_rows_behind_a_handle(stocked):
    site, _, task = await stocked([call("get"), call("send", rows="$r1")])
    lead = await site.person("lead", **APPROVER)
    path = f"/inbox/{task.waits[0].id}"
    assert f"{path}/rows?name=rows" in (await lead.get(path)).text
    last = await lead.get(f"{path}/rows", params={"name": "rows", "offset": 100})
    assert "119 =1+1<b>客户</b>" in words(last) and "<b>" not in last.text
    csv = (await lead.get(f"{path}/download", params={"name": "rows", "format": "csv"})).text
    assert csv.count("'=1+1") == 120
    await (await site.person("seller")).read(f"{path}/rows", 404)

    api = await client_of(site, "lead", **APPROVER)
    path = f"/agent/wait/{task.waits[0].id}"
    rows = (await api.get(f"{path}/rows", params={"offset": 100, "limit": 15})).json()
    assert (rows["rows"], rows["total"], rows["next"]) == (ROWS[100:115], 120, 115)
    assert (await api.get(f"{path}/data")).json() == ROWS
    assert (await api.get(f"/agent/task/{task.id}/results/r1")).status_code == 404
    assert (await (await client_of(site, "seller")).get(f"{path}/data")).status_code == 404


async def test_a_card_is_listed_opened_and_decided_over_http(stocked):
    site, stock, task = await stocked(one_each())
    api = await client_of(site, "lead", **APPROVER)
    [listed] = (await api.get("/agent/cards")).json()["items"]
    stock.levels["茶-2"] = 3
    card = (await api.get(f"/agent/wait/{listed['id']}")).json()
    assert (card["request"], card["calls"][2]["wait"]["preview"]["after"]) == (task.request, 4)
    calls = {it["wait"]["id"]: it["seen"] for it in card["calls"]}
    body = {"decision": "approve", "calls": calls, "leave_out": [card["id"]]}
    assert (
        await api.post("/agent/cards", json=body | {"calls": {card["id"]: "x"}, "leave_out": []})
    ).is_client_error
    assert (await api.post("/agent/cards", json=body)).json()["denied"] == [card["id"]]
    assert (await api.post("/agent/cards", json=body)).status_code == 409
    assert ((await site.reach.wait(task.id)).status, len(stock.runs)) == ("success", 29)


class TestUnderARule:
    @pytest.fixture
    def new_reach(self, new_reach):
        rule = Rule(tool="adjust", then="approve", approver_role="manager", approvals=2)
        return partial(new_reach, policy={"rules": [rule]})

    async def test_two_managers_decide_one_card_which_the_badge_counts_once(self, stocked):
        site, stock, task = await stocked(one_each())
        for name, left_out in (("first", 0), ("second", 7)):
            manager = await site.person(name, roles=["manager"], scopes=["read", "settle"])
            page = await manager.get("/inbox")
            assert page.text.count("<article") == 1 and 'class="count">1<' in page.text and not stock.runs
            form = form_of(page)
            del form[f"run.{task.waits[left_out].id}"]
            await manager.send_form(re.search(r'action="[^"]*(/inbox/[^"]*/all)"', page.text)[1], **form)
        await site.reach.wait(task.id)
        assert stock.runs == [(f"茶-{n}", 1) for n in range(30) if n not in (0, 7)]
