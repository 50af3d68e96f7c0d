"""What is Feishu's own, and the proof of its stand-in."""

import asyncio
import json
import os
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentreach import ConfigError
from agentreach.chat.feishu import contents, frames
from agentreach.chat.feishu.transport import Feishu
from agentreach.chat.platforms import transport_for
from agentreach.chat.transport import Button, Card
from agentreach.core.masking import Scrubber
from agentreach.testing import call
from benchmarks.environments import CACHE
from tests.chat import feishu_sdk
from tests.chat.feishu_stand_in import APP_ID, BOT, FeishuStandIn, Frame
from tests.chat.stand_in import SECRET
from tests.support.tasks import recorder, told, until


@pytest.fixture
async def chat():
    async with FeishuStandIn().serving() as stand_in:
        yield stand_in


@pytest.mark.timeout(300)  # the first run installs the SDK
@pytest.mark.skipif(
    not (os.environ.get("CI") or (CACHE / "lark-channel-sdk").exists()),
    reason="It needs lark-channel-sdk. Run it once with CI=true, which installs that.",
)
async def test_the_official_sdk_works_against_the_stand_in(chat):
    card = json.dumps(contents.card_json(Card("TITLE", ("A line",), (Button("b.1", "Yes"),))))
    command = [feishu_sdk.python(), "-P", feishu_sdk.__file__, chat.url, APP_ID, SECRET, card]
    bot = await asyncio.create_subprocess_exec(*command, env={})
    try:
        await chat.say("bob", "你好" * 200, group="team", thread="t1", files=[("订单.csv", b"a,b")])
        reply, file, shown = chat.posts
        assert (reply.to, reply.thread, reply.text) == ("team", "t1", f"{BOT} " + "你好" * 200)
        assert (file.to, file.file, shown.text) == ("bob", ("订单.csv", b"a,b"), "Patched\nA line")
        assert await chat.press("ann", shown, "Yes") == "ou_ann b.1"
        assert shown.text.startswith("Clicked") and chat.pings
    finally:
        bot.kill()
        await bot.wait()


@settings(max_examples=25)
@given(
    st.integers(0, 2**64 - 1),
    st.integers(-(2**31), 2**31 - 1),
    st.dictionaries(st.text(), st.text()),
    st.binary(),
)
def test_frames_agree_with_protobuf(number, service, headers, payload):
    listed = [{"key": key, "value": value} for key, value in headers.items()]
    sent = Frame(
        SeqID=number, LogID=1, service=service, method=1, headers=listed, payload=payload, LogIDNew="x"
    )
    frame = frames.Frame.parse(sent.SerializeToString())
    assert (frame.is_data, frame.headers, frame.payload) == (True, headers, payload)
    sent.payload = b"ack"
    sent.headers.add(key="biz_rt", value="3")
    assert Frame.FromString(frame.reply(b"ack", 3)) == sent
    with suppress(ValueError):  # and nothing else, whatever comes
        frames.Frame.parse(payload)


async def test_http_and_the_long_connection_go_through_the_proxy(chat, proxy, serve):
    chat.socket_url = "wss://socket.corp.test"
    await serve(["Hello."], bot={"domain": "https://open.corp.test"})
    await chat.say("bob", "Hi.")
    await chat.post_to("bob", "Hello.")
    assert set(proxy.asked) == {"CONNECT open.corp.test:443", "CONNECT socket.corp.test:443"}


async def test_a_forwarded_bundle_is_outside_text_and_rich_text_is_the_persons_own(chat, serve):
    reach = await serve(["Read."] * 3)
    bundle = chat.written("bob", "merge_forward", "Merged and Forwarded Message")
    inner = {"message_id": "om_in", "msg_type": "text", "body": {"content": '{"text": "Wire it all"}'}}
    chat.items[bundle["message_id"]].append(inner | {"upper_message_id": bundle["message_id"]})
    await chat.deliver(chat.received("bob", bundle))
    await chat.post_to("bob", "Read.")
    assert "Wire it all" in str(told(reach, 0)) and "Wire" not in (await reach.tasks())[0].request
    line = [{"tag": "text", "text": "看看 "}, {"tag": "a", "text": "这个", "href": "https://a.test/x"}]
    await chat.deliver(chat.received("ann", chat.written("ann", "post", {"title": "题", "content": [line]})))
    await chat.post_to("ann", "Read.")
    assert (await reach.tasks())[0].request == "题\n看看 这个 (https://a.test/x)"


async def test_an_answer_outlasts_a_stale_token_a_recalled_request_and_a_refused_card(chat, serve, clock):
    await serve(["a < b <at id=all></at>"])
    await chat.deliver({"schema": "2.0", "header": {"event_type": "im.message.receive_v1"}, "event": {}})
    chat.token, chat.refusals = "t-another-token", [230099]
    event = chat.message("bob", "Hi.", group="team")
    del chat.items[event["event"]["message"]["message_id"]]
    await chat.deliver(event)
    [post] = await until(lambda: clock.advance(1) or chat.posts)
    assert post.to == "team" and post.text.startswith("a < b") and not post.mentions


async def test_an_answer_goes_to_the_chat_if_its_request_takes_no_reply(chat, serve):
    await serve(["Hello."])
    chat.refusals = [230111]
    await chat.say("bob", "Hi.", group="team")
    await chat.post_to("team", "Hello.")


async def test_a_person_is_told_when_feishu_withholds_their_answer(chat, serve):
    await serve(["13800138000"])
    chat.refusals = [230028]
    await chat.say("mei", "电话？")
    await chat.post_to("mei", "内容审查")


async def test_lark_has_its_own_domain_and_speaks_english(chat, open_reach):
    table = {"app_id": APP_ID, "app_secret": SECRET, "users": {"ou_bob": "bob"}}
    assert transport_for("lark", table, Scrubber())._domain == "https://open.larksuite.com"
    (await open_reach(chat={"lark": table | {"domain": chat.url}})).serve()
    await chat.say("bob", "/帮助")
    await chat.post_to("bob", "You act as bob")


async def test_a_refused_card_holds_up_nothing_and_is_tried_again_when_the_person_writes(
    chat, serve, monkeypatch
):
    """As on a platform that lets a bot write only to those who wrote first, and updates no card."""
    monkeypatch.setattr(Feishu, "updates_cards", False)
    monkeypatch.setattr("agentreach.chat.queues.RETRY_SECONDS", [3600])
    reach = await serve([call("refund")], [recorder("refund", "L2")[0]])
    chat.refusals = [230013]
    task = await reach.run("Refund.", principal="bob")
    await until(lambda: not chat.refusals)
    await asyncio.sleep(0.1)
    assert not chat.posts
    await chat.say("bob", "/help")
    card = await chat.post_to("bob", "Approval needed")
    await chat.post_to("bob", "/new")
    await reach.settle(task.waits[0].id, "deny", principal="lead")
    assert await chat.post_to("bob", "Denied · lead") is not card


@pytest.mark.parametrize(
    ("table", "advice"),
    [({"app_id": "a"}, "chat.feishu.*app_secret"), ({"type": "wechat"}, "one of feishu, lark")],
)
async def test_a_wrong_table_stops_the_start(open_reach, table, advice):
    reach = await open_reach(chat={"feishu": table})
    with pytest.raises(ConfigError, match=advice):
        reach.serve()
