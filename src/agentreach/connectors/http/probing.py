"""Whether the configured hosts can be reached, for `reach doctor`."""

import asyncio

from agentreach import ConfigError
from agentreach.connectors.http.client import CONNECT_SECONDS
from agentreach.connectors.http.hosts import Origin


async def probe(entries: dict[str, list[Origin]]) -> list[str]:
    return await asyncio.gather(*map(_probe, entries.items()))


async def _probe(entry: tuple[str, list[Origin]]) -> str:
    """Connects, with TLS where it applies, and sends no request."""
    name, origins = entry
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
    raise ConfigError(f"No connection to {origin}: {problem}. Start the server, or correct hosts.")
