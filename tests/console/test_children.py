"""The waits of a sub-agent, as the pages of its parent show them."""

import pytest

from agentreach import Agent, ToolContext, tool
from tests.console.browsing import form_of
from tests.console.conftest import words
from tests.console.shop import Shop, plan
from tests.console.test_two_servers import showing

pytest.importorskip("lxml")


@pytest.fixture
async def site(open_site):
    shop, addresses = Shop(), []

    @tool(risk="L1", callback_seconds=3600)
    async def render(context: ToolContext) -> str:
        addresses.append(context.callback_url)
        return "job 7"

    clerk = Agent(name="clerk", description="Keeps the stock.", tools=["set_stock", "render"])
    site = await open_site(tools=[*shop.tools(), render, clerk], public_url="http://localhost")
    site.shop, site.addresses = shop, addresses
    return site


def delegate(site, *turns):
    return site.reach.run(plan(["clerk", {"task": plan(*turns, "Child over.")}], "Fine."), session="s")


@pytest.mark.parametrize("section", ["ask", "tasks"])
async def test_a_childs_approval_is_given_on_its_parents_page(site, admin, section):
    task = await delegate(site, ["set_stock", {"quantity": 3}])
    link, path = f"/inbox/{task.waits[0].id}", f"/{section}/{task.id}"
    assert (await admin.get("/inbox/-/count")).text == "1"
    await (await site.person("other", scopes=["read", "settle"])).send_form(link, 404, decision="approve")
    after = await admin.post(link, data=form_of(await admin.get(path), link) | {"decision": "approve"})
    assert after.url.path == path
    await showing(admin, path, "Answer Fine.")
    assert site.shop.writes == [("set_stock", 3, "")]


async def test_cancelling_the_parent_takes_back_its_childs_approval(site, admin):
    task = await delegate(site, ["set_stock", {"quantity": 3}])
    form = form_of(await admin.get("/inbox"), link := f"/inbox/{task.waits[0].id}")
    await admin.send_form(f"/tasks/{task.id}/cancel")
    late = await admin.post(link, data=form | {"decision": "approve"})
    assert late.status_code == 409 and "cancel" in words(late).lower()
    assert site.shop.writes == [] and (await admin.get("/inbox/-/count")).text == "0"


async def test_a_childs_callback_is_shown_on_the_parent_and_wakes_it_once(site, admin):
    task = await delegate(site, ["render", {}])
    page = await admin.get(path := f"/tasks/{task.id}")
    (address,) = site.addresses
    assert "callback" in words(page).lower() and "data-refresh" in page.text
    assert address.rpartition(".")[2] not in page.text and (await admin.get("/inbox/-/count")).text == "0"
    job = site.stranger()
    assert [(await job.post(address, json={"made": "海报.png"})).status_code for _ in range(2)] == [200, 409]
    assert "海报.png" in words(await showing(admin, path, "Answer Fine."))


async def test_a_childs_callback_that_never_comes_ends_at_its_deadline(site, admin, clock):
    task = await delegate(site, ["render", {}])
    clock.advance(3600)
    assert (await site.stranger().post(site.addresses[0], json={})).status_code == 409
    assert "had not called back" in words(await showing(admin, f"/tasks/{task.id}", "Answer Fine."))
