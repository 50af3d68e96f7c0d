"""`Reach`: the Python interface. docs/reference/python.md is its manual.

Its methods are the functions of the application layer, `api/`. Each acts as a `principal`. The default is
the operator, who may do anything.
"""

import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack

from agentreach import api, tool_loader
from agentreach.api.app import App
from agentreach.api.grants import GrantManager
from agentreach.api.schedules import ScheduleManager
from agentreach.blocking import Bridge
from agentreach.config import Settings, config_file, read_config
from agentreach.context.memory import Memories
from agentreach.core.errors import ReachError
from agentreach.core.validation import validated
from agentreach.core.views import Task
from agentreach.dispatch.intake import TaskOptions
from agentreach.models.base import Model
from agentreach.models.settings import ModelSettings
from agentreach.runtime import open_runtime
from agentreach.store.store import Clock

if TYPE_CHECKING:
    from agentreach.api.registry import ToolManager


class Reach(App):
    def __init__(
        self,
        model: Model | ModelSettings | Mapping[str, Any] | str | None = None,
        tools: Iterable[Any] = (),
        *,
        overrides: Mapping[str, Mapping[str, Any]] | None = None,
        clock: Clock = time.time,
        **settings: Any,
    ) -> None:
        """`settings` are the keys of reach.toml, except that its `[tools]` table is `overrides` here."""
        self._model: Model | None = model if hasattr(model, "reply") else None  # type: ignore[assignment]
        self._tools = list(tools)
        folder = Path(settings.get("folder", ".")).absolute()
        if settings.keys() & {"folder", "modules"}:  # before validating, which imports the policy's rules
            tool_loader.make_importable(folder)
        named = {"folder": folder, "model": None if self._model else model, "tools": overrides or {}}
        super().__init__(validated(Settings, settings | named, folder=folder), clock)
        self._stack = AsyncExitStack()
        self._runs_bots = False
        self.bridge = Bridge()  # for `run_sync` and the integrations

    @classmethod
    def from_config(cls, path: Path | str | None = None, **arguments: Any) -> Self:
        """From reach.toml and `REACH_*` variables. `arguments` are those of `Reach`, and win over both."""
        given = read_config(path)
        given["overrides"] = given.pop("tools", {})
        reach = cls(**given | arguments)
        reach.config_file = config_file(path)
        return reach

    async def __aenter__(self) -> Self:
        if self.is_open:
            raise ReachError("This Reach is open already.")
        opening = open_runtime(self.settings, self._model, self._tools, self.clock)
        self._runtime = await self._stack.enter_async_context(opening)
        self._stack.enter_context(self.bridge.opened())
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self._stack.aclose()
        finally:
            self._runtime = None
            self._runs_bots = False

    def run_sync(self, request: str, **options: Unpack[TaskOptions]) -> Task:
        """As `run`, from any thread. Reach is opened for the call, unless it is open."""
        return self.bridge.call(self, lambda: self.run(request, **options))

    # Starting tasks
    run = api.tasks.run
    submit = api.tasks.submit
    stream = api.tasks.stream
    call = api.tasks.call
    undo = api.tasks.undo
    run_sequence = api.sequences.run
    emit = api.triggers.emit
    emit_all = api.triggers.emit_all

    # Carrying them on
    wait = api.tasks.wait
    cancel = api.tasks.cancel
    settle = api.waits.settle
    decide = api.cards.decide
    receive_callback = api.waits.receive_callback
    resume = api.operations.resume

    def serve(self, concurrency: int = 64, queue_size: int = 10_000, queues: Sequence[str] = ()) -> None:
        """From now on, work on this app's tasks in the background, start those that are due, and chat."""
        if self.settings.chat and not self._runs_bots:
            from agentreach.chat.bot import start_bots

            self._stack.push_async_callback(start_bots(self))
            self._runs_bots = True
        api.operations.serve(self, concurrency, queue_size, queues)

    # Looking
    get = api.tasks.get
    tasks = api.task_lists.find
    events = api.tasks.events
    result = api.results.get
    waits = api.waits.find
    cards = api.cards.find
    card = api.cards.get
    wait_data = api.cards.data
    triggers = api.triggers.find
    tools = api.tools.usable
    find_tools = api.tools.find
    explain = api.tools.explain
    costs = api.costs.totals
    audit = api.audit.entries
    verify_audit = api.audit.verify

    # Keeping
    save_sequence = api.sequences.save
    sequences = api.sequences.find
    delete_sequence = api.sequences.delete

    @property
    def grants(self) -> GrantManager:
        return GrantManager(self)

    @property
    def registry(self) -> "ToolManager":
        from agentreach.api.registry import ToolManager

        return ToolManager(self)

    @property
    def schedules(self) -> ScheduleManager:
        return ScheduleManager(self)

    @property
    def memory(self) -> Memories:
        return self.runtime.memories
