"""Tools that act on the task that calls them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from types import CodeType
from typing import Any

from agentreach.core.errors import ReachError, ToolError
from agentreach.core.events import NoteKept
from agentreach.core.masking import Scrubber
from agentreach.core.state import TaskState
from agentreach.core.waits import WaitKind
from agentreach.store.database import StoreError
from agentreach.store.task_writer import OwnershipLost, TaskWriter
from agentreach.toolkit.context import ToolContext
from agentreach.toolkit.tools import Hook, Tool, tool

MAX_NOTE_CHARACTERS = 4000
CALL_TOOL = "reach_call_tool"
FIND_TOOLS = "find_tools"

# Each Reach makes its own handlers from the same code. Deriving their schemas is most of the cost of opening.
_described: dict[CodeType, dict[str, Any]] = {}


@dataclass(kw_only=True)
class TaskContext(ToolContext):
    writer: TaskWriter
    scrubber: Scrubber

    async def note(self, name: str, text: str) -> None:
        if len(name) + len(text) > MAX_NOTE_CHARACTERS:
            raise ValueError(f"A note holds {MAX_NOTE_CHARACTERS:,} characters. Keep only an id or a count.")
        if not self.stopped.is_set():
            scrubber = self.scrubber.for_holder_of(self.credential)
            self.writer.record(NoteKept(scrubber.json(name), scrubber.json(text)))
            with suppress(StoreError, OwnershipLost):  # the write goes on, and its outcome is handed in
                await self.writer.flush()
        self.notes = self.writer.state.notes


@dataclass(frozen=True)
class Pending:
    """Returned by a task tool whose call ends when a wait is settled."""

    kind: WaitKind
    reason: str
    deadline: float | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class TaskTool(Tool):
    """It gets handles as names, not as data."""

    # Whether the model is shown it. The answer holds for a whole session, or the prompt's start would move.
    is_of_use: Callable[[TaskState], bool]
    gives_handle: bool = False
    synopsis: str = ""  # if given, the model sees only this line, in the description of `reach_call_tool`
    makes_grants: Hook | None = None  # if it says so, only an approver may allow the call


def always(_: TaskState) -> bool:
    return True


@contextmanager
def as_tool_error(code: str = "tool_error") -> Iterator[None]:
    """A refusal by one of our own parts means that nothing happened. A failing store does not."""
    try:
        yield
    except StoreError:
        raise
    except ReachError as error:
        raise ToolError(str(error), code=code) from None


def task_tool(
    is_of_use: Callable[[TaskState], bool], gives_handle: bool = False, synopsis: str = "", **contract: Any
) -> Callable[[Callable[..., Any]], TaskTool]:
    defaults: dict[str, Any] = {"risk": "L0", "returns": None, "retries": 0, "breaker_failures": 0}

    def make(handler: Callable[..., Any]) -> TaskTool:
        if handler.__code__ not in _described:
            _described[handler.__code__] = _description_of(handler, contract.get("parameters"))
        return TaskTool(
            handler=handler,
            is_of_use=is_of_use,
            gives_handle=gives_handle,
            synopsis=synopsis,
            **defaults | _described[handler.__code__] | contract,
        )

    return make


def _description_of(handler: Callable[..., Any], parameters: dict[str, Any] | None) -> dict[str, Any]:
    plain = tool(handler, risk="L0", **{"parameters": parameters} if parameters else {})
    described: dict[str, Any] = {"name": plain.name, "description": plain.description}
    if plain.arguments_model:  # which still enforces what we leave out of every request
        described["arguments_model"] = plain.arguments_model
        described["parameters"] = {
            "type": "object",
            "properties": {name: {"type": it["type"]} for name, it in plain.parameters["properties"].items()},
            "required": plain.parameters.get("required", []),
        }
    return described
