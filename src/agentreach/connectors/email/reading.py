"""The tools of the `email` connector that read mail."""

import secrets
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from typing import Annotated, NotRequired, cast

from pydantic import Field
from typing_extensions import TypedDict

from agentreach import File, Tool, ToolContext, ToolError, tool
from agentreach.connectors.common import disk_error, excerpt
from agentreach.connectors.email.imap import Account, Folder, StoredMail
from agentreach.connectors.email.searching import Query, search
from agentreach.i18n import phrase

# These keep the list within what a model is shown whole, in Chinese too.
MAX_HITS_WITH_TEXT = 25
MAX_TEXT_CHARACTERS = 1500  # of all hits together

Term = Annotated[str, Field(max_length=200, pattern=r"^[^\x00]*$")]


class Listed(TypedDict):
    id: str
    sender: str
    subject: str
    received: str
    unread: bool


class Hit(Listed):
    answered: bool
    text: NotRequired[str]  # all that the mail holds
    snippet: NotRequired[str]  # its start, where it has more text or an attachment


class Found(TypedDict):
    incomplete: NotRequired[str]
    total: int
    newest: list[Hit]


class Attached(TypedDict):
    number: int
    name: str
    bytes: int


class Opened(Listed):
    to: list[str]
    cc: list[str]
    attachments: list[Attached]
    text: str


class NewMail(Listed):
    message_id: str  # empty if it has none
    auto_submitted: str  # "no" unless a program says that it sent the mail


@dataclass(frozen=True)
class MailReader:
    account: Account

    def tools(self, credential: str | None) -> list[Tool]:
        make = partial(tool, category="email", risk="L0", outside_text=True, destinations="local", timeout=60)
        make = partial(make, credential=credential)
        judged = partial(make, result_policy="decision")
        return [
            judged(
                self.search_email,
                purpose="Find mail in the mailbox, leaving it unread.",
                receipt={
                    "en": ["Searched the mailbox for “{text}”", "Searched the mailbox"],
                    "zh": ["已在邮箱中查找“{text}”", "已查找邮箱"],
                },
            ),
            judged(
                self.read_email,
                purpose="Read one mail as text, leaving it unread.",
                receipt={
                    "en": ["Read the mail “{result.subject}”", "Read a mail"],
                    "zh": ["已阅读邮件“{result.subject}”", "已阅读一封邮件"],
                },
            ),
            make(
                self.get_email_attachment,
                purpose="Hand a mail's attachment to other tools.",
                receipt={"en": "Fetched the attachment {result}", "zh": "已取得附件 {result}"},
            ),
        ]

    def account_for(self, context: ToolContext | None) -> Account:
        return replace(self.account, token=context.credential if context else None)

    def search_email(
        self,
        text: Term = "",
        sender: Term = "",
        subject: Term = "",
        since: date | None = None,
        before: date | None = None,
        unread: bool = False,
        folder: Term = "INBOX",
        limit: Annotated[int, Field(ge=1, le=200)] = 20,
        context: ToolContext | None = None,
    ) -> Found:
        """Find mail in the inbox, newest first. 查找邮件、搜索收件箱、未读邮件、新邮件。
        Use it to see what mail has come, or to get a mail's id. Not for more than a snippet (use read_email).

        Args:
            text: Words that must all occur in the mail.
            sender: Part of the sender's name or address.
            subject: Part of the subject.
            since: Received on this day or later.
            before: Received before this day.
            unread: Only mail that nobody has opened.
            folder: Where to look.
            limit: How many to list.
        """
        with self.account_for(context).opened(folder) as opened:
            matches = search(opened, Query(sender, subject, text.split(), since, before, unread), limit)
            hits = _hits(opened, matches.newest)
        found = Found(total=matches.total, newest=hits)
        return {"incomplete": matches.incomplete, **found} if matches.incomplete else found

    def read_email(self, id: Term, context: ToolContext | None = None) -> Opened:
        """Read the text of one mail, and list its attachments. 阅读邮件、查看邮件内容、正文。
        Use it when asked what a mail says. Not for finding mail (use search_email).

        Args:
            id: From search_email.
        """
        stored = self.account_for(context).fetch(id, whole=True)
        mail = stored.mail
        attached = [
            Attached(number=number, name=it.name, bytes=len(it.content))
            for number, it in enumerate(mail.attachments, 1)
        ]
        return Opened(
            **_listed(stored),
            to=mail.people("To"),
            cc=mail.people("Cc"),
            attachments=attached,
            text=mail.text,
        )

    def get_email_attachment(self, id: Term, context: ToolContext, number: int = 1) -> File:
        """Download a mail's attachment, as the handle of a file. 下载邮件附件、获取附件。
        Use it before reading or passing on an attached file. Not for the mail's text (use read_email).

        Args:
            id: From search_email.
            number: The attachment's number, from read_email.
        """
        attachments = self.account_for(context).fetch(id, whole=True).mail.attachments
        if not 1 <= number <= len(attachments):
            listed = ", ".join(f"{at} ({it.name})" for at, it in enumerate(attachments, 1)) or "none"
            raise ToolError(phrase("mail.no_attachment", number=number, listed=listed), code="not_found")
        name, content = attachments[number - 1]
        try:
            (path := context.scratch() / secrets.token_hex(8)).write_bytes(content)
        except OSError as error:
            raise disk_error(name, error) from None
        return File(path, name, {"path": None})


def _hits(folder: Folder, mails: list[StoredMail]) -> list[Hit]:
    starts = folder.starts([it.uid for it in mails]) if len(mails) <= MAX_HITS_WITH_TEXT else {}
    hits = []
    for stored in mails:
        hit = cast(Hit, {**_listed(stored), "answered": stored.answered})
        if stored.uid in starts:
            mail, is_whole = starts[stored.uid]
            room = MAX_TEXT_CHARACTERS // len(mails)
            if is_whole and len(mail.text) <= room and not mail.attachments:
                hit["text"] = mail.text
            else:
                hit["snippet"] = " ".join(mail.text.split())[:room]
        hits.append(hit)
    return hits


def _listed(stored: StoredMail) -> Listed:
    return Listed(
        id=stored.id,
        sender=excerpt(", ".join(stored.mail.people("From")) or stored.mail.header("From"), 300),
        subject=excerpt(stored.mail.header("Subject"), 500),
        received=stored.received.isoformat(),
        unread=stored.unread,
    )


def as_new_mail(stored: StoredMail) -> NewMail:
    return NewMail(
        **_listed(stored),
        message_id="".join(stored.mail.message_ids("Message-ID")[:1]),
        auto_submitted=stored.mail.header("Auto-Submitted").partition(";")[0].strip().lower() or "no",
    )
