"""Reading a mailbox over IMAP. Folders are opened read-only, so no flag changes. Every method blocks."""

import re
import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import date, datetime
from imaplib import IMAP4
from typing import Any, NamedTuple

from agentreach import ToolError
from agentreach.connectors.common import MB, excerpt
from agentreach.connectors.email.incoming import Incoming
from agentreach.connectors.email.smtp import STEP_SECONDS, Security

MAX_MAIL_BYTES = 75 * MB

_ID = re.compile(r"(.+):([0-9]{1,10}):([1-9][0-9]{0,9})")

Criterion = tuple[str, str | date | None]


class Mark(NamedTuple):
    """How far a folder has been read. A server that renumbers its mail changes `uid_validity`."""

    uid_validity: int
    uid: int


class StoredMail(NamedTuple):
    id: str
    received: datetime
    unread: bool
    mail: Incoming


@dataclass(frozen=True)
class Account:
    host: str
    port: int
    security: Security
    username: str
    password: str = field(repr=False)

    def search(self, folder: str, criteria: Sequence[Criterion], limit: int) -> tuple[int, list[StoredMail]]:
        """How many match, and the headers of the newest."""
        from imapclient.imapclient import _literal

        words: list[Any] = ["UNDELETED"]
        for key, value in criteria:
            # The library leaves ( and * bare unless they are in a literal, and quotes a line break as it is.
            term = _literal(" ".join(value.split()).encode()) if isinstance(value, str) else value
            words += [key, term] if value else [key]
        is_ascii = all(str(value).isascii() for _, value in criteria)
        with self._session() as client:
            validity = _examine(client, folder)
            uids = sorted(client.search(words, None if is_ascii else "UTF-8"), reverse=True)
            return len(uids), _fetch(client, folder, validity, uids[:limit], "HEADER")

    def after(self, folder: str, mark: Mark | None, limit: int) -> tuple[Mark, list[StoredMail]]:
        with self._session() as client:
            validity = _examine(client, folder)
            last = mark.uid if mark and mark.uid_validity == validity else 0
            # A range that ends in * holds the newest mail, even if that is older than its start.
            found = client.search(["UID", f"{last + 1}:*" if mark else "*"])
            uids = sorted(uid for uid in found if uid > last)[:limit]
            stored = _fetch(client, folder, validity, uids, "HEADER") if mark else []
            return Mark(validity, max(uids, default=last)), stored

    def fetch(self, mail_id: str, *, whole: bool) -> StoredMail:
        if not (named := _ID.fullmatch(mail_id.strip())):
            raise ToolError("That is not a mail's id. Take one from search_email.", code="param_error")
        folder = named[1]
        validity = int(named[2])
        uid = int(named[3])
        with self._session() as client:
            is_current = _examine(client, folder) == validity and uid < 2**32
            size = client.fetch([uid], ["RFC822.SIZE"]).get(uid) if is_current else None
            if size and whole and size[b"RFC822.SIZE"] > MAX_MAIL_BYTES:
                message = f"The mail is over {MAX_MAIL_BYTES // MB} MB. Open it in a mail program."
                raise ToolError(message, code="too_large")
            found = _fetch(client, folder, validity, [uid], "" if whole else "HEADER") if size else []
        if not found:
            raise ToolError("That mail was moved or deleted. Find it with search_email.", code="not_found")
        return found[0]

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
                # LOGIN carries only ASCII.
                login = client.login if (self.username + self.password).isascii() else client.plain_login
                login(self.username, self.password)
                with suppress(IMAP4.error):  # NetEase opens no folder for a client that gives no name
                    client.id_({"name": "Agent-Reach"})
                yield client
        except LoginError as error:
            message = f"{self} refused the login: {error}. Check username and password, and that IMAP is on."
            raise ToolError(message, code="unauthorized") from None
        except (OSError, IMAP4.error) as error:
            raise ToolError(
                f"Reading mail from {self} failed: {excerpt(str(error), 300).rstrip('.')}. "
                "Check imap_host, imap_port and imap_security.",
                code="unavailable",
                retryable=isinstance(error, OSError | IMAP4.abort) and not isinstance(error, ssl.SSLError),
            ) from None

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
        message = f'The folder "{folder[:100]}" cannot be opened ({error}). The folders are: {folders}.'
        raise ToolError(message, code="not_found") from None


def _fetch(client: Any, folder: str, validity: int, uids: list[int], section: str) -> list[StoredMail]:
    """In the order of `uids`, without those that have just been deleted."""
    found = client.fetch(uids, ["FLAGS", "INTERNALDATE", f"BODY.PEEK[{section}]"])
    return [
        StoredMail(
            f"{folder}:{validity}:{uid}",
            found[uid][b"INTERNALDATE"],
            rb"\Seen" not in found[uid][b"FLAGS"],
            Incoming(found[uid][f"BODY[{section}]".encode()] or b""),
        )
        for uid in uids
        if uid in found
    ]
