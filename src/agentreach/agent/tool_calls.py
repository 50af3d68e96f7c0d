"""The calls of a model's reply: which tool each is for, and which may run side by side."""

from collections.abc import Iterator
from contextlib import suppress

import msgspec
from msgspec import Raw, Struct

from agentreach.core.events import Call
from agentreach.core.messages import RawCall, Reply
from agentreach.core.state import TaskState
from agentreach.registry.registry import Registry, written_for
from agentreach.registry.task_tools import CALL_TOOL, TaskTool
from agentreach.results import references
from agentreach.toolkit.tools import Tool


class _Named(Struct, forbid_unknown_fields=True):
    name: str
    arguments: Raw = Raw(b"null")


def calls_of(registry: Registry, state: TaskState, reply: Reply) -> Iterator[Call]:
    previous, names = "write", set[str]()
    for offset, raw in enumerate(reply.calls):
        name, arguments = _meant(raw)
        tool = registry.get(name, state)
        kind = _kind_of(tool)
        joins = (
            kind == previous != "write"
            and not (tool and names.intersection(tool.requires))
            and state.handles.keys() >= set(references.mentioned(raw.arguments))
        )
        call = Call(state.next_call_id(offset), name[:200], arguments=arguments, joins=joins)
        call = written_for(tool, call)
        yield call
        previous = kind
        names.add(call.tool)


def _meant(raw: RawCall) -> tuple[str, str | None]:
    """A call through `reach_call_tool` is a call of the tool that it names, under that tool's own policy."""
    if raw.name == CALL_TOOL:
        with suppress(ValueError, RecursionError):
            named = msgspec.json.decode(raw.arguments, type=_Named)
            arguments = bytes(named.arguments).decode()
            return named.name, "{}" if arguments == "null" else arguments
    return raw.name, None


def _kind_of(tool: Tool | None) -> str:
    """Reads run beside reads, and agents beside agents: an agent may write what a read should see."""
    if tool and (tool.writes or isinstance(tool, TaskTool)):
        return "write"
    return "agent" if tool and tool.may_write else "read"
