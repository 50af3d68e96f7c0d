"""Whether the configured hosts can be reached, for `reach doctor`."""

import asyncio

from agentreach import ConfigError
from agentreach.connectors.http.client import CONNECT_SECONDS
from agentreach.connectors.http.hosts import Origin


async def probe(entries: dict[str, list[Origin]], key: str = "hosts") -> list[str]:
    """`key` is the setting to correct."""
    return await asyncio.gather(*(_probe(name, origins, key) for name, origins in entries.items()))


async def _probe(name: str, origins: list[Origin], key: str) -> str:
    """Connects, with TLS where it applies, and sends no request."""
    if origins[0].is_pattern:
        return f"{name} (a pattern, not tried)"
    for origin in origins:
        try:
            connecting = asyncio.open_connection(origin.host, origin.port, ssl=origin.scheme == "https")
            _, writer = await asyncio.wait_for(connecting, CONNECT_SECONDS)
        except OSError as error:
            problem = str(error) or "timed out"
        else:
            writer.transport.abort()
            return f"{name} is reachable"
    raise ConfigError(f"No connection to {origin}: {problem}. Start the server, or correct {key}.")
