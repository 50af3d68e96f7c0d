"""What a handler can know about the call it serves."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from agentreach.core.principal import OPERATOR, Principal


@dataclass(kw_only=True)
class ToolContext:
    """Given to a handler or hook that has a parameter of this type. The model never sees it."""

    task_id: str = ""
    call_id: str = ""
    idempotency_key: str = ""  # the same across retries and restarts
    attempt: int = 1
    principal: Principal = OPERATOR
    session: str | None = None
    credential: str | None = field(default=None, repr=False)  # the value of the one the tool names
    # Set on timeout or cancel. A thread cannot be interrupted, so a sync handler may look here.
    stopped: threading.Event = field(default_factory=threading.Event)
    # Tells whoever is watching how far the call is. Safe to call from any thread.
    progress: Callable[[str], None] = lambda message: None
    scratch_root: Path = Path(".reach/scratch")

    def scratch(self) -> Path:
        """A folder for this task's working files. It is removed when the task ends."""
        folder = self.scratch_root / self.task_id
        folder.mkdir(parents=True, exist_ok=True)
        return folder
