"""Fetching one page, from a listed host or, where that is allowed, from any public address."""

import socket
from collections.abc import Iterable, Mapping
from typing import Any

import aiohttp
from yarl import URL

from agentreach import ToolError
from agentreach.i18n import phrase
from agentreach.net.addresses import is_public
from agentreach.net.client import CONNECT_SECONDS, HttpClient, Request
from agentreach.net.hosts import Hosts
from agentreach.net.proxies import proxy_for
from agentreach.net.sessions import open_session

ANY_PUBLIC = "*"

_HEADERS = {"User-Agent": "Mozilla/5.0 (compatible; Agent-Reach)", "Accept": "text/html, text/*, */*;q=0.1"}


class Sites(Hosts):
    """With "*", any other URL is admitted too, and its address is judged on connecting."""

    def __init__(self, entries: Iterable[str]) -> None:
        self.any_public = ANY_PUBLIC in entries
        super().__init__(entry for entry in entries if entry != ANY_PUBLIC)

    def admit(self, address: str | URL) -> URL:
        try:
            return super().admit(address)
        except ToolError as error:
            if not self.any_public or error.code != "host_denied":
                raise
            url = URL(address)
            if url.scheme not in ("http", "https") or "@" in url.raw_authority:
                raise
            return url

    def lists(self, url: URL) -> bool:
        try:
            return bool(super().admit(url))
        except ToolError:
            return False

    def __str__(self) -> str:
        return ", ".join(filter(None, [super().__str__(), "any public website" if self.any_public else ""]))


class Fetch(HttpClient):
    """For one page and its redirects. Its cookies end with it."""

    hosts: Sites
    url: URL  # of the latest request

    def __init__(self, sites: Sites) -> None:
        super().__init__(sites)
        self._refused = False

    async def _exchange(
        self, request: Request, url: URL, headers: Mapping[str, str]
    ) -> tuple[aiohttp.ClientResponse, bytes]:
        self.url = url
        try:
            return await super()._exchange(request, url, {**_HEADERS, **headers})
        except ToolError:
            if not self._refused:
                raise
            message = phrase("web.not_public", host=url.host)
            raise ToolError(message, code="host_denied") from None

    def _session(self, writes: bool) -> aiohttp.ClientSession:
        if writes not in self._sessions:
            self._sessions[writes] = open_session(
                aiohttp.ClientTimeout(connect=CONNECT_SECONDS),
                choose_proxy=self._proxy_for,
                keeps_cookies=True,
                force_close=True,
                socket_factory=self._socket,
            )
        return self._sessions[writes]

    def _proxy_for(self, url: URL) -> URL | None:
        """A proxy resolves names by itself, so a host whose address must be judged is dialled directly."""
        return proxy_for(url) if self.hosts.lists(url) else None

    def _socket(self, found: tuple[Any, ...]) -> socket.socket:
        """Judges the very address about to be dialled, so a name that resolves anew gains nothing."""
        family, kind, protocol, _, (address, *_) = found
        if not self.hosts.lists(self.url) and not is_public(address):
            self._refused = True
            raise PermissionError
        return socket.socket(family, kind, protocol)
