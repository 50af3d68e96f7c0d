from datetime import UTC, datetime, timedelta
from importlib import import_module

import pytest
from aiohttp.test_utils import TestServer

from agentreach import Reach
from agentreach.testing import ScriptedModel, call
from tests.support.tasks import decide, endings, told

REPORT, ALERT = "龙井 sold 52. Its bid is now 1.8.", "ALERT: 普洱 sold 3, against a usual 30."
PROPOSAL = "Order 288 of CUP-1 from cups.example.com."


def adjust(yuan=1.8):
    return call("adjust_ad_keywords", bids=[{"keyword": "西湖龙井", "yuan": yuan}])


MORNING = [
    call("read_sales"),
    adjust(),
    call("update_stock"),
    call("ops_send_chat_message", text=REPORT),
    call("ops_send_chat_message", text=ALERT),
    "Finished.",
]
RESTOCK = [
    None,  # the event is the first turn
    call("look_up_product", sku="$r1.data.sku"),
    call("purchasing_send_chat_message", text=PROPOSAL),
    "Finished.",
]


@pytest.fixture
async def shop(enter_example, monkeypatch, clock):
    enter_example("shop_assistant")
    async with TestServer(import_module("robot").app) as robot:
        for group in ("ops", "purchasing"):
            monkeypatch.setenv(
                f"REACH_CONNECTORS__{group.upper()}__URL", str(robot.make_url(f"/{group}/robot/send"))
            )
        yield lambda *turns: Reach.from_config(model=ScriptedModel(*turns), clock=clock)


async def at_nine_in_shanghai(reach, clock):
    nine = (datetime.now(UTC) + timedelta(days=1)).replace(hour=1, minute=0, second=1)
    clock.advance(nine.timestamp() - 60 - clock())
    await reach.runtime.triggers.start_due()
    assert await reach.tasks() == []
    clock.advance(60)
    await reach.runtime.triggers.start_due()
    [line] = await reach.tasks()
    return await reach.wait(line.id)


def posted(capsys):
    return [line for line in capsys.readouterr().out.splitlines() if line.startswith("[")]


async def test_under_grants_the_morning_runs_unattended_and_ads_wait_for_the_sales(shop, clock, capsys):
    await import_module("grants").main(shop())
    clock.advance(86_400)
    async with shop(adjust(), *MORNING) as reach:
        task = await at_nine_in_shanghai(reach, clock)
        assert [row["sku"] for row in told(reach)[1]["data"] if row["anomaly"]] == ["TEA-2"]
    assert (task.status, task.origin, task.receipt[0].code) == (
        "success",
        "automatic",
        "prerequisite_missing",
    )
    assert all(entry.approved_by.startswith("grant") for entry in task.receipt[2:])
    assert posted(capsys) == [f"[ops] {REPORT}", f"[ops] {ALERT}"]
    assert import_module("shop").sql("SELECT bid, stock FROM products")[0] == {"bid": 1.8, "stock": 358}


async def test_without_grants_each_write_waits_for_an_approver(shop, clock, capsys):
    async with shop(*MORNING) as reach:
        task = await at_nine_in_shanghai(reach, clock)
        for tool in ("adjust_ad_keywords", "update_stock", "ops_send_chat_message"):
            assert ([(it.tool, it.settler) for it in task.waits], posted(capsys)) == (
                [(tool, "approver")],
                [],
            )
            task = await decide(reach, task, "approve")
    assert posted(capsys) == [f"[ops] {REPORT}"]


async def test_a_bid_beyond_the_grant_waits(shop, clock):
    await import_module("grants").main(shop())
    async with shop(call("read_sales"), adjust(30)) as reach:
        task = await at_nine_in_shanghai(reach, clock)
    assert endings(task) == [("read_sales", "success"), ("adjust_ad_keywords", "waiting")]


async def test_low_stock_gives_purchasing_one_proposal_that_nobody_asked_for(shop, capsys):
    await import_module("grants").main(shop())
    async with shop(*RESTOCK) as reach:
        for stock in (6, 6, 50):
            data = {"sku": "CUP-1", "stock": stock}
            await reach.emit({"type": "stock.low", "source": "warehouse", "id": str(stock), "data": data})
        [line] = await reach.tasks()
        assert (await reach.wait(line.id)).status == "success"
        assert told(reach)[1]["data"]["lead_days"] == 10
    assert posted(capsys) == [f"[purchasing] {PROPOSAL}"]


async def test_trying_it_now_runs_both_triggers_under_their_grants(shop, capsys):
    def turn(number):
        return lambda request: (RESTOCK if "purchasing" in request.system else MORNING)[number]

    await import_module("grants").main(shop())
    await import_module("try_now").main(shop(*map(turn, range(len(MORNING)))))
    assert posted(capsys) == [f"[ops] {REPORT}", f"[ops] {ALERT}", f"[purchasing] {PROPOSAL}"]
