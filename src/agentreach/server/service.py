"""What runs behind the routes, and in `reach worker` without them."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from agentreach import api
from agentreach.core.validation import validated
from agentreach.reach import Reach
from agentreach.server.auth import TokenAuthenticator
from agentreach.server.mcp.route import McpRoute
from agentreach.server.responses import Refusal, retry_after
from agentreach.server.settings import ServerSettings


class Service:
    authenticator: TokenAuthenticator

    def __init__(self, reach: Reach, queues: Sequence[str] = (), **overrides: Any) -> None:
        self._queues = queues
        self.reach = reach
        self.mcp = McpRoute(reach)
        self.settings = validated(ServerSettings, reach.settings.server | overrides, "server")
        self._has_started = self._is_running = False

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Opens and closes the Reach too, unless it is open already."""
        reach = self.reach
        settings = self.settings
        async with AsyncExitStack() as stack:
            if not reach.is_open:
                await stack.enter_async_context(reach)
            self.authenticator = TokenAuthenticator(reach, settings.oidc)
            if settings.webhooks:  # a keyword of `mount` wins over the config
                api.operations.configure_webhooks(reach, settings.webhooks)
            self.read_metrics = api.operations.start_metrics(reach)
            stack.push_async_callback(self.mcp.close)
            api.operations.stream_all_text(reach, settings.stream_text)
            reach.serve(settings.concurrency, settings.queue_size, self._queues)
            self._has_started = self._is_running = True
            try:
                yield
            finally:
                self._is_running = False

    async def drain(self) -> None:
        """Take no more work, and return when the writes in flight have finished."""
        self._is_running = False
        await api.operations.drain(self.reach)
        self.mcp.end_subscriptions()

    def check_running(self) -> None:
        if self._is_running:
            return
        if self._has_started:
            raise Refusal(503, "stopping", "The server is stopping. Send the request again.", retry_after(1))
        advice = 'Mount it with `agentreach.server.app.mount(app, "/prefix", reach)`, which starts it.'
        raise Refusal(503, "not_started", f"The lifespan of Agent-Reach has not run. {advice}")
