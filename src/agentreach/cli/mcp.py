"""`reach mcp`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from agentreach import api, extras
from agentreach.cli import opt
from agentreach.cli.common import OPERATOR, with_reach
from agentreach.core.errors import ConfigError

if TYPE_CHECKING:
    from agentreach import Reach

app = typer.Typer()


@app.command()
def mcp(
    principal: Annotated[str, typer.Option("--as", metavar="PRINCIPAL", help="The caller.")] = OPERATOR,
    session: Annotated[str, typer.Option(help="The session. Its calls share their handles.")] = "",
    tools: Annotated[
        Literal["auto", "all", "search"], typer.Option(help="List all tools, or only a tool to search them.")
    ] = "auto",
    confirm: Annotated[bool, typer.Option(help="Let the person at the client confirm calls.")] = True,
    log_level: Annotated[str, typer.Option(help="The lowest level to log on stderr.")] = "warning",
    config: opt.Config = None,
) -> None:
    """Serve the tools to another agent over MCP. It uses standard input and output."""
    extras.require("mcp", "`reach mcp`")
    from agentreach.config import config_file, read_config
    from agentreach.server.mcp.caller import DEFAULT_SESSION, McpCaller
    from agentreach.server.mcp.stdio import serve_stdio, take_standard_streams

    # A client starts us in a folder of its own choice.
    if not config_file(config) and read_config(None).keys() == {"folder"}:
        raise ConfigError(
            f"There is no reach.toml in {Path.cwd()}, so there are no tools to serve. "
            "Add --config and its full path to the command in the client's settings."
        )
    streams = take_standard_streams()  # before the user's modules are imported

    async def serve(reach: "Reach") -> None:
        api.operations.configure_logs(reach, log_level)
        caller = McpCaller(reach.principal(principal), confirm, session or DEFAULT_SESSION, tools)
        await serve_stdio(reach, caller, *streams)

    with_reach(config, serve)
