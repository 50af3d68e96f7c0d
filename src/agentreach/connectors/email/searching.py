"""Searching a folder, also where the server ignores a search, as QQ Mail does, or refuses it."""

import secrets
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from imaplib import IMAP4
from typing import Any, NamedTuple

from agentreach import ToolError
from agentreach.connectors.common import MB
from agentreach.connectors.email.imap import Folder, StoredMail
from agentreach.i18n import phrase

MAX_SCANNED_HEADERS = 2000
MAX_SCANNED_BODIES = 300
MAX_SCANNED_BYTES = 50 * MB
MAX_SCAN_SECONDS = 30  # half of the tool's timeout
MAX_RECHECKED = 200

_BATCH = 50


@dataclass(frozen=True)
class Query:
    sender: str = ""
    subject: str = ""
    words: Sequence[str] = ()
    since: date | None = None
    before: date | None = None
    unread: bool = False

    def terms(self) -> list[tuple[str, str]]:
        given = [("FROM", self.sender), ("SUBJECT", self.subject), *(("TEXT", it) for it in self.words)]
        return [(key, " ".join(term.split())) for key, term in given if term.strip()]

    def matches(self, stored: StoredMail) -> bool:
        day = stored.received.date()
        if not (self.since or date.min) <= day < (self.before or date.max):
            return False
        if self.unread and not stored.unread:
            return False
        return all(term.casefold() in _searched(stored, key).casefold() for key, term in self.terms())


class Matches(NamedTuple):
    total: int
    newest: list[StoredMail]
    incomplete: str = ""  # how far the search got, unless it covered the folder


def search(folder: Folder, query: Query, limit: int) -> Matches:
    uids = _ask_server(folder, query)
    if uids is None:
        return _scan(folder, query, limit)
    if not (query.sender + query.subject).isascii():
        uids = sorted({*uids, *_missed(folder, query)}, reverse=True)
    return Matches(len(uids), folder.headers(uids[:limit]))


def _ask_server(folder: Folder, query: Query) -> list[int] | None:
    """Newest first. None if the server refuses, or if it finds the same mail for what no mail holds."""
    criteria: list[list[Any]] = [[*term] for term in query.terms()]
    criteria += [[key, day] for key, day in (("SINCE", query.since), ("BEFORE", query.before)) if day]
    criteria += [["UNSEEN"]] * query.unread
    try:
        uids = folder.search([["UNDELETED"], *criteria])
        probes = {criterion[0]: _impossible(*criterion) for criterion in criteria} if uids else {}
        is_ignored = any(folder.search([["UID", uids[0]], *probe]) for probe in probes.values())
    except IMAP4.error:
        return None
    return None if is_ignored else uids


def _impossible(key: str, value: str | date | None = None) -> list[list[Any]]:
    """A criterion of the same kind that no mail meets."""
    if isinstance(value, str):
        return [[key, value + secrets.token_hex(8)]]
    if isinstance(value, date):
        return [[key, date(2037, 1, 1) if key == "SINCE" else date(1971, 1, 1)]]
    return [["UNSEEN"], ["SEEN"]]


def _missed(folder: Folder, query: Query) -> list[int]:
    """Servers do not find a name or a subject in a header whose charset is missing or wrong."""
    candidates = _ask_server(folder, replace(query, sender="", subject="")) or []
    in_headers = Query(query.sender, query.subject)
    return [it.uid for it in folder.headers(candidates[:MAX_RECHECKED]) if in_headers.matches(it)]


def _scan(folder: Folder, query: Query, limit: int) -> Matches:
    candidates = _ask_server(folder, replace(query, sender="", subject="", words=()))
    candidates = folder.all_uids() if candidates is None else candidates
    found: list[StoredMail] = []
    total = 0
    checked = 0
    oldest = None
    for stored, is_match in _Scan(folder, query).judged(candidates):
        checked += 1
        total += is_match
        oldest = stored.received
        if is_match and len(found) < limit:
            found.append(stored)
    if checked == len(candidates):
        return Matches(total, found)
    reached = phrase("mail.searched_back_to", day=f"{oldest:%Y-%m-%d}") if oldest else ""
    incomplete = phrase("mail.search_cut_short", checked=checked, total=len(candidates), reached=reached)
    return Matches(total, found, incomplete)


class _Scan:
    def __init__(self, folder: Folder, query: Query) -> None:
        self._folder = folder
        self._query = query
        self._deadline = time.monotonic() + MAX_SCAN_SECONDS
        self._bodies_left = MAX_SCANNED_BODIES
        self._bytes_left = MAX_SCANNED_BYTES

    def judged(self, uids: list[int]) -> Iterator[tuple[StoredMail, bool]]:
        """Each mail that the limits let it check, by its headers, and whether it matches."""
        in_headers = replace(self._query, words=())
        uids = uids[:MAX_SCANNED_HEADERS]
        for start in range(0, len(uids), _BATCH):
            for stored in self._folder.headers(uids[start : start + _BATCH]):
                if time.monotonic() > self._deadline or not self._bodies_left:
                    return
                is_match = not stored.deleted and in_headers.matches(stored)
                if not (is_match and self._query.words):
                    yield stored, is_match
                elif (has_words := self._has_words(stored.uid)) is not None:
                    yield stored, has_words

    def _has_words(self, uid: int) -> bool | None:
        """None if the mail is too large to look into."""
        size = self._folder.size(uid) or 0
        if size > self._bytes_left:
            return None
        self._bytes_left -= size
        self._bodies_left -= 1
        try:
            return any(map(self._query.matches, self._folder.whole([uid])))
        except ToolError:  # nested too deep
            return None


def _searched(stored: StoredMail, key: str) -> str:
    mail = stored.mail
    if key != "TEXT":
        return mail.header(key)
    headers = map(mail.header, ("From", "To", "Cc", "Subject"))
    return "\n".join([*headers, mail.text, *(it.name for it in mail.attachments)])
