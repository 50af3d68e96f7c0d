"""The tools that a principal may use. api/registry.py changes them."""

from collections.abc import Mapping
from typing import Any, Self, Unpack

from agentreach.api.app import App, Who
from agentreach.api.tasks import requester
from agentreach.core.events import Call
from agentreach.core.inputs import to_unaltered_json
from agentreach.core.principal import OPERATOR, Principal
from agentreach.core.state import TaskState
from agentreach.dispatch.intake import TaskOptions
from agentreach.execution.explain import try_call
from agentreach.policy.proposal import Verdict
from agentreach.toolkit.tools import Tool

# The built-in tools, described for other agents.
# Our own loop pays for each word in every request, and explains them in its prompt.
IN_FULL = {
    "fetch_more": "Read on in an earlier result, by its handle, such as $r1. `offset` and `limit` count "
    "rows, or characters of a text. With `find`, only what holds that text is given.",
    "query_result": "Run one DuckDB SELECT over earlier results, to count, filter, group or join their rows. "
    "The result $r1 is the table r1, as in: SELECT count(*) FROM r1",
}


class Toolset:
    """The app's tools as of the last `refresh` in this process."""

    def __init__(self, app: App) -> None:
        self._registry = app.runtime.registry

    @property
    def revision(self) -> int:
        """Grows with each change."""
        return self._registry.revision

    async def refresh(self) -> Self:
        """Bring in every change so far, made in this process or another."""
        await self._registry.refresh()
        return self

    def usable(self, principal: Principal) -> list[Tool]:
        """The enabled tools that the principal's roles allow, without the built-in ones."""
        return list(self._registry.usable(principal).values())

    def get(self, name: str, principal: Principal) -> Tool | None:
        """By its name or its wire name, built-in ones too. One that it may not use does not exist."""
        found = self._registry.get(name)
        return found if found and found.enabled and principal.may_use(found.roles) else None

    def parameters(self, name: str) -> dict[str, Any] | None:
        """For reading a call's arguments, whoever makes it. Not to be shown."""
        found = self._registry.get(name)
        return found.parameters if found else None

    def no_such_tool(self, name: str, principal: Principal) -> str:
        return self._registry.no_such_tool(name, principal)


async def current(app: App) -> Toolset:
    return await Toolset(app).refresh()


def usable(app: App, *, principal: Who = OPERATOR) -> list[Tool]:
    """The enabled tools that the principal's roles allow. This blocks for one read of the store."""
    app.runtime.registry.refresh_blocking()
    return Toolset(app).usable(app.principal(principal))


async def find(app: App, request: str, k: int = 5, *, principal: Who = OPERATOR) -> list[Tool]:
    """The tools that suit a request best."""
    return await app.runtime.finder.find(request, app.principal(principal), k)


async def explain(
    app: App, tool: str, arguments: Mapping[str, Any] | None = None, **options: Unpack[TaskOptions]
) -> Verdict:
    """What policy would say to this call, and by which rule. Nothing runs and nothing is recorded."""
    plan = [Call("c1", tool, arguments=to_unaltered_json(arguments or {}, app.scrubber))]
    state = TaskState("explained", app.runtime.intake.started(tool, requester(app, options), options, plan))
    return (await try_call(app.runtime.pipeline, state, "c1")).verdict
