"""A real Redis on a free loopback port, which keeps nothing when it is stopped."""

import signal
import socket
from contextlib import ExitStack, contextmanager

import pytest

from tests.support.servers import _place, _running, program

PASSWORD = "redis-password-for-the-tests"


class RedisServer:
    def __init__(self, place, stack):
        self._place, self._stack = place, stack
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{place.port}"
        self.client = pytest.importorskip("redis").Redis.from_url(self.url)

    def start(self):
        port = self._place.port
        command = [program("redis-server", "redis-server"), "--bind", "127.0.0.1", "--port", str(port)]
        command += ["--save", "", "--dir", self._place.folder, "--requirepass", PASSWORD]
        self._stack.enter_context(
            _running(
                command, self._place, lambda: socket.create_connection(("127.0.0.1", port)), signal.SIGKILL
            )
        )

    def stop(self):
        self.client.close()
        self._stack.close()


@contextmanager
def redis_server():
    with _place() as place, ExitStack() as stack:
        server = RedisServer(place, stack)
        server.start()
        yield server
        server.stop()
