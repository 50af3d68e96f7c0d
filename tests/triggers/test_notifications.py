import asyncio

import pytest
from aiohttp import web

from agentreach import ConfigError, Reach, tool
from agentreach.testing import call
from tests.connectors.chat_mock import Robots
from tests.connectors.serving import serving_handler
from tests.support.processes import die, exit_code, note, noted, spawn
from tests.support.smtp import MailServer
from tests.support.tasks import decide, recorder, until

PRIVATE = "工资 9000"
URL = "https://reach.example.com"
ALL = ["approval", "outcome", "takeover", "input", "expired", "success", "failed", "cancelled"]
PAYING = [call("pay", note=PRIVATE, password="hunter22"), f"Noted: {PRIVATE}"]
TEXT = {"parameters": {"type": "object", "properties": {"text": {"type": "string"}}}}
pay = recorder("pay", "L2")[0]


@pytest.fixture
async def robots():
    robots = Robots()
    async with serving_handler(robots.answer) as robots.url:
        yield robots


@pytest.fixture
def group(robots):
    """Settings with a chat group that is told."""
    return lambda **keys: {
        "connectors": {"group": {"type": "chat", **robots.settings("dingtalk")}},
        "notify": {"ops": {"tool": "send_chat_message", **keys}},
        "public_url": URL + "/",
    }


async def send_due(*reaches):
    for _ in range(2):  # the second look meets the notices of the first
        await asyncio.gather(*(channel.send_due() for reach in reaches for channel in reach.runtime.channels))


def headlines(robots):
    return [text.splitlines()[0] for text in robots.posted]


async def test_an_approval_and_a_result_are_told_once_with_links_and_nothing_private(
    open_reach, robots, group
):
    reach = await open_reach(PAYING, [pay], **group(on=ALL))
    reach.serve()
    task = await reach.run(PRIVATE, principal="buyer")
    await until(lambda: robots.posted)
    await decide(reach, task, "approve")
    await until(lambda: len(robots.posted) == 2)
    await send_due(reach)
    assert headlines(robots) == ["Approval needed: pay", "Task succeeded"]
    assert robots.posted[0].endswith(f"{URL}/inbox/{task.waits[0].id}")
    assert robots.posted[1].endswith(f"{URL}/tasks/{task.id}") and "工资" not in "".join(robots.posted)
    assert [entry.tool async for entry in reach.audit(asked_by="notify:ops")] == ["send_chat_message"] * 2


async def test_a_wait_for_a_named_role_is_told_to_that_role_alone(open_reach):
    tell_all, to_all = recorder("tell_all", **TEXT)
    tell_managers, to_managers = recorder("tell_managers", **TEXT)
    rules = [
        {"tool": "pay", "when": {"n": {"above": 100}}, "then": "approve", "approver_role": "manager"},
        {"tool": "tell_*", "then": "confirm"},
    ]
    channels = {
        "all": {"tool": "tell_all"},
        "managers": {"tool": "tell_managers", "approver_roles": ["manager"]},
    }
    reach = await open_reach(None, [pay, tell_all, tell_managers], policy={"rules": rules}, notify=channels)
    reach.serve()
    small, large = [await reach.call("pay", {"n": it}, principal="clerk") for it in (5, 500)]
    await until(lambda: to_all and to_managers)
    await send_due(reach)
    assert [small.id in it["text"] for it in to_all] == [True]
    assert [large.id in it["text"] and '"manager"' in it["text"] for it in to_managers] == [True]


async def test_a_card_of_thirty_calls_is_one_notice_and_so_is_its_expiry(open_reach, robots, group, clock):
    reach = await open_reach([[call("pay", n=n) for n in range(30)], "Expired."], [pay], **group())
    reach.serve()
    task = await reach.run("Pay.")
    await until(lambda: robots.posted)
    clock.advance(86401)
    await reach.wait(task.id)
    await send_due(reach)
    await until(lambda: len(robots.posted) > 1)
    assert headlines(robots) == ["Approval needed: pay, 30 calls", "The approval expired: pay"]


async def test_mail_carries_details_only_of_the_principals_that_the_config_names(open_reach):
    with MailServer() as server:
        mail = {"type": "email", "host": "127.0.0.1", "port": server.port, "sender": "reach@example.com"}
        own = {"tool": "send_email", "to": "buyer@example.com", "details": True, "principals": ["buy*"]}
        reach = await open_reach(PAYING, [pay], connectors={"mail": mail}, notify={"own": own})
        _, task = [await reach.run("Pay\nthem.", principal=who) for who in ("seller", "buyer")]
        await send_due(reach)
    (message,) = server.messages
    assert (message["To"], message["Subject"]) == ("buyer@example.com", "Approval needed: pay")
    body = message.get_content()
    assert all(part in body for part in (PRIVATE, "Request: Pay them.", f"reach show {task.id}"))
    assert "hunter22" not in body


async def test_what_another_process_did_is_told_once_by_two_workers(open_reach, robots, group, clock):
    other = await open_reach(PAYING, [pay])
    await decide(other, await other.run("Before notifications were set up."), "approve")
    waiting = await other.run("Go.")
    workers = [await open_reach(PAYING, [pay], **group(on=ALL)) for _ in range(2)]
    await send_due(*workers)
    await decide(other, await other.run(f"Settled before anyone was told: {PRIVATE}"), "approve")
    await send_due(*workers)
    clock.advance(86401)
    await other.get(waiting.id)
    await send_due(*workers)
    assert headlines(robots) == ["Approval needed: pay", "Task succeeded", "The approval expired: pay"]


async def test_a_notice_in_doubt_is_neither_repeated_nor_told_of(open_reach, robots, group):
    settings = group(on=ALL)
    settings["notify"]["second"] = settings["notify"]["ops"]
    reach = await open_reach(tools=[pay], **settings)
    robots.faults[0] = lambda request: web.Response(status=502)
    await reach.call("pay")
    await send_due(reach)
    assert (robots.requests, [wait.kind for wait in await reach.waits()]) == (2, ["approval", "outcome"])


@pytest.mark.parametrize("code", [130101, 660026, 123456])
async def test_a_notice_that_was_refused_is_sent_later(open_reach, robots, group, clock, code):
    reach = await open_reach(tools=[pay], **group())
    robots.faults[0] = lambda request: web.json_response({"errcode": code, "errmsg": "no"})
    await reach.call("pay")
    await send_due(reach)
    assert robots.posted == []
    for _ in range(2):
        clock.advance(700)
        await send_due(reach)
    assert headlines(robots) == ["Approval needed: pay"]


async def test_a_throttle_that_comes_as_http_400_is_told_from_a_bad_request(open_reach, robots):
    reach = await open_reach(connectors={"group": {"type": "chat", **robots.settings("feishu")}})
    for number, said in enumerate(["Bad Request", "too many request"]):
        robots.faults[number] = lambda _, said=said: web.json_response(
            {"code": 9499, "msg": said}, status=400
        )
    codes = [(await reach.call("send_chat_message", {"text": text})).outcome for text in ("一", "二")]
    assert ([it.status for it in codes], robots.posted) == (["error", "success"], ["二"])


@pytest.mark.parametrize("seconds", [-365 * 86400, -30])
async def test_notices_go_out_after_the_clock_is_set_back(open_reach, robots, group, clock, seconds):
    reach = await open_reach(["Done."], **group(on=ALL))
    await send_due(reach)
    robots.faults[0] = lambda request: web.json_response({"errcode": 130101, "errmsg": "too fast"})
    clock.advance(seconds)
    await reach.run("Go.")
    await send_due(reach)
    clock.advance(seconds)
    await send_due(reach)
    assert headlines(robots) == ["Task succeeded"]


def posting(folder, dies_at=None):
    @tool(risk="L1")
    async def post(text: str) -> None:
        note(folder, text.splitlines()[1])
        if len(noted(folder)) == dies_at:
            die()

    return Reach(tools=[pay, post], folder=folder, notify={"ops": {"tool": "post"}})


async def tell_and_die(folder):
    async with posting(folder, dies_at=2) as reach:
        for number in range(3):
            await reach.call("pay", {"n": number})
        await send_due(reach)


async def test_after_a_crash_the_rest_is_told_and_nothing_twice(tmp_path):
    assert await exit_code(spawn(tell_and_die, tmp_path)) == -9
    async with posting(tmp_path) as reach:
        await send_due(reach)
    assert len(noted(tmp_path)) == len(set(noted(tmp_path))) == 3


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"tool": "send_chat"}, 'Did you mean "send_chat_message"'),
        ({"to": "ops@example.com"}, "does not take to"),
        ({"on": ["done"]}, "'success'"),
    ],
)
async def test_a_wrong_channel_names_the_key_and_the_fix(open_reach, group, keys, message):
    with pytest.raises(ConfigError, match=message):
        await open_reach(**group(**keys))


async def test_a_channel_is_told_in_its_language(open_reach, robots, group):
    reach = await open_reach(PAYING, [pay], **group(language="zh", details=True))
    await reach.run("Go.")
    await send_due(reach)
    assert headlines(robots) == ["需要审批：pay"]
    assert "截止时间" in robots.posted[0] and "理由: 这是敏感操作，需要确认。" in robots.posted[0]
