"""Addresses and messages. Nothing a caller writes can become a header or a recipient of its own.

This uses the `email.mime` classes, which encode just what they are given. `EmailMessage` decodes
`=?utf-8?…?=` in a value first, and in some Python releases then writes the line breaks that were inside.
"""

import hashlib
import mimetypes
import re
import secrets
from collections.abc import Sequence
from email.encoders import encode_base64
from email.header import Header
from email.mime.base import MIMEBase
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText
from email.policy import compat32
from email.utils import formataddr, formatdate
from typing import NamedTuple

from agentreach import File, ToolError
from agentreach.connectors.common import MB
from agentreach.connectors.email.embeds import Picture
from agentreach.connectors.email.formatting import Formatted
from agentreach.i18n import phrase

MAX_CONTENT_BYTES = 25 * MB
MAX_SUBJECT_CHARACTERS = 500

_BREAKS = re.compile(r"[\x00-\x08\n-\x1f\x7f\x85\u2028\u2029]")
_NAMED = re.compile(r"([^<>]{0,100})<([^<>]*)>")
# No % or !, with which some relays pass a mail on to another domain.
_ADDRESS = re.compile(r"[\w#$&'*+/=^`{|}~-]+(\.[\w#$&'*+/=^`{|}~-]+)*@[a-z0-9-]+(\.[a-z0-9-]+)*", re.ASCII)


class Mailbox(NamedTuple):
    name: str
    address: str

    @classmethod
    def parse(cls, text: str) -> "Mailbox":
        """Exactly one `ops@example.com` or `Name <ops@example.com>`, or else ValueError."""
        named = _NAMED.fullmatch(text.strip())
        name, address = (named[1].strip().strip('"'), named[2]) if named else ("", text)
        local, _, domain = address.strip()[:255].rpartition("@")
        try:
            address = f"{local}@{domain.encode('idna').decode().lower()}"
        except UnicodeError:
            address = ""
        # A second address in the name would be shown to an approver, and yet get no mail.
        misleading = ("@" in name and name != address) or "=?" in name or _BREAKS.search(name)
        if misleading or len(address) > 254 or not _ADDRESS.fullmatch(address):
            raise ValueError(phrase("mail.bad_address", text=repr(text[:200])))
        return cls(name, address)

    def __str__(self) -> str:
        return f"{self.name} <{self.address}>" if self.name else self.address


class Mail(NamedTuple):
    sender: Mailbox
    to: list[Mailbox]
    cc: list[Mailbox]
    subject: str
    body: str
    attachments: list[File]
    formatted: Formatted | None = None  # then this is sent, and not `body`
    thread: Sequence[str] = ()  # Message-IDs, up to that of the mail that this one answers
    is_reply: bool = False

    def check(self) -> None:
        if _BREAKS.search(self.subject) or len(self.subject) > MAX_SUBJECT_CHARACTERS:
            message = phrase("mail.bad_subject", most=MAX_SUBJECT_CHARACTERS)
            raise ToolError(message, code="param_error")
        for file in self.attachments:
            if not file.path.is_file():
                raise ToolError(phrase("mail.attachment_missing", file=file.name), code="not_found")
        texts = [self.formatted.text, self.formatted.html] if self.formatted else [self.body]
        files = [*self.attachments, *(it.file for it in (self.formatted.pictures if self.formatted else ()))]
        size = sum(len(text.encode()) for text in texts) + sum(file.path.stat().st_size for file in files)
        if size > MAX_CONTENT_BYTES:
            message = phrase("mail.too_large", size=size, most=MAX_CONTENT_BYTES // MB)
            raise ToolError(message, code="too_large")

    def message_id(self, idempotency_key: str) -> str:
        """The same on every attempt, so that a mail in doubt can be found in the server's log."""
        unique = hashlib.sha256((idempotency_key or secrets.token_hex()).encode()).hexdigest()[:32]
        return f"<{unique}@{self.sender.address.rpartition('@')[2]}>"

    def render(self, message_id: str) -> bytes:
        message = _alternatives(self.formatted) if self.formatted else MIMEText(self.body, "plain", "utf-8")
        if self.attachments:
            message = MIMEMultipart(_subparts=[message, *map(_attachment, self.attachments)])
        for header, mailboxes in (("From", [self.sender]), ("To", self.to), ("Cc", self.cc)):
            if mailboxes:
                message[header] = ", ".join(map(formataddr, mailboxes))
        subject = self.subject.strip()
        charset = "us-ascii" if subject.isascii() and "=?" not in subject else "utf-8"
        message["Subject"] = Header(subject, charset, header_name="Subject").encode()
        message["Date"] = formatdate(localtime=True)
        message["Message-ID"] = message_id
        if self.thread:
            message["In-Reply-To"] = self.thread[-1]
            message["References"] = " ".join(self.thread)
        if self.is_reply:  # so that two programs do not answer each other for ever
            message["Auto-Submitted"] = "auto-replied"
        return message.as_bytes(policy=compat32.clone(linesep="\r\n"))


def reply_subject(subject: str) -> str:
    subject = _BREAKS.sub(" ", subject)
    is_reply = re.match(r"(re|回复|答复|回覆) ?[:：]", subject, re.IGNORECASE)
    return (subject if is_reply else f"Re: {subject}")[:MAX_SUBJECT_CHARACTERS]


def _alternatives(formatted: Formatted) -> MIMEBase:
    rich: MIMEBase = MIMEText(formatted.html, "html", "utf-8")
    if pictures := {it.content_id: it for it in formatted.pictures}:
        rich = MIMEMultipart("related", _subparts=[rich, *map(_inline, pictures.values())], type="text/html")
    return MIMEMultipart("alternative", _subparts=[MIMEText(formatted.text, "plain", "utf-8"), rich])


def _inline(picture: Picture) -> MIMEBase:
    part = _file_part(picture.file, picture.media_type, "inline")
    part["Content-ID"] = f"<{picture.content_id}>"
    return part


def _attachment(file: File) -> MIMEBase:
    kind, compression = mimetypes.guess_type(file.name)
    if not kind or compression or kind.startswith(("message/", "multipart/")):  # these may not be base64
        kind = "application/octet-stream"
    return _file_part(file, kind, "attachment")


def _file_part(file: File, kind: str, disposition: str) -> MIMEBase:
    name = _BREAKS.sub(" ", file.name).replace("=?", "=_")
    part = MIMEBase(*kind.split("/", 1))
    try:
        part.set_payload(file.read_bytes())
    except OSError as error:
        raise ToolError(
            phrase("files.unreadable", file=name, problem=error.strerror), code="disk_error"
        ) from None
    encode_base64(part)
    part.add_header("Content-Disposition", disposition, filename=name)
    return part
