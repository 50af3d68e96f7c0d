"""The tools of the `email` connector that send mail."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from agentreach import File, Table, Tool, ToolContext, ToolError, tool
from agentreach.connectors.common import excerpt, widened, with_notes
from agentreach.connectors.email.address_book import AddressBook
from agentreach.connectors.email.formatting import Formatted, formatted
from agentreach.connectors.email.imap import Account
from agentreach.connectors.email.message import Mail, Mailbox, reply_subject
from agentreach.connectors.email.reading import MailReader, Term
from agentreach.connectors.email.smtp import Server
from agentreach.i18n import phrase

MAX_RECIPIENTS = 100
FLAG_SECONDS = 5
MAX_REFERENCES = 20

_ADDED = dict.fromkeys(["markdown", "tables", "images"])  # the parameters that 0.1.0 lacks

Recipients = list[str] | str


@dataclass(frozen=True, eq=False)
class MailSender:
    server: Server
    sender: str
    book: AddressBook
    credential: str | None
    reader: MailReader | None  # without one, there is no mail to reply to

    def tools(self) -> list[Tool]:
        make = partial(
            tool,
            category="email",
            risk="L1",
            credential=self.credential,
            message_arguments=["subject", "body", "tables"],
            known_destinations=self.book.known(),
            internal_destinations=self.book.own(self.sender),
        )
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
        tools = [with_notes(widened(send, **_ADDED), self.book.group_names())]
        if self.reader:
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
        is_by_group = self.book.groups.keys() & named and "not_sent_to" not in result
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
        account = self._account_for(context)
        with suppress(ToolError, TimeoutError):  # the reply has gone, whatever becomes of the flag
            await asyncio.wait_for(asyncio.to_thread(account.mark_answered, id), FLAG_SECONDS)
        return result

    async def _send(self, mail: Mail, context: ToolContext) -> dict[str, Any]:
        message_id = mail.message_id(context.idempotency_key)
        message = await asyncio.to_thread(mail.render, message_id)
        recipients = list(dict.fromkeys(mailbox.address for mailbox in mail.to + mail.cc))
        server = replace(self.server, token=context.credential if self.credential else None)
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

    async def _recipients(self, to: Recipients, cc: Sequence[str] = ()) -> list[str]:
        return [it.address for it in self.book.expand([*([to] if isinstance(to, str) else to), *cc])]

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
        account = self._account_for(context)
        asked = (await asyncio.to_thread(account.fetch, id, whole=False)).mail
        to = [address for _, address in asked.mailboxes("Reply-To") or asked.mailboxes("From")]
        if not to or not all("@" in address for address in to):  # else it might name one of our groups
            raise ToolError(phrase("mail.no_reply_address"), code="param_error")
        served = {it.lower() for it in (*to, account.username, Mailbox.parse(self.sender).address)}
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
        sender = Mailbox.parse(self.sender)
        mail = Mail(sender, self.book.expand(to), self.book.expand(cc), subject, body, [*attachments], rich)
        mail.check()
        return mail

    def _account_for(self, context: ToolContext | None) -> Account:
        assert self.reader
        return self.reader.account_for(context)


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
