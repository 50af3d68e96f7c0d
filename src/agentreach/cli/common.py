"""What the commands share. They import the runtime inside their bodies, to keep `reach --help` quick."""

from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from agentreach.cli.output import note, stdout_kept_clear
from agentreach.cli.output import print_json as print_json
from agentreach.cli.output import print_table as print_table

if TYPE_CHECKING:
    from agentreach import Reach

T = TypeVar("T")

# A task that is left running was interrupted, and 130 is what a shell reports for Ctrl-C.
EXIT_CODES = {"success": 0, "failed": 1, "waiting": 3, "cancelled": 4, "running": 130}
BAD_USAGE = 2


def _or_given_earlier(name: str) -> Callable[[typer.Context, Any], Any]:
    """So that an option may also stand before the command's name."""

    def inherit(context: typer.Context, value: Any) -> Any:
        level = context.parent
        while level and not value:
            value = level.params.get(name) or value
            level = level.parent
        return value

    return inherit


def _valid_utf8(text: str) -> str:
    """Bytes of another encoding raise UnicodeEncodeError, which the entry point explains."""
    return text.encode().decode()


ConfigOption = Annotated[
    Path | None,
    typer.Option(
        "--config", metavar="FILE", help="Default: ./reach.toml.", callback=_or_given_earlier("config")
    ),
]
JsonOption = Annotated[
    bool, typer.Option("--json", help="Print JSON.", callback=_or_given_earlier("as_json"))
]
AsOption = Annotated[
    str, typer.Option("--as", metavar="PRINCIPAL", help="Act as this principal.", show_default=False)
]
ModelOption = Annotated[str | None, typer.Option(metavar="NAME", help="Override the configured model.")]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Approve calls without prompting.")]
DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Run the reads, but only show the writes.")]
SessionOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="Share history and handles with this session's tasks.")
]
TaskArgument = Annotated[str, typer.Argument(metavar="ID", help="The task's id.", callback=_valid_utf8)]
ToolArguments = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[ARGUMENTS]...", help="NAME=VALUE pairs, a JSON object, or @FILE that holds one."
    ),
]
OPERATOR = "operator"


def run(work: Coroutine[Any, Any, T]) -> T:
    import asyncio

    return asyncio.run(work)


def with_reach(config: Path | None, work: Callable[["Reach"], Awaitable[T]], **arguments: Any) -> T:
    """Open the configured Reach, do the work and close it."""
    return run(_while_open(lambda: _configured(config, arguments), work))


def with_store(config: Path | None, work: Callable[["Reach"], Awaitable[T]]) -> T:
    """As `with_reach`, but with no model or tools, and it creates no store."""
    from agentreach import Reach
    from agentreach.api.maintenance import missing_store
    from agentreach.config import store_settings

    settings = store_settings(config)
    if path := missing_store(Reach(**settings).settings):
        note((f"There is no store at {path}. Is this the right folder, or --config?", "dim"))
        settings["store"] = "sqlite://"
    return run(_while_open(lambda: Reach(**settings), work))


def without_tools(config: Path | None, work: Callable[["Reach"], Awaitable[T]]) -> T:
    """As `with_reach`, but it imports no module of tools and opens no connector."""
    return with_reach(config, work, connectors={}, modules=[], agents={}, overrides={}, notify={}, sources={})


async def _while_open(make: Callable[[], "Reach"], work: Callable[["Reach"], Awaitable[T]]) -> T:
    async with AsyncExitStack() as stack:
        with stdout_kept_clear():  # a user's module may print as it is imported
            reach = await stack.enter_async_context(make())
        return await work(reach)


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _configured(config: Path | None, arguments: dict[str, Any]) -> "Reach":
    from agentreach import Reach
    from agentreach.config import SCRIPTED_MODEL

    reach = Reach.from_config(config, **arguments)
    if reach.settings.model and reach.settings.model.name == SCRIPTED_MODEL:
        from agentreach.demo.script import scripted_model

        return Reach.from_config(config, **arguments | {"model": scripted_model()})
    return reach
