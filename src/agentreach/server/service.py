"""What runs behind the routes: a worker's work, with authentication, metrics and the MCP gateway."""

from contextlib import AsyncExitStack
from typing import Any

from agentreach import api
from agentreach.reach import Reach
from agentreach.server.auth import TokenAuthenticator
from agentreach.server.login import Authenticate, HostLogin
from agentreach.server.mcp.route import McpRoute
from agentreach.server.responses import Refusal, retry_after
from agentreach.server.worker import BackgroundWork


class Service(BackgroundWork):
    authenticator: TokenAuthenticator

    def __init__(self, reach: Reach, *, authenticate: Authenticate | None = None, **overrides: Any) -> None:
        super().__init__(reach, **overrides)
        self.login = HostLogin(reach, authenticate) if authenticate else None
        self.mcp = McpRoute(reach)

    def _prepare(self, stack: AsyncExitStack) -> None:
        self.authenticator = TokenAuthenticator(self.reach, self.settings.oidc)
        self.read_metrics = api.operations.start_metrics(self.reach)
        stack.push_async_callback(self.mcp.close)

    async def drain(self) -> None:
        await super().drain()
        self.mcp.end_subscriptions()

    def check_running(self) -> None:
        if self._is_running:
            return
        if self._has_started:
            raise Refusal(503, "stopping", "The server is stopping. Send the request again.", retry_after(1))
        advice = 'Mount it with `agentreach.server.app.mount(app, "/prefix", reach)`, which starts it.'
        raise Refusal(503, "not_started", f"The lifespan of Agent-Reach has not run. {advice}")
