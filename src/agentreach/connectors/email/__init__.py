"""The `email` connector: sending over SMTP."""

import asyncio
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, SecretStr, model_validator

from agentreach import ConfigError, Connector, File, Tool, ToolContext, ToolError, tool
from agentreach.connectors.common import excerpt, is_loopback, with_notes
from agentreach.connectors.email.message import Mail, Mailbox
from agentreach.connectors.email.smtp import Security, Server

MAX_RECIPIENTS = 100

_PORTS = {"starttls": 587, "tls": 465, "none": 25}

Address = Annotated[str, AfterValidator(lambda text: str(Mailbox.parse(text)))]
Recipients = list[str] | str


class EmailConnector(Connector):
    host: str
    port: int | None = Field(default=None, gt=0, lt=65536)
    security: Security | None = None
    username: str | None = None
    password: SecretStr | None = None
    sender: Address
    allowed_recipients: list[Annotated[str, Field(pattern="^[^@]+@[^@]+$")]] | None = None
    groups: dict[str, Annotated[list[Address], Field(min_length=1)]] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.username is None) != (self.password is None):
            raise ValueError("give both username and password, or neither")
        for group, members in self.groups.items():
            for member in members:
                if not self._allows(Mailbox.parse(member)):
                    raise ValueError(
                        f'{member} of group "{group}" is not in allowed_recipients; add it there'
                    )
        return self

    @cached_property
    def _server(self) -> Server:
        usual: Security = "tls" if self.port == 465 else "none" if is_loopback(self.host) else "starttls"
        security = self.security or usual
        password = self.password.get_secret_value() if self.password else None
        return Server(self.host, self.port or _PORTS[security], security, self.username, password)

    async def open(self) -> list[Tool]:
        purpose = "Mail results and files to people."
        send = tool(self.send_email, purpose=purpose, category="email", risk="L1", preview=self._preview)
        return [with_notes(send, self._group_names())]

    async def check(self) -> str:
        try:
            await self._server.check()
        except ToolError as error:
            raise ConfigError(str(error)) from None
        login = f"logged in as {self.username}" if self.username else "no login"
        return f"{self._server} answers (security: {self._server.security}, {login})"

    async def send_email(
        self,
        to: Recipients,
        subject: str,
        body: str,
        context: ToolContext,
        attachments: Sequence[File] = (),
        cc: Sequence[str] = (),
    ) -> dict[str, Any]:
        """Send an email, with or without attachments. 发送邮件、发给、通知、附件。
        Use it only when asked to send one, and never guess an address. It cannot read mail.

        Args:
            to: Addresses or group names, one to an item.
            subject: One line.
            body: Plain text.
            attachments: Handles of files, such as $r2, or their paths.
            cc: Addresses or group names that get a copy.
        """
        mail = self._mail(to, subject, body, attachments, cc)
        message_id = mail.message_id(context.idempotency_key)
        message = await asyncio.to_thread(mail.render, message_id)
        recipients = list(dict.fromkeys(mailbox.address for mailbox in mail.to + mail.cc))
        refused = await self._server.send(mail.sender.address, recipients, message, message_id)
        result = {
            "sent_to": [address for address in recipients if address not in refused],
            "attachments": [file.name for file in attachments],
            "message_id": message_id,
        }
        return {"not_sent_to": refused, **result} if refused else result

    def _preview(
        self,
        to: Recipients,
        subject: str,
        body: str,
        attachments: Sequence[File] = (),
        cc: Sequence[str] = (),
    ) -> dict[str, Any]:
        mail = self._mail(to, subject, body, attachments, cc)
        return {
            "from": self.sender,
            "to": list(map(str, mail.to)),
            "cc": list(map(str, mail.cc)),
            "subject": subject,
            "body": excerpt(body, 5000),
            "attachments": [{"file": file.name, "bytes": file.path.stat().st_size} for file in attachments],
        }

    def _mail(
        self, to: Recipients, subject: str, body: str, attachments: Sequence[File], cc: Sequence[str]
    ) -> Mail:
        to = [to] if isinstance(to, str) else to
        if not to or len(to) + len(cc) > MAX_RECIPIENTS:
            raise ToolError(f"Give between 1 and {MAX_RECIPIENTS} recipients.", code="param_error")
        mail = Mail(
            Mailbox.parse(self.sender), self._expand(to), self._expand(cc), subject, body, [*attachments]
        )
        mail.check()
        return mail

    def _expand(self, entries: Sequence[str]) -> list[Mailbox]:
        texts = [text for entry in entries for text in self.groups.get(entry.strip(), [entry])]
        try:
            mailboxes = list(dict.fromkeys(map(Mailbox.parse, texts)))
        except ValueError as error:
            message = f"{error}. Give a list, with one recipient to an item. {self._group_names()}"
            raise ToolError(message.strip(), code="param_error") from None
        if denied := [mailbox.address for mailbox in mailboxes if not self._allows(mailbox)]:
            allowed = ", ".join(self.allowed_recipients or ["nobody"])
            message = f"Mail may not go to {', '.join(denied)}, so none was sent. Allowed: {allowed}."
            raise ToolError(message, code="recipient_denied")
        return mailboxes

    def _allows(self, mailbox: Mailbox) -> bool:
        patterns = ["*"] if self.allowed_recipients is None else self.allowed_recipients
        return any(fnmatchcase(mailbox.address.lower(), pattern.lower()) for pattern in patterns)

    def _group_names(self) -> str:
        return f"Groups, usable as recipients: {excerpt(', '.join(self.groups), 1000)}" if self.groups else ""
