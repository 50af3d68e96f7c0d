"""The transport for Feishu and Lark.

It is written on aiohttp, because `lark-channel-sdk` acknowledges a message before its handler has run,
and `lark-oapi` keeps an event loop of its own.
"""

import asyncio
import base64
import logging
import time
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import aiohttp
import msgspec
from msgspec.structs import replace
from pydantic import Field, SecretStr
from yarl import URL

from agentreach.chat.feishu import contents, frames
from agentreach.chat.feishu.client import Client, Refusal
from agentreach.chat.feishu.contents import Json
from agentreach.chat.settings import BotSettings, LanguageCode
from agentreach.chat.transport import (
    MB,
    UNREADABLE,
    Attachment,
    Card,
    Click,
    Message,
    Place,
    Receiver,
    Text,
    Transport,
    Upload,
    limited_writer,
)
from agentreach.core.codec import to_text
from agentreach.core.errors import ToolError

log = logging.getLogger("agentreach")

_DOMAINS = {"feishu": "https://open.feishu.cn", "lark": "https://open.larksuite.com"}
_PING_SECONDS = 120  # unless Feishu names another interval
_MAX_IMAGE_BYTES = 10 * MB
_MESSAGE_GONE = {230011, 231003}  # recalled, or deleted
# Its thread is gone or takes no reply, or it is hidden from the bot, or it is about to delete itself.
_TAKES_NO_REPLY = {*_MESSAGE_GONE, 230019, 230050, 230054, 230071, 230072, 230111}
_BAD_CARD = {230099, 230025}  # it could not be made, or is too long
_TOO_OLD_TO_UPDATE = 230031


class FeishuSettings(BotSettings):
    app_id: str = Field(min_length=1)
    """The App ID of a self-built app, which begins with `cli_`."""
    app_secret: SecretStr = Field(min_length=1)
    """Its App Secret."""
    domain: str | None = Field(None, pattern="^https?://")
    """The address of the API, for a private deployment. The default is Feishu's or Lark's, by `type`."""


class Feishu(Transport):
    Settings = FeishuSettings
    dialect = contents.DIALECT
    card_characters = 4000
    max_file_bytes = 30 * MB

    def __init__(self, settings: FeishuSettings) -> None:
        super().__init__(settings)
        self._domain = settings.domain or _DOMAINS[settings.type]
        self._client = Client(self._domain, settings.app_id, settings.app_secret.get_secret_value())
        self._bot: Json | None = None

    @property
    def default_language(self) -> LanguageCode:
        return "en" if self.settings.type == "lark" or "larksuite" in self._domain else "zh"

    async def check(self) -> str:
        bot = await self._identity()
        await self._client.endpoint()
        return f'the bot "{bot.get("app_name", "")}" at {URL(self._domain).host} may open a long connection'

    async def close(self) -> None:
        await self._client.close()

    async def listen(self, receiver: Receiver) -> None:
        await self._identity()
        endpoint = await self._client.endpoint()
        url = URL(endpoint["URL"], encoded=True)
        interval = (endpoint.get("ClientConfig") or {}).get("PingInterval") or _PING_SECONDS
        assembler = frames.Assembler()
        async with self._client.session.ws_connect(url) as socket, asyncio.TaskGroup() as group:
            receiver.connected()
            pinging = group.create_task(_keep_pinging(socket, int(url.query["service_id"]), interval))
            # Each ping is answered, so silence means that the connection is dead.
            while (got := await socket.receive(2 * interval + 5)).type == aiohttp.WSMsgType.BINARY:
                frame = frames.Frame.parse(got.data)
                if frame.is_data and (payload := assembler.whole_payload(frame)) is not None:
                    group.create_task(self._acknowledge(socket, frame, payload, receiver))
            pinging.cancel()

    async def complete(self, message: Message) -> Message:
        texts = [message.quoted]
        attachments = list(message.attachments)
        for message_id in filter(None, [message.replies_to, message.more]):
            for item in await self._items_of(message_id, message):
                text, files = await self._read(item)
                texts.append(text)
                # Feishu does not hand out the files inside a forwarded bundle.
                attachments += () if item.get("upper_message_id") else files
        return replace(message, quoted="\n".join(filter(None, texts)), attachments=tuple(attachments))

    async def download(self, attachment: Attachment, target: Path, max_bytes: int) -> None:
        message_id, kind, key = attachment.source.split(" ", 2)
        path = f"{_path_of(message_id)}/resources/{quote(key, safe='')}"
        with limited_writer(attachment, target, max_bytes) as write:
            await self._client.download(path, {"type": kind}, write)

    async def send(self, place: Place, content: Text | Card | Upload, key: str) -> str:
        if isinstance(content, Upload):
            return await self._post(place, *await self._upload(content), key)
        if isinstance(content, Card):
            return await self._post(place, "interactive", contents.card_json(content), key)
        try:
            return await self._post(place, "interactive", contents.markdown_card(content.markup), key)
        except Refusal as refusal:
            if refusal.number not in _BAD_CARD:
                raise
        return await self._post(place, "text", contents.plain_text(content.markup), f"{key}-text")

    async def update(self, place: Place, message_id: str, card: Card) -> None:
        body = {"content": to_text(contents.card_json(card))}
        try:
            await self._client.call("PATCH", _path_of(message_id), json=body)
        except Refusal as refusal:
            if refusal.number not in {*_MESSAGE_GONE, _TOO_OLD_TO_UPDATE}:
                raise

    async def _identity(self) -> Json:
        if self._bot is None:
            bot = (await self._client.call("GET", "/bot/v3/info")).get("bot") or {}
            if not bot.get("open_id"):
                raise ToolError("The app has no bot. Add the Bot feature to it, and publish a version.")
            self._bot = bot
        return self._bot

    async def _acknowledge(
        self, socket: aiohttp.ClientWebSocketResponse, frame: frames.Frame, payload: bytes, receiver: Receiver
    ) -> None:
        """If storing fails, the connection ends with no acknowledgement, and Feishu delivers again."""
        began = time.monotonic()
        response: Json = {"code": 200}
        match _event_of(payload, (await self._identity())["open_id"]):
            case Message() as message:
                await receiver.message(message)
            case Click() as click:
                reply = contents.click_response(await receiver.click(click))
                response["data"] = base64.b64encode(msgspec.json.encode(reply)).decode()
        milliseconds = int((time.monotonic() - began) * 1000)
        await socket.send_bytes(frame.reply(msgspec.json.encode(response), milliseconds))

    async def _items_of(self, message_id: str, asking: Message) -> list[Json]:
        """A message, or all that a forwarded bundle holds."""
        try:
            items: list[Json] = (await self._client.call("GET", _path_of(message_id)))["data"]["items"]
        except Refusal as refusal:
            if refusal.retryable or not asking.place.thread:
                raise
            return []  # every message of a thread names its first, whether or not that matters
        bot_id = (await self._identity())["open_id"]
        return [it for it in items if not contents.is_own_request(it, asking.place, bot_id)]

    async def _read(self, item: Json) -> tuple[str, tuple[Attachment, ...]]:
        content = item.get("body", {}).get("content", "")
        bot_id = (await self._identity())["open_id"]
        return contents.read(
            item["message_id"], item["msg_type"], content, item.get("mentions") or [], bot_id
        )

    async def _post(self, place: Place, kind: str, content: Json, key: str) -> str:
        """For an hour, Feishu takes a `uuid` only once."""
        body = {"msg_type": kind, "content": to_text(content), "uuid": key}
        if place.reply_to and (place.is_group or place.thread):
            reply = body | {"reply_in_thread": bool(place.thread)}
            try:
                return _id_of(
                    await self._client.call("POST", f"{_path_of(place.reply_to)}/reply", json=reply)
                )
            except Refusal as refusal:
                if refusal.number not in _TAKES_NO_REPLY:
                    raise
        params = {"receive_id_type": "chat_id" if place.chat else "open_id"}
        body["receive_id"] = place.chat or place.user
        return _id_of(await self._client.call("POST", "/im/v1/messages", params=params, json=body))

    async def _upload(self, upload: Upload) -> tuple[str, Json]:
        """The kind and the content of the message that shows it."""
        form = aiohttp.FormData()
        if upload.is_image and len(upload.content) <= _MAX_IMAGE_BYTES:
            form.add_field("image_type", "message")
            form.add_field("image", upload.content, filename="image")
            return "image", (await self._client.call("POST", "/im/v1/images", data=form))["data"]
        form.add_field("file_type", contents.file_type(upload.name))
        form.add_field("file_name", upload.name)
        form.add_field("file", upload.content, filename="file")
        return "file", (await self._client.call("POST", "/im/v1/files", data=form))["data"]


def _event_of(payload: bytes, bot_id: str) -> Message | Click | None:
    """One that cannot be read is passed over, since it would be no better the next time."""
    try:
        envelope = msgspec.json.decode(payload)
        event = envelope["event"]
        match envelope["header"]["event_type"]:
            case "im.message.receive_v1":
                return contents.message_of(event, bot_id)
            case "card.action.trigger":
                return Click(str(event["operator"]["open_id"]), str(event["action"]["value"]["id"]))
    except UNREADABLE as error:
        log.warning("Feishu sent an event that cannot be read (%s).", type(error).__name__)
    return None


async def _keep_pinging(socket: aiohttp.ClientWebSocketResponse, service: int, seconds: float) -> None:
    with suppress(ConnectionError):  # the reader notices
        while True:
            await socket.send_bytes(frames.ping(service))
            await asyncio.sleep(seconds)


def _path_of(message_id: str) -> str:
    return f"/im/v1/messages/{quote(message_id, safe='')}"


def _id_of(reply: Any) -> str:
    return str(reply["data"]["message_id"])
