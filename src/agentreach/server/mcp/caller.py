"""Who is at the other end of a request, and what they chose when they set up their client."""

from contextlib import suppress
from typing import Literal

from msgspec import Struct

from agentreach import api
from agentreach.core.errors import NotFound
from agentreach.core.principal import Principal
from agentreach.core.state import TaskState
from agentreach.reach import Reach

Listing = Literal["auto", "all", "search"]

# The same after a reconnect or a restart, as the agent's conversation is. Were it not, a re-sent write
# would run again, and an old handle would name a new result.
DEFAULT_SESSION = "mcp"


class McpCaller(Struct, frozen=True):
    principal: Principal
    may_confirm: bool  # the person at this client may confirm the calls that their agent makes
    session: str = DEFAULT_SESSION
    listing: Listing = "auto"

    async def own_task(self, reach: Reach, task_id: str) -> TaskState:
        """A direct call of this session. No role widens that: outside text must not change sessions."""
        with suppress(NotFound):
            state = await api.tasks.load(reach, task_id, Principal(self.principal.id))
            if state.started.session == self.session and len(state.started.plan or ()) == 1:
                return state
        raise NotFound(f'This session has no call with the task_id "{task_id[:40]}". Copy it from a result.')
