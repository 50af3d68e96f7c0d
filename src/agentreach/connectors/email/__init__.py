"""The `email` connector: sending over SMTP, and reading over IMAP."""

from agentreach import extras

extras.require("email", extras.connector("email"))

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property, partial
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, Field, SecretStr, model_validator

from agentreach import ConfigError, Connector, File, Table, Tool, ToolContext, ToolError, tool
from agentreach.connectors.common import as_config_error, excerpt, widened, with_notes
from agentreach.connectors.email.formatting import Formatted, formatted
from agentreach.connectors.email.imap import Account, Mark
from agentreach.connectors.email.message import Mail, Mailbox, reply_subject
from agentreach.connectors.email.providers import is_public_provider
from agentreach.connectors.email.reading import MailReader, NewMail, Term, as_new_mail
from agentreach.connectors.email.smtp import Security, Server
from agentreach.i18n import phrase, retold_as
from agentreach.net.addresses import is_loopback

__all__ = ["EmailConnector", "Mark", "NewMail"]

MAX_RECIPIENTS = 100
FLAG_SECONDS = 5
MAX_REFERENCES = 20

_PORTS = {"starttls": 587, "tls": 465, "none": 25}
_ADDED = dict.fromkeys(["markdown", "tables", "images"])  # the parameters that 0.1.0 lacks

Address = Annotated[str, AfterValidator(lambda text: str(Mailbox.parse(text)))]
Recipients = list[str] | str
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
            if outsider := next((it for it in members if not self._allows(Mailbox.parse(it))), None):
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

    async def open(self) -> list[Tool]:
        make = partial(tool, category="email", risk="L1", credential=self.credential)
        make = partial(make, message_arguments=["subject", "body", "tables"])
        make = partial(make, known_destinations=self._listed(), internal_destinations=self._own())
        tools = MailReader(self._account).tools(self.credential) if self.imap_host else []
        if self.host:
            send = make(
                self.send_email,
                purpose="Mail results and files to people.",
                destinations=["to", "cc"],
                recipients=self._recipients,
                preview=self._preview,
                receipt={
                    "en": [
                        "Mailed {attachments} to {result.named}",
                        "Mailed “{subject}” to {result.named}",
                        "Mailed {attachments} to {result.sent_to}",
                        "Mailed “{subject}” to {result.sent_to}",
                    ],
                    "zh": [
                        "已将 {attachments} 发给 {result.named}",
                        "已将邮件“{subject}”发给 {result.named}",
                        "已将 {attachments} 发给 {result.sent_to}",
                        "已将邮件“{subject}”发给 {result.sent_to}",
                    ],
                },
            )
            tools.append(with_notes(widened(send, **_ADDED), self._group_names()))
        if self.host and self.imap_host:
            reply = make(
                self.reply_to_email,
                purpose="Answer a mail in its thread.",
                destinations=[],
                recipients=self._recipients_of_reply,
                preview=self._preview_reply,
                receipt={"en": "Replied to {result.sent_to}", "zh": "已回复 {result.sent_to}"},
            )
            tools.append(widened(reply, **_ADDED))
        return tools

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

    async def send_email(
        self,
        to: Recipients,
        subject: str,
        body: str,
        context: ToolContext,
        attachments: Sequence[File] = (),
        cc: Sequence[str] = (),
        markdown: bool = False,
        tables: Sequence[Table] = (),
        images: Sequence[File] = (),
    ) -> dict[str, Any]:
        """Send an email, with or without attachments. 发邮件给某人、发送邮件、发给、通知、附件。
        Use it when asked to send one, and never guess an address. Not for answering a mail.

        Args:
            to: Addresses or group names, one to an item.
            subject: One line.
            body: Plain text.
            attachments: Handles of files, such as $r2, or their paths.
            cc: Addresses or group names that get a copy.
            markdown: Read the body as Markdown instead.
            tables: To show in the body, where it says ![title](table1).
            images: Such as charts, where it says ![title](image1).
        """
        rich = await asyncio.to_thread(_formatted, body, markdown, tables, images)
        result = await self._send(self._mail(to, subject, body, attachments, cc, rich), context)
        named = [it.strip() for some in (to, cc) for it in ([some] if isinstance(some, str) else some)]
        # A receipt may name a group only if all of its members have the mail.
        is_by_group = self.groups.keys() & named and "not_sent_to" not in result
        return result | {"named": named} if is_by_group else result

    async def reply_to_email(
        self,
        id: Term,
        body: str,
        context: ToolContext,
        attachments: Sequence[File] = (),
        reply_all: bool = False,
        markdown: bool = False,
        tables: Sequence[Table] = (),
        images: Sequence[File] = (),
    ) -> dict[str, Any]:
        """Reply to a mail, in its thread. 回复邮件、回信、答复。
        Use it when asked to answer a mail that was received. Not for a new mail (use send_email).

        Args:
            id: From search_email.
            body: Plain text.
            attachments: Handles of files, such as $r2, or their paths.
            reply_all: Whether the other recipients get a copy.
            markdown: Read the body as Markdown instead.
            tables: To show in the body, where it says ![title](table1).
            images: Such as charts, where it says ![title](image1).
        """
        rich = await asyncio.to_thread(_formatted, body, markdown, tables, images)
        result = await self._send(await self._reply(id, body, attachments, reply_all, context, rich), context)
        account = MailReader(self._account).account_for(context)
        with suppress(ToolError, TimeoutError):  # the reply has gone, whatever becomes of the flag
            await asyncio.wait_for(asyncio.to_thread(account.mark_answered, id), FLAG_SECONDS)
        return result

    async def _send(self, mail: Mail, context: ToolContext) -> dict[str, Any]:
        message_id = mail.message_id(context.idempotency_key)
        message = await asyncio.to_thread(mail.render, message_id)
        recipients = list(dict.fromkeys(mailbox.address for mailbox in mail.to + mail.cc))
        server = replace(self._server, token=context.credential if self.credential else None)
        refused = await server.send(mail.sender.address, recipients, message, message_id)
        result: dict[str, Any] = {
            "sent_to": [address for address in recipients if address not in refused],
            "attachments": [file.name for file in mail.attachments],
            "message_id": message_id,
        }
        if mail.formatted and (embedded := [it for it in mail.formatted.shown if it != "body"]):
            result["in_body"] = embedded
        if mail.formatted and mail.formatted.rows_left_out:
            result["rows_left_out"] = mail.formatted.rows_left_out
        return {"not_sent_to": refused, **result} if refused else result

    def _listed(self) -> list[str]:
        """A pattern that leaves the domain open, such as `*@*.com`, names nobody."""
        patterns = self.allowed_recipients or []
        return [it for it in patterns if re.search(r"(@[\w-]+|[@.][\w-]+\.[\w-]+)$", it)]

    def _own(self) -> list[str]:
        """The groups' members and the sender, with its domain unless anyone can get an address there."""
        members = [*(it for group in self.groups.values() for it in group), *filter(None, [self.sender])]
        own = [Mailbox.parse(member).address for member in members]
        domain = own[-1].rpartition("@")[2] if self.sender else ""
        return (
            own if not domain or is_public_provider(domain) else [*own, f"*@{domain}", domain, f"*.{domain}"]
        )

    async def _recipients(self, to: Recipients, cc: Sequence[str] = ()) -> list[str]:
        return [it.address for it in self._expand([*([to] if isinstance(to, str) else to), *cc])]

    async def _recipients_of_reply(
        self, id: str, reply_all: bool = False, context: ToolContext | None = None
    ) -> list[str]:
        mail = await self._reply(id, "", (), reply_all, context, None)
        return [mailbox.address for mailbox in mail.to + mail.cc]

    def _preview(
        self,
        to: Recipients,
        subject: str,
        body: str,
        attachments: Sequence[File] = (),
        cc: Sequence[str] = (),
        markdown: bool = False,
        tables: Sequence[Table] = (),
        images: Sequence[File] = (),
    ) -> dict[str, Any]:
        return _shown(
            self._mail(to, subject, body, attachments, cc, _formatted(body, markdown, tables, images))
        )

    async def _preview_reply(
        self,
        id: str,
        body: str,
        attachments: Sequence[File] = (),
        reply_all: bool = False,
        markdown: bool = False,
        tables: Sequence[Table] = (),
        images: Sequence[File] = (),
        context: ToolContext | None = None,
    ) -> dict[str, Any]:
        rich = await asyncio.to_thread(_formatted, body, markdown, tables, images)
        return _shown(await self._reply(id, body, attachments, reply_all, context, rich))

    async def _reply(
        self,
        id: str,
        body: str,
        attachments: Sequence[File],
        reply_all: bool,
        context: ToolContext | None,
        rich: Formatted | None,
    ) -> Mail:
        """To bare addresses: the names beside them are a stranger's words."""
        account = MailReader(self._account).account_for(context)
        asked = (await asyncio.to_thread(account.fetch, id, whole=False)).mail
        to = [address for _, address in asked.mailboxes("Reply-To") or asked.mailboxes("From")]
        if not to or not all("@" in address for address in to):  # else it might name one of our groups
            raise ToolError(phrase("mail.no_reply_address"), code="param_error")
        served = {it.lower() for it in (*to, self.username or "", Mailbox.parse(self.sender or "").address)}
        others = [address for _, address in asked.mailboxes("To") + asked.mailboxes("Cc")] * reply_all
        cc = [address for address in others if "@" in address and address.lower() not in served]
        own = asked.message_ids("Message-ID")[:1]
        earlier = asked.message_ids("References") or asked.message_ids("In-Reply-To")
        thread = earlier[:1] + earlier[1:][-MAX_REFERENCES:] + own if own else []
        mail = self._mail(to, reply_subject(asked.header("Subject")), body, attachments, cc, rich)
        return mail._replace(thread=thread, is_reply=True)

    def _mail(
        self,
        to: Recipients,
        subject: str,
        body: str,
        attachments: Sequence[File],
        cc: Sequence[str],
        rich: Formatted | None,
    ) -> Mail:
        to = [to] if isinstance(to, str) else to
        if not to or len(to) + len(cc) > MAX_RECIPIENTS:
            raise ToolError(phrase("mail.recipient_count", most=MAX_RECIPIENTS), code="param_error")
        sender = Mailbox.parse(self.sender or "")
        mail = Mail(sender, self._expand(to), self._expand(cc), subject, body, [*attachments], rich)
        mail.check()
        return mail

    def _expand(self, entries: Sequence[str]) -> list[Mailbox]:
        texts = [text for entry in entries for text in self.groups.get(entry.strip(), [entry])]
        try:
            mailboxes = list(dict.fromkeys(map(Mailbox.parse, texts)))
        except ValueError as error:
            message = phrase("mail.give_a_list", problem=error, groups=self._group_names())
            raise ToolError(retold_as(message.strip(), message), code="param_error") from None
        if denied := [mailbox.address for mailbox in mailboxes if not self._allows(mailbox)]:
            allowed = ", ".join(self.allowed_recipients or ["nobody"])
            message = phrase("mail.recipient_denied", denied=", ".join(denied), allowed=allowed)
            raise ToolError(message, code="recipient_denied")
        return mailboxes

    def _allows(self, mailbox: Mailbox) -> bool:
        patterns = ["*"] if self.allowed_recipients is None else self.allowed_recipients
        return any(fnmatchcase(mailbox.address.lower(), pattern.lower()) for pattern in patterns)

    def _group_names(self) -> str:
        return phrase("mail.groups", groups=excerpt(", ".join(self.groups), 1000)) if self.groups else ""


def _formatted(
    body: str, markdown: bool, tables: Sequence[Table], images: Sequence[File]
) -> Formatted | None:
    return formatted(body, tables, images) if markdown or tables or images else None


def _shown(mail: Mail) -> dict[str, Any]:
    return {
        "from": str(mail.sender),
        "to": list(map(str, mail.to)),
        "cc": list(map(str, mail.cc)),
        "subject": mail.subject,
        **(mail.formatted.shown if mail.formatted else {"body": excerpt(mail.body, 5000)}),
        "attachments": [{"file": file.name, "bytes": file.path.stat().st_size} for file in mail.attachments],
    }
