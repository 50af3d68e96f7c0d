"""Each module has a `start(tools, database)` that opens a durable agent and yields `run(text) -> answer`.

The model's address is in OPENAI_BASE_URL, and a PostgreSQL database to use in place of the file, if any,
in POSTGRESQL_URL. Settings are the defaults, except for limits on a task's length.
"""

import os
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from benchmarks.steps.tools import Function

Run = Callable[[str], Awaitable[str]]
Start = Callable[[list[Function], Path], AbstractAsyncContextManager[Run]]

MODEL = "scripted"
MAX_STEPS = 1000
POSTGRESQL_URL = os.environ.get("POSTGRESQL_URL")
