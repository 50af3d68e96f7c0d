"""Slack's Web API through `slack-sdk`, with our proxy rule, our errors and none of its retries."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import aiohttp
from slack_sdk.errors import SlackApiError, SlackRequestError
from slack_sdk.web.async_client import AsyncWebClient
from slack_sdk.web.async_slack_response import AsyncSlackResponse
from yarl import URL

from agentreach.chat.slack.blocks import Json
from agentreach.core.errors import ToolError
from agentreach.i18n import phrase
from agentreach.net.sessions import open_session

TIMEOUT = aiohttp.ClientTimeout(connect=10, sock_read=60)

_MAX_REDIRECTS = 3
_THROTTLES = ("ratelimited", "rate_limited")
_PASSING = ("internal_error", "fatal_error", "service_unavailable", "request_timeout")
_FIXES = {
    **dict.fromkeys(
        ("invalid_auth", "not_authed", "not_allowed_token_type", "token_revoked", "account_inactive"),
        "Check that bot_token is the Bot User OAuth Token (xoxb-) and app_token an App-Level Token (xapp-).",
    ),
    "not_in_channel": "Invite the bot to the channel.",
    "messages_tab_disabled": "Turn on the Messages Tab under App Home.",
    "user_not_found": "Check the member ID in users.",
}


class Refusal(ToolError):
    """It holds Slack's name for the error. The SDK's own message would quote the whole reply."""

    def __init__(self, response: AsyncSlackResponse) -> None:
        reply = response.data if isinstance(response.data, dict) else {}
        self.name = str(reply.get("error") or f"HTTP {response.status_code}")[:100]
        fix = _FIXES.get(self.name, "")
        if self.name == "missing_scope":
            fix = f"Add the scope {reply.get('needed')}, and install the app again."
        is_throttle = response.status_code == 429 or self.name in _THROTTLES
        super().__init__(
            f"Slack refused ({self.name}). {fix}".strip(),
            code="rate_limited" if is_throttle else "refused",
            retryable=is_throttle or response.status_code >= 500 or self.name in _PASSING,
            retry_after_seconds=response.headers.get("Retry-After"),
        )


class Client:
    def __init__(self, api_url: str, bot_token: str) -> None:
        self._api_url = URL(api_url)
        self._session = open_session(TIMEOUT)
        # A logger outside the hierarchy, since the SDK logs addresses that hold tickets.
        silent = logging.Logger("slack_sdk", logging.CRITICAL)
        self.web = AsyncWebClient(bot_token, api_url, session=self._session, logger=silent, retry_handlers=[])
        self.web.proxy = None  # the SDK's own reading of the variables ignores NO_PROXY

    async def close(self) -> None:
        await self._session.close()

    async def pages(
        self, method: Callable[..., Awaitable[AsyncSlackResponse]], **arguments: Any
    ) -> AsyncIterator[list[Json]]:
        """Of messages."""
        cursor = None
        while cursor != "":
            page = await accepted(method(cursor=cursor, limit=200, **arguments))
            yield page["messages"]
            cursor = (page["response_metadata"] or {}).get("next_cursor") or ""

    async def download(self, file: Json, write: Callable[[bytes], object]) -> None:
        """The token goes only to Slack. A file that was linked from elsewhere has that place's address."""
        url = URL(file.get("url_private") or "", encoded=True)
        headers = {"Authorization": f"Bearer {self.web.token}"}
        for _ in range(_MAX_REDIRECTS + 1):
            if file.get("is_external") or not self._is_slacks(url):
                break
            async with self._session.get(url, headers=headers, allow_redirects=False) as response:
                if response.status == 429 or response.status >= 500:
                    response.raise_for_status()
                if location := response.headers.get("Location"):
                    url = url.join(URL(location, encoded=True))
                    continue
                is_sign_in_page = response.content_type == "text/html" and file.get("filetype") != "html"
                if response.status != 200 or is_sign_in_page:
                    break
                async for chunk in response.content.iter_any():
                    write(chunk)
                return
        raise ToolError(phrase("chat.cannot_fetch", name=file.get("name") or file["id"]))

    def _is_slacks(self, url: URL) -> bool:
        api = self._api_url
        is_same_site = f".{url.host}".endswith(f".{api.host}")
        return is_same_site and (url.scheme, url.port) == (api.scheme, api.port)


async def accepted(call: Awaitable[AsyncSlackResponse]) -> AsyncSlackResponse:
    try:
        return await call
    except SlackApiError as error:
        if isinstance(error.response, AsyncSlackResponse):
            raise Refusal(error.response) from None
        raise ToolError("The reply is not Slack's. Check api_url.", retryable=True) from None
    except SlackRequestError:
        raise ToolError("Slack did not take the file's content.", retryable=True) from None
