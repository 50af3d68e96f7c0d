"""Servers that ignore or refuse a search, and servers that want OAuth. Dovecot is behind them all."""

import json
import logging
import re
import secrets
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, date, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

import pytest

from agentreach.api.doctor import Doctor
from agentreach.connectors.email import searching
from tests.support.imap import Inbox, dovecot
from tests.support.smtp import MailServer
from tests.triggers.shop import looking


@contextmanager
def serving(server):
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    with server:
        yield server
        server.shutdown()


class Provider(BaseHTTPRequestHandler):
    """Issues tokens, and tells Dovecot whether one is the latest."""

    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        server = self.server
        if self.path == "/token":
            server.issued.append(secrets.token_hex(16))
            server.smtp.login = (server.username, server.issued[-1])
            reply = {"access_token": server.issued[-1], "expires_in": 3600}
        else:
            is_active = form["token"] == [server.smtp.login[1]]
            reply = {"active": str(is_active).lower(), "email": server.username}
        body = json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def provider():
    with serving(ThreadingHTTPServer(("127.0.0.1", 0), Provider)) as provider:
        provider.url = f"http://127.0.0.1:{provider.server_port}"
        yield provider


@pytest.fixture(scope="module")
def server(provider):
    with dovecot(f"{provider.url}/introspect") as server:
        yield server


@pytest.fixture(scope="module")
def inbox(server):
    inbox = Inbox(server)
    for day, sender, subject, body, flags in [
        (1, "Boss <boss@example.com>", "三月对账", "龙井 100 盒", r"\Seen"),
        (2, "boss@example.com", "Gone", "龙井", r"\Deleted"),
        (3, "采购部 <buyer@example.com>", "Quote", "龙井 price", None),
        (4, "ops@example.com", "Lunch", "noon", None),
    ]:
        mail = (
            f"From: {sender}\r\nSubject: {subject}\r\nContent-Type: text/plain; charset=utf-8\r\n\r\n{body}"
        )
        inbox.deliver(mail.encode(), flags=flags, received=datetime(2026, 3, day, 12, tzinfo=UTC))
    yield inbox
    inbox.client.logout()


class Quirk(socketserver.StreamRequestHandler):
    """Passes all on to Dovecot but a search with criteria."""

    disable_nagle_algorithm = True

    def handle(self):
        with socket.create_connection(("127.0.0.1", self.server.upstream)) as upstream, suppress(OSError):
            threading.Thread(target=self.relay, args=[upstream], daemon=True).start()
            while line := self.rfile.readline():
                if re.search(rb"UID SEARCH (?!ALL)", line):
                    line = self.search(line)
                upstream.sendall(line)

    def relay(self, upstream):
        with suppress(OSError, ValueError):
            while data := upstream.recv(65536):
                self.wfile.write(data.replace(b" LITERAL+", b""))

    def search(self, line):
        tag = line.split()[0]
        while self.server.answer != "refuses at once" and (literal := re.search(rb"\{(\d+)\}\r\n$", line)):
            self.wfile.write(b"+ go on\r\n")
            line = self.rfile.read(int(literal[1])) + self.rfile.readline()
        if self.server.answer == "ignores":
            return tag + b" UID SEARCH ALL\r\n"
        refusal = b"BAD invalid command" if self.server.answer == "refuses" else b"NO [BADCHARSET (US-ASCII)]"
        self.wfile.write(b"%s %s\r\n" % (tag, refusal))
        return b""


@pytest.fixture(params=["ignores", "refuses", "refuses at once"])
async def quirky(request, connect, server, inbox):
    with serving(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Quirk)) as proxy:
        proxy.upstream, proxy.answer = server.port, request.param
        yield await connect("email", **inbox.settings | {"imap_port": proxy.server_address[1]})


async def test_a_search_is_right_though_the_server_cannot_do_it(quirky, inbox):
    for criteria, subjects in [
        ({"sender": "BOSS@example.com"}, ["三月对账"]),
        ({"subject": "对账"}, ["三月对账"]),
        ({"subject": "none"}, []),
        ({"text": "龙井"}, ["Quote", "三月对账"]),
        ({"text": "price 龙井", "sender": "采购"}, ["Quote"]),
        ({"unread": True}, ["Lunch", "Quote"]),
        ({"since": date(2026, 3, 3), "before": date(2026, 3, 4)}, ["Quote"]),
    ]:
        found = quirky.search_email(**criteria)
        assert [it["subject"] for it in found.pop("newest")] == subjects
        assert found == {"total": len(subjects)}
    assert inbox.count("UNSEEN") == 3
    mark, _ = await quirky.connector.new_mail(None, limit=1)
    assert (mark.uid, await quirky.connector.new_mail(mark)) == (4, (mark, []))


async def test_a_search_that_stops_early_says_how_far_it_looked(quirky, monkeypatch):
    monkeypatch.setattr(searching, "MAX_SCANNED_HEADERS", 2)
    found = quirky.search_email(sender="boss")
    assert found["total"] == 0 and re.search("only 2 of 4 mails.*back to 2026-03-03", found["incomplete"])
    monkeypatch.setattr(searching, "MAX_SCANNED_BODIES", 1)
    assert "only 1 of 4 mails" in quirky.search_email(text="龙井")["incomplete"]


async def test_a_server_that_can_search_is_not_scanned(connect, inbox, monkeypatch):
    monkeypatch.setattr(searching, "MAX_SCANNED_HEADERS", 0)
    mail = await connect("email", **inbox.settings)
    found = mail.search_email("龙井", "采购", "quote", date(2026, 3, 2), date(2026, 3, 9), unread=True)
    assert found["total"] == 1 and "incomplete" not in found


@pytest.fixture
def oauth(provider, inbox):
    with MailServer(login=("", "")) as smtp:
        provider.smtp, provider.username, provider.issued = smtp, inbox.username, []
        post = {"type": "email", "host": "127.0.0.1", "port": smtp.port, "sender": "reach@example.com"}
        post |= {key: it for key, it in inbox.settings.items() if key != "password"} | {"credential": "m365"}
        client = {"token_url": f"{provider.url}/token", "client_id": "app", "client_secret": "made-up-secret"}
        yield {
            "connectors": {"post": post},
            "credentials": {"m365": {"type": "oauth2", **client}},
            "sources": {"inbox": {"type": "mail", "connector": "post"}},
        }


async def test_oauth_reads_sends_and_polls_with_a_token_that_is_renewed_and_never_kept(
    open_reach, oauth, provider, clock, caplog, tmp_path
):
    caplog.set_level(logging.DEBUG)
    reach = await open_reach(**looking(**oauth)[0])
    found = (await reach.call("search_email", {"subject": "Lunch"})).outcome.data
    reply = await reach.call("reply_to_email", {"id": found["newest"][0]["id"], "body": "**Yes**"})
    assert (reply.status, len(provider.issued)) == ("success", 1)

    clock.advance(3600)
    sent = await reach.call("send_email", {"to": "ops@example.com", "subject": "Hi", "body": "Hello."})
    assert (sent.status, len(provider.issued), len(provider.smtp.messages)) == ("success", 2, 2)

    provider.smtp.login = ("revoked", "revoked")
    again = {"to": "ops@example.com", "subject": "Again", "body": "Hello."}
    refused = (await reach.call("send_email", again)).outcome
    assert (refused.code, refused.retryable) == ("unauthorized", True)
    sent = await reach.call("send_email", again)
    assert (sent.status, len(provider.issued), len(provider.smtp.messages)) == ("success", 3, 3)

    provider.smtp.login = ("revoked", "revoked")
    source, inlet = reach.runtime.sources._all["inbox"]
    await source.take_new(inlet)
    assert len(provider.issued) == 4
    kept = caplog.text.encode() + b"".join(it.read_bytes() for it in tmp_path.rglob("*") if it.is_file())
    assert not any(token.encode() in kept for token in provider.issued)


@pytest.mark.sqlite
@pytest.mark.parametrize("grant", [{}, {"refresh_token": "made-up-refresh-token"}])
async def test_doctor_logs_in_with_oauth(oauth, grant, tmp_path, monkeypatch):
    monkeypatch.setenv("REACH_VAULT_KEY", "k" * 32)
    oauth["credentials"]["m365"] |= grant
    lines = [
        f"{section}.{name}.{key} = {json.dumps(value)}"
        for section, tables in oauth.items()
        for name, table in tables.items()
        for key, value in table.items()
    ]
    (tmp_path / "reach.toml").write_text("\n".join(lines))
    found = {it.part: it for it in await Doctor(tmp_path / "reach.toml").examine()}
    assert [it for it in found.values() if it.status == "error"] == []
    assert re.search("with OAuth.*4 in INBOX", found["connectors.post"].detail)
