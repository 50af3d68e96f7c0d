"""Fetching one page, from a listed host or, where that is allowed, from any public address."""

import socket
from collections.abc import Iterable, Mapping
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Any

import aiohttp
from yarl import URL

from agentreach import ToolError
from agentreach.connectors.http.client import CONNECT_SECONDS, HttpClient, Request
from agentreach.connectors.http.hosts import Hosts

ANY_PUBLIC = "*"

_NAT64 = ip_network("64:ff9b::/96")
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
            return await super()._exchange(request, url, headers)
        except ToolError:
            if not self._refused:
                raise
            message = f"{url.host} is not at a public address, and not among the connector's hosts."
            raise ToolError(message, code="host_denied") from None

    def _session(self, writes: bool) -> aiohttp.ClientSession:
        if writes not in self._sessions:
            self._sessions[writes] = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(force_close=True, socket_factory=self._socket),
                timeout=aiohttp.ClientTimeout(connect=CONNECT_SECONDS),
                headers=_HEADERS,
            )
        return self._sessions[writes]

    def _socket(self, found: tuple[Any, ...]) -> socket.socket:
        """Judges the very address about to be dialled, so a name that resolves anew gains nothing."""
        family, kind, protocol, _, (address, *_) = found
        if not self.hosts.lists(self.url) and not is_public(address):
            self._refused = True
            raise PermissionError
        return socket.socket(family, kind, protocol)


def is_public(text: str) -> bool:
    try:
        address = ip_address(text)
    except ValueError:
        return False  # such as "127.1", which the system would still dial
    if isinstance(address, IPv6Address):
        translated = IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or translated or address
    is_special = address.is_multicast or address.is_reserved or getattr(address, "is_site_local", False)
    return address.is_global and not is_special
