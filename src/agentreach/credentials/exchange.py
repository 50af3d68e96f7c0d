"""One request to an OAuth2 token endpoint. Of its reply, only the status and the error's code are told."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import aiohttp

from agentreach.core import codec
from agentreach.core.errors import ToolError
from agentreach.i18n import phrase
from agentreach.net.sessions import ProxyError, open_session

_SECONDS = 20
_MAX_BYTES = 1024**2
_ADVICE = {
    "invalid_client": phrase("token.check_client"),
    "invalid_grant": phrase("token.revoked"),
    "invalid_scope": phrase("token.check_scope"),
}


async def post_form(url: str, form: Mapping[str, str], headers: Mapping[str, str]) -> dict[str, Any]:
    """The fields of a reply that holds a token."""
    try:
        status, fields = await _send(url, form, {"Accept": "application/json", **headers})
    except ProxyError as error:
        raise ToolError(phrase("token.not_reached", error=error), retryable=error.retryable) from None
    except (aiohttp.ClientError, OSError) as error:
        message = phrase("token.no_answer", error=type(error).__name__)
        raise ToolError(message, retryable=True) from None
    if status == 200 and (fields.get("access_token") or fields.get("refresh_token")):
        return fields
    if 300 <= status < 400:
        raise ToolError(phrase("token.redirects", status=status))
    code = str(fields.get("error"))
    named = f" {code}" if re.fullmatch(r"[a-z]+(_[a-z]+){1,4}", code) else ""
    is_passing = status in (408, 429) or status >= 500
    advice = _ADVICE.get(code, phrase("token.try_later") if is_passing else phrase("token.check_settings"))
    raise ToolError(phrase("token.not_given", status=status, code=named, advice=advice), retryable=is_passing)


async def _send(url: str, form: Mapping[str, str], headers: Mapping[str, str]) -> tuple[int, dict[str, Any]]:
    async with (
        open_session(aiohttp.ClientTimeout(total=_SECONDS)) as session,
        session.post(url, data=form, headers=headers, allow_redirects=False) as response,
    ):
        content = bytearray()
        async for chunk in response.content.iter_any():
            content += chunk
            if len(content) > _MAX_BYTES:
                return response.status, {}
    with suppress(ValueError, RecursionError):
        if isinstance(fields := codec.decode(bytes(content)), dict):
            return response.status, fields
    return response.status, {}
