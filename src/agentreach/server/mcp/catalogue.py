"""The tools that a caller is shown and may call."""

from bisect import bisect_right
from functools import lru_cache
from typing import Annotated, Any
from weakref import WeakKeyDictionary

import mcp_types as types
from mcp import MCPError
from pydantic import Field

from agentreach.api.tools import IN_FULL, Toolset
from agentreach.api.types import FEW_TOOLS, TaskTool, wire_name
from agentreach.core.codec import digest, to_text
from agentreach.core.principal import Principal
from agentreach.server.mcp.caller import Listing, McpCaller
from agentreach.toolkit.agents import AgentTool
from agentreach.toolkit.tools import Tool, tool

_HANDLE = {"type": "string", "pattern": r"^\$r[0-9]"}
_NOTES = ("title", "description", "default", "examples", "deprecated")
MAX_LISTED = 100  # model providers take 128, and the agent may have other servers
MAX_NAME_CHARACTERS = 48  # Cursor takes 60 with the server's name, and Claude 64 with `mcp__reach__`
PAGE_SIZE = 200
_CURSOR = "after:"
_BUILTINS = ("fetch_more", "query_result", "find_tools")  # the others serve our own loop


# The gateway's own three tools. These are their contracts; `Exchange` carries them out.
@tool(risk="L0")
def reach_get_result(task_id: str, wait_seconds: Annotated[float, Field(ge=0, le=50)] = 20) -> None:
    """Get the result of a call that was waiting or still running. Waits up to `wait_seconds` for it."""


@tool(risk="L2")
def reach_repeat_call(ticket: Annotated[str, Field(max_length=64)]) -> None:
    """Make a write once more, on purpose. The ticket is in the result that said "not run again"."""


@tool(risk="L2")
def reach_call_tool(name: str, arguments: dict[str, Any]) -> None:
    """Call a tool that find_tools has found."""


OWN_TOOLS = {own.name: own for own in (reach_get_result, reach_repeat_call, reach_call_tool)}


class Catalogue:
    def __init__(self, tools: Toolset) -> None:
        self.tools = tools
        self._described: WeakKeyDictionary[Tool, types.Tool] = WeakKeyDictionary()
        self._in_order = lru_cache(32)(self._listed)  # or each page would sort them all

    def find(self, name: str, principal: Principal) -> Tool | None:
        """To the principal, a tool that it may not use does not exist."""
        found = self.tools.get(name, principal) or self._shortened(name, principal)
        return None if isinstance(found, TaskTool) and found.name not in _BUILTINS else found

    def page(self, caller: McpCaller, cursor: str | None) -> types.ListToolsResult:
        """In the order of their names, and a cursor is a name: a change between pages skips no other tool."""
        if cursor is not None and not cursor.startswith(_CURSOR):
            raise MCPError(types.INVALID_PARAMS, "That is not one of our cursors. List from the start.")
        listed = self._in_order(self.tools.revision, caller.principal.roles, caller.listing)
        start = bisect_right(listed, (cursor or "").removeprefix(_CURSOR), key=_name)
        page = listed[start : start + PAGE_SIZE]
        self._described |= {it: _described(it) for it in page if it not in self._described}
        return types.ListToolsResult(
            tools=[self._described[it] for it in page],
            next_cursor=_CURSOR + _name(page[-1]) if start + PAGE_SIZE < len(listed) else None,
        )

    def _shortened(self, name: str, principal: Principal) -> Tool | None:
        listed = self._in_order(self.tools.revision, principal.roles, "all")
        nearest = listed[bisect_right(listed, name, key=_name) - 1]
        return self.tools.get(nearest.name, principal) if _name(nearest) == name else None

    def _listed(self, revision: int, roles: tuple[str, ...], listing: Listing) -> list[Tool]:
        """In order. `revision` is there to end the life of what is cached."""
        principal = Principal("", roles)
        usable = self.tools.usable(principal)
        searches = listing == "search" or (listing == "auto" and len(usable) > MAX_LISTED)
        builtins = [
            found
            for name in _BUILTINS
            if name != "find_tools" or searches or len(usable) > FEW_TOOLS
            if (found := self.find(name, principal))
        ]
        for_writes = [reach_repeat_call] if any(item.may_write for item in usable) else []
        listed = [*([reach_call_tool] if searches else usable), *builtins, reach_get_result, *for_writes]
        return sorted({_name(item): item for item in listed}.values(), key=_name)


def _name(item: Tool) -> str:
    return _listed_name(item.name)


def _listed_name(name: str) -> str:
    safe = wire_name(name)
    if len(safe) <= MAX_NAME_CHARACTERS:
        return safe
    return f"{safe[: MAX_NAME_CHARACTERS - 9]}_{digest(name)[:8]}"


def _described(item: Tool) -> types.Tool:
    """With no output schema, since a summary may stand in for any result."""
    name = _name(item)
    is_ours = isinstance(item, TaskTool) or item.name in OWN_TOOLS
    description = item.description if name == item.name else f"{item.name}: {item.description}"
    if is_ours:
        description = IN_FULL.get(name, description)
    if item.requires:
        description += f"\nCall {' and '.join(map(_listed_name, item.requires))} first."
    is_agent = isinstance(item, AgentTool)  # it may do whatever its tools can
    schema = item.parameters if is_ours else with_handles(item.parameters)
    return types.Tool(
        name=name,
        title=None if name == item.name else item.name,
        description=description or name,
        input_schema={"type": "object", "properties": {}} | schema,
        annotations=types.ToolAnnotations(
            read_only_hint=not item.may_write,
            destructive_hint=item.risk == "L2" or is_agent,
            idempotent_hint=item.repeatable and not is_agent,
            # Nothing in a contract says that a tool stays inside, so only our own reads claim it.
            open_world_hint=item.writes or not is_ours,
        ),
    )


def with_handles(parameters: dict[str, Any]) -> dict[str, Any]:
    """Each argument also takes a handle, and so does each list further in."""
    if '"#/properties/' in to_text(parameters):  # such a $ref would lose its target
        return parameters
    widened: dict[str, Any] = _inside(parameters)
    if "properties" in parameters:
        widened["properties"] = {
            name: _inside(it) if _takes_any_text(it) else _or_handle(it)
            for name, it in parameters["properties"].items()
        }
    return widened


def _inside(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    widened = dict(schema)
    if isinstance(schema.get("properties"), dict):
        widened["properties"] = {
            name: _or_handle(it) if _is_list(it) else _inside(it) for name, it in schema["properties"].items()
        }
    if isinstance(schema.get("$defs"), dict):
        widened["$defs"] = {name: _inside(it) for name, it in schema["$defs"].items()}
    return widened


def _or_handle(schema: Any) -> Any:
    if not isinstance(schema, dict) or "x-mcp-header" in to_text(schema):  # a header needs its plain type
        return schema
    rules = {key: value for key, value in _inside(schema).items() if key not in _NOTES}
    choices = rules["anyOf"] if rules.keys() == {"anyOf"} else [rules]
    return {"anyOf": [*choices, _HANDLE]} | {key: schema[key] for key in _NOTES if key in schema}


def _takes_any_text(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return schema is True
    rules = {key: value for key, value in schema.items() if key not in _NOTES}
    if rules.keys() == {"anyOf"}:
        return any(map(_takes_any_text, rules["anyOf"]))
    return rules in ({}, {"type": "string"}, {"type": "string", "minLength": 1})


def _is_list(schema: Any) -> bool:
    return isinstance(schema, dict) and (
        schema.get("type") == "array" or any(map(_is_list, schema.get("anyOf", ())))
    )
