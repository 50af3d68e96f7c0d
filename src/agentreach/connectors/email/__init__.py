"""The `email` connector: sending over SMTP, and reading over IMAP."""

from agentreach import extras

extras.require("email", extras.connector("email"))

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Self, TypeVar

from pydantic import AfterValidator, Field, SecretStr, model_validator

from agentreach import ConfigError, Connector, Tool, ToolError
from agentreach.connectors.common import as_config_error
from agentreach.connectors.email.address_book import AddressBook
from agentreach.connectors.email.imap import Account, Mark
from agentreach.connectors.email.message import Mailbox
from agentreach.connectors.email.reading import MailReader, NewMail, as_new_mail
from agentreach.connectors.email.sending import MailSender
from agentreach.connectors.email.smtp import Security, Server
from agentreach.net.addresses import is_loopback

__all__ = ["EmailConnector", "Mark", "NewMail"]

_PORTS = {"starttls": 587, "tls": 465, "none": 25}

Address = Annotated[str, AfterValidator(lambda text: str(Mailbox.parse(text)))]
T = TypeVar("T")


class EmailConnector(Connector):
    host: str = ""
    """The SMTP server. Without it, nothing can be sent."""
    port: int | None = Field(default=None, gt=0, lt=65536)
    """The SMTP port. The default is 587 for `starttls`, 465 for `tls` and 25 for `none`."""
    security: Security | None = None
    """How SMTP is encrypted. The default is `starttls`, or `tls` on port 465, or `none` on loopback."""
    username: str | None = None
    """The user name for both servers."""
    password: SecretStr | None = None
    """The password for both servers."""
    credential: str | None = None
    """The name of a credential that gives an OAuth access token, in place of `password`."""
    sender: Address | None = None
    """The From address, with or without a name."""
    imap_host: str = ""
    """The IMAP server. Without it, nothing can be read."""
    imap_port: int | None = Field(default=None, gt=0, lt=65536)
    """The IMAP port. The default is 993 for `tls`, and 143 otherwise."""
    imap_security: Security | None = None
    """How IMAP is encrypted. The default is `tls`, or `starttls` on port 143, or `none` on loopback."""
    allowed_recipients: list[Annotated[str, Field(pattern="^[^@]+@[^@]+$")]] | None = None
    """Patterns of allowed recipients, such as `*@example.com`. By default, anyone is allowed."""
    groups: dict[str, Annotated[list[Address], Field(min_length=1)]] = Field(default_factory=dict)
    """Named lists of addresses. The model is shown the names, and can use them as recipients."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.password is not None and self.credential:
            raise ValueError("give password or credential, not both")
        if (self.username is None) != (self.password is None and not self.credential):
            raise ValueError("give both username and password, or username and credential, or none of them")
        if bool(self.host) != bool(self.sender) or not (self.host or self.imap_host):
            raise ValueError("give host and sender to send mail, imap_host to read it, or all three")
        if self.imap_host and not self.username:
            raise ValueError("imap_host needs username and password, or username and credential")
        for group, members in self.groups.items():
            if outsider := next((it for it in members if not self._book.allows(Mailbox.parse(it))), None):
                raise ValueError(f'{outsider} of group "{group}" is not in allowed_recipients; add it there')
        return self

    @cached_property
    def _server(self) -> Server:
        usual: Security = "tls" if self.port == 465 else "none" if is_loopback(self.host) else "starttls"
        security = self.security or usual
        password = self.password.get_secret_value() if self.password else None
        return Server(self.host, self.port or _PORTS[security], security, self.username, password)

    @cached_property
    def _account(self) -> Account:
        if not (self.imap_host and self.username):
            raise ConfigError("This connector reads no mail. Set imap_host.")
        is_local = is_loopback(self.imap_host) and self.imap_port != 993
        usual: Security = "none" if is_local else "starttls" if self.imap_port == 143 else "tls"
        security = self.imap_security or usual
        port = self.imap_port or (993 if security == "tls" else 143)
        password = self.password.get_secret_value() if self.password else ""
        return Account(self.imap_host, port, security, self.username, password)

    @property
    def _book(self) -> AddressBook:
        return AddressBook(self.groups, self.allowed_recipients)

    @property
    def _reader(self) -> MailReader | None:
        return MailReader(self._account) if self.imap_host else None

    @property
    def sending(self) -> MailSender:
        return MailSender(self._server, self.sender or "", self._book, self.credential, self._reader)

    async def open(self) -> list[Tool]:
        tools = self._reader.tools(self.credential) if self._reader else []
        return [*tools, *self.sending.tools()] if self.host else tools

    async def check(self) -> str:
        found = []
        with as_config_error():
            if self.host:
                await self._logged_in(lambda token: replace(self._server, token=token).check())
                how = " with OAuth" if self.credential else ""
                login = f"logged in as {self.username}{how}" if self.username else "no login"
                found.append(f"{self._server} answers (security: {self._server.security}, {login})")
            if self.imap_host:
                total = await self._reading(lambda account: account.count("INBOX"))
                found.append(f"{self._account} has {total:,} in INBOX (security: {self._account.security})")
        return ", ".join(found)

    async def new_mail(
        self, after: Mark | None, folder: str = "INBOX", limit: int = 100
    ) -> tuple[Mark, list[NewMail]]:
        """The oldest mail past a mark, and the mark to give next time. Raises ToolError if IMAP fails.

        With no mark it lists nothing, and marks the folder's end. If the server has renumbered the folder,
        the mark's `uid_validity` changes and all mail is listed again: tell it apart by `message_id`.
        """
        mark, stored = await self._reading(
            lambda account: account.after(folder, after and Mark(*after), limit)
        )
        return mark, list(map(as_new_mail, stored))

    async def _reading(self, read: Callable[[Account], T]) -> T:
        return await self._logged_in(
            lambda token: asyncio.to_thread(read, replace(self._account, token=token))
        )

    async def _logged_in(self, work: Callable[[str | None], Awaitable[T]]) -> T:
        """Outside a call, where no pipeline brings the token, or renews one that was refused."""
        if not self.credential:
            return await work(None)
        token = await self.fetch_credential(self.credential)
        try:
            return await work(token)
        except ToolError as error:
            if error.code != "unauthorized":
                raise
        return await work(await self.fetch_credential(self.credential, refused=token))
