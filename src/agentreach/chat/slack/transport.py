"""The transport for Slack."""

import asyncio
import logging
from collections.abc import Awaitable
from contextlib import suppress
from pathlib import Path

import aiohttp
from msgspec.structs import replace
from slack_sdk.web.async_slack_response import AsyncSlackResponse

from agentreach.chat.queues import cause_of
from agentreach.chat.settings import LanguageCode
from agentreach.chat.slack import blocks, events
from agentreach.chat.slack.blocks import Json
from agentreach.chat.slack.client import Client, Refusal, accepted
from agentreach.chat.slack.connection import Connection, connected
from agentreach.chat.slack.settings import SCOPES, SlackSettings
from agentreach.chat.transport import (
    MB,
    UNREADABLE,
    Attachment,
    Card,
    Click,
    ClickReply,
    Message,
    Place,
    Receiver,
    Text,
    Transport,
    Upload,
    limited_writer,
)
from agentreach.core.errors import ToolError

log = logging.getLogger("agentreach")

_REFRESHES = ("warning", "refresh_requested")
_OVERLAP_SECONDS = 15  # Slack warns about ten seconds before it closes a connection
_CLOCK_SKEW_SECONDS = 300
_MAX_ROOT_FILE_BYTES = 20 * MB  # or one video at the top of a thread would stop every request in it
_NOT_UPDATABLE = ("message_not_found", "edit_window_closed", "cant_update_message", "channel_not_found")


class Slack(Transport):
    Settings = SlackSettings
    settings: SlackSettings
    dialect = blocks.DIALECT
    card_characters = 2800
    max_file_bytes = 50 * MB
    command_sign = "!"  # Slack keeps a message that begins with a slash for itself

    def __init__(self, settings: SlackSettings) -> None:
        super().__init__(settings)
        self._opened: Client | None = None
        self._bot_id = ""
        self._private_chats: dict[str, str] = {}

    @property
    def default_language(self) -> LanguageCode:
        return "en"

    @property
    def _client(self) -> Client:
        self._opened = self._opened or Client(
            self.settings.api_url, self.settings.bot_token.get_secret_value()
        )
        return self._opened

    async def check(self) -> str:
        bot = await self._sign_in()
        granted = bot.headers.get("x-oauth-scopes", "").replace(",", " ").split()
        if missing := [it for it in SCOPES if it not in granted]:
            raise ToolError(
                f"The bot lacks these scopes: {', '.join(missing)}. "
                "Add them under OAuth & Permissions, and install the app again."
            )
        await self._socket_url()
        return f'the bot "{bot["user"]}" in the workspace "{bot["team"]}" may open a long connection'

    async def close(self) -> None:
        if client := self._opened:
            self._opened = None
            await client.close()

    async def locale_of(self, user: str) -> str:
        found = await accepted(self._client.web.users_info(user=user, include_locale=True))
        return str(found["user"].get("locale") or "")

    async def listen(self, receiver: Receiver) -> None:
        await self._own_id()
        async with asyncio.TaskGroup() as connections:
            connections.create_task(self._hold(connections, receiver))

    async def complete(self, message: Message) -> Message:
        """The first message of its thread counts as quoted, unless the person asked the bot in it."""
        place = message.place
        bot_id = await self._own_id()
        texts = [message.quoted]
        attachments = list(message.attachments)
        if message.more and not attachments:
            attachments += map(events.attachment_of, events.files_of(await self._fetch(place, message.more)))
        if message.replies_to:
            root = await self._fetch(place, place.thread)
            reading = events.read(root, bot_id)
            if not (place.is_group and reading.mentions_bot and root.get("user") == place.user):
                texts = [reading.own, reading.quoted, *texts]
                attachments += [events.attachment_of(it) for it in events.files_of(root) if _is_small(it)]
        return replace(message, quoted="\n".join(filter(None, texts)), attachments=tuple(attachments))

    async def download(self, attachment: Attachment, target: Path, max_bytes: int) -> str:
        file = (await accepted(self._client.web.files_info(file=attachment.source)))["file"]
        named = events.attachment_of(file)
        with limited_writer(named, target, max_bytes) as write:
            await self._client.download(file, write)
        return named.name

    async def send(self, place: Place, content: Text | Card | Upload, key: str) -> str:
        web = self._client.web
        channel = await self._channel_of(place)
        thread = place.thread or None
        if isinstance(content, Upload):
            title = f"{content.name} {_tag_of(key)}"
            upload = web.files_upload_v2(
                file=content.content, filename=content.name, title=title, channel=channel, thread_ts=thread
            )
            return str((await accepted(upload))["file"]["id"])
        post = web.chat_postMessage(
            channel=channel,
            thread_ts=thread,
            metadata={"event_type": "agent_reach_message", "event_payload": {"key": key}},
            unfurl_links=False,  # or Slack would fetch an address that was made from data
            unfurl_media=False,
            **blocks.message_json(content),
        )
        return events.id_of(channel, (await accepted(post))["ts"])

    async def find_sent(self, place: Place, key: str, since: float) -> str | None:
        web = self._client.web
        bot_id = await self._own_id()
        channel = await self._channel_of(place)
        method = web.conversations_replies if place.thread else web.conversations_history
        where = {"channel": channel} | ({"ts": place.thread} if place.thread else {})
        oldest = f"{max(0, since - _CLOCK_SKEW_SECONDS):.6f}"
        try:
            async for page in self._client.pages(method, oldest=oldest, include_all_metadata=True, **where):
                for message in page:
                    if message.get("user") == bot_id and _has_key(message, key):
                        return events.id_of(channel, message["ts"])
        except Refusal as refusal:
            if refusal.retryable:
                raise
            log.warning("A message may show twice, since its chat cannot be read. %s", refusal)
        return None

    async def update(self, place: Place, message_id: str, card: Card) -> None:
        try:
            await accepted(self._updating(*message_id.split(), card=card))
        except Refusal as refusal:
            if refusal.name not in _NOT_UPDATABLE:
                raise

    async def _hold(self, connections: asyncio.TaskGroup, receiver: Receiver) -> None:
        """Slack renews a connection every few hours. The next one opens while this one still listens."""
        is_replaced = False
        url = await self._socket_url()
        async with connected(self._client.web, url) as connection, asyncio.TaskGroup() as handling:
            async for envelope in connection.envelopes():
                match envelope:
                    case {"type": "hello"}:
                        receiver.connected()
                    case {"type": "disconnect", "reason": reason} if reason in _REFRESHES:
                        if not is_replaced:
                            connections.create_task(self._hold(connections, receiver))
                            asyncio.get_running_loop().call_later(_OVERLAP_SECONDS, connection.end)
                        is_replaced = True
                    case {"type": "disconnect"}:
                        raise ToolError(f"Slack ended the connection ({envelope.get('reason')}).")
                    case {"envelope_id": _}:
                        handling.create_task(self._acknowledge(connection, envelope, receiver))

    async def _acknowledge(self, connection: Connection, envelope: Json, receiver: Receiver) -> None:
        """If storing fails, the connection ends with no acknowledgement, and Slack delivers again."""
        reply = None
        match _event_of(envelope, self._bot_id):
            case Message() as message:
                await receiver.message(message)
            case Click() as click:
                reply = await receiver.click(click)
        with suppress(ConnectionError):  # the reader notices
            await connection.send_socket_mode_response({"envelope_id": envelope["envelope_id"]})
        if reply:
            await self._show(reply, envelope["payload"])

    async def _show(self, reply: ClickReply, click: Json) -> None:
        """An acknowledgement can carry neither. If this fails, the outbox still updates the card."""
        channel = click["container"]["channel_id"]
        try:
            if reply.card:
                await accepted(self._updating(channel, click["container"]["message_ts"], card=reply.card))
            notice = self._client.web.chat_postEphemeral(
                channel=channel,
                user=click["user"]["id"],
                thread_ts=click.get("message", {}).get("thread_ts"),
                **blocks.message_json(Text(self.dialect.escape(reply.notice))),
            )
            await accepted(notice)
        except (ToolError, aiohttp.ClientError, OSError) as error:
            log.warning("Slack did not show the reply to a click. %s", cause_of(error))

    def _updating(self, channel: str, ts: str, *, card: Card) -> Awaitable[AsyncSlackResponse]:
        return self._client.web.chat_update(channel=channel, ts=ts, **blocks.message_json(card))

    async def _sign_in(self) -> AsyncSlackResponse:
        bot = await accepted(self._client.web.auth_test())
        if not bot["bot_id"]:
            raise ToolError("bot_token is not a bot's. Use the Bot User OAuth Token (xoxb-).")
        return bot

    async def _own_id(self) -> str:
        self._bot_id = self._bot_id or (await self._sign_in())["user_id"]
        return self._bot_id

    async def _socket_url(self) -> str:
        token = self.settings.app_token.get_secret_value()
        return str((await accepted(self._client.web.apps_connections_open(app_token=token)))["url"])

    async def _channel_of(self, place: Place) -> str:
        if not (place.chat or place.user in self._private_chats):
            opened = await accepted(self._client.web.conversations_open(users=place.user))
            self._private_chats[place.user] = opened["channel"]["id"]
        return place.chat or self._private_chats[place.user]

    async def _fetch(self, place: Place, ts: str) -> Json:
        """Empty if it is deleted or may not be read. The request is then taken as it came."""
        asking = self._client.web.conversations_replies(channel=place.chat, ts=ts, limit=1)
        try:
            found = (await accepted(asking))["messages"]
        except Refusal as refusal:
            if refusal.retryable:
                raise
            log.warning("A message that a request refers to cannot be read. %s", refusal)
            return {}
        return next((it for it in found if it["ts"] == ts and it.get("subtype") != "tombstone"), {})


def _event_of(envelope: Json, bot_id: str) -> Message | Click | None:
    """One that cannot be read is passed over, since it would be no better the next time."""
    try:
        payload: Json = envelope["payload"]
        match payload:
            case {"type": "event_callback"}:
                return events.message_of(payload, bot_id)
            case {"type": "block_actions", "container": {"channel_id": _, "message_ts": _}}:
                return Click(str(payload["user"]["id"]), str(payload["actions"][0]["action_id"]))
    except UNREADABLE as error:
        log.warning("Slack sent an event that cannot be read (%s).", type(error).__name__)
    return None


def _is_small(file: Json) -> bool:
    return not file.get("is_external") and 0 < file.get("size", 0) <= _MAX_ROOT_FILE_BYTES


def _tag_of(key: str) -> str:
    """A file's message takes no metadata, so its title tells it from others of that name."""
    return f"({key[:8]})"


def _has_key(message: Json, key: str) -> bool:
    titles = (it.get("title", "") for it in message.get("files", []))
    marked = message.get("metadata", {}).get("event_payload", {}).get("key")
    return marked == key or any(it.endswith(_tag_of(key)) for it in titles)
