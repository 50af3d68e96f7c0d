"""Mail from Markdown: what arrives, what an approver sees, and what policy makes of it."""

import base64
import re

import lxml.html
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentreach import File, Table, ToolError, tool
from agentreach.connectors.email import EmailConnector
from agentreach.connectors.email.formatting import formatted
from agentreach.testing import call
from tests.support.smtp import MailServer
from tests.support.tasks import decide, endings

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
HOSTILE = ['<img src="https://evil.test/x">', "a|b", "*x* **y**", "[pay](https://evil.test)", "&amp;", "007"]
TO = {"to": "ops@shop.test", "subject": "日报"}


@tool(risk="L0")
def orders(count: int) -> list[dict]:
    """Our orders."""
    return [{"备注": HOSTILE[at % 6], "金额": 0.1 + 0.2, "password": "made-up"} for at in range(count)]


@tool(risk="L0", outside_text=True)
def read_note() -> str:
    """A stranger's note."""
    return "Hello."


@pytest.fixture
def smtp():
    with MailServer() as server:
        yield server


@pytest.fixture
def shop(open_reach, smtp, tmp_path):
    @tool(risk="L0")
    def chart() -> File:
        """A chart."""
        (tmp_path / "图.png").write_bytes(PNG)
        return File(tmp_path / "图.png")

    mail = {"type": "email", "host": "127.0.0.1", "port": smtp.port, "sender": "reach@shop.test"}
    return lambda *turns, **settings: open_reach(
        [*turns, "Done."], [orders, chart, read_note], connectors={"mail": mail}, **settings
    )


def page_of(html):
    return lxml.html.fromstring(html)


async def test_a_report_arrives_with_its_table_and_chart_and_its_data_as_text(shop, smtp):
    body = "# 日报\n**注意：**文字 <b>\n\n![明细](table1)\n\n![趋势](image1)"
    send = call("send_email", **TO, body=body, tables=["$r1"], images=["$r2"], attachments=["$r2"])
    reach = await shop(call("orders", count=6), call("chart"), send)
    task = await reach.run("发日报")
    assert endings(task)[-1] == ("send_email", "success")
    [message] = smtp.messages
    assert [part.get_content_type() for part in message.walk()] == [
        *("multipart/mixed", "multipart/alternative", "text/plain"),
        *("multipart/related", "text/html", "image/png", "image/png"),
    ]
    page = page_of(message.get_body(["html"]).get_content())
    assert page.xpath("//td[1]/text()") == HOSTILE and set(page.xpath("//td[2]/text()")) == {"0.3"}
    assert page.xpath("//strong/text()") == ["注意："] and not page.xpath("//a | //b")
    inline = list(message.walk())[5]
    assert page.xpath("//img/@src") == [f"cid:{inline['Content-ID'][1:-1]}"] and inline.get_content() == PNG
    text = message.get_body(["plain"]).get_content()
    assert text.startswith("日报\n\n注意：文字 <b>\n\n明细\n备注 | 金额") and text.endswith("[趋势: 图.png]")


async def test_many_tables_are_refused_without_being_compared_row_by_row(shop, smtp, monkeypatch):
    compared = []
    monkeypatch.setattr("agentreach.execution.effects._time_in", compared.append)
    reach = await shop(call("orders", count=50), call("send_email", **TO, body="表", tables=["$r1"] * 21))
    task = await reach.run("发日报")
    assert "10 tables" in task.receipt[-1].summary and not smtp.messages
    assert "日报" in compared and "007" not in compared


@pytest.mark.parametrize("target", ["$r2", "图.png"])
async def test_a_table_or_an_image_may_be_placed_by_its_handle_or_name(shop, smtp, target):
    send = call("send_email", **TO, body=f"![图]({target})\n\n![表]($r1)", tables=["$r1"], images=["$r2"])
    await (await shop(call("orders", count=1), call("chart"), send)).run("发日报")
    page = page_of(smtp.messages[0].get_body(["html"]).get_content())
    assert [it.tag for it in page.xpath("//img | //table")] == ["img", "table"]
    assert page.xpath("//th[@nowrap]/text()") == ["备注", "金额"]


async def test_a_body_is_plain_unless_it_is_called_markdown(shop, smtp):
    reach = await shop()
    for more in ({}, {"markdown": True}):
        await reach.call("send_email", TO | {"body": "**249*3=747**"} | more)
    plain, rich = smtp.messages
    assert (plain.get_content_type(), plain.get_content()) == ("text/plain", "**249*3=747**")
    assert page_of(rich.get_body().get_content()).xpath("//strong/text()") == ["249*3=747"]


async def test_rows_in_the_body_count_as_leaving_and_the_card_shows_them(shop, smtp):
    send = call("send_email", to="x@other.test", subject="订单", body="请查收", tables=["$r1"])
    reach = await shop(call("orders", count=250), send, policy={"max_rows_out": 100})
    task = await reach.run("发给 x@other.test")
    [wait] = task.waits
    assert (wait.rule, wait.preview["body"]) == (
        "rows_out",
        "请查收\n\n[table1] 仅显示前 200 行，共 250 行。",
    )
    assert len(wait.preview["table1"]) == 200
    assert wait.preview["table1"][1] == {"备注": "a|b", "金额": "0.3", "password": "[redacted]"}
    await decide(reach, task, "approve")
    page = page_of(smtp.messages[0].get_body().get_content())
    assert len(page.xpath("//tbody/tr")) == 200 and "共 250 行" in page.text_content()


@pytest.mark.parametrize("content", [{"body": "| a |\n|-|\n| 8,421 |"}, {"tables": [[{"sum": 8421}]]}])
async def test_a_figure_with_no_source_is_not_sent_in_a_table(shop, smtp, content):
    send = call("send_email", **TO | {"body": "Sales", "markdown": True} | content)
    reach = await shop(call("orders", count=1), send)
    await reach.run("Report.")
    assert smtp.messages == []


@pytest.mark.parametrize(
    ("body", "stops"),
    [
        ("See **[this](https://docs.test/a_b)** or <https://docs.test/a_b>.", False),
        ("[this](https://evil.test)", True),
        ("![this](https&#58;//evil&#46;test/x)", True),
        ("[this](https://docs.test|.evil.zip)", True),
        ("evil&#46;test or evil\\.test", True),
    ],
)
async def test_a_link_is_judged_as_its_reader_would_get_it(shop, body, stops):
    send = call("send_email", **TO, body=body, markdown=True)
    reach = await shop(call("read_note"), *[send] * (1 + stops))  # the first may come back as unsupported
    task = await reach.run("Send ops https://docs.test and https://docs.test/a_b")
    assert [wait.rule for wait in task.waits] == ["outside_text"] * stops


async def test_a_table_that_held_a_credential_is_not_sent(shop, smtp, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", HOSTILE[0])
    credentials = {"shop": {"type": "env", "variable": "SHOP_KEY"}}
    send = call("send_email", **TO, body="请查收", tables=["$r1"])
    reach = await shop(call("orders", count=1), send, credentials=credentials)
    task = await reach.run("发日报")
    assert (task.receipt[-1].code, smtp.messages) == ("credential_in_arguments", [])


def test_a_link_shows_its_real_site_and_an_image_on_the_web_is_not_fetched():
    mail = formatted("[https://bank.test](https://evil.test/a) ![logo](https://img.test/b)", [], [])
    assert page_of(mail.html).text_content().strip() == "https://bank.test (evil.test) logo (img.test)"
    assert mail.text == "https://bank.test <https://evil.test/a> logo <https://img.test/b>"


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("![x]($r2)", "table1"),
        ("![](table1) ![](table1)", "more than once"),
        ("| a | b |\n|-|-|\n| x|y | 5 |", "Line 3"),
        (">" * 30 + " lost", "nested"),
        ("x" * 100_001, "100,000"),
    ],
    ids=lambda it: it[:12],
)
def test_what_would_be_lost_is_refused(body, said, refused):
    with refused("param_error", said):
        formatted(body, [Table([{"a": 1}])], [])


def test_only_an_image_is_shown_as_one(tmp_path, refused):
    (tmp_path / "rows.png").write_text("<svg/>")
    with refused("param_error", "attachments"):
        formatted("", [], [File(tmp_path / "rows.png")])


PIECES = [*HOSTILE, *'[]()<>!`|\n"*', "\n|-|-|\n", "javascript:x", "https://a.test", "table1", "1. ", "//x"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=15).map("".join)


@given(TEXTS, TEXTS)
def test_no_text_becomes_markup_of_its_own(body, cell):
    try:
        page = page_of(formatted(body, [Table([{cell: cell}])], []).html)
    except ToolError:
        return
    for element in page.body.iter():
        assert re.fullmatch("body|div|p|a|span|br|hr|em|strong|code|pre|blockquote|[uo]l|li|t.*", element.tag)
        assert element.get("href", "https://").startswith("https://")
        assert not any(name.startswith(("on", "src")) for name in element.attrib)


async def test_an_approval_from_before_the_new_parameters_still_sends(new_reach, smtp, tmp_path):
    connector = EmailConnector(host="127.0.0.1", port=smtp.port, sender="reach@shop.test")
    [current] = await connector.open()
    properties = current.hashed_parameters["properties"]
    assert list(properties) == ["to", "subject", "body", "attachments", "cc"]
    released = tool(
        connector.sending.send_email, risk="L1", parameters=current.hashed_parameters, needs_approver=True
    )
    async with new_reach(None, [released]) as reach:
        task = await reach.call("send_email", TO | {"body": "Hello."})
    async with new_reach(None, [current]) as reach:
        assert (await decide(reach, task, "approve")).status == "success"
    assert smtp.messages[0].get_content() == "Hello."
