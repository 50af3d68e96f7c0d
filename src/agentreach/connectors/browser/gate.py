"""A SOCKS5 proxy on loopback that connects to the listed hosts alone.

It is Chromium's only way out. Playwright's own routing would miss redirects and some workers.
"""

import asyncio
from contextlib import closing, suppress
from ipaddress import ip_address

from agentreach.net.client import CONNECT_SECONDS
from agentreach.net.hosts import HostOrigin, Hosts

_NO_LOGIN = b"\x05\x00"
_CONNECT = b"\x05\x01\x00"
_ADDRESS_BYTES = {1: 4, 4: 16}  # any other kind is a name, after its length
_CONNECTED, _REFUSED = (b"\x05" + code + b"\x00\x01" + bytes(6) for code in (b"\x00", b"\x02"))


class Gate:
    def __init__(self, hosts: Hosts) -> None:
        self._origins = [origin for origins in hosts.entries.values() for origin in origins]
        self._server: asyncio.Server | None = None
        self._tunnels: set[asyncio.Task[None]] = set()

    def admits(self, host: str, port: int) -> bool:
        return any(origin.covers(HostOrigin(origin.scheme, host.lower(), port)) for origin in self._origins)

    async def open(self) -> str:
        """Its URL."""
        self._server = self._server or await asyncio.start_server(self._accept, "127.0.0.1", 0)
        return f"socks5://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    async def close(self) -> None:
        if self._server:
            self._server.close()
        for tunnel in self._tunnels:
            tunnel.cancel()
        await asyncio.gather(*self._tunnels, return_exceptions=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        tunnel = asyncio.create_task(self._serve(reader, writer))
        self._tunnels.add(tunnel)
        tunnel.add_done_callback(self._tunnels.discard)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError, ValueError):
            async with asyncio.timeout(CONNECT_SECONDS):
                host, port = await _destination(reader, writer)
                if not self.admits(host, port):
                    writer.write(_REFUSED)
                    return
                far_reader, far_writer = await asyncio.open_connection(host, port)
            writer.write(_CONNECTED)
            await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))


async def _destination(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> tuple[str, int]:
    _, methods = await reader.readexactly(2)
    await reader.readexactly(methods)
    writer.write(_NO_LOGIN)
    if await reader.readexactly(3) != _CONNECT:
        raise ValueError("not a request to connect")
    (kind,) = await reader.readexactly(1)
    if kind in _ADDRESS_BYTES:
        host = str(ip_address(await reader.readexactly(_ADDRESS_BYTES[kind])))
    else:
        host = (await reader.readexactly((await reader.readexactly(1))[0])).decode("ascii")
    return host, int.from_bytes(await reader.readexactly(2))


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()
