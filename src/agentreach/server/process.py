"""`reach serve`: a process that stops on a signal, once its writes have finished."""

from agentreach import extras
from agentreach.i18n import phrase

extras.require("server", phrase("extra.for_server"))

import gc
import socket
import sys
from types import FrameType
from typing import Any
from urllib.parse import urlencode

import uvicorn

from agentreach import api
from agentreach.api.admin_token import given_admin_token
from agentreach.core.errors import ConfigError
from agentreach.net.addresses import is_loopback
from agentreach.reach import Reach
from agentreach.server.console.sessions import INVITATION_SECONDS, Sessions
from agentreach.server.service import Service
from agentreach.server.settings import ServerSettings
from agentreach.server.worker import configure_logs, next_interrupt_kills, stop_gently

_SHORTEST_PUBLIC_TOKEN = 16
_OWN_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_LINGER_SECONDS = 5  # for answers that are still being sent when the work has stopped
_IDLE_SECONDS = 75  # longer than proxies and clients keep a connection, so that they close it first


class Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, service: Service, sign_in_url: str) -> None:
        super().__init__(config)
        self._service = service
        self._sign_in_url = sign_in_url

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Unlike uvicorn's, it leaves no signal to raise again, which would kill us before Reach closes."""
        self.should_exit = True
        next_interrupt_kills()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        address = _url(*(sockets or [])[0].getsockname()[:2])
        source = self._service.authenticator.admin_token_file or "REACH_ADMIN_TOKEN"
        pages = "the console at / and the API's page at /docs"
        print(f"Serving on {address}, with {pages}. The admin token is in {source}", flush=True)
        if sys.stdout.isatty():  # a log must hold no way in
            link = f"{self._sign_in_url}#code={await Sessions(self._service).invite()}"
            terms = f"once and within {INVITATION_SECONDS // 60} minutes"
            print(f"This link signs you in to the console, {terms}:\n  {link}", flush=True)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for listener in self.servers:
            listener.close()
        await stop_gently(self._service)
        await super().shutdown(sockets)


async def serve(reach: Reach, first_page: str = "/", **overrides: Any) -> None:
    from agentreach.server.app import create_app

    app = create_app(reach, **overrides)
    service: Service = app.state.service
    settings = service.settings
    configure_logs(service)
    config = uvicorn.Config(
        app,
        lifespan="off",  # run below, where a wrong setting is a message and not a traceback
        http="h11",  # httptools sets no limit on headers, and drops the body beside `Upgrade: h2c`
        ws="none",
        log_config=None,
        access_log=settings.access_log,
        server_header=False,
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=_LINGER_SECONDS,
    )
    with _listening(settings) as listener:  # first, so that a server that cannot start takes no task
        async with service.running():
            host, port = listener.getsockname()[:2]
            url = _url(_OWN_ADDRESS.get(host, host), port)
            api.operations.set_local_url(reach, url)
            gc.freeze()  # or each full collection stalls requests while it walks all that was imported
            await Server(config, service, f"{url}/sign-in?{urlencode({'next': first_page})}").serve(
                [listener]
            )


def _url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _listening(settings: ServerSettings) -> socket.socket:
    host, port = settings.host, settings.port
    if 0 < len(given_admin_token()) < _SHORTEST_PUBLIC_TOKEN and not is_loopback(host):
        raise ConfigError(
            f"REACH_ADMIN_TOKEN could be guessed, and {host} is open to other machines. "
            f"Give it {_SHORTEST_PUBLIC_TOKEN} characters or more, or unset it to have one made."
        )
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise ConfigError(
            f"Cannot listen on {host}:{port}: {error}. Choose another --port or --host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio sets it only on its own sockets
    return listener
