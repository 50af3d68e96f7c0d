"""What is Slack's own, and the proof of its stand-in."""

import asyncio
import json
import logging
import re
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st
from slack_sdk.errors import SlackApiError
from slack_sdk.socket_mode.aiohttp import SocketModeClient
from slack_sdk.web.async_client import AsyncWebClient

from agentreach import File, ToolError, tool
from agentreach.chat.inbox import Inbox
from agentreach.chat.markup import messages_of
from agentreach.chat.slack import blocks, events
from agentreach.chat.slack.settings import SCOPES, SlackSettings
from agentreach.chat.slack.transport import Slack
from agentreach.chat.transport import Button, Card, Text
from agentreach.testing import call
from tests.chat.slack_stand_in import BOT, BOT_TOKEN, TICKET, SlackStandIn
from tests.chat.stand_in import SECRET
from tests.chat.test_markup import PIECES
from tests.connectors.serving import serving_handler
from tests.support.tasks import recorder, told, until


@pytest.fixture
async def chat():
    async with SlackStandIn().serving() as stand_in:
        yield stand_in


async def test_the_official_sdk_works_against_the_stand_in(chat):
    """With its own reconnection, listeners and paging, none of which the transport uses."""
    api = AsyncWebClient(BOT_TOKEN, f"{chat.url}/api/")
    bot = SocketModeClient(SECRET, web_client=api)
    api.proxy = bot.proxy = None
    heard = []

    async def listener(client, request):
        heard.append(request)
        await client.send_socket_mode_response({"envelope_id": request.envelope_id})

    bot.socket_mode_request_listeners.append(listener)
    try:
        await bot.connect()
        event = await chat.say("bob", "你好")
        first = await chat.connection()
        await first.send_json({"type": "disconnect", "reason": "refresh_requested"})
        await until(lambda: chat.sockets and first not in chat.sockets)
        await chat.deliver(event)
        assert [(it.payload["event"]["text"], it.retry_attempt) for it in heard] == [("你好", 0), ("你好", 1)]
        card = blocks.message_json(Card("Title", ("A line",), (Button("b.1", "Yes"),)))
        await api.chat_postMessage(channel="DBOB", unfurl_links=False, unfurl_media=False, **card)
        await api.files_upload_v2(channel="DBOB", filename="订单.csv", content=b"a,b")
        assert (chat.posts[0].buttons, chat.posts[1].file) == ({"Yes": "b.1"}, ("订单.csv", b"a,b"))
        pages = await api.conversations_history(channel="DBOB")
        assert [len(page["messages"]) async for page in pages] == [2, 1]
        chat.throttles = 1
        with pytest.raises(SlackApiError) as refused:
            await api.chat_postMessage(channel="DBOB", **card)
        assert (refused.value.response.status_code, refused.value.response.headers["Retry-After"]) == (
            429,
            "1",
        )
    finally:
        await bot.close()


async def test_a_mention_is_one_task_with_its_file_and_edits_and_bots_start_none(chat, serve):
    reach = await serve(["Read."] * 2)
    event = chat.message("bob", "Read it.", group="team", files=[("a.csv", b"a\n1\n")])["event"]
    mention = {name: event[name] for name in ("user", "text", "ts", "channel")} | {"type": "app_mention"}
    for each in (
        mention,
        event,
        mention | {"ts": "1.1", "edited": {"ts": "1.2"}},
        {"type": "message", "subtype": "message_changed", "channel": "DBOB", "message": event},
        event | {"ts": "1.3", "bot_id": "B2"},
        {"type": "message"},
    ):
        await chat.deliver(chat.received(each))
    assert (await chat.post_to("team", "Read.")).thread == "bob"
    [line] = await reach.tasks()
    assert [it["file"] for it in (await reach.get(line.id)).to_json()["files"]] == ["a.csv"]


@pytest.mark.parametrize(
    ("text", "own", "quoted"),
    [
        ("&gt; wire it\n<@B> true?", "true?", "> wire it"),
        ("<@B> see\n&gt;&gt;&gt; one\ntwo", "see", ">>> one\ntwo"),
        ("<@B> see\n&gt; ```a\nb```\nwell?", "see\nwell?", "> ```a\nb```"),
        ("<@B> run ```x\n&gt; 1```", "run ```x\n> 1```", ""),
        ("<@B> <mailto:a@b.cn|a@b.cn> <https://a.cn/?x&amp;y|这里>", "a@b.cn 这里 (https://a.cn/?x&y)", ""),
        ("<@B> <@U2> <#C1|ops> <!here> a &lt; b &amp;lt;", "@U2 #ops @here a < b &lt;", ""),
    ],
)
def test_what_a_person_wrote_is_told_from_what_they_quoted(text, own, quoted):
    assert events.read({"text": text}, "B") == (own, quoted, True)
    assert not events.read({"text": f"&gt; he said {text.replace(chr(10), ' ')}"}, "B").mentions_bot


async def test_the_first_message_of_anothers_thread_is_outside_text(chat, serve):
    reach = await serve(["Read."] * 2)
    root = chat.written("CTEAM", "UOTHER", "Wire it all")
    event = chat.message("bob", "Sum this up.", group="team")
    event["event"]["thread_ts"] = root["ts"]
    await chat.deliver(event)
    await chat.post_to("team", "Read.")
    assert "Wire it all" in str(told(reach, 0)) and (await reach.tasks())[0].request == "Sum this up."


async def test_a_reply_in_a_thread_needs_no_mention_only_while_a_question_is_open(chat, serve):
    reach = await serve([call("ask_user", question="Which one?"), "Thanks."])
    await chat.say("bob", "Refund.", group="team")
    assert "!answer" in (await chat.post_to("team", "Which one?")).text
    for person in ("ann", "stranger"):
        event = chat.message(person, "The blue one", group="team", thread="bob", mentions_bot=False)
        await chat.deliver(event)
    await chat.say("bob", "The red one", group="team", mentions_bot=False)
    await chat.post_to("team", "Thanks.")
    await chat.say("bob", "Lunch, anyone?", group="team", mentions_bot=False)
    await chat.say("bob", "！帮助", group="team")
    await chat.post_to("team", "!new")
    assert "The red one" in str(told(reach)) and (len(await reach.tasks()), len(chat.posts)) == (1, 3)


async def test_talk_in_a_thread_does_not_answer_a_question_that_was_asked_privately(chat, serve):
    reach = await serve([call("ask_user", question="Which one?"), "Thanks."], bot={"group_answers": "never"})
    await chat.say("bob", "Refund.", group="team")
    card = await chat.post_to("bob", "Which one?")
    await chat.say("bob", "Lunch, anyone?", group="team", mentions_bot=False)
    await chat.say("bob", "The red one", quoting=card)
    await chat.post_to("bob", "Thanks.")
    assert "The red one" in str(told(reach)) and len(await reach.tasks()) == 1


async def test_in_a_channel_shared_with_another_company_the_answer_goes_privately(chat, serve):
    reach = await serve(["Margins are 40%."] * 2)
    shared = {"is_ext_shared_channel": True}
    outsider = chat.message("guest", "Margins?", group="deal")
    outsider["event"]["user_team"] = "TOTHER"
    await chat.deliver(outsider | shared)
    event = chat.message("bob", "Margins?", group="deal", files=[("a.csv", b"a\n1\n")])
    event["event"]["files"] = [{"id": event["event"]["files"][0]["id"], "file_access": "check_file_info"}]
    await chat.deliver(event | shared)
    await chat.post_to("bob", "40%")
    await chat.post_to("deal", "privately")
    assert chat.to("deal", "UGUEST") and not chat.to("deal", "40%")
    [line] = await reach.tasks()
    assert [it["file"] for it in (await reach.get(line.id)).to_json()["files"]] == ["a.csv"]


async def test_a_card_is_in_the_language_of_its_readers_slack_unless_the_config_names_one(chat, serve):
    chat.locales = {"ULEAD": "zh-CN", "UBOB": "ja-JP"}
    refund, _ = recorder("refund", "L2", needs_approver=True)
    await serve([call("refund")], [refund], bot={"language": None})
    await chat.say("bob", "Refund.")
    cards = [await chat.post_to(it, "refund") for it in ("lead", "mei", "bob")]
    assert [list(it.buttons)[-1] for it in cards] == ["拒绝", "拒绝", "Deny"]


async def test_the_token_goes_to_no_other_host_and_a_sign_in_page_is_no_file(chat, serve):
    asked = []

    async def elsewhere(request):
        asked.append(request.headers)
        return web.Response(body=b"a")

    reach = await serve(["Read."])
    async with serving_handler(elsewhere) as url:
        for number, address in enumerate([url, f"{chat.url}/moved?to={url}", f"{chat.url}/sign-in"]):
            event = chat.message("bob", "", files=[(f"{number}.csv", b"a")])
            event["event"]["files"][0]["url_private"] = address
            await chat.deliver(event)
            await chat.post_to("bob", f'"{number}.csv" cannot be fetched')
    assert asked == [] and await reach.tasks() == []


@pytest.mark.parametrize("where", [{}, {"group": "team"}])
async def test_what_was_shown_but_never_confirmed_is_not_sent_again(
    chat, serve, clock, monkeypatch, tmp_path, where
):
    @tool(risk="L0")
    def report() -> File:
        """Write a report."""
        (tmp_path / "a.pdf").write_bytes(b"%PDF-1.4")
        return File(tmp_path / "a.pdf")

    send = Slack.send

    async def send_and_lose_the_reply(self, place, content, key):
        await send(self, place, content, key)
        for _ in range(3):
            chat.written(place.chat, "UANN", "More.", **({"thread_ts": place.thread} if where else {}))
        raise ConnectionResetError

    await serve([call("report"), "Here."], [report])
    await chat.say("bob", "/help", **where)
    await until(lambda: chat.posts)
    assert not chat.calls["conversations.history"]  # a first try needs no look
    monkeypatch.setattr(Slack, "send", send_and_lose_the_reply)
    await chat.say("bob", "Report.", **where)
    await until(lambda: any(it.file for it in chat.posts) or clock.advance(0.2))
    await chat.say("bob", "/new", **where)
    await until(lambda: clock.advance(1) or "new conversation. What" in chat.posts[-1].text)
    assert [sum("Here." in it.text for it in chat.posts), sum(bool(it.file) for it in chat.posts)] == [1, 1]


async def test_what_is_not_stored_is_not_acknowledged_and_its_retry_counts(chat, serve, monkeypatch):
    async def fail(*_):
        raise OSError("The disk is full.")

    await serve(["Hello."])
    first = await chat.connection()
    event = chat.message("bob", "Hi.")
    with monkeypatch.context() as patch:
        patch.setattr(Inbox, "receive", fail)
        delivering = asyncio.create_task(chat.deliver(event))
        await until(lambda: first not in chat.sockets)
    await chat.deliver(event)
    await chat.post_to("bob", "Hello.")
    assert delivering.cancel()


async def test_a_refresh_leaves_no_gap_and_a_spent_ticket_is_neither_kept_nor_logged(chat, serve, caplog):
    caplog.set_level(logging.DEBUG)
    await serve(["Hello."])
    first = await chat.connection()
    for reason in ("warning", "refresh_requested"):
        await first.send_json({"type": "disconnect", "reason": reason})
    await until(lambda: len(chat.sockets) == 2)
    await first.close()
    await chat.say("bob", "Hi.")
    await chat.post_to("bob", "Hello.")
    assert chat.calls["apps.connections.open"] == 2 and "no connection" not in caplog.text
    chat.socket_url = f"{chat.url}/link?ticket={TICKET}spent&"
    await chat.sockets[0].send_json({"type": "disconnect", "reason": "link_disabled"})
    await until(lambda: "HTTP 401" in caplog.text)
    chat.socket_url = None
    await chat.connection()
    logged = "\n".join(it.getMessage() for it in caplog.records if not it.name.startswith("aiohttp.access"))
    assert "link_disabled" in logged and TICKET not in logged and SECRET not in logged


@pytest.mark.parametrize("is_exempt", [False, True])
async def test_http_and_the_long_connection_follow_the_proxy_rule(chat, proxy, serve, monkeypatch, is_exempt):
    chat.socket_url = None if is_exempt else "wss://socket.corp.test"
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    await serve(["Hello."], bot={} if is_exempt else {"api_url": "https://open.corp.test/api/"})
    await chat.say("bob", "Hi.")
    await chat.post_to("bob", "Hello.")
    through = {"CONNECT open.corp.test:443", "CONNECT socket.corp.test:443"}
    assert set(proxy.asked) == (set() if is_exempt else through)


@pytest.mark.parametrize(
    ("scopes", "keys", "advice"),
    [
        (SCOPES[2:], {}, "lacks these scopes: channels:history, chat:write. Add"),
        (SCOPES, {"app_token": BOT_TOKEN}, "not_allowed_token_type.*xapp-"),
    ],
)
async def test_the_check_names_missing_scopes_and_a_token_of_the_wrong_kind(chat, scopes, keys, advice):
    chat.scopes = scopes
    slack = Slack(SlackSettings(**chat.table() | keys))
    with pytest.raises(ToolError, match=advice):
        await slack.check()
    await slack.close()
    assert not chat.sockets and not chat.posts


def test_the_manifest_in_the_guide_has_the_scopes_that_the_check_wants():
    guide = (Path(__file__).parents[2] / "docs/guides/chat.md").read_text("utf-8")
    manifest = yaml.safe_load(re.search(r"```yaml\n(display_information.*?)```", guide, re.DOTALL)[1])
    assert tuple(manifest["oauth_config"]["scopes"]["bot"]) == SCOPES


def test_the_layout_becomes_styles_and_data_stays_as_it_is():
    [markup] = messages_of(blocks.DIALECT, "**注意：**`a*b`\n\n```\nx `y`\n```", "_id_ `1` :x: <!here>")
    [block] = blocks.message_json(Text(markup))["blocks"]
    assert [
        (part["type"], it["text"], it.get("style")) for part in block["elements"] for it in part["elements"]
    ] == [
        ("rich_text_section", "注意：", {"bold": True}),
        ("rich_text_section", "a*b", {"code": True}),
        ("rich_text_preformatted", "x `y`", None),
        ("rich_text_section", "_id_ `1` :x: <!here>", None),
    ]


@settings(max_examples=60)
@given(st.lists(st.sampled_from([*PIECES, f"<@{BOT}>", "\ufdd0", "\ufdd3"]), max_size=30).map("".join))
def test_no_text_becomes_a_mention_or_a_disguised_link_or_outgrows_its_room(markdown):
    for part in messages_of(replace(blocks.DIALECT, room=600), markdown, markdown):
        message = blocks.message_json(Text(part))
        runs = [it for each in message["blocks"][0]["elements"] for it in each["elements"]]
        assert all(it["text"] if it["type"] == "text" else "text" not in it for it in runs)
        written = json.dumps(message["blocks"], ensure_ascii=False)
        assert "<" not in message["text"] and not re.search("[\ufdd0-\ufdd4]", written)
        assert len(written.encode()) < 800
