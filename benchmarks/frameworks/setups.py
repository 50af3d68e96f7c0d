"""Which Python runs a setup. DBOS has an environment of its own."""

import sys

from benchmarks.environments import python_with

DBOS = ["dbos==3.9.0", "pydantic-ai-slim==2.85.0", "openai-agents==0.30.0", "dbos-openai-agents==0.3.0"]


def python_for(setup):
    return python_with("frameworks-dbos", DBOS) if setup == "dbos" else sys.executable
