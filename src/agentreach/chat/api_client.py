"""What the client of a platform's HTTP API keeps: one session, and one token that expires."""

import asyncio
import time
from abc import ABC, abstractmethod

import aiohttp

from agentreach.net.sessions import open_session

_TIMEOUT = aiohttp.ClientTimeout(connect=10, sock_read=60)
_TOKEN_MARGIN_SECONDS = 300


class SessionHolder:
    def __init__(self) -> None:
        self._session: aiohttp.ClientSession | None = None

    @property
    def session(self) -> aiohttp.ClientSession:
        self._session = self._session or open_session(_TIMEOUT)
        return self._session

    async def close(self) -> None:
        if session := self._session:
            self._session = None
            await session.close()


class ApiClient(SessionHolder, ABC):
    def __init__(self) -> None:
        super().__init__()
        self._token = ""
        self._token_until = 0.0
        self._fetching = asyncio.Lock()

    @abstractmethod
    async def _new_token(self) -> tuple[str, float]:
        """With the seconds for which it lasts."""

    async def _fresh_token(self) -> str:
        async with self._fetching:
            if time.monotonic() >= self._token_until:
                self._token, seconds = await self._new_token()
                self._token_until = time.monotonic() + seconds - _TOKEN_MARGIN_SECONDS
            return self._token

    def _forget_token(self) -> None:
        self._token_until = 0
