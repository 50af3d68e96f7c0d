"""Which tools the model is shown.

The list stands before all else in a provider's cache, so it is the same for a whole session.
A tool that is found later is described where it was found, and called through `reach_call_tool`.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache

from agentreach.context.conversation import estimate_tokens
from agentreach.context.history import History
from agentreach.core.codec import clip, to_text
from agentreach.core.events import ToolsFound, ToolsOffered
from agentreach.core.messages import ToolSpec
from agentreach.core.state import TaskState
from agentreach.policy.policy import barred
from agentreach.registry.names import wire_name
from agentreach.registry.registry import Registry
from agentreach.registry.task_tools import CALL_TOOL, FIND_TOOLS, TaskTool
from agentreach.routing.finder import ToolFinder
from agentreach.toolkit.tools import Tool

MAX_LISTED = 100  # providers take 128
_USUAL_LISTED = 40
_LONG_TEXT_BYTES = 20 * 1024**2  # more than `read_file` takes
_LOG_NAME = re.compile(r"\.log\b|\.gz$", re.IGNORECASE)
_FOUND_FOR_A_FOLLOW_UP = 3  # by its own words, and as many by the conversation's


async def first_tools(
    registry: Registry, finder: ToolFinder, state: TaskState, history: History, window_tokens: int
) -> list[ToolsOffered | ToolsFound]:
    chosen = await _chosen(registry, finder, state, history, window_tokens)
    files = [file for task in (*history.tasks, state) for file in task.started.files]
    if not files or state.started.tools is not None:
        return chosen
    listed, *found = chosen
    has_log = any(it.size_bytes > _LONG_TEXT_BYTES or _LOG_NAME.search(it.name) for it in files)
    readers = tuple(
        name
        for name, usual in registry.file_readers().items()
        if name not in listed.names and (has_log or usual != "search_file")
    )
    earlier = [task.offered for task in history.tasks if task.offered]
    if not earlier or set(readers) <= set(earlier[-1]):
        return [ToolsOffered((*listed.names, *readers)), *found]
    return [
        listed,
        ToolsFound(tuple(dict.fromkeys([*readers, *(name for it in found for name in it.names)]))),
    ]


async def _chosen(
    registry: Registry, finder: ToolFinder, state: TaskState, history: History, window_tokens: int
) -> list[ToolsOffered | ToolsFound]:
    started = state.started
    usable = registry.usable(started.principal)
    if started.tools is not None:
        return [ToolsOffered(tuple(name for name in started.tools if name in usable))]
    if all_fit(usable.values(), window_tokens, finder.settings.max_listed_tools):
        return [ToolsOffered(tuple(usable))]

    def completed(names: Iterable[str | None]) -> list[str]:
        return registry.with_prerequisites(name for name in names if name and name in usable)

    always = [*(tool.name for tool in usable.values() if tool.pinned), started.force_tool]
    earlier = [task for task in history.tasks if task.offered and task.started.tools is None]
    if not earlier:
        best = [tool.name for tool in await finder.find(started.request, started.principal)]
        return [ToolsOffered((*completed([*always, *best]), FIND_TOOLS))]
    listed = completed([*earlier[-1].offered, *always])
    found = [name for name in completed(await _follow_up(finder, state, earlier)) if name not in listed]
    return [ToolsOffered((*listed, FIND_TOOLS)), ToolsFound(tuple(found))]


def all_fit(tools: Collection[Tool], window_tokens: int, max_listed: int | None) -> bool:
    if max_listed is not None:
        return len(tools) <= max_listed
    # A small window must leave room for the work, however few the tools are.
    share = 0.4 if len(tools) <= _USUAL_LISTED else 0.1
    return len(tools) <= MAX_LISTED and sum(map(_tokens_of, tools)) <= window_tokens * share


async def _follow_up(finder: ToolFinder, state: TaskState, earlier: Sequence[TaskState]) -> list[str]:
    """A follow-up such as "yes, please" says too little to route by. The answer before it says the rest."""
    request = state.started.request
    last = earlier[-1]
    answer = last.turns[-1].reply.text if last.turns and last.turns[-1].reply else ""
    conversation = "\n".join([clip(last.started.request, 300), answer[-400:], request])
    names = [name for task in earlier[-2:] for name in sorted(task.succeeded_tools)][:10]
    for text in (request, conversation):
        fitting = await finder.find_fitting(text, state.started.principal, _FOUND_FOR_A_FOLLOW_UP)
        names += [tool.name for tool in fitting]
    return names


def listed_specs(registry: Registry, state: TaskState) -> Sequence[ToolSpec]:
    own = [name for name in state.offered if not isinstance(registry.get(name), TaskTool)]
    return (*specs_of(registry, state, own), *_builtin_specs(registry, state))


def specs_of(registry: Registry, state: TaskState, names: Iterable[str]) -> tuple[ToolSpec, ...]:
    tools = (registry.get(name, state) for name in names)
    return tuple(_spec_for(tool, state) for tool in tools if tool and not barred(tool, state))


def _spec_for(tool: Tool, state: TaskState) -> ToolSpec:
    spec = spec_of(tool)
    notes = [it for it, roles in tool.notes_unless_roles.items() if not state.started.principal.holds(*roles)]
    return ToolSpec(spec.name, "\n".join([spec.description, *notes]), spec.parameters) if notes else spec


def _builtin_specs(registry: Registry, state: TaskState) -> Iterator[ToolSpec]:
    """Every request pays for these, so those that few tasks need take only a line in `reach_call_tool`."""
    of_use = [tool for tool in registry.builtins if tool.is_of_use(state)]
    for tool in of_use:
        spec = spec_of(tool)
        if tool.name == CALL_TOOL:
            lines = [spec.description, *(other.synopsis for other in of_use if other.synopsis)]
            yield ToolSpec(spec.name, "\n".join(lines), spec.parameters)
        elif not tool.synopsis:
            yield spec


@lru_cache(maxsize=1024)
def _tokens_of(tool: Tool) -> int:
    return estimate_tokens(to_text(spec_of(tool)))


@lru_cache(maxsize=1024)
def spec_of(tool: Tool) -> ToolSpec:
    name = wire_name(tool.name)
    description = tool.description if name == tool.name else f"{tool.name}: {tool.description}"
    if tool.requires:
        description += f"\nCall {' and '.join(map(wire_name, tool.requires))} first."
    # We refuse unknown fields whether or not every request says so.
    parameters = {k: v for k, v in tool.parameters.items() if (k, v) != ("additionalProperties", False)}
    return ToolSpec(name, description, parameters)
