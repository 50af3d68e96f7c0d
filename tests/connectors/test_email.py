import asyncio
import email
import email.policy
import ssl
from email.header import decode_header, make_header

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from pydantic import ValidationError

from agentreach import ConfigError, File, ToolContext, ToolError, UnknownOutcome
from agentreach.connectors.email import message as message_module
from agentreach.connectors.email import smtp
from agentreach.connectors.email.message import Mail, Mailbox
from tests.support.servers import certificate
from tests.support.smtp import MailServer

OPS = "ops@example.com"


@pytest.fixture
def server():
    with MailServer() as server:
        yield server


@pytest.fixture
def mailer(connect, server):
    usual = {"host": "127.0.0.1", "port": server.port, "sender": "报表助手 <reach@example.com>"}
    return lambda **settings: connect("email", **usual | settings)


@pytest.fixture
def tls(tmp_path):
    """A server's TLS context, whose certificate is in tmp_path/cert.pem."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate(tmp_path))
    return context


def send(mail, to=(OPS,), subject="Report", key="key-1", **arguments):
    return mail.send_email(to, subject, "正文\n.\n完", ToolContext(idempotency_key=key), **arguments)


async def test_chinese_mail_with_an_attachment_reaches_a_group(mailer, server, tmp_path):
    mail = await mailer(groups={"运营部": [OPS, "运营主管 <lead@example.com>"]})
    assert mail.send_email.risk == "L1" and not mail.send_email.idempotent
    assert "运营部" in mail.send_email.description
    content, subject = bytes(range(256)) * 99, "华东区上周的订单明细，" * 9
    (tmp_path / "stored").write_bytes(content)
    attachments = [File(tmp_path / "stored", "华东区 订单明细.xlsx")]
    result = await send(
        mail, "运营部", subject, attachments=attachments, cc=["采购, 华东 <buyer@例子.test>", OPS]
    )

    [message] = server.messages
    everyone = [OPS, "lead@example.com", "buyer@xn--fsqu00a.test"]
    assert server.envelopes[0].rcpt_tos == result["sent_to"] == everyone
    assert result["named"] == ["运营部", "采购, 华东 <buyer@例子.test>", OPS]
    assert (message["Subject"], message["From"]) == (subject, "报表助手 <reach@example.com>")
    assert [address.display_name for address in message["Cc"].addresses] == ["采购, 华东", ""]
    assert message.get_body().get_content() == "正文\n.\n完"
    [attached] = message.iter_attachments()
    assert (attached.get_filename(), attached.get_content()) == ("华东区 订单明细.xlsx", content)
    assert server.envelopes[0].content.isascii()


async def test_the_message_id_follows_the_idempotency_key(mailer, server):
    mail = await mailer()
    ids = [(await send(mail, key=key))["message_id"] for key in "aab"]
    assert ids == [message["Message-ID"].strip() for message in server.messages]
    assert ids[0] == ids[1] != ids[2]


async def test_the_preview_shows_who_will_really_get_it(mailer, server):
    mail = await mailer(groups={"运营部": [OPS]})
    preview = mail.send_email.preview(to=["运营部"], subject="周报", body="正文")
    assert (preview["to"], preview["subject"], preview["body"]) == ([OPS], "周报", "正文")
    assert server.envelopes == []


@pytest.mark.parametrize(
    "arguments",
    [
        {"subject": "Hi\r\nBcc: other@other.test"},
        {"to": [OPS + "\r\nBcc: other@other.test"]},
        {"to": [f"a\nBcc: x <{OPS}>"]},
        {"to": [f"other@other.test, {OPS}"]},
        {"to": [f"other@other.test, Ops <{OPS}>"]},
        {"to": ["other%other.test@example.com"]},
        {"cc": ["财务部"]},
        {"to": []},
        {"to": [OPS] * 101},
    ],
)
async def test_bad_headers_and_recipients_send_nothing(mailer, server, refused, arguments):
    with refused("param_error"):
        await send(await mailer(), **arguments)
    assert server.envelopes == []


AWKWARD = st.lists(st.sampled_from([*'\r\n\x0b\x85 ",;:<>@\\(.区a', "=?utf-8?q?=0ABcc:_x?=", "x" * 40])).map(
    "".join
)


@given(subject=AWKWARD, name=AWKWARD, filename=AWKWARD)
@example(subject="=?utf-8?q?=0ABcc:_x?=", name="a, b", filename='a"\r\nBcc: x')
@example(subject="Weekly " * 30, name="区, " * 20, filename="区" * 80)
def test_no_text_becomes_a_header_or_a_recipient(subject, name, filename):
    try:
        to = Mailbox.parse(f"{name} <{OPS}>")
    except ValueError:
        to = Mailbox("", OPS)
    mail = Mail(to, [to], [], subject, "", [File(__file__, filename)])
    try:
        mail.check()
    except ToolError:
        mail = mail._replace(subject="")
    raw = mail.render("<1@example.com>")
    message = email.message_from_bytes(raw, policy=email.policy.default)
    assert message.keys() == ["Content-Type", "MIME-Version", "From", "To", "Subject", "Date", "Message-ID"]
    assert [address.addr_spec for address in message["To"].addresses] == [OPS]
    read = str(make_header(decode_header(email.message_from_bytes(raw)["Subject"])))
    assert read.split() == mail.subject.split()
    assert [len(part.keys()) for part in message.iter_attachments()] == [4]


async def test_allowed_recipients_cover_to_and_cc(mailer, server, refused):
    mail = await mailer(allowed_recipients=["*@Example.com"])
    for arguments in ({"to": ["a@example.com.other.test"]}, {"cc": ["Ops <a@other.test>"]}):
        with refused("recipient_denied"):
            await send(mail, **arguments)
    assert server.envelopes == []
    assert (await send(mail, ["Ops@EXAMPLE.com"]))["sent_to"] == ["Ops@example.com"]


async def test_a_changed_or_oversized_attachment_sends_nothing(
    mailer, server, tmp_path, refused, monkeypatch
):
    (tmp_path / "a.txt").write_text("x" * 100)
    with refused("file_changed"):
        await send(await mailer(), attachments=[File(tmp_path / "a.txt", sha256="0" * 64)])
    monkeypatch.setattr(message_module, "MAX_CONTENT_BYTES", 99)
    with refused("too_large"):
        await send(await mailer(), attachments=[File(tmp_path / "a.txt")])
    assert server.envelopes == []


@pytest.mark.parametrize("behaviour", ["hang", "drop"])
async def test_silence_after_the_mail_was_taken_is_unknown(mailer, server, monkeypatch, behaviour):
    monkeypatch.setattr(smtp, "DATA_SECONDS", 0.5)
    server.after_data = behaviour
    with pytest.raises(UnknownOutcome) as caught:
        await send(await mailer())
    [message] = server.messages
    assert message["Message-ID"].strip() in str(caught.value)


async def test_a_hung_send_can_be_cancelled(mailer, server):
    server.after_data = "hang"
    sending = asyncio.create_task(send(await mailer()))
    await asyncio.to_thread(server.received.wait, 30)
    sending.cancel()
    with pytest.raises(asyncio.CancelledError):
        await sending
    assert len(server.envelopes) == 1


@pytest.mark.parametrize("behaviour", ["hang", "drop"])
async def test_a_failing_quit_is_still_success(mailer, server, monkeypatch, behaviour):
    monkeypatch.setattr(smtp, "QUIT_SECONDS", 0.05)
    server.on_quit = behaviour
    assert (await send(await mailer()))["sent_to"] == [OPS]


@pytest.mark.parametrize(
    ("reply", "retryable"), [("554 Spam", False), ("451 Later", True), ("421 Closing", True)]
)
async def test_a_refusal_means_no_mail(mailer, server, refused, reply, retryable):
    server.after_data = reply
    for server.refusals in ({}, {OPS: reply}):
        with refused("mail_refused", reply) as caught:
            await send(await mailer())
        assert caught.value.retryable == retryable
    assert server.envelopes == []


async def test_recipients_that_were_refused_are_reported(mailer, server):
    server.refusals = {"gone@example.com": "550 No such user"}
    result = await send(await mailer(groups={"运营部": [OPS, "gone@example.com"]}), ["运营部"])
    assert "named" not in result
    assert (result["sent_to"], result["not_sent_to"]) == ([OPS], server.refusals)
    assert server.envelopes[0].rcpt_tos == [OPS]


async def test_no_connection_means_no_mail(mailer, closed_port, refused):
    mail = await mailer(port=closed_port)
    with refused("unavailable"):
        await send(mail)
    with pytest.raises(ConfigError, match="Check host, port and security"):
        await mail.connector.check()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"host": "smtp.example.com"}, ("starttls", 587)),
        ({"host": "smtp.example.com", "port": 25}, ("starttls", 25)),
        ({"host": "smtp.example.com", "port": 465}, ("tls", 465)),
        ({"host": "localhost"}, ("none", 25)),
    ],
)
async def test_tls_is_the_default_beyond_this_machine(connect, settings, expected):
    server = (await connect("email", sender=OPS, **settings)).connector._server
    assert (server.security, server.port) == expected


async def test_tls_is_never_dropped(mailer, server, refused):
    with refused("unavailable", "STARTTLS"):
        await send(await mailer(security="starttls"))
    assert server.envelopes == []


@pytest.mark.filterwarnings("ignore:Session.login_data")
@pytest.mark.parametrize("security", ["tls", "starttls"])
async def test_login_over_verified_tls(mailer, tls, tmp_path, refused, monkeypatch, security):
    with MailServer(login=("reach", "right"), **{security: tls}) as server:
        settings = {"port": server.port, "security": security, "username": "reach"}
        mail = await mailer(password="right", **settings)
        with refused("unavailable", "certificate"):
            await send(mail)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
        with refused("unauthorized"):
            await send(await mailer(password="wrong", **settings))
        assert "logged in as reach" in await mail.connector.check()
        assert server.envelopes == []
        await send(mail)
        assert len(server.envelopes) == 1


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"sender": "reach"}, "not one address"),
        ({"username": "reach"}, "both username and password"),
        ({"groups": {"运营部": [OPS]}, "allowed_recipients": ["*@other.test"]}, "not in allowed_recipients"),
    ],
)
async def test_wrong_settings_are_explained(mailer, settings, problem):
    with pytest.raises(ValidationError, match=problem):
        await mailer(**settings)
