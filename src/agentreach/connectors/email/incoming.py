"""A mail that someone else wrote: its headers, text and attachments, whatever their charsets."""

import mimetypes
import re
from collections.abc import Iterator
from email import message_from_bytes
from email.errors import HeaderParseError
from email.header import decode_header
from email.message import Message
from email.policy import Compat32
from email.utils import getaddresses
from functools import cached_property
from typing import NamedTuple

from agentreach import ToolError
from agentreach.connectors.email.charsets import Charsets

MAX_HEADER_CHARACTERS = 20_000
MAX_LINKS = 30

_MESSAGE_ID = re.compile(r"<[!-;=?-~]{1,250}>")
_ENCODED_WORDS = re.compile(r"=\?[\w*-]+\?[bq]\?[^?]*\?=(?:\s*=\?[\w*-]+\?[bq]\?[^?]*\?=)*", re.IGNORECASE)


class Attachment(NamedTuple):
    name: str
    content: bytes


class _Unfolded(Compat32):
    """The newer policies lose what mail labelled gb2312 has from GBK, and characters split across words."""

    charsets = Charsets(b"")

    def header_fetch_parse(self, name: str, value: str) -> str:
        raw = value[:MAX_HEADER_CHARACTERS].encode(errors="surrogateescape")
        return re.sub(r"\r?\n", "", self.charsets.decode(raw))


class Incoming:
    def __init__(self, raw: bytes) -> None:
        self._charsets = Charsets(raw)
        policy = _Unfolded(charsets=self._charsets)  # type: ignore[call-arg]  # it takes its attributes
        try:
            self._message = message_from_bytes(raw, policy=policy)
        except RecursionError:
            raise ToolError(
                "The mail is nested too deep. Open it in a mail program.", code="too_large"
            ) from None

    def header(self, name: str) -> str:
        return _header_text(self._message.get(name, ""), self._charsets)

    def mailboxes(self, name: str) -> list[tuple[str, str]]:
        """Names and addresses. They are split first, so that nothing in a name can pass for an address."""
        try:
            found = getaddresses(self._message.get_all(name, []))
        except RecursionError:
            return []
        return [(_header_text(person, self._charsets), address) for person, address in found if address]

    def people(self, name: str) -> list[str]:
        return [f"{person} <{address}>" if person else address for person, address in self.mailboxes(name)]

    def message_ids(self, name: str) -> list[str]:
        return _MESSAGE_ID.findall(self._message.get(name, ""))

    @cached_property
    def parts(self) -> list[str | Attachment]:
        return list(_parts(self._message, self._charsets))

    @property
    def text(self) -> str:
        return "\n\n".join(part for part in self.parts if isinstance(part, str) and part)

    @property
    def attachments(self) -> list[Attachment]:
        return [part for part in self.parts if isinstance(part, Attachment)]


def _parts(part: Message, charsets: Charsets) -> Iterator[str | Attachment]:
    kind = part.get_content_type()
    inner = part.get_payload()
    if not isinstance(inner, list):
        yield _leaf(part, charsets)
        return
    messages = [each for each in inner if isinstance(each, Message)]
    if kind == "multipart/alternative":
        # The last text is the richest, and the one that a person sees. An invitation stands beside it.
        versions = [list(_parts(each, charsets)) for each in messages]
        texts = [[it for it in version if isinstance(it, str) and it] for version in versions]
        yield from next(filter(None, reversed(texts)), [])
        yield from (it for version in versions for it in version if isinstance(it, Attachment))
        return
    for each in messages:
        if kind.startswith("message/"):  # a forwarded mail, or a delivery report
            shown = ("From", "Date", "Subject", "Final-Recipient", "Diagnostic-Code")
            yield "\n".join(f"{name}: {_header_text(each[name], charsets)}" for name in shown if name in each)
        yield from _parts(each, charsets)


def _leaf(part: Message, charsets: Charsets) -> str | Attachment:
    from w3lib.encoding import html_body_declared_encoding

    from agentreach.connectors.web.text import read_html

    kind = part.get_content_type()
    name = _file_name(part, charsets)
    content = part.get_payload(decode=True)
    content = content if isinstance(content, bytes) else b""
    if name or part.get_content_disposition() == "attachment" or kind not in ("text/plain", "text/html"):
        return Attachment(name or "attachment" + (mimetypes.guess_extension(kind) or ""), content)
    in_page = html_body_declared_encoding(content) if kind == "text/html" else None
    text = charsets.decode(content, part.get_content_charset() or in_page)
    if kind == "text/plain":
        return text.replace("\r\n", "\n").strip()
    page = read_html(text, "")
    return "\n".join([page["text"], *(f"[{it['text']}]({it['url']})" for it in page["links"][:MAX_LINKS])])


def _file_name(part: Message, charsets: Charsets) -> str:
    given = part.get_param("filename", header="content-disposition") or part.get_param("name") or ""
    if isinstance(given, tuple):  # RFC 2231
        label, _, name = given
        is_decoded = max(name, default="") > "\xff"  # its bytes stood in the header as they are
        given = name if is_decoded else charsets.decode(name.encode("latin-1"), label)
    return re.sub(r"[\x00-\x1f\x7f/\\]", "_", _header_text(given, charsets)).strip(". ")[-200:]


def _header_text(value: str, charsets: Charsets) -> str:
    def words(found: re.Match[str]) -> str:
        try:
            parts = decode_header(found[0])
        except HeaderParseError:
            return found[0]
        return "".join(it if isinstance(it, str) else charsets.decode(it, label) for it, label in parts)

    return " ".join(_ENCODED_WORDS.sub(words, value).split())
