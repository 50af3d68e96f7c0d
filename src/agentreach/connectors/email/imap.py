"""A mailbox over IMAP. Reading changes no flag. Every method blocks."""

import re
import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from imaplib import IMAP4
from typing import Any, NamedTuple

from agentreach import ToolError
from agentreach.connectors.common import MB, excerpt
from agentreach.connectors.email.charsets import MAX_SAMPLE_BYTES, is_utf8
from agentreach.connectors.email.incoming import Incoming
from agentreach.connectors.email.smtp import STEP_SECONDS, Security, login_advice
from agentreach.i18n import phrase

MAX_MAIL_BYTES = 75 * MB
START_BYTES = 32_768  # of a mail, for the start of its text

_ID = re.compile(r"(.+):([0-9]{1,10}):([1-9][0-9]{0,9})")


class Mark(NamedTuple):
    """How far a folder has been read. A server that renumbers its mail changes `uid_validity`."""

    uid_validity: int
    uid: int


class StoredMail(NamedTuple):
    id: str
    uid: int
    received: datetime
    unread: bool
    answered: bool
    deleted: bool
    mail: Incoming


class Folder:
    """An open one. Lists of mail keep the order of `uids`, without what has just been deleted."""

    def __init__(self, client: Any, name: str) -> None:
        self._client = client
        self._name = name
        self.validity = _examine(client, name)

    def search(self, criteria: Sequence[Sequence[Any]]) -> list[int]:
        """Newest first. Each criterion is a key and its value, if it has one."""
        from imapclient.imapclient import _literal

        words: list[Any] = []
        for key, *values in criteria:
            # The library leaves ( and * bare unless they are in a literal.
            words += [key, *(_literal(it.encode()) if isinstance(it, str) else it for it in values)]
        is_ascii = all(str(word).isascii() for criterion in criteria for word in criterion)
        return sorted(self._client.search(words, None if is_ascii else "UTF-8"), reverse=True)

    def all_uids(self, within: str = "") -> list[int]:
        """Newest first. `within` is a range, which some servers ignore or refuse."""
        if within:
            with suppress(IMAP4.error):
                return sorted(self._client.search(["UID", within]), reverse=True)
        return self.search([["ALL"]])

    def size(self, uid: int) -> int | None:
        found = self._client.fetch([uid], ["RFC822.SIZE"]).get(uid)
        return int(found[b"RFC822.SIZE"]) if found else None

    def headers(self, uids: list[int]) -> list[StoredMail]:
        found = self._fetch(uids, "[HEADER]")
        # The charset of a header that names none is most likely that of the body.
        unnamed = [uid for uid, it in found.items() if not is_utf8(_content(it))]
        found |= self._fetch(unnamed, f"[]<0.{MAX_SAMPLE_BYTES // 8}>")
        return [self._stored(uid, found[uid]) for uid in uids if uid in found]

    def starts(self, uids: list[int]) -> dict[int, tuple[Incoming, bool]]:
        """The start of each mail that can be parsed, and whether that is all of it."""
        starts = {}
        for uid, fields in self._fetch(uids, f"[]<0.{START_BYTES}>").items():
            content = _content(fields)
            is_whole = len(content) < START_BYTES
            with suppress(ToolError):
                starts[uid] = Incoming(content if is_whole else content.rpartition(b"\n")[0]), is_whole
        return starts

    def whole(self, uids: list[int]) -> list[StoredMail]:
        found = self._fetch(uids, "[]")
        return [self._stored(uid, found[uid]) for uid in uids if uid in found]

    def _fetch(self, uids: list[int], section: str) -> dict[int, dict[bytes, Any]]:
        return dict(self._client.fetch(uids, ["FLAGS", "INTERNALDATE", f"BODY.PEEK{section}"]))

    def _stored(self, uid: int, fields: dict[bytes, Any]) -> StoredMail:
        return StoredMail(
            id=f"{self._name}:{self.validity}:{uid}",
            uid=uid,
            received=fields[b"INTERNALDATE"],
            unread=rb"\Seen" not in fields[b"FLAGS"],
            answered=rb"\Answered" in fields[b"FLAGS"],
            deleted=rb"\Deleted" in fields[b"FLAGS"],
            mail=Incoming(_content(fields)),
        )


@dataclass(frozen=True)
class Account:
    host: str
    port: int
    security: Security
    username: str
    password: str = field(repr=False)
    token: str | None = field(default=None, repr=False)  # of OAuth, in place of the password

    @contextmanager
    def opened(self, folder: str) -> Iterator[Folder]:
        with self._session() as client:
            yield Folder(client, folder)

    def count(self, name: str) -> int:
        with self.opened(name) as folder:
            return len(folder.all_uids())

    def after(self, name: str, mark: Mark | None, limit: int) -> tuple[Mark, list[StoredMail]]:
        with self.opened(name) as folder:
            if mark is None:
                return Mark(folder.validity, max(folder.all_uids("*"), default=0)), []
            last = mark.uid if mark.uid_validity == folder.validity else 0
            # A range that ends in * holds the newest mail, even if that is older than its start.
            uids = sorted(uid for uid in folder.all_uids(f"{last + 1}:*") if uid > last)[:limit]
            return Mark(folder.validity, max(uids, default=last)), folder.headers(uids)

    def fetch(self, mail_id: str, *, whole: bool) -> StoredMail:
        if not (named := _ID.fullmatch(mail_id.strip())):
            raise ToolError(phrase("mail.bad_id"), code="param_error")
        uid = int(named[3])
        with self.opened(named[1]) as folder:
            size = folder.size(uid) if folder.validity == int(named[2]) and uid < 2**32 else None
            if size and whole and size > MAX_MAIL_BYTES:
                message = phrase("mail.too_large_to_read", most=MAX_MAIL_BYTES // MB)
                raise ToolError(message, code="too_large")
            found = [] if size is None else folder.whole([uid]) if whole else folder.headers([uid])
        if not found:
            raise ToolError(phrase("mail.gone"), code="not_found")
        return found[0]

    def mark_answered(self, mail_id: str) -> None:
        folder, validity, uid = mail_id.strip().rsplit(":", 2)
        with self._session() as client:
            if client.select_folder(folder)[b"UIDVALIDITY"] == int(validity):
                client.add_flags([int(uid)], [rb"\Answered"], silent=True)

    @contextmanager
    def _session(self) -> Iterator[Any]:
        from imapclient import IMAPClient
        from imapclient.exceptions import LoginError

        tls = ssl.create_default_context() if self.security != "none" else None
        try:
            with IMAPClient(
                self.host, self.port, ssl=self.security == "tls", ssl_context=tls, timeout=STEP_SECONDS
            ) as client:
                client.normalise_times = False
                if self.security == "starttls":
                    client.starttls(tls)
                self._log_in(client)
                with suppress(IMAP4.error):  # NetEase opens no folder for a client that gives no name
                    client.id_({"name": "Agent-Reach"})
                yield client
        except LoginError as error:
            message = phrase(
                "mail.login_refused", server=self, problem=error, advice=login_advice(self.token)
            )
            raise ToolError(message, code="unauthorized") from None
        except (OSError, IMAP4.error) as error:
            raise ToolError(
                phrase("mail.reading_failed", server=self, problem=excerpt(str(error), 300).rstrip(".")),
                code="unavailable",
                retryable=isinstance(error, OSError | IMAP4.abort) and not isinstance(error, ssl.SSLError),
            ) from None

    def _log_in(self, client: Any) -> None:
        if self.token:
            client.oauth2_login(self.username, self.token)
        elif (self.username + self.password).isascii():
            client.login(self.username, self.password)
        else:  # LOGIN carries only ASCII
            client.plain_login(self.username, self.password)

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def _examine(client: Any, folder: str) -> int:
    try:
        return int(client.select_folder(folder, readonly=True)[b"UIDVALIDITY"])
    except IMAP4.abort:
        raise
    except IMAP4.error as error:
        names = [str(name) for flags, _, name in client.list_folders() if rb"\Noselect" not in flags]
        folders = excerpt(", ".join(names), 1000)
        message = phrase("mail.no_folder", folder=folder[:100], problem=error, folders=folders)
        raise ToolError(message, code="not_found") from None


def _content(fields: dict[bytes, Any]) -> bytes:
    return next((value for key, value in fields.items() if key.startswith(b"BODY[")), None) or b""
