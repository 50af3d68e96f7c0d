"""The transport for DingTalk.

It is written on aiohttp, because `dingtalk-stream` cannot be stopped, blocks the event loop, and logs its
ticket. Text goes out as a card too, because only a card has an id of our choosing, which is taken once.
"""

import asyncio
import logging
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import aiohttp
import msgspec
from pydantic import Field, SecretStr, field_validator
from yarl import URL

from agentreach.chat.dingtalk import contents
from agentreach.chat.dingtalk.client import Client, Refusal
from agentreach.chat.dingtalk.contents import Json
from agentreach.chat.queues import cause_of
from agentreach.chat.settings import BotSettings, UserSettings
from agentreach.chat.transport import (
    MB,
    UNREADABLE,
    Attachment,
    Card,
    Click,
    Message,
    Place,
    Receiver,
    SpentKey,
    Text,
    Transport,
    Upload,
    limited_writer,
)
from agentreach.chat_text import tells_of_a_throttle
from agentreach.core.codec import digest, to_text
from agentreach.core.errors import ToolError

log = logging.getLogger("agentreach")

_PING_SECONDS = 30
_CLOSING = aiohttp.ClientWSTimeout(ws_close=0.25)  # what is written until we are back is lost


class DingTalkSettings(BotSettings):
    client_id: str = Field(min_length=1)
    """The Client ID (AppKey) of an internal app."""
    client_secret: SecretStr = Field(min_length=1)
    """Its Client Secret (AppSecret)."""
    domain: str = Field("https://api.dingtalk.com", pattern="^https?://")
    """The address of the API."""
    oapi_domain: str = Field("https://oapi.dingtalk.com", pattern="^https?://")
    """The address of the older API, which takes uploads and the replies to outsiders."""

    @field_validator("users")
    @classmethod
    def _are_members(cls, users: dict[str, UserSettings]) -> dict[str, UserSettings]:
        if any(it.startswith(contents.OUTSIDER) for it in users):
            raise ValueError(
                f"an id that begins with {contents.OUTSIDER} is not a user id. DingTalk gives those only for "
                "members of the app's organization, once the app is published. Publish it, and write again"
            )
        return users


class _Headers(msgspec.Struct, rename="camel"):
    topic: str = ""
    message_id: str = ""


class _Frame(msgspec.Struct):
    headers: _Headers
    data: str = "{}"


class DingTalk(Transport):
    Settings = DingTalkSettings
    dialect = contents.DIALECT
    card_characters = 2000
    max_file_bytes = 19 * MB  # so that it is within 20 MB as a zip file too

    def __init__(self, settings: DingTalkSettings) -> None:
        super().__init__(settings)
        self._robot = settings.client_id
        self._host = URL(settings.domain).host
        secret = settings.client_secret.get_secret_value()
        self._client = Client(settings.domain, settings.oapi_domain, settings.client_id, secret)
        self._own_corp: str | None = None  # only a message tells it
        self._corp_fact = f"organization of {settings.client_id}"
        self._stored_corp: str | None = None
        self._said: set[str] = set()  # the texts that went ahead of cards which are still to be sent

    async def check(self) -> str:
        await self._client.endpoint()
        try:  # no such card exists, so this tries only the permission
            await self._change("reach-doctor", {"tips": ""})
        except Refusal as refusal:
            if not refusal.name.startswith("param."):
                raise
        return f"the app {self._robot} at {self._host} may open a Stream connection and write cards"

    async def close(self) -> None:
        await self._client.close()

    async def listen(self, receiver: Receiver) -> None:
        self._own_corp = self._stored_corp = await receiver.recall(self._corp_fact)
        url = await self._client.endpoint()
        connecting = self._client.session.ws_connect(url, heartbeat=_PING_SECONDS, timeout=_CLOSING)
        async with connecting as socket, asyncio.TaskGroup() as group:
            receiver.connected()
            while (got := await socket.receive()).type == aiohttp.WSMsgType.TEXT:
                try:
                    frame = msgspec.json.decode(got.data, type=_Frame)
                except UNREADABLE:
                    log.warning("DingTalk sent a frame that cannot be read.")
                    continue
                if frame.headers.topic == "disconnect":  # after it, DingTalk is silent for ten seconds
                    break
                group.create_task(self._handle(socket, frame, receiver))

    async def download(self, attachment: Attachment, target: Path, max_bytes: int) -> None:
        body = {"robotCode": self._robot, "downloadCode": attachment.source}
        given = await self._client.call("POST", "/robot/messageFiles/download", body)
        with limited_writer(attachment, target, max_bytes) as write:
            await self._client.download(given["downloadUrl"], write)

    async def send(self, place: Place, content: Text | Card | Upload, key: str) -> str:
        if isinstance(content, Upload):
            return await self._post(place, *await self._upload(content))
        if isinstance(content, Card):
            return await self._send_card(place, content, key)
        if not place.user.startswith(contents.OUTSIDER):
            try:
                return await self._deliver(place, content, key)
            except ToolError as error:
                if error.retryable:
                    raise
                log.warning("An answer goes out as an ordinary message, and not as a card. %s", error)
        return await self._say(place, content.markup)

    async def update(self, place: Place, message_id: str, card: Card) -> None:
        await self._change(message_id.partition(" ")[0], contents.card_values(card))

    def quoted_as(self, message_id: str) -> str:
        return message_id.rpartition(" ")[2]

    async def _handle(
        self, socket: aiohttp.ClientWebSocketResponse, frame: _Frame, receiver: Receiver
    ) -> None:
        match self._event_of(frame):
            case Message() as message:
                await receiver.message(message)
                await self._keep_corp(receiver)
                await _acknowledge(socket, frame, None)
            case Click() as click:
                reply = await receiver.click(click)
                is_personal = reply.is_refusal and not reply.card  # and a whole group may see that card
                await _acknowledge(socket, frame, {} if is_personal else contents.click_response(reply))
                if is_personal and not click.user.startswith(contents.OUTSIDER):
                    await self._tell(click.user, reply.notice)
            case None:
                await _acknowledge(socket, frame, None)

    async def _keep_corp(self, receiver: Receiver) -> None:
        if (corp := self._own_corp) and corp != self._stored_corp:
            await receiver.remember(self._corp_fact, corp)
            self._stored_corp = corp

    async def _tell(self, user: str, notice: str) -> None:
        """It is not stored: if it fails, the person clicks again."""
        try:
            await self._post(Place(user), "sampleText", {"content": notice})
        except (ToolError, aiohttp.ClientError, OSError) as error:
            log.warning("%s cannot be told why a click was refused. %s", user, cause_of(error))

    async def _send_card(self, place: Place, card: Card, key: str) -> str:
        """Its text goes ahead if it is too long for a card, and in its stead if the card is refused."""
        said = digest([place.user, card])  # and not its key, which may be renewed
        if not contents.fits(card):
            await self._say_once(said, place, contents.texts_of(card))
        try:
            message_id = await self._deliver(place, card, key)
        except ToolError as error:
            if not error.retryable and card.tone in ("asking", "bad"):
                text = card if contents.fits(card) else Card(card.title, link=card.link)
                await self._say_once(f"{said} instead", place, contents.texts_of(text, card.if_no_buttons))
            raise
        self._said -= {said, f"{said} instead"}
        return message_id

    async def _say_once(self, name: str, place: Place, texts: Iterable[str]) -> None:
        if name not in self._said:
            for text in texts:
                await self._say(place, text)
            self._said.add(name)

    async def _deliver(self, place: Place, content: Text | Card, key: str) -> str:
        """The id is the key, by which a card is updated, and then the id by which a reply quotes it."""
        body = contents.new_card(place, content, key, self._robot)
        try:
            given = await self._client.call("POST", "/card/instances/createAndDeliver", body)
        except Refusal as refusal:
            if refusal.name == "param.cardAlreadyExist":
                return key
            if refusal.name == "system.busy":  # it may have been made, and not delivered
                raise SpentKey(str(refusal), retryable=True) from None
            raise
        [delivery] = (given.get("result") or {}).get("deliverResults") or [{}]
        if not delivery.get("success"):
            words = str(delivery.get("errorMsg") or "no reason given")[:300]
            raise SpentKey(
                f"DingTalk did not deliver a card ({words}).", retryable=tells_of_a_throttle(words)
            )
        return f"{key} {delivery.get('carrierId') or key}"

    async def _change(self, key: str, values: dict[str, str]) -> None:
        await self._client.call("PUT", "/card/instances", {"outTrackId": key} | contents.card_change(values))

    async def _say(self, place: Place, markup: str) -> str:
        """Only the session webhook reaches an outsider, so once it has lapsed they are not answered."""
        markdown = {"title": contents.preview_of(markup), "text": markup}
        if webhook := contents.open_webhook(place, time.time()):
            try:
                await self._client.reply(webhook, {"msgtype": "markdown", "markdown": markdown})
                return ""
            except Refusal as refusal:
                if refusal.retryable:
                    raise
        if place.user.startswith(contents.OUTSIDER):
            return ""
        return await self._post(place, "sampleMarkdown", markdown)

    async def _post(self, place: Place, kind: str, values: Json) -> str:
        """An ordinary message, which has no idempotency key."""
        body: Json = {"robotCode": self._robot, "msgKey": kind, "msgParam": to_text(values)}
        if place.is_group:
            body["openConversationId"] = place.chat
            given = await self._client.call("POST", "/robot/groupMessages/send", body)
        else:
            body["userIds"] = [place.user]
            given = await self._client.call("POST", "/robot/oToMessages/batchSend", body)
        if given.get("flowControlledStaffIdList"):
            raise ToolError(
                "DingTalk throttles the messages to this person.", code="rate_limited", retryable=True
            )
        if given.get("invalidStaffIdList") or given.get("filteredStaffIdList"):
            raise ToolError("DingTalk does not deliver to this user id. Check it, and who may use the app.")
        return str(given.get("processQueryKey", ""))

    async def _upload(self, upload: Upload) -> tuple[str, Json]:
        """The kind and the values of the message that shows it."""
        if upload.is_image:
            name = "image.png" if upload.content.startswith(b"\x89PNG") else "image.jpg"
            return "sampleImageMsg", {"photoURL": await self._client.upload("image", name, upload.content)}
        name, content = await asyncio.to_thread(contents.as_accepted, upload)
        kind = contents.file_type(name)
        media_id = await self._client.upload("file", f"file.{kind}", content)
        return "sampleFile", {"mediaId": media_id, "fileName": name, "fileType": kind}

    def _event_of(self, frame: _Frame) -> Message | Click | None:
        try:
            data = msgspec.json.decode(frame.data, type=Json)
            if "errorCode" in data:  # in place of the message, when the organization's quota is used up
                log.error(
                    "DingTalk withheld a message (%s %s).", data["errorCode"], data.get("errorMessage", "")
                )
            elif frame.headers.topic == contents.MESSAGES:
                self._own_corp = data.get("chatbotCorpId") or self._own_corp
                return contents.message_of(data)
            elif frame.headers.topic == contents.CLICKS:
                return contents.click_of(data, self._own_corp)
        except UNREADABLE as error:
            log.warning("DingTalk sent an event that cannot be read (%s).", type(error).__name__)
        return None


async def _acknowledge(socket: aiohttp.ClientWebSocketResponse, frame: _Frame, response: Json | None) -> None:
    headers = {"messageId": frame.headers.message_id, "contentType": "application/json"}
    data = frame.data if frame.headers.topic == "ping" else to_text({"response": response})
    with suppress(ConnectionError):  # or it would cancel the storing of other messages, which come only once
        await socket.send_str(to_text({"code": 200, "headers": headers, "message": "OK", "data": data}))
