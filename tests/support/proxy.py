"""A forward proxy on loopback. Whatever host is asked for, it connects to one port on loopback."""

import asyncio
import base64
from contextlib import asynccontextmanager, closing, suppress

from yarl import URL

PASSWORD = "proxy-password"
_LOGIN = b"basic " + base64.b64encode(f"ops:{PASSWORD}".encode()).lower()


class Proxy:
    def __init__(self):
        self.asked = []  # such as "CONNECT chat.corp.test:443"
        self.port_behind = self.tls_behind = self.url = None

    @asynccontextmanager
    async def serving(self):
        with closing(await asyncio.start_server(self._serve, "127.0.0.1", 0)) as server:
            self.url = f"http://ops:{PASSWORD}@127.0.0.1:{server.sockets[0].getsockname()[1]}"
            yield self

    async def _serve(self, reader, writer):
        with closing(writer), suppress(OSError, EOFError):
            head = await reader.readuntil(b"\r\n\r\n")
            method, target, _ = head.decode().split(" ", 2)
            self.asked.append(f"{method} {target}")
            if _LOGIN not in head.lower():
                writer.write(b"HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n")
                return
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.port_behind)
            if method == "CONNECT":  # it takes the far end's TLS upon itself, so any plain server will do
                writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
                with closing(far_writer):
                    await writer.start_tls(self.tls_behind)
                    await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))
            else:
                head = head.replace(target.encode(), URL(target).raw_path_qs.encode(), 1)
                far_writer.write(head[:-2] + b"Connection: close\r\n\r\n")
                await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))


async def _copy(reader, writer):
    with closing(writer), suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()
