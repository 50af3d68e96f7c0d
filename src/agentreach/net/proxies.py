"""Which proxy a request goes through: HTTPS_PROXY, HTTP_PROXY or ALL_PROXY, unless NO_PROXY names it."""

from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.request import getproxies, proxy_bypass

from yarl import URL

from agentreach.core.errors import ConfigError
from agentreach.net.addresses import is_loopback


def proxy_for(url: URL) -> URL | None:
    """Never one for this machine: to a proxy, localhost is its own."""
    host = url.raw_host or ""
    proxies = getproxies()
    named = proxies.get(scheme_of(url)) or proxies.get("all")
    if not named or is_loopback(host):
        return None
    if proxy_bypass(f"{host}:{url.port}") or _is_in_listed_network(host, proxies.get("no", "")):
        return None
    with suppress(ValueError):
        proxy = URL(named if "://" in named else f"http://{named}")
        if proxy.scheme in ("http", "https") and proxy.host:
            return proxy
    raise ConfigError(
        f"The proxy set for {host} is not an HTTP proxy. "
        f"Set {scheme_of(url).upper()}_PROXY to an http:// address, or add {host} to NO_PROXY."
    )


def scheme_of(url: URL) -> str:
    """A WebSocket begins as an HTTP request, and takes the proxy of one."""
    return {"ws": "http", "wss": "https"}.get(url.scheme, url.scheme)


def _is_in_listed_network(host: str, no_proxy: str) -> bool:
    """urllib knows names, but no entry such as 10.0.0.0/8."""
    for entry in no_proxy.split(","):
        with suppress(ValueError):
            if ip_address(host) in ip_network(entry.strip(), strict=False):
                return True
    return False
