"""One long connection. Each request is a JSON frame, and its reply names the same `req_id`."""

import asyncio
import json
import secrets
from collections.abc import AsyncIterator
from typing import Any

import aiohttp

from agentreach.chat_text import tells_of_a_throttle
from agentreach.core.codec import to_text
from agentreach.core.errors import ToolError

Json = dict[str, Any]

TOO_FAST_OR_NOT_GREETED = 846607
CARD_EXISTS = 42014

_REPLY_SECONDS = 30
_THROTTLES = {TOO_FAST_OR_NOT_GREETED, 45009, 45033}
_BUSY = -1
_NOT_SUBSCRIBED = 846609
_FIXES = {
    853000: "Check bot_id and secret.",
    846601: "In the bot's API settings, choose the long connection (长连接).",
    93006: "Check the id in users.",
}


class Refusal(ToolError):
    def __init__(self, number: int, words: str) -> None:
        words = words.partition(", hint:")[0][:300].rstrip(". ")  # the rest names this machine's address
        is_throttle = number in _THROTTLES or tells_of_a_throttle(words)
        super().__init__(
            f"WeCom refused ({number} {words}). {_FIXES.get(number, '')}".strip(),
            code="rate_limited" if is_throttle else "refused",
            retryable=is_throttle or number in (_BUSY, _NOT_SUBSCRIBED),
        )
        self.number = number


class Connection:
    def __init__(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        self._socket = socket
        self._replies: dict[str, asyncio.Future[Json | None]] = {}

    async def callbacks(self) -> AsyncIterator[Json]:
        """Messages and events, until the connection ends. A request is answered only while this is read."""
        async for got in self._socket:
            if (frame := _frame_of(got)) is None:
                continue
            if frame.get("cmd"):
                yield frame
            elif (reply := self._replies.get(frame["headers"]["req_id"])) and not reply.done():
                reply.set_result(frame)

    async def request(self, command: str, body: Json | None = None, request_id: str = "") -> Json:
        """Returns the reply's body. To answer a callback, give its `request_id`."""
        request_id = request_id or f"{command}_{secrets.token_hex(8)}"
        frame = {"cmd": command, "headers": {"req_id": request_id}} | ({"body": body} if body else {})
        waiting = self._replies[request_id] = asyncio.get_running_loop().create_future()
        try:
            async with asyncio.timeout(_REPLY_SECONDS):
                await self._socket.send_str(to_text(frame))
                reply = await waiting
        except TimeoutError:
            await self.close()  # or a late reply could pass for that of the next request with this id
            reply = None
        finally:
            self._replies.pop(request_id, None)
        if reply is None:
            raise ToolError("The connection ended before WeCom replied.", retryable=True)
        if (number := reply.get("errcode", 0)) == _NOT_SUBSCRIBED:
            await self.close()
        if number:
            raise Refusal(number, str(reply.get("errmsg", "")))
        return reply.get("body") or {}

    async def close(self) -> None:
        for reply in self._replies.values():
            if not reply.done():
                reply.set_result(None)
        await self._socket.close()


def _frame_of(got: aiohttp.WSMessage) -> Json | None:
    try:
        frame: Json = json.loads(got.data, strict=False)  # WeCom leaves control characters unescaped
        return frame if isinstance(frame["headers"]["req_id"], str) else None
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
