"""One SMTP conversation. Until DATA no mail can exist; from then on only a refusal proves there is none."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Literal

import aiosmtplib
from aiosmtplib import SMTP, SMTPException, SMTPResponseException

from agentreach import ToolError, UnknownOutcome
from agentreach.i18n import joined, phrase

Security = Literal["starttls", "tls", "none"]

STEP_SECONDS = 15  # well inside the tool's timeout, so "never sent" can still be reported
DATA_SECONDS = 600  # RFC 5321's figure; the tool's timeout normally comes first
QUIT_SECONDS = 1


@dataclass(frozen=True)
class Server:
    host: str
    port: int
    security: Security
    username: str | None
    password: str | None = field(repr=False)
    token: str | None = field(default=None, repr=False)  # of OAuth, in place of the password

    async def check(self) -> None:
        async with self._session():
            pass

    async def send(
        self, sender: str, recipients: list[str], message: bytes, message_id: str
    ) -> dict[str, str]:
        """Returns the recipients that were refused, with the reasons. The others have the mail."""
        async with self._session() as client:
            try:
                refused = await _address(client, sender, recipients, len(message))
            except (SMTPException, OSError) as error:
                raise self._not_sent(error) from None
            try:
                await client.data(message, timeout=DATA_SECONDS)
            except (SMTPException, OSError) as error:
                if isinstance(error, aiosmtplib.SMTPDataError) and error.code >= 400:
                    raise self._not_sent(error) from None
                raise UnknownOutcome(
                    phrase("mail.unconfirmed", server=self, problem=error, id=message_id)
                ) from None
        return refused

    @asynccontextmanager
    async def _session(self) -> AsyncIterator[SMTP]:
        client = SMTP(
            hostname=self.host,
            port=self.port,
            username=self.username,
            password=self.password,
            oauth_token_generator=self._token if self.token else None,
            use_tls=self.security == "tls",
            start_tls=self.security == "starttls",
            timeout=STEP_SECONDS,
        )
        try:
            try:
                await client.connect()
            except (SMTPException, OSError, ValueError) as error:
                raise self._not_sent(error) from None
            yield client
            with suppress(SMTPException, OSError):  # the work is done, however the goodbye goes
                await asyncio.wait_for(client.quit(), QUIT_SECONDS)
        finally:
            client.close()

    async def _token(self) -> str:
        return self.token or ""

    def _not_sent(self, error: Exception) -> ToolError:
        if not isinstance(error, SMTPResponseException):
            return ToolError(
                phrase("mail.no_connection", server=self, problem=str(error).rstrip(".")),
                code="unavailable",
                retryable=isinstance(error, OSError)
                and not isinstance(error.__cause__ or error, ssl.SSLError),
            )
        message = phrase("mail.server_refused", server=self, status=error.code, reply=error.message)
        is_login = isinstance(error, aiosmtplib.SMTPAuthenticationError) or error.code == 530
        if is_login and error.code >= 500:  # 454 means too many logins for now
            return ToolError(joined([message, login_advice(self.token)]), code="unauthorized")
        return ToolError(message, code="mail_refused", retryable=400 <= error.code < 500)

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def login_advice(token: str | None) -> str:
    if token:
        return phrase("mail.check_credential")
    return phrase("mail.check_password")


async def _address(client: SMTP, sender: str, recipients: list[str], size: int) -> dict[str, str]:
    if client.is_ehlo_or_helo_needed:
        with suppress(aiosmtplib.SMTPHeloError):  # `mail` then tries HELO
            await client.ehlo()
    await client.mail(sender, options=[f"SIZE={size}"] if client.supports_extension("size") else [])
    refused = {}
    for recipient in recipients:
        try:
            await client.rcpt(recipient)
        except aiosmtplib.SMTPRecipientRefused as error:
            if not client.is_connected:
                raise
            refused[recipient] = f"{error.code} {error.message}"
    if len(refused) == len(recipients):
        reasons = "; ".join(f"{recipient}: {reason}" for recipient, reason in refused.items())
        passing = all(reason.startswith("4") for reason in refused.values())
        message = phrase("mail.all_refused", reasons=reasons)
        raise ToolError(message, code="mail_refused", retryable=passing)
    return refused
