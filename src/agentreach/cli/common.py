"""What the commands share. They import the runtime inside their bodies, to keep `reach --help` quick."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from agentreach.cli.output import print_json as print_json
from agentreach.cli.output import print_table as print_table

if TYPE_CHECKING:
    from agentreach import Reach

T = TypeVar("T")

ConfigOption = Annotated[Path | None, typer.Option("--config", help="The config file, if not ./reach.toml.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def with_reach(config: Path | None, work: Callable[["Reach"], Awaitable[T]], **arguments: Any) -> T:
    """Open the configured Reach, do the work and close it."""
    import asyncio

    from agentreach import Reach

    async def run() -> T:
        async with Reach.from_config(config, **arguments) as reach:
            return await work(reach)

    return asyncio.run(run())
