"""`reach costs`."""

from typing import Annotated, Literal

import typer

from agentreach.cli import opt
from agentreach.cli.common import OPERATOR, with_store
from agentreach.cli.output import print_list

app = typer.Typer()


@app.command()
def costs(
    by: Annotated[Literal["principal", "trigger"], typer.Option(help="What to total by.")] = "principal",
    since: Annotated[str | None, typer.Option(metavar="DATE", help="The first day to count.")] = None,
    until: Annotated[str | None, typer.Option(metavar="DATE", help="The last day to count.")] = None,
    principal: opt.As = OPERATOR,
    config: opt.Config = None,
    as_json: opt.Json = False,
) -> None:
    """Show what each principal or trigger has spent on models."""
    found = with_store(config, lambda reach: reach.costs(by, since=since, until=until, principal=principal))
    items = [{"name": name, "cost": cost.to_json()} for name, cost in found.items()]
    rows = ((name, str(cost)) for name, cost in found.items())
    print_list(items, as_json, [by, "cost"], rows, "No cost is recorded for these days.")
