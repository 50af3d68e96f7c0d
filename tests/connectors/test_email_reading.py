import base64
import io
import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime
from email.message import EmailMessage

import openpyxl
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from agentreach import ConfigError, Table, ToolContext
from agentreach.connectors.email import imap
from agentreach.connectors.email.incoming import Incoming
from agentreach.testing import call
from tests.support.imap import PASSWORD, Inbox, dovecot
from tests.support.smtp import MailServer
from tests.support.tasks import endings, told


@pytest.fixture(scope="module")
def server():
    with dovecot() as server:
        yield server


@pytest.fixture
def inbox(server):
    inbox = Inbox(server)
    yield inbox
    inbox.client.logout()


@pytest.fixture
def smtp(inbox):
    with MailServer(login=inbox.login) as smtp:
        smtp.settings = inbox.settings | {
            "host": "127.0.0.1",
            "port": smtp.port,
            "sender": "reach@example.com",
        }
        yield smtp


@pytest.fixture
async def mail(connect, smtp):
    return await connect("email", **smtp.settings)


def letter(subject="询价", body="请报价", **headers):
    message = EmailMessage()
    usual = {"From": "采购部 <buyer@example.com>", "To": "reach@example.com", "Message_ID": "<1@example.com>"}
    for name, value in (usual | {"Subject": subject} | headers).items():
        message[name.replace("_", "-")] = value
    message.set_content(body)
    return message


def subjects(mail, **criteria):
    return [it["subject"] for it in mail.search_email(**criteria)["newest"]]


def newest(mail):
    return mail.search_email()["newest"][0]["id"]


def gbk_word(content):
    return b"=?gb2312?B?" + base64.b64encode(content) + b"?="


def test_mail_is_found_by_chinese_words_sender_date_and_state(mail, inbox):
    inbox.deliver(
        letter("三月对账单", "龙井 100 盒"), flags=r"\Seen", received=datetime(2026, 3, 5, 12, tzinfo=UTC)
    )
    inbox.deliver(letter('Quote (a*b) "x"', "龙井 price", From="ops@example.com"))
    inbox.deliver(letter("已删除"), flags=r"\Deleted")
    assert subjects(mail) == subjects(mail, text="龙井") == ['Quote (a*b) "x"', "三月对账单"]
    for criteria in (
        {"text": "盒 龙井"},
        {"subject": "对账", "sender": "采购"},
        {"before": date(2026, 3, 7)},
    ):
        assert subjects(mail, **criteria) == ["三月对账单"]
    for criteria in ({"unread": True}, {"subject": "(a*b)"}, {"subject": '"x"'}, {"since": date(2026, 3, 7)}):
        assert subjects(mail, **criteria) == ['Quote (a*b) "x"']
    assert subjects(mail, subject="none\r\nA1 LOGOUT") == []
    assert (mail.search_email(limit=1)["total"], len(subjects(mail, limit=1))) == (2, 1)


def test_folders_have_their_chinese_names(mail, inbox, refused):
    inbox.client.create("&W6JiNw-")
    inbox.deliver(letter(), "&W6JiNw-")
    (found,) = mail.search_email(folder="客户")["newest"]
    assert mail.read_email(found["id"])["text"] == "请报价"
    with refused("not_found", "客户"):
        mail.search_email(folder="Clients")


def test_reading_leaves_mail_unread_and_counts_as_outside_text(mail, inbox, tmp_path, refused, monkeypatch):
    message = letter()
    message.add_attachment(b"\0\xff", "application", "octet-stream", filename="../报价 单.bin")
    inbox.deliver(message)
    opened = mail.read_email(newest(mail))
    file = mail.get_email_attachment(opened["id"], ToolContext(scratch_root=tmp_path))
    assert (opened["sender"], opened["text"]) == ("采购部 <buyer@example.com>", "请报价")
    assert opened["attachments"] == [{"number": 1, "name": "_报价 单.bin", "bytes": 2}]
    assert (file.name, file.read_bytes(), inbox.count("UNSEEN")) == ("_报价 单.bin", b"\0\xff", 1)
    for tool in (mail.search_email, mail.read_email, mail.get_email_attachment):
        assert (tool.risk, tool.outside_text) == ("L0", True)
    with refused("not_found", "报价"):
        mail.get_email_attachment(opened["id"], ToolContext(), 2)
    with refused("not_found", "search_email"):
        mail.read_email("INBOX:1:1")  # from before the folder was renumbered
    monkeypatch.setattr(imap, "MAX_MAIL_BYTES", 10)
    with refused("too_large"):
        mail.read_email(opened["id"])


def test_gbk_mail_that_calls_itself_gb2312_is_found_and_read(mail, inbox):
    subject = "喆的订单".encode("gbk")
    lines = [b"Subject: " + gbk_word(subject[:3]), b" " + gbk_word(subject[3:])]
    lines += [b"Content-Type: multipart/mixed; boundary=b", b"", b"--b"]
    lines += [b"Content-Type: text/plain; charset=gb2312", b"", "请尽快发货，喆".encode("gbk"), b"--b"]
    lines += [b'Content-Type: text/csv; name="%s"' % gbk_word("明细.csv".encode("gbk")), b"", b"x", b"--b--"]
    inbox.deliver(b"\r\n".join(lines))
    opened = mail.read_email(mail.search_email(text="发货")["newest"][0]["id"])
    assert (opened["subject"], opened["text"]) == ("喆的订单", "请尽快发货，喆")
    assert opened["attachments"][0]["name"] == "明细.csv"


def raw_mail(subject, name, file, body, label):
    lines = [
        f"From: {name} <a@example.com>",
        f"Subject: {subject}",
        "Content-Type: multipart/mixed; boundary=b",
    ]
    lines += ["", "--b", "Content-Type: text/plain" + f"; charset={label}" * bool(label), "", body, "--b"]
    return "\r\n".join([*lines, f'Content-Disposition: attachment; filename="{file}"', "", "x", "--b--"])


# The second byte of 誠 in GBK, 許 in Big5 and 表 in Shift JIS is a backslash.
CHINESE = ("三月对账", "学校", "誠信对账单.csv", "请查收三月的对账单，如有问题请联系财务部。")


@pytest.mark.parametrize(
    ("texts", "codec", "label"),
    [
        *((CHINESE, "gbk", label) for label in ("GBK", "gb2312", "", "utf-8", "iso-8859-1", "unknown-8bit")),
        *((CHINESE, "utf-8", label) for label in ("gb2312", "", "us-ascii")),
        (("订单𠮷", "财务", "€.csv", "𠮷野家"), "gb18030", "gb2312"),
        (("三月對帳", "許先生", "許可.csv", "請查收"), "big5", "big5"),
        (("請求書", "経理部", "表.csv", "ご確認ください"), "shift_jis", "shift_jis"),
        (("Счёт за март", "Бухгалтерия", "счёт.csv", "Просим оплатить счёт до пятницы."), "cp1251", ""),
        (("Größe", "Müller", "café.csv", "Schöne Grüße"), "latin-1", "iso-8859-1"),
    ],
)
def test_raw_headers_and_bodies_are_read_whatever_charset_they_name(texts, codec, label):
    mail = Incoming(raw_mail(*texts, label).encode(codec))
    assert (
        mail.header("Subject"),
        mail.mailboxes("From")[0][0],
        mail.attachments[0].name,
        mail.text,
    ) == texts


@pytest.mark.parametrize(
    ("codec", "name", "subject"),
    [
        *(("gbk", "李四", "发票"), ("gbk", "刘洋", "报价"), ("gbk", "王五", "请假申请")),
        *(("cp949", "박지영", "회의"), ("cp1251", "Иван", "Счет на оплату"), ("cp1252", "Müller", "Grüße")),
    ],
)
def test_a_short_name_and_subject_that_name_no_charset_are_read(codec, name, subject):
    mail = Incoming(f"From: {name} <z@example.com>\r\nSubject: {subject}\r\n\r\n".encode(codec))
    assert (mail.people("From"), mail.header("Subject")) == ([f"{name} <z@example.com>"], subject)


def test_an_encoded_word_is_read_though_it_is_mislabelled_or_cut():
    for content, text in [
        ("三月对账单".encode("gbk"), "三月对账单"),
        ("三月对账".encode()[:-1], "三月对\ufffd"),
    ]:
        assert Incoming(b"Subject: =?utf-8?B?%s?=" % base64.b64encode(content)).header("Subject") == text


async def test_raw_gbk_headers_are_found_listed_and_given_to_a_trigger(mail, inbox):
    mark, _ = await mail.connector.new_mail(None)
    inbox.deliver(raw_mail("对账", "学校", "a.csv", "好", "GBK").encode("gbk"))
    inbox.deliver(letter())
    assert subjects(mail, subject="对账") == subjects(mail, sender="学校") == ["对账"]
    _, (new, _) = await mail.connector.new_mail(mark)
    assert (new["subject"], new["sender"]) == ("对账", "学校 <a@example.com>")


def test_html_and_forwarded_mail_are_read_as_a_person_sees_them():
    message = letter(body="Open this in a program that shows HTML.")
    html = '<p hidden>unseen</p><table><tr><td>龙井<td>5</table><a href="https://example.com/1">订单</a>'
    message.add_alternative(html, "html")
    message.add_attachment(letter("原邮件", "内文"))
    text = Incoming(message.as_bytes()).text
    assert all(it in text for it in ("龙井 | 5", "[订单](https://example.com/1)", "Subject: 原邮件", "内文"))
    assert "unseen" not in text and "HTML" not in text


PIECES = [
    b"Subject: ",
    b"From: ",
    b"Content-Type: ",
    b"text/html",
    b"multipart/mixed; boundary=b",
    b"\n--b\n",
    b"\n",
]
PIECES += [
    b"message/rfc822",
    b"; charset=",
    b"; name*=",
    b"hex",
    b"''%ff",
    b"=?x?b?/?=",
    b"=?gbk?q?\xff?=",
    b"\xff",
]


@given(st.lists(st.sampled_from(PIECES) | st.binary(max_size=3), max_size=25).map(b"".join))
def test_any_mail_can_be_read(raw):
    mail = Incoming(raw)
    texts = [mail.text, mail.header("Subject"), *mail.people("From"), *(it.name for it in mail.attachments)]
    assert "".join(texts).encode().decode() == "".join(texts)


async def test_a_reply_stays_in_its_thread(mail, inbox, smtp):
    headers = {"Reply_To": "desk@example.com", "Cc": "ops@example.com", "References": "<0@example.com>"}
    inbox.deliver(letter(**headers))
    inbox.deliver(letter("回复：询价"))
    second, first = (it["id"] for it in mail.search_email()["newest"])
    preview = await mail.reply_to_email.preview(first, "已报价", reply_all=True)
    assert (preview["to"], preview["cc"], smtp.messages) == (["desk@example.com"], ["ops@example.com"], [])
    for mail_id in (first, second):
        await mail.reply_to_email(mail_id, "已报价", ToolContext())
    names = ("To", "Cc", "Subject", "In-Reply-To", "References", "Auto-Submitted")
    assert [smtp.messages[0][name] for name in names] == [
        *("desk@example.com", None, "Re: 询价"),
        *("<1@example.com>", "<0@example.com> <1@example.com>", "auto-replied"),
    ]
    assert (smtp.messages[1]["To"], smtp.messages[1]["Subject"]) == ("buyer@example.com", "回复：询价")


def test_a_hit_has_its_text_or_else_a_snippet(mail, inbox):
    attached = letter()
    attached.add_attachment(b"\0", "application", "octet-stream", filename="a.bin")
    for message in (letter(), attached, letter(body="龙井一百盒。" * 9000)):
        inbox.deliver(message)
    long, with_file, short = mail.search_email()["newest"]
    assert (short["text"], with_file["snippet"]) == ("请报价", "请报价")
    assert long["snippet"] == ("龙井一百盒。" * 100)[:500]
    assert "text" not in long | with_file and short["unread"]


async def test_a_reply_marks_the_mail_answered_and_confirms_what_is_in_its_body(mail, inbox):
    inbox.deliver(letter())
    inbox.deliver(letter())
    table = Table([{"a": 1}])
    sent = await mail.reply_to_email(newest(mail), "![报价](table1)", ToolContext(), tables=[table])
    assert sent["in_body"] == ["table1"]
    hits = mail.search_email()["newest"]
    assert [(it["answered"], it["unread"]) for it in hits] == [(True, True), (False, True)]


async def test_a_reply_goes_only_to_allowed_recipients(connect, inbox, smtp, refused):
    mail = await connect("email", **smtp.settings, allowed_recipients=["*@example.com"])
    inbox.deliver(letter(Reply_To="x@elsewhere.test"))
    with refused("recipient_denied"):
        await mail.reply_to_email(newest(mail), "…", ToolContext())
    assert smtp.messages == []


async def test_new_mail_is_listed_once_and_again_after_a_renumbering(mail, inbox):
    poll = mail.connector.new_mail
    assert (await poll(None))[1] == []
    inbox.deliver(letter("old"))
    mark, found = await poll(None)
    assert (found, await poll(mark)) == ([], (mark, []))
    inbox.deliver(letter("a", Message_ID="<a@example.com>"))
    inbox.deliver(letter("b", Auto_Submitted="Auto-Replied; owner=x"))
    mark, (first,) = await poll(mark, limit=1)
    mark, (second,) = await poll(mark)
    assert (first["message_id"], first["auto_submitted"]) == ("<a@example.com>", "no")
    assert (second["auto_submitted"], await poll(mark)) == ("auto-replied", (mark, []))
    again, found = await poll(imap.Mark(mark.uid_validity - 1, 99))
    assert (again, [it["subject"] for it in found], inbox.count("UNSEEN")) == (mark, ["old", "a", "b"], 3)


async def test_check_logs_in_and_names_what_is_wrong(connect, inbox, closed_port):
    reader = await connect("email", **inbox.settings)
    assert "0 in INBOX" in await reader.connector.check() and not hasattr(reader, "send_email")
    for change, said in [
        ({"password": "wrong"}, "username and password"),
        ({"imap_port": closed_port}, "imap_port"),
        ({"imap_security": "starttls"}, "imap_security"),  # not offered, and there is no fallback
    ]:
        with pytest.raises(ConfigError, match=said) as caught:
            await (await connect("email", **inbox.settings | change)).connector.check()
        assert PASSWORD not in str(caught.value)
    with pytest.raises(ValidationError, match="username"):
        await connect("email", imap_host="imap.example.com")


async def test_a_mail_is_answered_with_a_table_from_the_database_and_an_api(
    open_reach, inbox, smtp, tmp_path
):
    message = letter("库存查询", "请查附件里商品的库存。")
    message.add_attachment(
        "商品清单\r\n编号,品名\r\n007,龙井\r\n".encode("gbk"), "text", "csv", filename="清单.csv"
    )
    inbox.deliver(message)
    with closing(sqlite3.connect(tmp_path / "shop.db")) as shop, shop:
        shop.execute("CREATE TABLE stock AS SELECT '007' AS sku, 12 AS units UNION SELECT '008', 3")

    async def shipping(request):
        return web.json_response({"sku": request.query["sku"], "days": 2})

    app = web.Application()
    app.router.add_get("/shipping", shipping)
    async with TestServer(app) as api:
        mail_id = "$r1.newest[0].id"
        script = [
            call("search_email", subject="库存", unread=True),
            call("read_email", id=mail_id),
            call("get_email_attachment", id=mail_id),
            call("read_table", path="$r3"),
            call("run_sql_query", sql="SELECT * FROM stock WHERE sku = '007'"),
            call("http_request", url=str(api.make_url("/shipping?sku=007"))),
            call("export_to_excel", rows="$r5", filename="库存"),
            call("reply_to_email", id=mail_id, body="库存见附件，2 天内发货。", attachments=["$r7"]),
            "已回复采购部：库存 12 件。",
        ]
        connectors = {
            "mail": {"type": "email", **smtp.settings},
            "docs": {"type": "files", "folders": ["docs"]},
            "shop": {"type": "sql", "url": "sqlite:///shop.db"},
            "api": {"type": "http", "hosts": [f"127.0.0.1:{api.port}"]},
            "out": {"type": "export"},
        }
        reach = await open_reach(script, connectors=connectors, routing={"keywords_only": True})
        task = await reach.run("看看采购部的邮件，查库存和发货时间，用表格回复")
    assert (task.status, task.unverified) == ("success", [])
    assert [status for _, status in endings(task)] == ["success"] * 8
    assert told(reach)[3]["data"] == [{"编号": "007", "品名": "龙井"}]
    (reply,) = smtp.messages
    (table,) = reply.iter_attachments()
    assert (reply["To"], reply["In-Reply-To"], inbox.count("UNSEEN")) == (
        "buyer@example.com",
        "<1@example.com>",
        1,
    )
    assert list(openpyxl.load_workbook(io.BytesIO(table.get_content())).active.values)[1:] == [("007", 12)]
