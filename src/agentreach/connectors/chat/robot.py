"""One group's robot: posts messages at a pace that its platform allows."""

import asyncio
import re
import time
from collections import deque

import aiohttp
import msgspec
from yarl import URL

from agentreach import File, ToolError, UnknownOutcome
from agentreach.connectors.chat.platforms import Body, Platform
from agentreach.i18n import phrase
from agentreach.net.client import HttpClient, Request
from agentreach.net.hosts import Hosts

_THROTTLED_TRIES = 3
_MAX_PAUSE_SECONDS = 5


class Robot:
    def __init__(self, platform: Platform, url: URL, secret: str | None) -> None:
        self.platform = platform
        self._url = url
        self._secret = secret
        self.hosts = Hosts([str(url.origin())])
        self._client = HttpClient(self.hosts)
        self._posted_at: deque[float] = deque(maxlen=max(count for count, _ in platform.rates))

    async def close(self) -> None:
        await self._client.close()

    async def post(self, body: Body) -> None:
        """One caller at a time. A message goes again only if it was refused for coming too fast."""
        for _ in range(_THROTTLED_TRIES - 1):
            try:
                return await self._post(body)
            except ToolError as error:
                pause = 1 if error.retry_after_seconds is None else error.retry_after_seconds
                if error.code != "rate_limited" or pause > _MAX_PAUSE_SECONDS:
                    raise
                await asyncio.sleep(pause)
        return await self._post(body)

    async def upload(self, file: File) -> Body:
        """The message that shows a file on WeCom. Until it is posted, nobody sees the upload."""
        content = await asyncio.to_thread(file.read_bytes)
        if picture := self.platform.picture(content):
            return picture
        form = aiohttp.FormData(quote_fields=False)
        name = re.sub(r"[\x00-\x1f\x7f]", " ", file.name)
        form.add_field("media", content, filename=name)
        payload = form()
        request = Request(
            method="POST",
            url=self._url.with_name("upload_media", keep_query=True).update_query(type="file"),
            writes=False,
            headers={"content-type": payload.content_type},
            body=await payload.as_bytes(),
        )
        try:
            media = self.platform.accepted((await self._client.send(request)).content)["media_id"]
        except (UnknownOutcome, KeyError):
            message = phrase("robot.upload_failed", file=file.name)
            raise ToolError(message, code="bad_response", retryable=True) from None
        return {"msgtype": "file", "file": {"media_id": media}}

    async def _post(self, body: Body) -> None:
        await asyncio.sleep(self._seconds_to_wait())
        url = self._url
        if self._secret:
            url, body = self.platform.signed(url, body, self._secret, time.time())
        headers = {"content-type": "application/json; charset=utf-8"}
        request = Request(
            method="POST", url=url, writes=True, headers=headers, body=msgspec.json.encode(body)
        )
        try:
            self.platform.accepted((await self._client.send(request)).content)
        except ToolError as refusal:
            raise self.platform.as_throttle(refusal) from None
        finally:
            self._posted_at.append(time.monotonic())  # the latest time at which the platform counted it

    def _seconds_to_wait(self) -> float:
        posted = self._posted_at
        rates = self.platform.rates
        free_at = [posted[-count] + seconds for count, seconds in rates if len(posted) >= count]
        return max(0, max(free_at, default=0) - time.monotonic())
