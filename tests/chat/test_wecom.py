"""What is WeCom's own, and the proof of its stand-in."""

import asyncio
import html
import io
import json
import os
import random
import re
import shutil
import subprocess
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentreach import File, tool
from agentreach.api.doctor import Doctor
from agentreach.chat.markup import messages_of
from agentreach.chat.platforms import check_bot, transport_for
from agentreach.chat.transport import Button, Card, Place, Text, Upload
from agentreach.chat.wecom import contents
from agentreach.core.codec import to_text
from agentreach.core.masking import Scrubber
from agentreach.testing import call
from benchmarks.environments import CACHE
from tests.chat.office import lose_lease
from tests.chat.stand_in import SECRET
from tests.chat.test_markup import PIECES, READER
from tests.chat.wecom_stand_in import BOT_ID, WeComStandIn
from tests.support.tasks import recorder, until

SDK = CACHE / "wecom-aibot-node-sdk-1.0.7"
LARGE = random.Random(1).randbytes(600_000)  # two chunks


@pytest.fixture
async def chat():
    async with WeComStandIn().serving() as stand_in:
        yield stand_in


@pytest.fixture
async def transport(chat):
    """One that is connected, with no core behind it."""

    class Nobody:
        def connected(self): ...

        async def message(self, message): ...

    transport = transport_for("wecom", chat.table(), Scrubber())
    listening = asyncio.create_task(transport.listen(Nobody()))
    yield transport
    listening.cancel()
    await asyncio.wait([listening])
    await transport.close()


async def connect_another_program(chat):
    other = transport_for("wecom", chat.table(), Scrubber())
    await other.check()
    await other.close()


@pytest.mark.timeout(300)  # the first run installs the SDK
@pytest.mark.skipif(
    not (os.environ.get("CI") or SDK.exists()),
    reason="It needs @wecom/aibot-node-sdk. Run it once with CI=true, which installs that.",
)
async def test_the_official_sdk_works_against_the_stand_in(chat):
    if not (SDK / "node_modules").exists():
        install = ["npm", "install", "--silent", "--ignore-scripts", "--prefix", SDK]
        await asyncio.to_thread(subprocess.run, [*install, "@wecom/aibot-node-sdk@1.0.7"], check=True)
    cards = [Card("Asked", buttons=(Button("b.1", "Yes"),)), Card("Clicked")]
    drawn = json.dumps([contents.template_card(it, "task-1", "A line") for it in cards])
    command = [Path(__file__).with_name("wecom_sdk.cjs"), chat.table()["url"], BOT_ID, SECRET, drawn]
    env = {"NODE_PATH": str(SDK / "node_modules")}
    bot = await asyncio.create_subprocess_exec(shutil.which("node"), *command, env=env)
    try:
        await chat.say("bob", "你好", group="team", files=[("订单.csv", LARGE)])
        reply, file, pushed, card = await until(lambda: len(chat.posts) == 4 and chat.posts)
        assert [(it.to, it.text) for it in (reply, pushed)] == [("team", "@小助手 你好"), ("team", "Pushed")]
        assert (file.to, file.file) == ("bob", ("订单.csv", LARGE))
        assert await chat.press("bob", card, "Yes") == "wo_bob b.1"
        assert card.text.startswith("Clicked") and not card.buttons
        await connect_another_program(chat)
        assert (await bot.wait(), chat.refused, chat.subscriptions, chat.pings) == (7, [], 2, 1)
    finally:
        if bot.returncode is None:
            bot.kill()
            await bot.wait()


async def test_whoever_has_not_greeted_the_bot_gets_what_is_open_when_they_do(chat, serve, monkeypatch):
    monkeypatch.setattr("agentreach.chat.queues.RETRY_SECONDS", [0, 3600])
    refund, _ = recorder("refund", "L2", needs_approver=True)
    reach = await serve(None, [refund], principals={"lead": ["approver"], "ann": ["approver"]})
    chat.silent = {"wo_lead"}
    settled = await reach.call("refund", {"order": 1}, principal="billing")
    await until(lambda: len(chat.refused) == 2 and chat.to("ann", "order: 1"))
    await reach.settle(settled.waits[0].id, "deny", principal="ann")
    await reach.call("refund", {"order": 2}, principal="billing")
    await until(lambda: len(chat.refused) == 4)
    await chat.say("lead", "/help", group="team")  # one try more than any other refusal would get
    await until(lambda: len(chat.refused) == 5)
    await chat.say("lead", "/help")
    assert "Approve" in (await chat.post_to("lead", "order: 2")).buttons
    assert not chat.to("lead", "order: 1")


async def test_a_group_is_told_that_a_private_answer_needs_a_greeting(chat, serve):
    await serve(["Private."], bot={"group_answers": "never"})
    chat.silent = {"wo_bob"}
    await chat.say("bob", "Tell me.", group="team")
    await chat.post_to("team", "write to me once in private")
    await until(lambda: chat.refused)
    await chat.say("bob", "/new")
    await chat.post_to("bob", "Private.")
    await chat.say("bob", "Again.", group="team")
    await until(lambda: len(chat.to("team")) == 2)
    assert chat.to("team")[1].text == "I have sent you the answer privately."


@pytest.mark.sqlite
async def test_the_doctor_leaves_a_running_bot_connected_and_names_who_must_greet_it(chat, serve, tmp_path):
    await serve(["Hello."])
    await chat.say("bob", "Hi.")
    await chat.post_to("bob", "Hello.")
    keys = "".join(f"{key} = {to_text(value)}\n" for key, value in chat.table().items())
    (tmp_path / "reach.toml").write_text(f'[chat.bot]\n{keys}users = {{wo_bob = "bob", wo_lead = "lead"}}')

    async def finding():
        findings = await Doctor(tmp_path / "reach.toml", check_bot).examine()
        return next(it for it in findings if it.part == "chat.bot")

    found = await finding()
    assert (found.status, chat.subscriptions, len(chat.sockets)) == ("ok", 1, 1)
    assert "wo_lead" in found.detail and "wo_bob" not in found.detail

    await connect_another_program(chat)
    await asyncio.sleep(0.4)  # longer than the pause after a connection that merely drops
    found = await finding()
    assert (found.status, chat.subscriptions) == ("error", 2) and "Another program" in found.detail


async def test_the_program_that_had_the_bot_first_takes_it_back(chat, serve, monkeypatch):
    monkeypatch.setattr("agentreach.chat.wecom.transport._INCUMBENT_SECONDS", 0)
    monkeypatch.setattr("agentreach.chat.wecom.transport._TAKE_BACK_SECONDS", 0.01)
    await serve(["Hello."])
    await connect_another_program(chat)
    await until(lambda: chat.subscriptions == 3)
    await chat.say("bob", "Hi.")
    await chat.post_to("bob", "Hello.")


async def test_a_node_that_has_lost_the_lease_does_not_evict_its_successor(chat, serve, monkeypatch):
    monkeypatch.setattr("agentreach.api.bot_store._CHECK_SECONDS", 60)
    monkeypatch.setattr("agentreach.chat.queues._LOOK_SECONDS", 60)
    monkeypatch.setattr("agentreach.chat.bot._SHORTEST_PAUSE_SECONDS", 0.001)
    reach = await serve(["Hello."])
    await lose_lease(reach)
    for open_socket in list(chat.sockets):
        await open_socket.close()
    await asyncio.sleep(0.2)
    assert chat.subscriptions == 1


async def test_a_connection_that_answers_no_ping_is_replaced(chat, serve, monkeypatch):
    monkeypatch.setattr("agentreach.chat.wecom.transport._PING_SECONDS", 0.01)
    await serve(["Hello."])
    chat.answers_pings = False
    monkeypatch.setattr("agentreach.chat.wecom.connection._REPLY_SECONDS", 0.05)
    await until(lambda: chat.subscriptions > 1)


async def test_the_thirty_first_message_of_a_minute_is_sent_later(chat, serve, clock):
    await serve(["Hello."])
    for _ in range(31):
        await chat.say("bob", "/new")
    await until(lambda: chat.refused)
    assert len(chat.posts) == 30
    chat.now += 60
    await until(lambda: clock.advance(1) or len(chat.posts) == 31)


async def test_a_card_is_whole_and_shows_once_though_it_is_sent_again(chat, transport):
    card = Card("标题" * 20, ("长" * 3000 + "尾", "a_b *c* 2*3*4"), (Button("b.1", "Yes"),), "asking")
    chat.refusals = [0, 45009]
    with pytest.raises(Exception, match="45009"):
        await transport.send(Place("wo_bob"), card, "a" * 32)
    await transport.send(Place("wo_bob"), card, "a" * 32)
    [post] = chat.posts
    assert len(chat.texts) == 1 and all(it in post.text for it in (card.title, *card.lines))
    await transport.send(Place("wo_bob"), card, "a" * 32)
    assert chat.posts == [post] and chat.refused == [45009, 42014]


async def test_an_answer_is_pushed_once_it_is_too_late_to_reply(chat, transport):
    event = await chat.say("bob", "Hi.", group="team")
    place = contents.message_of(event["body"], event["headers"]["req_id"]).place
    chat.now += 2 * 86400
    await transport.send(place, Text("Late."), "a" * 32)
    assert ([(it.to, it.text) for it in chat.posts], chat.refused) == ([("team", "Late.")], [846604])


async def test_a_click_counts_though_it_is_too_late_to_change_the_card(chat, serve):
    refund, runs = recorder("refund", "L2")
    await serve([call("refund"), "Done."], [refund])
    await chat.say("bob", "Refund.")
    chat.click_seconds = 6
    assert "Approved · bob" in await chat.press("bob", await chat.post_to("bob", "refund"), "Approve")
    await chat.post_to("bob", "Done.")
    assert (len(runs), chat.refused) == (1, [846604])


async def test_the_cancel_button_of_a_finished_task_says_how_it_ended(chat, serve, clock):
    finish = asyncio.Event()

    @tool(risk="L0", timeout=600)
    async def crawl() -> bool:
        """Take long."""
        return await finish.wait()

    await serve([call("crawl"), "Done."], [crawl])
    await chat.say("bob", "Crawl.")
    [card] = await until(lambda: clock.advance(1) or chat.to("bob", "Working on it"))
    finish.set()
    await chat.post_to("bob", "Done.")
    assert "cancel" not in (await chat.press("bob", card, "Cancel")).lower()
    assert not card.buttons and "Working on it" not in card.text


async def test_a_file_too_small_for_wecom_is_zipped(chat, transport):
    await transport.send(Place("wo_bob"), Upload("数.txt", b"42"), "a" * 32)
    name, content = chat.posts[0].file
    assert (name, zipfile.ZipFile(io.BytesIO(content)).read("数.txt")) == ("数.txt.zip", b"42")


async def test_a_large_file_goes_both_ways_and_a_lapsed_or_damaged_one_starts_nothing(chat, serve, tmp_path):
    @tool(risk="L0")
    def flip(source: File) -> File:
        """Reverse a file."""
        (tmp_path / "倒序.bin").write_bytes(source.read_bytes()[::-1])
        return File(tmp_path / "倒序.bin")

    reach = await serve([call("flip", source="$r1"), "Here."], [flip])
    lapsed = chat.message("ann", "", files=[("a.csv", b"a,b")])
    chat.now += 301
    damaged = chat.message("lead", "", files=[("a.csv", b"a,b")])
    damaged["body"]["file"]["aeskey"] = "short"
    for event in (lapsed, damaged, {"cmd": "aibot_msg_callback", "headers": {"req_id": "x"}, "body": {}}):
        await chat.deliver(event)
    await (await chat.connection()).send_str("not JSON")
    await chat.say("bob", "Flip it.", files=[("数据 1.bin", LARGE)])
    assert await until(lambda: [it.file for it in chat.to("bob") if it.file]) == [("倒序.bin", LARGE[::-1])]
    for person in ("ann", "lead"):
        await chat.post_to(person, "Send it again")
    assert (len(await reach.tasks()), chat.subscriptions) == (1, 1)


@pytest.mark.parametrize(
    ("written", "text"),
    [
        ("@小助手\u2005/new", "/new"),
        ("发给 a@b.test @小助手", "发给 a@b.test"),
        ("@张三 的订单 @小助手", "@张三 的订单 @小助手"),
    ],
)
def test_only_the_bots_mention_is_taken_out_of_a_mixed_message(written, text):
    items = [{"msgtype": "text", "text": {"content": written}}, {"msgtype": "image", "image": {"url": "u"}}]
    body = {"msgtype": "mixed", "mixed": {"msg_item": items}}
    frame = WeComStandIn().callback("aibot_msg_callback", "bob", "team", body)
    message = contents.message_of(frame["body"], "1")
    assert (message.text, [it.name for it in message.attachments]) == (text, ["image-1.png"])


@settings(max_examples=100)
@given(st.lists(st.sampled_from([*PIECES, "<@all>", "@all>"]), max_size=30).map("".join))
def test_no_text_becomes_a_tag_or_a_disguised_link_wherever_it_is_split(markdown):
    for part in messages_of(replace(contents.DIALECT, room=150), markdown, markdown):
        page = READER.render(part)
        assert "<@" not in part and not re.search(r"<(at|img)\b", page)
        for address, label in re.findall(r'<a href="([^"]*)">(.*?)</a>', page):
            assert html.unescape(label).rstrip("\u200b") == html.unescape(address)


async def test_the_long_connection_and_downloads_go_through_the_proxy(chat, proxy, serve):
    chat.url = "https://files.corp.test"
    await serve(["Hello."], bot={"url": "wss://socket.corp.test"})
    await chat.say("bob", "", files=[("a.csv", b"a,b")])
    await chat.post_to("bob", "Hello.")
    assert set(proxy.asked) == {"CONNECT files.corp.test:443", "CONNECT socket.corp.test:443"}
