"""A real SMTP server on loopback that keeps each mail as an .eml file, and passes none on."""

from agentreach import extras
from agentreach.i18n import phrase

extras.require("demo", phrase("extra.for_demo"))

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime
from pathlib import Path

from aiosmtpd.smtp import SMTP, Envelope

from agentreach import Folders
from agentreach.connectors.email import EmailConnector
from agentreach.connectors.email.sending import MailSender

_GROUPS = {name: ["ops@example.com"] for name in ("ops", "运营部")}


class _Keeper:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    async def handle_DATA(self, server: SMTP, session: object, envelope: Envelope) -> str:
        name = f"{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}.eml"
        with Folders.writing(self._folder / name, replace=False) as draft:
            draft.write_bytes(envelope.original_content or b"")
        return "250 Kept"


@asynccontextmanager
async def local_mail(folder: Path) -> AsyncIterator[MailSender]:
    """The email connector, with a server for as long as it is used: any later command can send too."""
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: SMTP(_Keeper(folder), hostname="shop.test"), "127.0.0.1", 0)
    try:
        port = server.sockets[0].getsockname()[1]
        yield EmailConnector(host="127.0.0.1", port=port, sender="shop@example.com", groups=_GROUPS).sending
    finally:
        server.close()
