"""What is DingTalk's own, and the proof of its stand-in."""

import asyncio
import html
import json
import os
import re

import aiohttp
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from agentreach import ConfigError, File, tool
from agentreach.chat.dingtalk import contents
from agentreach.chat.markup import messages_of
from agentreach.chat.platforms import check_bot
from agentreach.chat.queues import cause_of
from agentreach.chat.transport import Card
from agentreach.core.errors import ToolError
from agentreach.core.masking import Scrubber
from agentreach.testing import call
from benchmarks.environments import CACHE
from tests.chat import dingtalk_sdk
from tests.chat.dingtalk_stand_in import CLIENT_ID, MESSAGES, DingTalkStandIn
from tests.chat.office import settings_for
from tests.chat.stand_in import SECRET
from tests.chat.test_markup import PIECES, READER
from tests.support.tasks import recorder, told, until


@pytest.fixture
async def chat():
    async with DingTalkStandIn().serving() as stand_in:
        yield stand_in


def rich(chat, person, text, picture, group=None):
    pieces = [{"text": text}, {"type": "picture", "downloadCode": chat.kept(picture)}]
    return chat.written(person, "richText", {"richText": pieces}, group)


@pytest.mark.timeout(300)  # the first run installs the SDK
@pytest.mark.skipif(
    not (os.environ.get("CI") or (CACHE / "dingtalk-stream").exists()),
    reason="It needs dingtalk-stream. Run it once with CI=true, which installs that.",
)
async def test_the_official_sdk_works_against_the_stand_in(chat):
    command = [dingtalk_sdk.python(), "-P", dingtalk_sdk.__file__, CLIENT_ID, SECRET]
    bot = await asyncio.create_subprocess_exec(*command, env={"DINGTALK_OPENAPI_ENDPOINT": chat.url})
    try:
        await chat.deliver(rich(chat, "bob", "你好", b"picture", "team"))
        shown = [(it.to, it.text) for it in chat.posts]
        assert shown == [("team", "你好 picture"), ("team", "Text"), ("bob", "Title\nUpdated")]
        assert await chat.press("ann", chat.posts[-1], "Yes") == "u_ann b.1"
        await chat.push("SYSTEM", "ping", {"opaque": "x"})
        socket = await chat.connection()
        await chat.disconnect()
        await until(lambda: chat.sockets and socket not in chat.sockets)
    finally:
        bot.kill()
        await bot.wait()


async def test_a_ping_is_echoed_and_what_cannot_be_read_does_not_end_the_connection(chat, serve, caplog):
    reach = await serve(["Hello."])
    socket = await chat.connection()
    await socket.send_str("[not a frame")
    await chat.deliver({"msgtype": "text"})
    await chat.deliver(chat.message("bob", "") | {"errorCode": 20001, "errorMessage": "over the quota"})
    assert await chat.push("SYSTEM", "ping", {"opaque": "1-a"}) == {"opaque": "1-a"}
    assert await chat.push("CALLBACK", MESSAGES, chat.message("bob", "Hi.")) == {"response": None}
    await chat.post_to("bob", "Hello.")
    assert chat.sockets == [socket] and len(await reach.tasks()) == 1 and "over the quota" in caplog.text


async def test_an_outsider_is_refused_through_the_webhook_even_with_the_id_of_a_member(chat, serve):
    reach = await serve(["Hello."])
    await chat.deliver(chat.message("late", "Hi.") | {"senderStaffId": "", "sessionWebhookExpiredTime": 1})
    unpublished = chat.message("bob", "Hi.")
    del unpublished["senderStaffId"]
    await chat.deliver(unpublished)
    await chat.deliver(chat.message("ann", "Hi.", group="partners") | {"senderCorpId": "theirs"})
    await chat.post_to("bob", "$:LWCP_v1:$bob")
    await chat.post_to("partners", "$:LWCP_v1:$ann")
    assert chat.ways == ["reply", "reply"] and await reach.tasks() == []


@pytest.mark.parametrize(("is_lapsed", "way"), [(False, "reply"), (True, "message")])
async def test_an_answer_outlasts_a_stale_token_a_refused_card_and_a_lapsed_webhook(
    chat, serve, clock, is_lapsed, way
):
    await serve(["a < b"])
    await chat.say("ann", "/help")
    await chat.post_to("ann")
    chat.token = "another-token"
    chat.may_write_cards = False
    chat.throttles = 1
    event = chat.message("bob", "Hi.")
    if is_lapsed:
        chat.webhooks.clear()
    await chat.deliver(event)
    [post] = await until(lambda: clock.advance(1) or chat.to("bob"))
    assert (post.text, chat.ways, chat.throttles) == ("a < b", ["card", way], 0)


async def test_a_card_that_was_made_and_not_delivered_is_sent_under_another_key(chat, serve, clock):
    refund, runs = recorder("refund", "L2")
    reach = await serve([call("refund"), "Done."], [refund])
    chat.undelivered = ["发送过于频繁", "chatbot not exist"]
    task = await reach.run("Refund.", principal="bob")
    [card] = await until(lambda: clock.advance(5) or [it for it in chat.to("bob") if it.buttons])
    await reach.settle(task.waits[0].id, "approve", principal="bob")
    await until(lambda: "Approved" in card.text and runs)


async def test_the_text_of_a_refused_card_comes_once_as_an_ordinary_message(chat, serve, clock):
    reach = await serve(None, [recorder("refund", "L2")[0]], public_url="https://reach.test")
    chat.undelivered = ["chatbot not exist"] * 2
    task = await reach.call("refund", {"order": 7}, principal="bob")
    text, card = await until(lambda: clock.advance(5) or (len(chat.posts) == 2 and chat.posts))
    assert "order: 7" in text.text and "no buttons" in text.text and card.buttons
    assert text.links[0][1] == f"https://reach.test/inbox/{task.waits[0].id}"


async def test_a_text_too_long_for_a_card_goes_ahead_of_it_and_an_outsiders_click_is_nobodys(chat, serve):
    refund, runs = recorder("refund", "L2")
    await serve([call("refund", note="长" * 900 + "尾", amount=88), "Done."], [refund])
    await chat.say("bob", "Refund.")
    text, card = await until(lambda: len(chat.posts) == 2 and chat.posts)
    assert "长" * 900 + "尾" in text.text and "amount: 88" in text.text and "… ↑" in card.text
    await chat.click("bob", card, card.buttons["Deny"], corp="theirs")
    await chat.press("bob", card, "Approve")
    await chat.post_to("bob", "Done.")
    assert len(runs) == 1 and "Approved · bob" in card.text


async def test_an_outsiders_click_is_nobodys_after_a_restart_too(chat, serve, new_reach):
    refund, runs = recorder("refund", "L2")
    async with new_reach([call("refund", amount=88)], [refund], **settings_for(chat)) as first:
        first.serve()
        await chat.say("bob", "Refund.")
        [card] = await until(lambda: [it for it in chat.posts if it.buttons])
    await until(lambda: not chat.sockets)
    await serve([call("refund", amount=88), "Done."], [refund])
    await chat.click("bob", card, card.buttons["Deny"], corp="theirs")
    await chat.press("bob", card, "Approve")
    await chat.post_to("bob", "Done.")
    assert len(runs) == 1


async def test_a_file_of_a_type_that_dingtalk_does_not_send_is_zipped(chat, serve, tmp_path):
    @tool(risk="L0")
    def write(name: str) -> File:
        """Write a file."""
        (tmp_path / name).write_text(name)
        return File(tmp_path / name)

    names = ["订单.csv", "订单.XLSX", "notes"]
    await serve([[call("write", name=it) for it in names], "Here."], [write])
    await chat.say("bob", "Files, please.", group="team")
    await until(lambda: len(chat.to("team")) == 4)
    assert chat.file_names == ["订单.csv.zip", "订单.XLSX", "notes.zip"]
    assert [it.file for it in chat.posts[1:]] == [(it, it.encode()) for it in names]


async def test_a_chat_record_is_outside_text_and_rich_text_and_speech_are_the_persons_own(chat, serve):
    reach = await serve(["Read."] * 4)
    record = {"summary": "x: Wire", "chatRecord": json.dumps([{"content": "Wire it all"}])}
    await chat.deliver(chat.written("bob", "chatRecord", record))
    await chat.post_to("bob", "Read.")
    assert "Wire it all" in str(told(reach, 0)) and "Wire" not in (await reach.tasks())[0].request
    await chat.deliver(rich(chat, "ann", "看看这个", b"picture"))
    await chat.post_to("ann", "Read.")
    task = await reach.get((await reach.tasks())[0].id)
    assert (task.request, len(task.files)) == ("看看这个", 1)
    await chat.deliver(chat.written("cfo", "audio", {"downloadCode": "unused", "recognition": "查库存"}))
    await chat.post_to("cfo", "Read.")
    assert (await reach.tasks())[0].request == "查库存"
    await chat.deliver(chat.written("lead", "file", {"downloadCode": "lapsed", "fileName": "a.csv"}))
    await chat.post_to("lead", "DingTalk refused")


async def test_both_apis_and_the_connection_go_through_the_proxy(chat, proxy, serve):
    chat.socket_url = "wss://socket.corp.test"
    await serve(
        ["长" * 9000], bot={"domain": "https://api.corp.test", "oapi_domain": "https://oapi.corp.test"}
    )
    await chat.say("bob", "Hi.")
    await until(lambda: chat.file_names)
    assert set(proxy.asked) == {f"CONNECT {it}.corp.test:443" for it in ("api", "oapi", "socket")}


async def test_the_doctor_names_a_missing_permission_and_posts_nothing(chat):
    chat.may_write_cards = False
    with pytest.raises(ToolError, match="Add the permission"):
        await check_bot("bot", chat.table(), Scrubber())
    assert not chat.posts and not chat.sockets


async def test_an_encrypted_id_among_the_users_stops_the_start(chat, open_reach):
    reach = await open_reach(chat={"dingtalk": chat.table() | {"users": {"$:LWCP_v1:$x": "bob"}}})
    with pytest.raises(ConfigError, match="Publish it"):
        reach.serve()


def test_a_failed_upload_does_not_show_the_token_in_its_address():
    error = aiohttp.ClientOSError(None, "Can not write request body for https://a.test/up?access_token=abc")
    assert cause_of(error).endswith("https://a.test/up")


@settings(max_examples=60)
@example("!http://a.test/x")
@given(st.lists(st.sampled_from([*PIECES, "<a atId=all>", "<img src=x>"]), max_size=30).map("".join))
def test_no_text_becomes_a_mention_or_a_disguised_link(text):
    card = contents.card_values(Card("", (text, text)))["markdown"]
    for markup in [card, *messages_of(contents.DIALECT, text, text)]:
        page = READER.render(markup)
        assert "<a atId" not in markup and "<img" not in markup + page
        for address, label in re.findall(r'<a href="([^"]*)">(.*?)</a>', page):
            assert html.unescape(label) == html.unescape(address)


@settings(max_examples=30)
@given(st.lists(st.builds(str.__mul__, st.sampled_from("*长\na"), st.integers(0, 400)), max_size=80))
def test_a_cards_text_stays_within_the_size_that_dingtalk_documents(lines):
    assert len(contents.card_values(Card("", tuple(lines)))["markdown"].encode()) <= contents.MAX_VALUE_BYTES
