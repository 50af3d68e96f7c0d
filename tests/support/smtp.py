"""A real SMTP server on loopback, which can be told to misbehave.

with MailServer() as server:
    ...  # send to 127.0.0.1, server.port
    server.messages[0]["Subject"]

It runs in a thread of its own, so it serves async tests, blocking tests and subprocesses alike.
"""

import asyncio
import base64
import email
import email.policy
import threading

from aiosmtpd.smtp import SMTP, AuthResult


class MailServer:
    """Set these at any time:

    - `after_data`: "accept"; "hang" or "drop", both after keeping the mail; or a refusal such as "554 No"
    - `on_quit`: "accept", "hang" or "drop"
    - `refusals`: the reply to RCPT, by address
    - `login`: the user and the password, which is also the token that XOAUTH2 takes
    """

    def __init__(self, *, after_data="accept", login=None, tls=None, starttls=None):
        self.after_data = after_data
        self.on_quit = "accept"
        self.refusals = {}
        self.envelopes = []
        self.received = threading.Event()
        self.login, self._tls, self._starttls = login, tls, starttls
        self._connections = []

    @property
    def messages(self):
        return [email.message_from_bytes(e.content, policy=email.policy.default) for e in self.envelopes]

    def __enter__(self):
        ready = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve(ready)], daemon=True)
        self._thread.start()
        assert ready.wait(30), "the mail server did not start"
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    async def _serve(self, ready):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        server = await self._loop.create_server(self._connection, "127.0.0.1", 0, ssl=self._tls)
        self.port = server.sockets[0].getsockname()[1]
        ready.set()
        await self._stop.wait()
        server.close()
        for connection in self._connections:
            if connection.transport:
                connection.transport.abort()

    def _connection(self):
        connection = SMTP(
            self,
            hostname="mail.test",
            tls_context=self._starttls,
            authenticator=self._authenticate,
            auth_require_tls=False,
        )
        self._connections.append(connection)
        return connection

    def _authenticate(self, server, session, envelope, mechanism, given):
        return AuthResult(
            success=(given.login.decode(), given.password.decode()) == self.login, handled=False
        )

    async def auth_XOAUTH2(self, server, arguments):
        if base64.b64decode(arguments[1]).decode() == "user={}\1auth=Bearer {}\1\1".format(*self.login):
            return AuthResult(success=True)
        await server.challenge_auth('{"status": "401"}')  # as Gmail does before it refuses
        return AuthResult(success=False, handled=False)

    async def handle_RCPT(self, server, session, envelope, address, options):
        if self.login and not session.authenticated:
            return "530 Authentication required"
        if address in self.refusals:
            return self.refusals[address]
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        if self.after_data[0].isdigit():
            return self.after_data
        self.envelopes.append(envelope)
        self.received.set()
        return await _answer(server, self.after_data, "250 Queued")

    async def handle_QUIT(self, server, session, envelope):
        return await _answer(server, self.on_quit, "221 Bye")


async def _answer(server, behaviour, reply):
    if behaviour == "drop":
        server.transport.abort()
    if behaviour != "accept":
        await asyncio.Event().wait()
    return reply
