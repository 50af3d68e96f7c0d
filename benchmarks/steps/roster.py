"""Who takes part, and at which versions."""

import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks.environments import python_with


@dataclass(frozen=True)
class Contender:
    name: str
    title: str
    entry: str  # module:function, under contenders/
    packages: tuple[str, ...] = ()  # With none, it runs on the current interpreter.
    peer: bool = True
    only_for: str | None = None  # the one measure that a variant takes part in

    def python(self) -> Path:
        if not self.packages:
            return Path(sys.executable)
        return python_with(self.entry.partition(":")[0].replace("_", "-"), self.packages)


_OPENAI = "openai==3.77.0"
_LANGGRAPH = (
    "langgraph==1.3.6",
    "langgraph-checkpoint-sqlite==3.2.0",
    "langgraph-checkpoint-postgres==3.3.1",
    "psycopg[binary,pool]==3.3.11",
    "langchain==1.7.1",
    "langchain-openai==1.8.11",
    _OPENAI,
)
_OPENAI_AGENTS = ("openai-agents==0.30.0", _OPENAI)
_AGNO = ("agno[sqlite]==3.1.10", _OPENAI)
_PYDANTIC_AI = ("pydantic-ai-slim[openai,dbos]==2.85.0", "dbos==3.9.0", _OPENAI)

REACH = Contender("reach", "Agent-Reach", "reach:start", peer=False)
CONTENDERS = [
    REACH,
    Contender("langgraph", "LangGraph", "langgraph:start", _LANGGRAPH),
    Contender("openai-agents", "OpenAI Agents", "openai_agents:start", _OPENAI_AGENTS),
    Contender("agno", "Agno", "agno:start", _AGNO),
    Contender("agno-offload", "Agno, offloading", "agno:start_offloading", _AGNO, only_for="large-result"),
    Contender("pydantic-ai", "Pydantic AI + DBOS", "pydantic_ai:start", _PYDANTIC_AI),
    Contender("bare", "Bare loop", "bare:start", ("aiohttp==3.14.5", "msgspec==0.23.0"), peer=False),
]
