"""What differs between the platforms: bodies, signatures, limits and refusals. There is no I/O here."""

import base64
import hashlib
import hmac
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import msgspec
from yarl import URL

from agentreach import ToolError, UnknownOutcome, chat_text
from agentreach.connectors.common import MB, excerpt
from agentreach.i18n import joined, phrase, retold_as

PlatformName = Literal["dingtalk", "feishu", "wecom", "slack"]
Body = dict[str, Any]

_SIGNATURE_FIX = phrase("robot.check_secret")
_URL_FIX = phrase("robot.copy_url")


class Platform(ABC):
    name: ClassVar[PlatformName]
    title: ClassVar[str]
    path: ClassVar[str]  # a part of every robot's URL
    room: ClassVar[int]  # for the text of one message, as `size` counts it
    rates: ClassVar[tuple[tuple[int, int], ...]]  # messages, and the seconds that they may take
    signs: ClassVar[bool] = False
    file_bytes: ClassVar[range] = range(0)  # the sizes that a robot can attach
    # Its refusals, by code: for speed, with the seconds to wait, and for the settings, with the fix.
    throttles: ClassVar[Mapping[int, int]] = {}
    fixes: ClassVar[Mapping[int, str]] = {}
    reply_keys: ClassVar[tuple[str, str]] = ("errcode", "errmsg")

    @abstractmethod
    def body(self, text: str) -> Body:
        """A message that shows the text as it is."""

    def signed(self, url: URL, body: Body, secret: str, now: float) -> tuple[URL, Body]:
        return url, body

    def literal(self, text: str) -> str:
        return chat_text.literal(self.name, text)

    def picture(self, content: bytes) -> Body | None:
        """A message that shows the file in the chat itself, if it is an image and a robot can."""
        return None

    def size(self, text: str) -> int:
        return len(msgspec.json.encode(self.literal(text)))

    def accepted(self, content: bytes) -> Body:
        """The body of an HTTP 200, which may well be a refusal."""
        try:
            reply = msgspec.json.decode(content, type=Body)
            code = int(reply[self.reply_keys[0]])
            said = str(reply.get(self.reply_keys[1], ""))
        except (ValueError, KeyError, TypeError, RecursionError):
            raise self._unreadable() from None
        if code == 0:
            return reply
        problem = f"{code} {excerpt(said, 300)}".rstrip(". ")
        if code == -1 or re.search("internal|time ?out", said, re.IGNORECASE):
            raise UnknownOutcome(phrase("robot.failed", platform=self.title, problem=problem))
        message = phrase(
            "robot.refused", platform=self.title, problem=problem, advice=self.fixes.get(code, "")
        )
        refusal = ToolError(
            retold_as(message.strip(), message), code="unauthorized" if code in self.fixes else "refused"
        )
        raise self.as_throttle(refusal, self.throttles.get(code))

    def as_throttle(self, refusal: ToolError, pause: int | None = None) -> ToolError:
        """Some codes have several meanings, and some come with HTTP 400. The words then tell a throttle."""
        if pause is None and (refusal.retryable or not chat_text.tells_of_a_throttle(str(refusal))):
            return refusal
        pause = pause or self.rates[0][1]
        told = joined([str(refusal), phrase("robot.try_again", seconds=pause)])
        message = retold_as(f"{str(refusal).rstrip('.')}. {phrase('robot.try_again', seconds=pause)}", told)
        return ToolError(message, code="rate_limited", retryable=True, retry_after_seconds=pause)

    def _unreadable(self) -> UnknownOutcome:
        return UnknownOutcome(phrase("robot.strange_reply", platform=self.title))


class DingTalk(Platform):
    name = "dingtalk"
    title = "DingTalk 钉钉"
    path = "/robot/send"
    signs = True
    room = 19_800  # the whole body may have 20,000 bytes
    rates = ((20, 60),)
    throttles: ClassVar = {130101: 600, 410100: 600, 660026: 60}
    fixes: ClassVar = {310000: _SIGNATURE_FIX, 300001: _URL_FIX, 300005: _URL_FIX}

    def body(self, text: str) -> Body:
        return {"msgtype": "text", "text": {"content": text}}

    def signed(self, url: URL, body: Body, secret: str, now: float) -> tuple[URL, Body]:
        timestamp = str(int(now * 1000))
        return url.update_query(timestamp=timestamp, sign=_mac(secret, f"{timestamp}\n{secret}")), body


class Feishu(Platform):
    name = "feishu"
    title = "Feishu (Lark) 飞书"
    path = "/bot/v2/hook/"
    signs = True
    room = 19_800
    rates = ((5, 1), (100, 60))
    throttles: ClassVar = {11232: 3}
    fixes: ClassVar = dict.fromkeys((19021, 19022, 19024), _SIGNATURE_FIX) | {19001: _URL_FIX}
    reply_keys = ("code", "msg")

    def body(self, text: str) -> Body:
        return {"msg_type": "text", "content": {"text": self.literal(text)}}

    def signed(self, url: URL, body: Body, secret: str, now: float) -> tuple[URL, Body]:
        timestamp = str(int(now))
        return url, body | {"timestamp": timestamp, "sign": _mac(f"{timestamp}\n{secret}", "")}


class WeCom(Platform):
    name = "wecom"
    title = "WeCom 企业微信"
    path = "/webhook/send"
    room = 2048
    rates = ((20, 60),)
    file_bytes = range(6, 20 * MB - 4096)  # the form around the file counts too
    throttles: ClassVar = {45009: 60}
    fixes: ClassVar = {93000: _URL_FIX}

    def body(self, text: str) -> Body:
        return {"msgtype": "text", "text": {"content": self.literal(text)}}

    def picture(self, content: bytes) -> Body | None:
        if not chat_text.is_image(content) or len(content) > 2 * MB:
            return None
        checksum = hashlib.md5(content, usedforsecurity=False).hexdigest()
        return {"msgtype": "image", "image": {"base64": base64.b64encode(content).decode(), "md5": checksum}}

    def size(self, text: str) -> int:
        return len(self.literal(text).encode())


class Slack(Platform):
    name = "slack"
    title = "Slack"
    path = "/services/"
    room = 3000
    rates = ((1, 1),)

    def body(self, text: str) -> Body:
        # Unfurling would make Slack fetch each link, and a download link is a secret.
        return {"text": self.literal(text), "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}

    def size(self, text: str) -> int:
        return len(self.literal(text).encode("utf-16-le")) // 2

    def accepted(self, content: bytes) -> Body:
        if content.strip() != b"ok":
            raise self._unreadable()
        return {}


PLATFORMS = {platform.name: platform for platform in (DingTalk(), Feishu(), WeCom(), Slack())}


def _mac(key: str, message: str) -> str:
    return base64.b64encode(hmac.digest(key.encode(), message.encode(), "sha256")).decode()
