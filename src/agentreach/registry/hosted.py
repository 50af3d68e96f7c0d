"""The tools of another framework's agent. They are in no registry: the agent lends one to each call.

Only the process in which the agent is making the call has the handler. Any other process has the contract
that the task stored, which is enough to show, edit and settle its waits.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import MISSING, fields
from typing import Any

from agentreach.core import codec
from agentreach.core.errors import ToolError
from agentreach.core.events import Host
from agentreach.toolkit.tools import Tool

_DEFAULTS = {
    field.name: field.default if field.default_factory is MISSING else field.default_factory()
    for field in fields(Tool)
    if field.name != "description"
}


class Loans:
    """The hosted calls that an agent in this process is making now, by their keys."""

    def __init__(self) -> None:
        self._tools: dict[str, list[Tool]] = {}

    def __contains__(self, host: Host) -> bool:
        return host.key in self._tools

    @contextmanager
    def lending(self, host: Host, tool: Tool) -> Iterator[None]:
        """There are several lenders when one saved run is resumed twice at once."""
        lent = self._tools.setdefault(host.key, [])
        lent.append(tool)
        try:
            yield
        finally:
            lent.remove(tool)
            if not lent:
                del self._tools[host.key]

    def tool(self, host: Host) -> Tool:
        if lent := self._tools.get(host.key):
            return lent[0]
        assert host.contract is not None
        hooks = dict.fromkeys(["handler", *(["reconcile"] if host.reconciles else [])], _absent)
        contract: dict[str, Any] = host.contract | hooks
        return Tool(**contract)


def contract_of(tool: Tool) -> dict[str, Any]:
    """Its settings that differ from the defaults and that JSON can carry. The agent checks them all again."""
    contract = {}
    for name, default in _DEFAULTS.items():
        value = getattr(tool, name)
        if value != default and not callable(value):
            with suppress(TypeError, ValueError):
                contract[name] = codec.as_json(value)
    return contract


def _absent(**_: Any) -> None:
    raise ToolError("Only its own agent can run this tool.", code="setup_error")
