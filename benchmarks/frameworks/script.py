"""What the three agents have in common. It imports no framework, and nothing of Agent-Reach."""

import os
from dataclasses import dataclass, field

os.environ.update(
    OPENAI_AGENTS_DISABLE_TRACING="1",
    LANGSMITH_TRACING="false",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
    DO_NOT_TRACK="1",
)


@dataclass
class Call:
    id: str
    tool: str
    arguments: dict


@dataclass
class Stop:
    """Where a run stopped."""

    saved: str  # from which the framework resumes it, in any process
    is_paused: bool
    told: list[str] = field(default_factory=list)  # the tools' results, as the model got them


def calls_of_turn(script: list[list[Call]], turn: int) -> list[Call]:
    """The model keeps no state: its turn is the number of its replies so far. With no calls, it answers."""
    return script[turn] if turn < len(script) else []
