"""What a handler can know about the call it serves."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agentreach.core.errors import ToolError
from agentreach.core.principal import OPERATOR, Principal
from agentreach.i18n import phrase
from agentreach.toolkit.files import File


def no_links(file: File) -> str:
    message = phrase("link.needs_public_url", file=file.name)
    raise ToolError(message, code="no_public_url")


def keep_nothing(content: bytes, cannot_undo: str = "") -> None:
    """Outside a task, no hook will follow."""


@dataclass(kw_only=True)
class ToolContext:
    """Given to a handler or hook that has a parameter of this type. The model never sees it."""

    task_id: str = ""
    call_id: str = ""
    idempotency_key: str = ""  # the same across retries and restarts
    attempt: int = 1
    principal: Principal = OPERATOR
    session: str | None = None
    deps: Any = None  # the JSON that the application gave the task as `deps`
    credential: str | None = field(default=None, repr=False)  # the value of the one the tool names
    # Set on timeout or cancel. A thread cannot be interrupted, so a sync handler may look here.
    stopped: threading.Event = field(default_factory=threading.Event)
    # Tells whoever is watching how far the call is. Safe to call from any thread.
    progress: Callable[[str], None] = lambda message: None
    callback_url: str = ""  # for the outside job of a tool with `callback_seconds`; good for one POST
    writes: bool = False  # whether the tool is L1 or L2 here, which the config may have changed
    records: int = 0  # how many the call may change: what `affects` said when policy allowed it
    # A URL from which whoever has it can download a file, until it expires.
    link_to: Callable[[File], str] = no_links
    notes: dict[str, str] = field(default_factory=dict)  # what `note` has kept, in any call of this task
    # Blocks to store bytes for this call's `undo` and `reconcile` hooks, and why it cannot be undone, if so.
    keep: Callable[..., None] = keep_nothing
    kept: Path | None = None  # the file that has those bytes
    # Whether this is the approved preview's `before`. For a handler that has locked its records.
    is_as_approved: Callable[[Any], bool] = lambda before: True
    scratch_root: Path = Path(".reach/scratch")
    restricted_to: set[tuple[str, ...]] = field(default_factory=set)  # what `restrict_to` was given
    remarks: list[str] = field(default_factory=list)  # what `remark` was given
    can_show: bool = False  # whether the result goes to a model that we can hand pictures to
    shown: list[tuple[File, int]] = field(default_factory=list)  # what `show` was given

    def show(self, file: File, first_page: int = 1) -> None:
        """Let the model look at an image, or at the scanned pages of a PDF, along with the result."""
        self.shown.append((file, first_page))

    def remark(self, text: str) -> None:
        """Say something about the result, such as what was left out of it, in the outcome's message."""
        if text not in self.remarks:
            self.remarks.append(text)

    def restrict_to(self, *roles: str) -> None:
        """Keep this call's result, and all that its session makes of it, from others with none of `roles`."""
        self.restricted_to.add(tuple(sorted(roles)))

    async def note(self, name: str, text: str) -> None:
        """Keep a short text for a later attempt or hook, which may run on another machine."""
        self.notes[name] = text

    def scratch(self) -> Path:
        """A folder on this machine for the task's working files. It is removed when the task ends."""
        folder = self.scratch_root / self.task_id
        folder.mkdir(parents=True, exist_ok=True)
        return folder
