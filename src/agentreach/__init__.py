"""Agent-Reach: the action layer for LLM agents."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agentreach.core.errors import AlreadySettled as AlreadySettled
    from agentreach.core.errors import Busy as Busy
    from agentreach.core.errors import ConfigError as ConfigError
    from agentreach.core.errors import Conflict as Conflict
    from agentreach.core.errors import NotAllowed as NotAllowed
    from agentreach.core.errors import NotFound as NotFound
    from agentreach.core.errors import ReachError as ReachError
    from agentreach.core.errors import ToolError as ToolError
    from agentreach.core.errors import UnknownOutcome as UnknownOutcome
    from agentreach.core.outcome import Outcome as Outcome
    from agentreach.core.principal import Principal as Principal
    from agentreach.core.progress import Progress as Progress
    from agentreach.core.views import Task as Task
    from agentreach.core.waits import Wait as Wait
    from agentreach.policy.proposal import ProposedCall as ProposedCall
    from agentreach.reach import Reach as Reach
    from agentreach.toolkit.agents import Agent as Agent
    from agentreach.toolkit.connector import ConfigPath as ConfigPath
    from agentreach.toolkit.connector import Connector as Connector
    from agentreach.toolkit.context import ToolContext as ToolContext
    from agentreach.toolkit.files import File as File
    from agentreach.toolkit.files import Folders as Folders
    from agentreach.toolkit.table import Table as Table
    from agentreach.toolkit.tools import Tool as Tool
    from agentreach.toolkit.tools import tool as tool

# Names load on first use, so that `reach --help` does not pay for the runtime.
_EXPORTS = {
    "core.errors": (
        "AlreadySettled",
        "Busy",
        "ConfigError",
        "Conflict",
        "NotAllowed",
        "NotFound",
        "ReachError",
        "ToolError",
        "UnknownOutcome",
    ),
    "core.outcome": ("Outcome",),
    "core.progress": ("Progress",),
    "core.views": ("Task",),
    "core.waits": ("Wait",),
    "policy.proposal": ("ProposedCall",),
    "reach": ("Reach",),
    "core.principal": ("Principal",),
    "toolkit.agents": ("Agent",),
    "toolkit.connector": ("ConfigPath", "Connector"),
    "toolkit.context": ("ToolContext",),
    "toolkit.files": ("File", "Folders"),
    "toolkit.table": ("Table",),
    "toolkit.tools": ("Tool", "tool"),
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = list(_MODULES)


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Imports leave little garbage, and looking for it takes a sixth of their time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # to count all that they made as old, with no look at it
            gc.freeze()
            gc.unfreeze()
        if was_on:
            gc.enable()


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'agentreach' has no attribute {name!r}")
        with _without_collecting():
            found = globals()[name] = getattr(import_module(f"agentreach.{_MODULES[name]}"), name)
        return found
