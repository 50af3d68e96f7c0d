"""The transport for WeCom.

It is written on aiohttp, because `wecom-aibot-python-sdk` cannot upload a file, and connects again at once
when another connection has taken its place, so that two programs evict each other without end.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from pydantic import Field, SecretStr
from yarl import URL

from agentreach import extras
from agentreach.chat.api_client import SessionHolder
from agentreach.chat.markup import messages_of
from agentreach.chat.settings import BotSettings
from agentreach.chat.transport import (
    MB,
    NOT_GREETED,
    UNREADABLE,
    Attachment,
    Card,
    Click,
    ClickReply,
    Place,
    Receiver,
    Text,
    Transport,
    Upload,
)
from agentreach.chat.wecom import contents, media
from agentreach.chat.wecom.connection import CARD_EXISTS, TOO_FAST_OR_NOT_GREETED, Connection, Json, Refusal
from agentreach.core.codec import digest
from agentreach.core.errors import ToolError

log = logging.getLogger("agentreach")

_PING_SECONDS = 30
_CONNECTING_SECONDS = 10  # for which a message waits for a connection

# Of two programs that share a bot, the one that had it first takes it back, and the other stands aside.
_INCUMBENT_SECONDS = 30
_TAKE_BACK_SECONDS = 5
_STAND_ASIDE_SECONDS = 600


class WeComSettings(BotSettings):
    bot_id: str = Field(min_length=1)
    """The Bot ID of a smart bot in API mode."""
    secret: SecretStr = Field(min_length=1)
    """The Secret of its long connection."""
    url: str = Field("wss://openws.work.weixin.qq.com", pattern="^wss?://")
    """The address of the long connection. A private deployment has its own."""


class WeCom(Transport):
    Settings = WeComSettings
    settings: WeComSettings
    dialect = contents.DIALECT
    card_characters = 4000
    max_file_bytes = 20 * MB
    updates_cards = False
    writes_first = False
    check_evicts = True

    def __init__(self, settings: WeComSettings) -> None:
        extras.require("vault", "WeCom")  # for the cipher of its files
        super().__init__(settings)
        self._http = SessionHolder()
        self._connection: Connection | None = None
        self._is_connected = asyncio.Event()
        self._reachable: set[str] = set()  # the users who are known to have greeted the bot
        self._half_sent: dict[str, set[str]] = {}  # the texts that went out, of each card that has not

    async def close(self) -> None:
        await self._http.close()

    async def check(self) -> str:
        async with self._connect() as connection:
            reading = asyncio.create_task(_pass_over_callbacks(connection))
            try:
                await self._subscribe(connection)
            finally:
                reading.cancel()
        return f"{URL(self.settings.url).host} takes the bot's id and secret"

    async def listen(self, receiver: Receiver) -> None:
        began = time.monotonic()
        is_evicted = False
        async with self._connect() as connection, asyncio.TaskGroup() as group:
            holding = group.create_task(self._hold(connection, receiver))
            async for frame in connection.callbacks():
                match frame:
                    case {"body": {"event": {"eventtype": "disconnected_event"}}}:
                        is_evicted = True
                        break  # WeCom may leave the socket open for minutes
                    case {"cmd": "aibot_msg_callback"}:
                        group.create_task(self._take_message(frame, receiver))
                    case {"body": {"event": {"eventtype": "template_card_event"}}}:
                        group.create_task(self._take_click(frame, receiver))
            holding.cancel()
            await connection.close()
        if is_evicted:
            is_incumbent = time.monotonic() - began >= _INCUMBENT_SECONDS
            raise ToolError(
                "Another program has connected as this bot, and WeCom allows one connection. "
                "Stop that program, or give it a bot of its own.",
                retry_after_seconds=_TAKE_BACK_SECONDS if is_incumbent else _STAND_ASIDE_SECONDS,
            )

    async def download(self, attachment: Attachment, target: Path, max_bytes: int) -> str:
        return await media.download(self._http.session, attachment, target, max_bytes)

    async def send(self, place: Place, content: Text | Card | Upload, key: str) -> str:
        if isinstance(content, Upload):
            await self._push(place, await media.upload(await self._connected(), content))
        elif isinstance(content, Card):
            await self._send_card(place, content, key)
        else:
            await self._send_text(place, content.markup, key)
        return contents.reference_of(key)

    @asynccontextmanager
    async def _connect(self) -> AsyncIterator[Connection]:
        async with self._http.session.ws_connect(self.settings.url) as socket:
            connection = Connection(socket)
            try:
                yield connection
            finally:
                await connection.close()

    async def _subscribe(self, connection: Connection) -> None:
        """This evicts the bot's other connection."""
        credentials = {"bot_id": self.settings.bot_id, "secret": self.settings.secret.get_secret_value()}
        await connection.request("aibot_subscribe", credentials)

    async def _hold(self, connection: Connection, receiver: Receiver) -> None:
        """A ping that is not answered ends the connection."""
        await self._subscribe(connection)
        self._connection = connection
        self._is_connected.set()
        try:
            receiver.connected()
            while True:
                await asyncio.sleep(_PING_SECONDS)
                await connection.request("ping")
        finally:
            self._connection = None
            self._is_connected.clear()

    async def _connected(self) -> Connection:
        with suppress(TimeoutError):
            async with asyncio.timeout(_CONNECTING_SECONDS):
                await self._is_connected.wait()
        if self._connection is None:
            raise ToolError("The bot has no connection.", retryable=True)
        return self._connection

    async def _take_message(self, frame: Json, receiver: Receiver) -> None:
        """WeCom expects no acknowledgement."""
        try:
            message = contents.message_of(frame["body"], frame["headers"]["req_id"])
        except UNREADABLE as error:
            log.warning("WeCom sent a message that cannot be read (%s).", type(error).__name__)
            return
        if not message.place.is_group:
            self._reachable.add(message.place.user)
        await receiver.message(message)

    async def _take_click(self, frame: Json, receiver: Receiver) -> None:
        body = frame["body"]
        try:
            # The SDKs' types have these fields in the event itself, and captured frames one level down.
            event = body["event"].get("template_card_event") or body["event"]
            click = Click(str(body["from"]["userid"]), str(event["event_key"]))
            key = str(event["task_id"])
        except UNREADABLE as error:
            log.warning("WeCom sent a click that cannot be read (%s).", type(error).__name__)
            return
        reply = await receiver.click(click)
        try:
            if not await self._show_on_card(frame, click.user, key, reply):
                notice = next(messages_of(self.dialect, "", reply.notice))
                await self._push(Place(click.user), _markdown(notice), f"notice_{frame['headers']['req_id']}")
        except (ToolError, OSError) as error:
            log.warning("%s cannot be told what came of their click. %s", click.user, error)

    async def _show_on_card(self, frame: Json, user: str, key: str, reply: ClickReply) -> bool:
        """Whether the card shows the whole notice. It can change only within 5 s of the click."""
        is_group = frame["body"].get("chattype") == "group"
        if not (reply.card or is_group):  # its buttons are still needed
            return False
        card = contents.template_card(reply.card or Card("✗" if reply.is_refusal else "✓"), key, reply.notice)
        update = {"response_type": "update_template_card", "template_card": card}
        readers = {} if reply.card else {"userids": [user]}
        connection = await self._connected()
        try:
            await connection.request("aibot_respond_update_msg", update | readers, frame["headers"]["req_id"])
        except Refusal:
            return False
        return contents.has_room_for(reply.notice)

    async def _send_card(self, place: Place, card: Card, key: str) -> None:
        """The buttons come last, so that nobody can press one without the text."""
        sent = self._half_sent.get(key, set())
        for text in contents.texts_of(card, key):
            if text not in sent:
                await self._send_text(place, text, digest([key, text])[:32])
                sent = self._half_sent[key] = sent | {text}
        if card.buttons:
            try:
                buttons = contents.buttons_of(card, key)
                await self._push(place, {"msgtype": "template_card", "template_card": buttons})
            except Refusal as refusal:
                if refusal.number != CARD_EXISTS:
                    raise
        self._half_sent.pop(key, None)

    async def _send_text(self, place: Place, markup: str, key: str) -> None:
        """A reply is a stream that ends at once. A stream has an id, so one that is sent twice shows once."""
        if place.reply_to:
            stream = {"msgtype": "stream", "stream": {"id": key, "finish": True, "content": markup}}
            try:
                await (await self._connected()).request("aibot_respond_msg", stream, place.reply_to)
            except Refusal as refusal:
                if refusal.retryable:
                    raise
            else:
                return
        await self._push(place, _markdown(markup))

    async def _push(self, place: Place, message: Json, request_id: str = "") -> None:
        chat = {"chatid": place.chat or place.user, "chat_type": 2 if place.is_group else 1}
        try:
            await (await self._connected()).request("aibot_send_msg", chat | message, request_id)
        except Refusal as refusal:
            has_written = place.reply_to or place.user in self._reachable
            if has_written or refusal.number != TOO_FAST_OR_NOT_GREETED:
                raise
            problem = f"{refusal} It takes messages only for a person who has written to the bot in private."
            raise ToolError(problem, code=NOT_GREETED) from None
        if not place.is_group:
            self._reachable.add(place.user)


def _markdown(markup: str) -> Json:
    return {"msgtype": "markdown", "markdown": {"content": markup}}


async def _pass_over_callbacks(connection: Connection) -> None:
    async for _ in connection.callbacks():
        pass
    await connection.close()
