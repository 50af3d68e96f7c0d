"""The `chat` connector: the robot of one DingTalk, Feishu, WeCom or Slack group."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, Self

from pydantic import Field, PrivateAttr, SecretStr, field_validator, model_validator
from typing_extensions import TypedDict
from yarl import URL

from agentreach import Connector, File, Tool, ToolContext, ToolError, UnknownOutcome, tool
from agentreach.chat_text import parts_of
from agentreach.connectors.chat.platforms import PLATFORMS, Body, Platform, PlatformName
from agentreach.connectors.chat.robot import Robot
from agentreach.connectors.common import excerpt, with_notes
from agentreach.i18n import phrase
from agentreach.net.probing import probe

MAX_PARTS = 10
MAX_FILES = 10

_TIMEOUT_SECONDS = 180  # a minute of it may go on keeping to the rate


class Posted(TypedDict):
    messages: int
    attached: list[str]
    linked: list[str]


class _Webhook(SecretStr):
    """The secret is the token in the URL, which a server may echo by itself."""

    def __init__(self, url: URL) -> None:
        token = url.query.get("access_token") or url.query.get("key") or url.name
        super().__init__(token if len(token) >= 8 else str(url))
        self.url = url


class ChatConnector(Connector):
    url: SecretStr
    """The robot's webhook URL. The token in it is treated as a secret."""
    secret: SecretStr | None = None
    """The signing secret, on DingTalk and Feishu."""
    platform: PlatformName | None = None
    """The chat platform. By default it is detected from the path of `url`, so set it behind a relay."""
    group: str = ""
    """Shown to the model: what people call the group."""
    keyword: str = Field(default="", max_length=100)
    """The word that the robot is set to require. It is added to each message that lacks it."""

    _robot: Robot = PrivateAttr()
    _turn: asyncio.Lock = PrivateAttr(default_factory=asyncio.Lock)

    @field_validator("url")
    @classmethod
    def _parsed(cls, given: SecretStr) -> SecretStr:
        with suppress(ValueError):
            url = URL(given.get_secret_value().strip())
            if url.scheme in ("http", "https") and url.host and url.name:
                return _Webhook(url)
        raise ValueError("give the robot's whole webhook URL, from https:// on")

    @model_validator(mode="after")
    def _make_robot(self) -> Self:
        assert isinstance(self.url, _Webhook)
        known = (platform for platform in PLATFORMS.values() if platform.path in self.url.url.path)
        platform = PLATFORMS[self.platform] if self.platform else next(known, None)
        if platform is None:
            raise ValueError(f"url does not show the platform. Set platform to one of {', '.join(PLATFORMS)}")
        if self.secret and not platform.signs:
            raise ValueError(f"robots of {platform.title} have no signature. Remove secret")
        secret = self.secret.get_secret_value().strip() if self.secret else None
        self._robot = Robot(platform, self.url.url, secret)
        return self

    async def open(self) -> list[Tool]:
        platform = self._robot.platform
        count, seconds = platform.rates[-1]
        send = tool(
            self.send_chat_message,
            purpose="Post results, alerts and files to a chat group.",
            category="chat",
            risk="L1",
            destinations="internal",
            timeout=_TIMEOUT_SECONDS,
            concurrency=1,
            rate=f"{count}/{'s' if seconds == 1 else 'min'}",
            preview=self._preview,
            receipt={
                "en": ["Posted {attachments} to the chat group", "Posted a message to the chat group"],
                "zh": ["已把 {attachments} 发到群里", "已向群里发送消息"],
            },
        )
        return [with_notes(send, f"The group: {self._title}")]

    async def check(self) -> str:
        """A robot can only be asked to post, so this stops at the connection."""
        [found] = await probe(self._robot.hosts.entries, "url")
        return f"{self._title}: {found}, and messages are {'signed' if self.secret else 'not signed'}"

    async def close(self) -> None:
        await self._robot.close()

    async def send_chat_message(
        self, text: str, context: ToolContext, attachments: Sequence[File] = ()
    ) -> Posted:
        """Post a message or files to a chat group or channel. 发到群里、群消息、群通知、推送、告警。
        Use it when asked to post to, tell or alert the group. Not for mail or for one person, and it
        cannot read the chat.

        Args:
            text: Plain text. Markdown and @ mentions are shown as they are typed.
            attachments: Handles of files, such as $r2, or their paths.
        """
        platform = self._robot.platform
        attached, linked = self._sorted(text, attachments)
        # All that can fail comes before the first message.
        whole = "\n\n".join(filter(None, [text, *(f"{it.name}\n{context.link_to(it)}" for it in linked)]))
        texts = messages_of(whole, platform, self.keyword) if whole.strip() else []
        bodies = [*map(platform.body, texts), *[await self._robot.upload(file) for file in attached]]
        async with self._turn:
            await self._post(bodies, context)
        return Posted(
            messages=len(bodies), attached=[it.name for it in attached], linked=[it.name for it in linked]
        )

    async def _post(self, bodies: list[Body], context: ToolContext) -> None:
        """A call that a person retries goes on after its last message that is known to have arrived."""
        note = f"messages posted by {context.call_id}"
        for posted in range(int(context.notes.get(note, 0)), len(bodies)):
            try:
                await self._robot.post(bodies[posted])
            except (ToolError, UnknownOutcome) as error:
                if not posted:
                    raise
                raise UnknownOutcome(
                    phrase("robot.partly_posted", posted=posted, total=len(bodies), problem=error)
                ) from None
            if len(bodies) > 1:
                await context.note(note, str(posted + 1))

    def _preview(self, text: str, attachments: Sequence[File] = ()) -> dict[str, Any]:
        attached, linked = self._sorted(text, attachments)
        messages_of(text, self._robot.platform, self.keyword)
        files = {"attached": [it.name for it in attached], "linked": [it.name for it in linked]}
        return {"to": self._title, "text": excerpt(text, 5000), **files}

    def _sorted(self, text: str, files: Sequence[File]) -> tuple[list[File], list[File]]:
        """The files that the platform takes, and those that go as links."""
        if not (text.strip() or files) or len(files) > MAX_FILES:
            raise ToolError(phrase("robot.nothing_to_post", most=MAX_FILES), code="param_error")
        attached = [file for file in files if file.path.stat().st_size in self._robot.platform.file_bytes]
        return attached, [file for file in files if file not in attached]

    @property
    def _title(self) -> str:
        return ", ".join(filter(None, [self.group, self._robot.platform.title]))


def messages_of(text: str, platform: Platform, keyword: str = "") -> list[str]:
    """The text itself, or numbered parts. Each holds the keyword, without which a robot would refuse it."""

    def worded(part: str) -> str:
        return part if keyword in part else f"{part}\n{keyword}"

    if len(text) <= platform.room and platform.size(worded(text)) <= platform.room:
        return [worded(text)]
    room = platform.room - platform.size(f"({MAX_PARTS}/{MAX_PARTS})\n\n{keyword}")
    parts = list(islice(parts_of(text, room, platform.size), MAX_PARTS + 1))
    if len(parts) > MAX_PARTS:
        raise ToolError(
            phrase("robot.too_long", most=MAX_PARTS, platform=platform.title),
            code="too_large",
        )
    return [worded(f"({number}/{len(parts)})\n{part}") for number, part in enumerate(parts, 1)]
