"""The console in a real browser. The tests share one, and its event loop."""

import asyncio
from contextlib import AsyncExitStack

import openpyxl
import pytest
import pytest_asyncio
from aiohttp import web
from aiohttp.test_utils import TestServer

from agentreach import Tool
from agentreach.server.console.sessions import Sessions
from tests.console.conftest import start_site
from tests.console.shop import plan
from tests.server.deployment import ADMIN_TOKEN
from tests.support import servers

playwright = pytest.importorskip("playwright.async_api", reason="Playwright is not installed")
expect = playwright.expect
pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    chromium = servers.program("chromium", "chromium")
    expect.set_options(timeout=30_000)
    async with playwright.async_playwright() as driver:
        started = await driver.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        yield started
        await started.close()


@pytest_asyncio.fixture(loop_scope="module")
async def visit(browser, new_reach, monkeypatch):
    """Gives a site under a prefix, and a page. A script error or a breach of the policy fails the test."""
    monkeypatch.setenv("REACH_ADMIN_TOKEN", ADMIN_TOKEN)
    problems = []
    async with AsyncExitStack() as stack:

        async def start(tools=None, **device):
            site = await start_site(stack, new_reach, live=True, prefix="/reach", tools=tools)
            page = await (await stack.enter_async_context(await browser.new_context(**device))).new_page()
            page.on("pageerror", problems.append)
            page.on("console", lambda message: message.type == "error" and problems.append(message.text))
            return site, page

        yield start
    assert problems == []


async def enter(site, page, path="/"):
    """By the link that `reach serve` prints."""
    await page.goto(
        f"{site.url}/sign-in?next={path}#code={await Sessions(site.service).invite()}", wait_until="commit"
    )
    await page.wait_for_url(site.url + path)


async def test_sign_in_run_a_task_approve_with_a_double_click_and_download_the_workbook(visit, tmp_path):
    site, page = await visit()
    await page.goto(site.url + "/")
    await page.get_by_label("API key or admin token").fill(ADMIN_TOKEN)
    await page.keyboard.press("Enter")
    export = ["export_to_excel", {"rows": "$r1", "filename": "订单"}]
    await page.get_by_label("Request").fill(
        plan(["query_orders", {}], export, ["set_stock", {"quantity": 62}], "Done.")
    )
    await page.keyboard.press("Control+Enter")
    await expect(page.locator("#receipt")).to_contain_text("120 rows")
    await page.get_by_role("button", name="Approve", exact=True).dblclick()
    await expect(page.locator("#answer")).to_contain_text("Done.")
    assert site.shop.writes == [("set_stock", 62, "")]

    async with page.expect_download() as download:
        await page.get_by_role("link", name="↓ 订单.xlsx").click()
    await (await download.value).save_as(tmp_path / "saved.xlsx")
    assert openpyxl.load_workbook(tmp_path / "saved.xlsx").active.max_row == 121

    await page.get_by_role("link", name="Tools").click()
    await page.get_by_role("link", name="set_stock").click()
    await page.get_by_role("button", name="Disable").click()
    await expect(page.get_by_text("This tool is disabled")).to_be_visible()
    assert (await site.reach.call("set_stock", {"quantity": 1})).outcome.code == "tool_disabled"


async def test_a_chat_link_leads_through_sign_in_to_an_unknown_outcome_on_a_phone(visit):
    site, page = await visit(viewport={"width": 360, "height": 740}, locale="zh-CN", has_touch=True)
    task = await site.reach.call("pay_supplier", {"amount": 4800}, principal="buyer")
    _, token = await site.keys.create("lead", roles=["approver"], scopes=["read", "settle"])
    await page.goto(f"{site.url}/inbox/{task.waits[0].id}")
    await page.get_by_label("API 密钥或管理员令牌").fill(token)
    await page.get_by_role("button", name="登录").tap()
    await expect(page.get_by_text("打开“pay supplier”所写入的系统")).to_be_visible()
    assert await page.evaluate("document.documentElement.scrollWidth") == 360
    await page.get_by_text("已生效…").tap()
    await page.get_by_label("操作结果").fill("单号 77")
    await page.get_by_role("button", name="记为已生效").tap()
    await expect(page.get_by_text("确认已生效", exact=True)).to_be_visible()
    assert (await site.reach.wait(task.id)).outcome.data == "单号 77"
    assert site.shop.writes == [("pay_supplier", 4800)]


async def test_the_count_goes_up_and_the_cards_stay_where_they_are(visit):
    site, page = await visit()
    await site.reach.call("set_stock", {"quantity": 1})
    await page.clock.install()
    await enter(site, page, "/inbox")
    await site.reach.call("set_stock", {"quantity": 2})
    await page.clock.run_for(5000)
    await expect(page.locator("#waiting")).to_have_text("2")
    assert await page.locator(".wait").count() == 1
    await page.get_by_text("Something new is waiting").click()
    await expect(page.locator(".wait")).to_have_count(2)


async def test_the_reply_shows_as_it_is_written(visit, monkeypatch):
    site, page = await visit([])
    model, release = site.reach.runtime.model(), asyncio.Event()
    whole_reply = model.reply

    async def reply(request):
        request.on_text("<b>库存")
        await release.wait()
        return await whole_reply(request)

    monkeypatch.setattr(model, "reply", reply)
    await enter(site, page, f"/ask/{await site.reach.submit(plan('Enough.'))}")
    await expect(page.locator("#draft")).to_have_text("<b>库存")
    release.set()
    await expect(page.locator("#answer")).to_contain_text("Enough.")


async def test_steps_come_live_and_their_markup_loads_nothing(visit):
    fetched, release = [], asyncio.Event()

    async def picture(request):
        fetched.append(request.path)
        return web.Response()

    async def echo(text):
        await release.wait()
        return text

    outside = web.Application()
    outside.router.add_get("/{name}", picture)
    async with TestServer(outside) as server:
        site, page = await visit([Tool(name="echo", handler=echo, risk="L0", timeout=120)])
        markup = f"<img src='{server.make_url('/tag')}'><script>window.ran=1</script>"
        answer = f"**Look** ![chart]({server.make_url('/markdown')}) {markup}"
        task_id = await site.reach.submit(plan(["echo", {"text": markup}], answer))
        await enter(site, page, f"/ask/{task_id}")
        await expect(page.locator("#receipt")).to_contain_text("Under way: echo")
        release.set()
        await expect(page.locator("#answer strong").first).to_have_text("Look")
        for part in ("#answer", "#receipt"):
            await expect(page.locator(part)).to_contain_text(markup[:70])
        assert await page.locator("main img, main script").count() == 0
        assert (await page.evaluate("window.ran"), fetched) == (None, [])
