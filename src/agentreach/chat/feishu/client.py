"""Feishu's HTTP API, as one app."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
import msgspec

from agentreach.chat.api_client import ApiClient
from agentreach.chat.feishu.contents import Json
from agentreach.chat.transport import CENSORED
from agentreach.chat_text import tells_of_a_throttle
from agentreach.core.errors import ToolError

_THROTTLES = {99991400, 230020, 11232, 11233}
_STALE_TOKEN = {99991661, 99991663, 99991664, 99991665}
_PASSING = {1, 1000040343, 230049}  # busy, an internal error, and "this message is being sent"
_CENSORED = {230022, 230028}  # sensitive content, and the tenant's check for data such as phone numbers
_FIXES = {
    **dict.fromkeys((10003, 10014, 514, 1000040344), "Check app_id, app_secret and domain."),
    230006: "Add the Bot feature to the app, and publish a version.",
    230013: "Add the person to those for whom the app is available, and publish a version.",
    99991672: "Add the permission to the app, and publish a version.",
}


class Refusal(ToolError):
    def __init__(self, number: int, words: str, response: aiohttp.ClientResponse) -> None:
        is_throttle = response.status == 429 or number in _THROTTLES or tells_of_a_throttle(words)
        lasting = CENSORED if number in _CENSORED else "refused"
        super().__init__(
            f"Feishu refused ({number} {words[:300].rstrip('. ')}). {_FIXES.get(number, '')}".strip(),
            code="rate_limited" if is_throttle else lasting,
            retryable=is_throttle or response.status >= 500 or number in _PASSING | _STALE_TOKEN,
            retry_after_seconds=response.headers.get("x-ogw-ratelimit-reset"),
        )
        self.number = number


class Client(ApiClient):
    def __init__(self, domain: str, app_id: str, app_secret: str) -> None:
        super().__init__()
        self._domain = domain.rstrip("/")
        self._app_id = app_id
        self._app_secret = app_secret

    async def endpoint(self) -> Json:
        """The address of a new long connection, with its settings."""
        credentials = {"AppID": self._app_id, "AppSecret": self._app_secret}
        found: Json = (await self._sign_in("/callback/ws/endpoint", credentials))["data"]
        return found

    async def call(self, method: str, path: str, **request: Any) -> Json:
        async with self.request(method, path, **request) as response:
            return await self._accepted(response)

    async def download(self, path: str, params: dict[str, str], write: Callable[[bytes], object]) -> None:
        async with self.request("GET", path, params=params) as response:
            if response.status != 200:
                await self._accepted(response)
            async for chunk in response.content.iter_any():
                write(chunk)

    @asynccontextmanager
    async def request(self, method: str, path: str, **request: Any) -> AsyncIterator[aiohttp.ClientResponse]:
        headers = {"Authorization": f"Bearer {await self._fresh_token()}"}
        if "json" in request:  # aiohttp's own would spell each Chinese character in six bytes
            request["data"] = msgspec.json.encode(request.pop("json"))
            headers["Content-Type"] = "application/json; charset=utf-8"
        url = f"{self._domain}/open-apis{path}"
        async with self.session.request(method, url, headers=headers, **request) as response:
            yield response

    async def _new_token(self) -> tuple[str, float]:
        credentials = {"app_id": self._app_id, "app_secret": self._app_secret}
        given = await self._sign_in("/open-apis/auth/v3/tenant_access_token/internal", credentials)
        return given["tenant_access_token"], given["expire"]

    async def _sign_in(self, path: str, credentials: Json) -> Json:
        async with self.session.post(
            self._domain + path, json=credentials, allow_redirects=False
        ) as response:
            return await self._accepted(response)

    async def _accepted(self, response: aiohttp.ClientResponse) -> Json:
        """A refusal may come with any HTTP status."""
        try:
            reply = msgspec.json.decode(await response.read(), type=Json)
            number = int(reply["code"])
        except (ValueError, KeyError, TypeError):
            problem = f"The reply (HTTP {response.status}) is not Feishu's. Check domain."
            raise ToolError(problem, retryable=response.status >= 500 or response.status == 429) from None
        if number == 0 and response.ok:
            return reply
        if number in _STALE_TOKEN:
            self._forget_token()
        raise Refusal(number, str(reply.get("msg", "")), response)
