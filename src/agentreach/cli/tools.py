"""`reach tools`."""

from typing import TYPE_CHECKING, Any

import typer

from agentreach.cli.common import ConfigOption, JsonOption, print_json, with_reach

if TYPE_CHECKING:
    from agentreach import Reach

app = typer.Typer(name="tools", help="See, judge and manage the tools.", no_args_is_help=True)


@app.command("list")
def list_tools(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """List the tools."""

    async def work(reach: "Reach") -> list[dict[str, Any]]:
        return [{"name": it.name, "risk": it.risk, "description": it.description} for it in reach.tools()]

    lines = with_reach(config, work)
    if as_json:
        return print_json(lines)
    for line in lines:
        typer.echo(f"{line['name']}  {line['risk']}  {line['description'].partition(chr(10))[0]}")
    return None
