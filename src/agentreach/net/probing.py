"""Whether the configured hosts can be reached, for `reach doctor`."""

import asyncio

from yarl import URL

from agentreach.core.errors import ConfigError
from agentreach.net.client import CONNECT_SECONDS
from agentreach.net.hosts import HostOrigin
from agentreach.net.proxies import proxy_for


async def probe(
    entries: dict[str, list[HostOrigin]], key: str = "hosts", *, direct: bool = False
) -> list[str]:
    """`key` is the setting to correct. `direct` is for a connector that uses no proxy."""
    return await asyncio.gather(*(_probe(name, origins, key, direct) for name, origins in entries.items()))


async def _probe(name: str, origins: list[HostOrigin], key: str, direct: bool) -> str:
    """Connects to the host or its proxy, with TLS where it applies, and sends no request."""
    if origins[0].is_pattern:
        return f"{name} (a pattern, not tried)"
    for origin in origins:
        proxy = None if direct else proxy_for(URL(str(origin)))
        target = HostOrigin.of(proxy) if proxy else origin
        try:
            connecting = asyncio.open_connection(target.host, target.port, ssl=target.scheme == "https")
            _, writer = await asyncio.wait_for(connecting, CONNECT_SECONDS)
        except OSError as error:
            problem = str(error) or "timed out"
        else:
            writer.transport.abort()
            return f"{name} (not tried; its proxy is reachable)" if proxy else f"{name} is reachable"
    advice = f"Check {origin.scheme.upper()}_PROXY" if proxy else f"Start the server, or correct {key}"
    raise ConfigError(f"No connection to {target}: {problem}. {advice}.")
