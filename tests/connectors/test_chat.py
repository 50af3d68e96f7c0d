import io
import re
import zipfile

import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st
from yarl import URL

from agentreach import ConfigError, File, ToolContext, ToolError, UnknownOutcome, tool
from agentreach.connectors.chat import messages_of
from agentreach.connectors.chat.platforms import PLATFORMS, Slack
from agentreach.registry.lint import lint
from tests.connectors.chat_mock import PATHS, TOKEN, Robots
from tests.connectors.serving import serving_handler
from tests.support.tasks import decide, endings

LONG = "华东区的订单比上周多了百分之十二。\n" * 100  # three messages of WeCom


@pytest.fixture
async def robots():
    robots = Robots()
    async with serving_handler(robots.answer) as robots.url:
        yield robots


@pytest.fixture
def send(robots, connect, tmp_path):
    async def send(platform, text, attachments=(), context=None, **more):
        chat = await connect("chat", **robots.settings(platform, **more))
        return await chat.send_chat_message(text, context or ToolContext(), attachments)

    return send


@pytest.fixture
def open_group(robots, open_reach):
    def open_group(platform, model=None, tools=(), **more):
        return open_reach(
            model, tools, connectors={"group": {"type": "chat", **robots.settings(platform)}}, **more
        )

    return open_group


def answer(status=200, headers=None, **body):
    return lambda request: web.json_response(body, status=status, headers=headers)


def rejoined(messages):
    return "".join(re.sub(r"^\(\d+/\d+\)\n", "", message) for message in messages)


def test_signatures_match_the_known_vectors():
    url, _ = PLATFORMS["dingtalk"].signed(URL("https://chat.test/?access_token=a"), {}, "demo", 1700000000)
    assert dict(url.query) == {
        "access_token": "a",
        "timestamp": "1700000000000",
        "sign": "xfnlAuOK5y01v9a1lNRpnLkBRS0dfla0aOWLQMANQuE=",
    }
    _, body = PLATFORMS["feishu"].signed(url, {}, "demo", 1700000000)
    assert body == {"timestamp": "1700000000", "sign": "8oT2n3SMKFfEnDoiwer8BUM/SjKLwe9SqoEIHlhDTKo="}


def test_a_plus_in_a_signature_does_not_arrive_as_a_space():
    urls = [PLATFORMS["dingtalk"].signed(URL("https://chat.test/"), {}, "demo", now)[0] for now in range(20)]
    assert any("+" in url.query["sign"] for url in urls) and not any("+" in str(url) for url in urls)


@pytest.mark.parametrize("platform", PATHS)
async def test_a_message_arrives_once_as_it_was_written(robots, send, platform):
    robots.secret = "SEC-demo" if platform in ("dingtalk", "feishu") else None
    result = await send(platform, '日报：销售额 1,200 元 "ok"\n第二行 😀', secret=robots.secret)
    assert robots.posted == ['日报：销售额 1,200 元 "ok"\n第二行 😀'] and result["messages"] == 1


@pytest.mark.parametrize("platform", ["dingtalk", "feishu"])
async def test_a_wrong_secret_is_an_error_though_it_comes_as_http_200(robots, send, refused, platform):
    robots.secret = "right"
    with refused("unauthorized", "Check secret"):
        await send(platform, "hello", secret="wrong")
    assert not robots.posted


@pytest.mark.parametrize(
    ("platform", "fault", "code"),
    [
        ("dingtalk", answer(errcode=130101, errmsg="send too fast"), "rate_limited"),
        ("wecom", answer(errcode=45009, errmsg="api freq out of limit"), "rate_limited"),
        ("wecom", answer(errcode=40058, errmsg="too long"), "refused"),
        ("feishu", answer(code=19024, msg="Key Words Not Found"), "unauthorized"),
        ("slack", answer(410), "http_error"),
        ("slack", answer(429, {"Retry-After": "30"}), "rate_limited"),
    ],
)
async def test_a_refusal_is_an_error_and_is_not_sent_again(robots, send, refused, platform, fault, code):
    robots.faults[0] = fault
    with refused(code):
        await send(platform, "hello")
    assert robots.requests == 1


@pytest.mark.parametrize(
    ("platform", "fault"),
    [
        ("dingtalk", answer(errcode=-1, errmsg="系统繁忙")),
        ("feishu", answer(504)),
        ("wecom", answer(greeting="from a proxy")),
        ("slack", lambda request: web.Response(text="<html>Sign in</html>")),
        ("wecom", lambda request: request.transport.abort() or web.Response()),
    ],
)
async def test_a_reply_that_proves_nothing_is_unknown(robots, send, platform, fault):
    robots.faults[0] = fault
    with pytest.raises(UnknownOutcome):
        await send(platform, "hello")
    assert robots.requests == 1


async def test_a_message_refused_for_a_moment_goes_again(robots, send, monkeypatch):
    monkeypatch.setattr(Slack, "rates", ((1, 0),))
    robots.faults[0] = answer(429, {"Retry-After": "0"})
    await send("slack", "hello")
    assert robots.posted == ["hello"]


@pytest.mark.parametrize(
    ("platform", "lines"), [("dingtalk", 900), ("feishu", 900), ("wecom", 100), ("slack", 400)]
)
async def test_a_long_text_goes_whole_in_paced_parts(robots, send, monkeypatch, platform, lines):
    monkeypatch.setattr(type(PLATFORMS[platform]), "rates", ((2, 0.05),))
    text = "".join(f'华东区的"订单"比上周多了百分之{number}\n' for number in range(lines))
    await send(platform, text)
    assert len(robots.posted) > 2 and rejoined(robots.posted) == text
    assert all(message.endswith("\n") for message in robots.posted)
    assert robots.times[2] - robots.times[0] >= 0.05


@settings(max_examples=60)
@given(
    st.sampled_from(list(PLATFORMS.values())),
    st.lists(
        st.sampled_from(["订", "😀", "a", " ", "\n", '"', "&", "<@", "<at ", "]("]), min_size=1, max_size=9
    ),
    st.floats(0.9, 3),
)
def test_parts_fit_and_lose_nothing(platform, pieces, messages):
    unit = "".join(pieces)
    text = unit * int(messages * platform.room / platform.size(unit * 10) * 10)
    parts = messages_of(text, platform, "日报")
    assert all(platform.size(part) <= platform.room for part in parts)
    assert rejoined(part.removesuffix("\n日报") for part in parts) == text
    assert all("日报" in part for part in parts)


async def test_a_text_too_long_for_ten_parts_posts_nothing(robots, send, refused):
    with refused("too_large", "attach"):
        await send("wecom", LONG * 4)
    assert not robots.requests


@pytest.mark.parametrize("platform", PATHS)
async def test_data_mentions_nobody_and_disguises_no_link(robots, send, platform):
    text = (
        '<at user_id="all"></at> <@all> <!channel> @所有人 [bank](http://evil.test) '
        '<a href="http://evil.test">bank</a> <http://evil.test|bank> R&D List<String>'
    )
    await send(platform, text)
    [posted], [body] = robots.posted, robots.bodies
    markup = {"dingtalk": [], "feishu": ["<at", "](", "<a "], "wecom": ["<@", "<a "], "slack": ["<", "R&D"]}
    assert not [it for it in markup[platform] if it in posted]
    assert (
        posted.replace("\u200b", "").replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&") == text
    )
    assert "at" not in body and "mentioned_list" not in str(body) and not body.get("mrkdwn")


async def test_logs_are_compressed_and_posted_as_an_attachment(robots, open_group, tmp_path):
    @tool(risk="L1")
    def compress(logs: list[File], context: ToolContext) -> File:
        """Zip files."""
        with zipfile.ZipFile(path := context.scratch() / "日志 1.zip", "w") as archive:
            for log in logs:
                archive.writestr(log.name, log.read_bytes())
        return File(path)

    names = ["api.log", "db.log", "web.log"]
    (tmp_path / "logs").mkdir()
    for name in names:
        (tmp_path / "logs" / name).write_text(f"{name} started\n")
    reach = await open_group("wecom", tools=[compress], folders=["logs"])
    await reach.call("compress", {"logs": names}, session="s")
    task = await reach.call("send_chat_message", {"text": "今天的日志", "attachments": ["$r1"]}, session="s")
    assert task.outcome.data == {"messages": 2, "attached": ["日志 1.zip"], "linked": []}
    text, (name, content) = robots.posted
    assert (text, name, zipfile.ZipFile(io.BytesIO(content)).namelist()) == (
        "今天的日志",
        "日志 1.zip",
        names,
    )


@pytest.mark.parametrize(("platform", "content"), [("dingtalk", b"a report"), ("wecom", b"tiny")])
async def test_a_file_that_cannot_be_attached_goes_as_a_link(
    robots, send, refused, tmp_path, platform, content
):
    (tmp_path / "报表.csv").write_bytes(content)
    files = [File(tmp_path / "报表.csv")]
    with refused("no_public_url"):
        await send(platform, "见附件", files)
    assert not robots.requests
    result = await send(
        platform, "见附件", files, ToolContext(link_to=lambda file: "https://reach.test/f/abc")
    )
    assert robots.posted == ["见附件\n\n报表.csv\nhttps://reach.test/f/abc"] and result["linked"] == [
        "报表.csv"
    ]


async def test_wecom_shows_a_chart_as_a_picture_unless_it_is_too_large(robots, send, tmp_path):
    small, large = (b"\x89PNG\r\n\x1a\n" + bytes(size) for size in (100, 2 * 1024**2))
    (tmp_path / "a.png").write_bytes(small)
    (tmp_path / "b.png").write_bytes(large)
    await send("wecom", "", [File(tmp_path / "a.png"), File(tmp_path / "b.png")])
    assert robots.posted == [small, ("b.png", large)]


async def test_a_link_points_at_the_service(robots, open_group, tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/api.log").write_text("started")
    reach = await open_group("feishu", folders=["logs"], public_url="https://reach.test")
    task = await reach.call("send_chat_message", {"text": "", "attachments": ["api.log"]})
    assert task.status == "success" and robots.posted[0].startswith("api.log\nhttps://reach.test/")


async def test_a_failed_upload_posts_nothing(robots, send, tmp_path):
    (tmp_path / "a.txt").write_text("a report")
    robots.faults[0] = answer(502)
    with pytest.raises(ToolError):
        await send("wecom", "见附件", [File(tmp_path / "a.txt")])
    assert not robots.posted


async def test_a_half_posted_text_waits_and_a_retry_posts_only_the_rest(robots, open_group):
    robots.faults[1] = answer(errcode=45009, errmsg="api freq out of limit")
    reach = await open_group("wecom")
    task = await reach.call("send_chat_message", {"text": LONG})
    assert task.waits[0].kind == "outcome" and "Only 1 of 3" in task.waits[0].reason
    task = await decide(reach, task, "retry")
    assert endings(task) == [("send_chat_message", "success")] and rejoined(robots.posted) == LONG


@pytest.mark.parametrize("platform", ["dingtalk", "slack"])
async def test_the_token_in_the_url_is_never_shown_or_stored(robots, open_group, tmp_path, platform):
    robots.faults[0] = lambda request: web.Response(text=f"No robot {TOKEN} at {request.url}", status=404)
    reach = await open_group(platform)
    task = await reach.call("send_chat_message", {"text": "hello"})
    connector = reach.runtime.connectors["group"]
    assert "No robot [redacted]" in task.outcome.message
    assert TOKEN not in repr([task, connector, await connector.check(), reach.tools()[0].description])
    assert not [
        file for file in tmp_path.rglob("*") if file.is_file() and TOKEN.encode() in file.read_bytes()
    ]


async def test_the_check_connects_and_posts_nothing(robots, connect, closed_port):
    chat = await connect("chat", **robots.settings("feishu", group="运营群"))
    assert re.match("运营群, Feishu.*reachable", await chat.connector.check()) and not robots.requests
    chat = await connect("chat", url=f"http://127.0.0.1:{closed_port}{PATHS['slack']}")
    with pytest.raises(ConfigError, match="correct url"):
        await chat.connector.check()


@pytest.mark.parametrize(
    ("given", "fix"),
    [
        ({"url": TOKEN}, "whole webhook URL"),
        ({"url": f"https://chat.test/{TOKEN}"}, "Set platform"),
        ({"url": f"https://chat.test{PATHS['wecom']}", "secret": "s"}, "Remove secret"),
    ],
)
async def test_wrong_settings_name_the_fix_and_not_the_token(open_reach, given, fix):
    with pytest.raises(ConfigError, match=fix) as caught:
        await open_reach(connectors={"group": {"type": "chat", **given}})
    assert TOKEN not in str(caught.value)


async def test_the_tool_passes_the_lint(open_group):
    assert not lint((await open_group("dingtalk")).runtime.registry, {})
