"""Opening the app for a command, and the codes that commands exit with."""

import gc
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from agentreach import api
from agentreach.cli.output import note, stdout_kept_clear

if TYPE_CHECKING:
    from agentreach import Reach

T = TypeVar("T")

# A task that is left running was interrupted, and 130 is what a shell reports for Ctrl-C.
EXIT_CODES = {"success": 0, "failed": 1, "waiting": 3, "cancelled": 4, "running": 130}
BAD_USAGE = 2
OPERATOR = "operator"


def run(work: Coroutine[Any, Any, T]) -> T:
    import asyncio

    return asyncio.run(work)


def with_reach(config: Path | None, work: Callable[["Reach"], Awaitable[T]], **arguments: Any) -> T:
    """Open the configured Reach, do the work and close it."""
    return run(_while_open(lambda: _configured(config, arguments), work))


def with_store(config: Path | None, work: Callable[["Reach"], Awaitable[T]]) -> T:
    """As `with_reach`, but with no model or tools, and it creates no store."""
    reach = store_alone(config)
    if path := api.maintenance.missing_store(reach.settings):
        note((f"There is no store at {path}. Is this the right folder, or --config?", "dim"))
        reach = store_alone(config, store="sqlite://")
    return run(_while_open(lambda: reach, work))


def store_alone(config: Path | None, **changes: Any) -> "Reach":
    _import_runtime()
    from agentreach import Reach
    from agentreach.config import store_settings

    return Reach(**store_settings(config) | changes)


def without_tools(config: Path | None, work: Callable[["Reach"], Awaitable[T]]) -> T:
    """As `with_reach`, but it imports no module of tools and opens no connector."""
    return with_reach(
        config,
        work,
        connectors={},
        modules=[],
        agents={},
        overrides={},
        notify={},
        sources={},
        policy={"rules": []},
    )


def with_secrets(config: Path | None, work: Callable[["Reach"], Awaitable[T]]) -> T:
    """As `without_tools`, for work that stores text, which must hold none of the app's secrets."""
    settings = _configured(config, {"policy": {"rules": []}}).settings

    async def knowing_them(reach: "Reach") -> T:
        api.operations.learn_secrets(reach, settings)
        return await work(reach)

    return without_tools(config, knowing_them)


async def _while_open(make: Callable[[], "Reach"], work: Callable[["Reach"], Awaitable[T]]) -> T:
    async with AsyncExitStack() as stack:
        with stdout_kept_clear():  # a user's module may print as it is imported
            reach = await stack.enter_async_context(make())
        return await work(reach)


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


@cache
def _import_runtime() -> None:
    """Imports leave little garbage, so looking for it only slows the command's start."""
    gc.disable()
    try:
        import_module("agentreach.reach")
    finally:
        if not gc.get_freeze_count():  # to count all that they made as old, with no look at it
            gc.freeze()
            gc.unfreeze()
        gc.enable()


def _configured(config: Path | None, arguments: dict[str, Any]) -> "Reach":
    _import_runtime()
    from agentreach import Reach
    from agentreach.config import SCRIPTED_MODEL

    reach = Reach.from_config(config, **arguments)
    if reach.settings.model and reach.settings.model.name == SCRIPTED_MODEL:
        from agentreach.demo.script import scripted_model

        return Reach.from_config(config, **arguments | {"model": scripted_model()})
    return reach
