"""What a page says when the time for something has passed."""

import pytest

from agentreach import File, ToolContext, tool
from agentreach.store.signing import LINK_SECONDS
from tests.console.browsing import form_of
from tests.console.conftest import words
from tests.console.shop import plan
from tests.support.tasks import until

pytest.importorskip("lxml")

DAY = 86_400


@pytest.mark.parametrize("is_noticed", [False, True])
async def test_an_approval_that_expired_while_its_page_was_open_is_not_given(site, admin, clock, is_noticed):
    task = await site.reach.run(plan(["set_stock", {"quantity": 1}], "Not done."))
    link = f"/inbox/{task.waits[0].id}"
    clock.advance(DAY - 60)
    form = form_of(await admin.get(link), link) | {"decision": "approve"}
    clock.advance(60)

    async def has_ended():
        return not (await site.reach.wait(task.id)).waits

    if is_noticed:
        await until(has_ended)
    page = await admin.post(link, data=form)
    assert page.status_code == 409 and "expired" in words(page).lower()
    await until(has_ended)
    assert site.shop.writes == [] and 'value="approve"' not in (await admin.get(link)).text
    assert "expired" in (await admin.read(f"/tasks/{task.id}")).lower()
    assert (await admin.get("/inbox/-/count")).text == "0"


async def test_a_key_that_expires_ends_its_sign_in(site, clock):
    task = await site.reach.run(plan(["set_stock", {"quantity": 1}], "Set."), principal="buyer")
    buyer = await site.person("buyer", scopes=["read", "settle"], days=1 / 24)
    assert "Approve" in await buyer.read(link := f"/inbox/{task.waits[0].id}")
    clock.advance(3600)
    assert "Not done" in words(await buyer.send_form(link, decision="approve"))
    assert (await site.reach.wait(task.id)).status == "waiting"


async def test_an_expired_link_to_a_file_tells_a_browser_so_in_its_language(open_site, clock, tmp_path):
    @tool(risk="L0")
    async def share(context: ToolContext) -> str:
        (path := tmp_path / "订单.csv").write_text("1")
        return context.link_to(File(path))

    site = await open_site(tools=[share], public_url="http://localhost")
    link = (await site.reach.call("share")).result
    browser = site.stranger(accept="text/html,*/*", **{"accept-language": "zh-CN"})
    clock.advance(LINK_SECONDS - 60)
    assert (await browser.get(link)).text == "1"
    clock.advance(60)
    assert "此链接已过期" in await browser.read(link, 404)
    assert "此地址无效" in await browser.read(link.replace(".csv", ".cs"), 404)
    assert "This link has expired" in (await site.stranger().get(link)).json()["message"]
