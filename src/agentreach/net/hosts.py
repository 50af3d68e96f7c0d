"""The hosts that requests may go to."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from yarl import URL

from agentreach.core.errors import ToolError
from agentreach.i18n import phrase
from agentreach.net.addresses import is_loopback
from agentreach.net.excerpts import excerpt

MAX_URL_CHARACTERS = 16_000


class HostOrigin(NamedTuple):
    scheme: str
    host: str  # "*.example.com" stands for its subdomains
    port: int

    @classmethod
    def of(cls, url: URL) -> "HostOrigin":
        return cls(url.scheme, url.raw_host or "", url.port or 0)

    def covers(self, other: "HostOrigin") -> bool:
        named = other.host.endswith(self.host[1:]) if self.is_pattern else other.host == self.host
        return named and (other.scheme, other.port) == (self.scheme, self.port)

    @property
    def is_pattern(self) -> bool:
        return self.host.startswith("*.")

    def __str__(self) -> str:
        return str(URL.build(scheme=self.scheme, host=self.host, port=self.port))


class Hosts:
    """Entries are `[scheme://]host[:port]`. With no port, only the scheme's own is allowed.

    With `secret`, plain HTTP beyond this machine has to be spelled out, lest a token travel in the clear.
    """

    def __init__(self, entries: Iterable[str], *, secret: bool = False) -> None:
        self.entries = {entry: _origins(entry.strip(), secret) for entry in entries}
        self._origins = [origin for origins in self.entries.values() for origin in origins]

    def admit(self, address: str | URL) -> URL:
        """The parsed URL, if it is allowed. Send this very object, so that no second parser differs."""
        try:
            url = URL(address)
            origin = HostOrigin.of(url)
        except ValueError:
            origin = None
        if not origin or not origin.host or not origin.scheme or len(str(url)) > MAX_URL_CHARACTERS:
            raise ToolError(
                phrase("http.not_a_url", most=MAX_URL_CHARACTERS, hosts=self),
                code="param_error",
            )
        if url.raw_user is not None or url.raw_password is not None:
            raise ToolError(phrase("http.password_in_url"), code="host_denied")
        if not any(allowed.covers(origin) for allowed in self._origins):
            named = excerpt(f"{origin.scheme}://{url.raw_authority}", 300)
            raise ToolError(phrase("http.host_denied", host=named, hosts=self), code="host_denied")
        return url

    @property
    def patterns(self) -> list[str]:
        """As a tool's `known_destinations` takes them."""
        return sorted({str(origin).partition("://")[2] for origin in self._origins})

    def __str__(self) -> str:
        return ", ".join(
            str(origins[0]) if len(origins) == 1 else entry for entry, origins in self.entries.items()
        )


def _origins(entry: str, secret: bool) -> list[HostOrigin]:
    problem = ValueError(phrase("http.bad_host_entry"))
    try:
        urls = [URL(entry)] if "://" in entry else [URL(f"http://{entry}"), URL(f"https://{entry}")]
    except ValueError:
        raise problem from None
    url = urls[0]
    host = urls[0].raw_host or ""
    if url.scheme not in ("http", "https") or url.raw_path_qs != "/" or "@" in entry:
        raise problem
    if not re.fullmatch(r"(\*\.)?[\w:][\w.:-]*", host):
        raise problem
    return [HostOrigin.of(url) for url in (urls[-1:] if secret and not is_loopback(host) else urls)]
