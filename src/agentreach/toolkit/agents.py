"""An agent: a tool whose work is a task of its own."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from agentreach.core.errors import ConfigError
from agentreach.core.schemas import schema_of
from agentreach.toolkit.tools import Tool

_FREE_TEXT = {
    "type": "object",
    "properties": {
        "task": {"type": "string", "minLength": 1, "description": "What to do, with the handles it needs"}
    },
    "required": ["task"],
    "additionalProperties": False,
}


@dataclass(frozen=True, kw_only=True, eq=False)
class AgentTool(Tool):
    """It only reads: each write of its task is held to policy on its own."""

    instructions: str
    model: Any
    tools: Sequence[Tool | str]
    max_rounds: int | None

    @property
    def may_write(self) -> bool:
        return True

    @property
    def tool_names(self) -> tuple[str, ...]:
        return tuple(item if isinstance(item, str) else item.name for item in self.tools)


def Agent(
    name: str,
    *,
    description: str,
    instructions: str = "",
    model: Any = None,
    tools: Sequence[Tool | str] = (),
    input: Any = None,
    output: Any = None,
    max_rounds: int | None = None,
    **contract: Any,
) -> AgentTool:
    """`input` and `output` are Pydantic models or JSON Schemas. Without a `model` it uses the app's."""
    if isinstance(tools, str) or not all(isinstance(item, Tool | str) for item in tools):
        raise ConfigError(f'Agent "{name}": tools is a list of tools or of their names.')
    return AgentTool(
        name=name,
        description=description,
        handler=_not_a_function,
        parameters=schema_of(input, f'Agent "{name}": `input`') or _FREE_TEXT,
        returns=schema_of(output, f'Agent "{name}": `output`'),
        risk="L0",
        instructions=instructions,
        model=model,
        tools=tuple(tools),
        max_rounds=max_rounds,
        **contract,
    )


def _not_a_function(**_: Any) -> None:
    raise TypeError("An agent runs as a task. Use `reach.call` or `reach.run(..., agent=NAME)`.")
