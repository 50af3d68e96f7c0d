"""`reach tools`. Changes are in tools_changes.py, and the printing in tools_text.py."""

from pathlib import Path
from typing import Annotated

import typer

from agentreach.cli import tools_changes, tools_text
from agentreach.cli.common import ConfigOption, JsonOption, print_json, without_tools
from agentreach.cli.tools_changes import Name, manage
from agentreach.core.errors import ReachError

app = typer.Typer(name="tools", help="Inspect, evaluate and manage the tools.", no_args_is_help=True)
app.add_typer(tools_changes.app)

K = Annotated[int, typer.Option("-k", "--k", min=1, help="How many tools routing offers.")]


@app.command("list")
def list_tools(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """List the tools, including disabled ones."""
    (print_json if as_json else tools_text.lines)(manage(config, lambda tools: tools.all()))


@app.command()
def show(name: Name, config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Show a tool's contract in each of its versions."""
    (print_json if as_json else tools_text.tool)(manage(config, lambda tools: tools.show(name)))


@app.command()
def find(
    request: Annotated[list[str], typer.Argument(help="What a user would ask for.")],
    k: K = 5,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the tools that routing offers for a request, with their scores."""
    found = manage(config, lambda tools: tools.find(" ".join(request), k))
    (print_json if as_json else tools_text.found)(found)


@app.command()
def lint(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Find what makes tools hard for a model to choose or call. Exits with 1 if it finds anything."""
    findings = manage(config, lambda tools: tools.lint())
    (print_json if as_json else tools_text.findings)(findings)
    raise typer.Exit(1 if findings else 0)


@app.command()
def stats(
    days: Annotated[int | None, typer.Option(min=1, max=10_000, help="Only the last N days.")] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show each tool's calls, errors and latency, the unused tools, and likely wrong choices of tool."""
    (print_json if as_json else tools_text.stats)(manage(config, lambda tools: tools.stats(days=days)))


@app.command("eval")
def evaluate(
    file: Annotated[
        Path, typer.Argument(help="Labelled requests: JSON Lines or CSV, with request and tools.")
    ],
    describe: Annotated[
        list[str] | None,
        typer.Option(metavar="TOOL=TEXT", help="Also score with this description, without applying it."),
    ] = None,
    k: K = 5,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score routing on your own labelled requests."""
    from agentreach.api.types import parse_labelled, read_text

    if any("=" not in item for item in describe or ()):
        raise ReachError('Write it as --describe "TOOL=The new description."')
    descriptions = {name.strip(): text for name, text in (item.split("=", 1) for item in describe or ())}
    requests = parse_labelled(read_text(file))
    scores = manage(config, lambda tools: tools.evaluate(requests, k=k, descriptions=descriptions))
    (print_json if as_json else tools_text.scores)(scores)


@app.command("map")
def draw(
    mermaid: Annotated[bool, typer.Option("--mermaid", help="Print a Mermaid flowchart.")] = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Draw the prerequisites and fallbacks between tools."""
    drawn = manage(config, lambda tools: tools.map())
    if mermaid and not as_json:
        typer.echo(drawn.mermaid)
    else:
        (print_json if as_json else tools_text.graph)(drawn)


@app.command()
def changes(
    name: Annotated[str | None, typer.Argument(help="Only the changes to this tool.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=1_000_000)] = 100,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the changes to tools and who made them, newest first."""
    found = without_tools(config, lambda reach: reach.registry.changes(name, limit=limit))
    (print_json if as_json else tools_text.changes)(found)
