"""A relay to the server, which a test can break. It has a thread, since opening a store blocks."""

import asyncio
import threading
from contextlib import contextmanager, suppress


class Link:
    def __init__(self, server_port, loop):
        self._server_port, self._loop, self._ends = server_port, loop, []
        self.is_down = False
        self.breaks_at = lambda message: False  # the connection is lost, before the answer to this
        self.delivers = True  # whether the server still gets it

    def go_down(self):
        self.is_down = True
        self._loop.call_soon_threadsafe(lambda: [end.close() for end in self._ends])

    async def relay(self, from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._server_port)
        self._ends += [to_client, to_server]

        async def answer():
            while message := await from_server.read(2**16):
                to_client.write(message)

        answering = asyncio.create_task(answer())
        with suppress(OSError):
            while not self.is_down and (message := await from_client.read(2**20)):
                if self.breaks_at(message):
                    answering.cancel()
                    to_server.write(message if self.delivers else b"")
                    break
                to_server.write(message)
        answering.cancel()
        to_client.close()
        to_server.close()


@contextmanager
def link_to(url, port):
    loop = asyncio.new_event_loop()
    link = Link(port, loop)
    listener = loop.run_until_complete(asyncio.start_server(link.relay, "127.0.0.1", 0))
    link.url = url.replace(f":{port}/", f":{listener.sockets[0].getsockname()[1]}/")
    threading.Thread(target=loop.run_forever, daemon=True).start()
    yield link
    loop.call_soon_threadsafe(listener.close)
