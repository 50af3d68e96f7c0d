"""New mail in a folder of an `email` connector."""

import asyncio
import time
from datetime import datetime
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from pydantic import Field

from agentreach.core import codec
from agentreach.core.errors import ConfigError, ToolError, did_you_mean
from agentreach.triggers.sources.base import EventSource, Inlet

if TYPE_CHECKING:
    from agentreach.connectors.email import EmailConnector, NewMail

EVENT_TYPE = "mail.received"


class _Place(Struct, frozen=True):
    uid_validity: int
    uid: int
    began_at: int
    is_renumbered: bool = False  # then the server lists its old mail again


class MailSource(EventSource):
    connector: str
    """The name of an `email` connector that has `imap_host` set."""
    folder: str = "INBOX"
    """The folder to watch."""
    every_seconds: float = Field(30, gt=0, le=86400)
    """How often to check for new mail."""

    def check_fit(self, inlet: Inlet) -> None:
        self._mailbox(inlet)

    async def check(self, inlet: Inlet) -> str:
        try:
            await self._mailbox(inlet).new_mail(None, self.folder)
        except ToolError as error:
            raise ConfigError(str(error)) from None
        return f"looks in {self.folder} every {self.every_seconds:g} s"

    async def listen(self, inlet: Inlet) -> None:
        while True:
            if not await self.take_new(inlet):
                await asyncio.sleep(self.every_seconds)

    async def take_new(self, inlet: Inlet) -> bool:
        """True if there may be more. The first time, it only marks the folder's end."""
        from agentreach.connectors.email import Mark

        mailbox = self._mailbox(inlet)
        where = f"{mailbox.username} {mailbox.imap_host} {self.folder}"
        began_at = int(time.time())
        kept = await inlet.mark(where)
        before = msgspec.json.decode(kept, type=_Place) if kept else None
        after = Mark(before.uid_validity, before.uid) if before else None
        mark, mails = await mailbox.new_mail(after, self.folder)
        place = replace(before, **mark._asdict()) if before else _Place(*mark, began_at)
        if before and before.uid_validity != mark.uid_validity:
            place = replace(place, is_renumbered=True)
        wanted = [mail for mail in mails if _is_from_a_person(mail, mailbox) and not _is_old(mail, place)]
        await inlet.store([inlet.event(_attributes(mail)) for mail in wanted])
        if place != before:
            await inlet.set_mark(where, codec.to_text(place))
        return bool(mails)

    def _mailbox(self, inlet: Inlet) -> "EmailConnector":
        from agentreach.connectors.email import EmailConnector

        readers = {
            name: it
            for name, it in inlet.connectors.items()
            if isinstance(it, EmailConnector) and it.imap_host
        }
        if self.connector not in readers:
            raise ConfigError(
                f'sources.{inlet.name}.connector: "{self.connector}" is no email connector with `imap_host`. '
                + did_you_mean(self.connector, readers)
            )
        return readers[self.connector]


def _is_from_a_person(mail: "NewMail", mailbox: "EmailConnector") -> bool:
    """An answer to our own mail, to an out-of-office reply or to a bounce could be answered for ever."""
    sender = _address(mail["sender"])
    own = {_address(it) for it in (mailbox.sender, mailbox.username) if it}
    is_bounce = sender.partition("@")[0] in ("", "mailer-daemon", "postmaster")
    return mail["auto_submitted"] == "no" and sender not in own and not is_bounce


def _is_old(mail: "NewMail", place: _Place) -> bool:
    return place.is_renumbered and datetime.fromisoformat(mail["received"]).timestamp() < place.began_at


def _attributes(mail: "NewMail") -> dict[str, Any]:
    """Its id does not rest on the server's numbers, which may change."""
    address = _address(mail["sender"])
    data = {"id": mail["id"], "sender": mail["sender"], "address": address, "subject": mail["subject"]}
    event_id = codec.digest([address, mail["subject"], mail["message_id"] or mail["received"]])
    return {"type": EVENT_TYPE, "id": event_id, "subject": address, "time": mail["received"], "data": data}


def _address(person: str) -> str:
    """The last in brackets, since a name may hold anything."""
    return person.rpartition("<")[2].rstrip(">").lower()
