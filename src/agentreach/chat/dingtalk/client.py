"""DingTalk's two HTTP APIs, as one app."""

from collections.abc import Callable
from typing import Any

import aiohttp
import msgspec
from yarl import URL

from agentreach.chat.api_client import ApiClient
from agentreach.chat.dingtalk.contents import CLICKS, MESSAGES, Json
from agentreach.chat_text import tells_of_a_throttle
from agentreach.core.errors import ToolError

_THROTTLES = {
    *("Forbidden.AccessDenied.QpsLimitForApi", "Forbidden.AccessDenied.QpsLimitForAppkeyAndApi"),
    *("Forbidden.AccessDenied.ApiCountLimitForOrg", "send.too.fast", "send.byToken.tooFast"),
    *("90002", "90018", "130101", "410100", "660026"),
}
_STALE_TOKEN = {
    "InvalidAuthentication",
    "invalidParameter.token.invalid",
    "token.notExisted",
    "40014",
    "42001",
}
_BUSY = "-1"
_FIXES = {
    **dict.fromkeys(("invalidClientIdOrSecret", "authFailed"), "Check client_id and client_secret."),
    "Forbidden.AccessDenied.AccessTokenPermissionDenied": "Add the permission, and publish a version.",
    "Forbidden.AccessDenied.IpNotInWhiteList": "Add this machine's public IP to the app's outbound IPs.",
    "Forbidden.AccessDenied.ApiCountLimitForOrg": "The organization's API calls for this month are used up.",
}


class Refusal(ToolError):
    def __init__(self, name: str, words: str, status: int) -> None:
        is_throttle = status == 429 or name in _THROTTLES or tells_of_a_throttle(words)
        super().__init__(
            f"DingTalk refused ({name} {words[:300].rstrip('. ')}). {_FIXES.get(name, '')}".strip(),
            code="rate_limited" if is_throttle else "refused",
            retryable=is_throttle or status >= 500 or name == _BUSY or name in _STALE_TOKEN,
        )
        self.name = name


class Client(ApiClient):
    def __init__(self, domain: str, oapi_domain: str, client_id: str, client_secret: str) -> None:
        super().__init__()
        self._domain = domain.rstrip("/")
        self._oapi_domain = oapi_domain.rstrip("/")
        self._client_id = client_id
        self._client_secret = client_secret

    async def endpoint(self) -> URL:
        """The address of a new connection. Its ticket is good for one use, within 90 seconds."""
        body = {
            "clientId": self._client_id,
            "clientSecret": self._client_secret,
            "subscriptions": [{"type": "CALLBACK", "topic": it} for it in (MESSAGES, CLICKS)],
        }
        given = await self._request("POST", f"{self._domain}/v1.0/gateway/connections/open", json=body)
        return URL(given["endpoint"]).update_query(ticket=given["ticket"])

    async def call(self, method: str, path: str, body: Json) -> Json:
        return await self._request(method, f"{self._domain}/v1.0{path}", await self._fresh_token(), json=body)

    async def upload(self, kind: str, name: str, content: bytes) -> str:
        """Returns the media id."""
        form = aiohttp.FormData({"type": kind})
        form.add_field("media", content, filename=name)
        params = {"access_token": await self._fresh_token()}
        given = await self._request("POST", f"{self._oapi_domain}/media/upload", params=params, data=form)
        return str(given["media_id"])

    async def reply(self, webhook: str, body: Json) -> None:
        """To the session webhook of a message, which needs no token."""
        await self._request("POST", self._oapi_domain + URL(webhook).path_qs, json=body)

    async def download(self, url: str, write: Callable[[bytes], object]) -> None:
        """The address is signed, and must not get the token."""
        async with self.session.get(URL(url, encoded=True)) as response:
            if response.status != 200:
                raise Refusal(f"HTTP {response.status}", "for the file", response.status)
            async for chunk in response.content.iter_any():
                write(chunk)

    async def _new_token(self) -> tuple[str, float]:
        body = {"appKey": self._client_id, "appSecret": self._client_secret}
        given = await self._request("POST", f"{self._domain}/v1.0/oauth2/accessToken", json=body)
        return given["accessToken"], given["expireIn"]

    async def _request(self, method: str, url: str, token: str = "", **request: Any) -> Json:
        """The new API refuses with an HTTP status and `code`, and the old one with `errcode`."""
        headers = {"Accept": "application/json"}  # or the reply may be XML
        if token:
            headers["x-acs-dingtalk-access-token"] = token
        sending = self.session.request(method, url, headers=headers, allow_redirects=False, **request)
        async with sending as response:
            try:
                reply = msgspec.json.decode(await response.read(), type=Json)
            except msgspec.DecodeError:  # which is also how it turns away an IP that calls too often
                problem = f"The reply (HTTP {response.status}) is not from DingTalk's API. Check domain."
                raise ToolError(problem, retryable=True) from None
        if response.status == 200 and not reply.get("errcode"):
            return reply
        name = str(reply.get("errcode") or reply.get("code") or response.status)
        if name in _STALE_TOKEN:
            self._forget_token()
        raise Refusal(name, str(reply.get("errmsg") or reply.get("message") or ""), response.status)
