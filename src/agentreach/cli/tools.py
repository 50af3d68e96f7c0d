"""`reach tools`. Running processes follow a change at once. The printing is in tools_text.py."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from agentreach import api, cli
from agentreach.cli import opt, tools_text
from agentreach.cli.common import OPERATOR, with_reach, without_tools
from agentreach.cli.output import print_json
from agentreach.core.errors import ReachError

if TYPE_CHECKING:
    from agentreach import Principal, Reach, Task
    from agentreach.api.registry import ToolManager
    from agentreach.api.types import TaskOptions, ToolView
    from agentreach.cli.driver import Driver

app = typer.Typer(name="tools", help="Inspect, evaluate and manage the tools.", no_args_is_help=True)

K = Annotated[int, typer.Option("-k", "--k", min=1, help="How many tools routing offers.")]
T = TypeVar("T")

Work = Callable[["ToolManager", "Principal"], Awaitable[T]]


Name = Annotated[str, typer.Argument(help="The tool's name.")]
Seen = Annotated[str | None, typer.Option(help="The revision that `show` printed. Refuse if it has changed.")]


def _look(config: Path | None, work: Callable[["ToolManager"], Awaitable[T]]) -> T:
    return _act(config, OPERATOR, lambda tools, _: work(tools))


def _act(config: Path | None, who: str, work: Work[T]) -> T:
    async def run(reach: "Reach") -> T:
        with tools_text.indexing() as on_progress:
            api.operations.watch_indexing(reach, on_progress)
            return await work(reach.registry, reach.principal(who))

    return with_reach(config, run)


def _change(config: Path | None, who: str, as_json: bool, work: Work["ToolView"]) -> None:
    (print_json if as_json else tools_text.changed)(_act(config, who, work))


@app.command("list")
def list_tools(config: opt.Config = None, as_json: opt.Json = False) -> None:
    """List the tools, including disabled ones."""
    (print_json if as_json else tools_text.lines)(_look(config, lambda tools: tools.all()))


@app.command()
def show(name: Name, config: opt.Config = None, as_json: opt.Json = False) -> None:
    """Show a tool's contract in each of its versions."""
    (print_json if as_json else tools_text.tool)(_look(config, lambda tools: tools.show(name)))


@app.command()
def find(
    request: Annotated[list[str], typer.Argument(help="What a user would ask for.")],
    k: K = 5,
    config: opt.Config = None,
    as_json: opt.Json = False,
) -> None:
    """Show the tools and scores that routing gives a request."""
    found = _look(config, lambda tools: tools.find(" ".join(request), k))
    (print_json if as_json else tools_text.found)(found)


@app.command()
def lint(config: opt.Config = None, as_json: opt.Json = False) -> None:
    """Find what makes tools hard for a model to choose or call. Exits with 1 if it finds anything."""
    findings = _look(config, lambda tools: tools.lint())
    (print_json if as_json else tools_text.findings)(findings)
    raise typer.Exit(1 if findings else 0)


@app.command()
def stats(
    days: Annotated[int | None, typer.Option(min=1, max=10_000, help="Only the last N days.")] = None,
    config: opt.Config = None,
    as_json: opt.Json = False,
) -> None:
    """Show each tool's calls, errors and latency. Unused tools and likely wrong choices are listed too."""
    (print_json if as_json else tools_text.stats)(_look(config, lambda tools: tools.stats(days=days)))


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
    config: opt.Config = None,
    as_json: opt.Json = False,
) -> None:
    """Score routing on your own labelled requests."""
    if any("=" not in item for item in describe or ()):
        raise ReachError('Write it as --describe "TOOL=The new description."')
    descriptions = {name.strip(): text for name, text in (item.split("=", 1) for item in describe or ())}
    requests = api.types.parse_labelled(api.types.read_text(file))
    scores = _look(config, lambda tools: tools.evaluate(requests, k=k, descriptions=descriptions))
    (print_json if as_json else tools_text.scores)(scores)


@app.command("map")
def draw(
    mermaid: Annotated[bool, typer.Option("--mermaid", help="Print a Mermaid flowchart.")] = False,
    config: opt.Config = None,
    as_json: opt.Json = False,
) -> None:
    """Draw the prerequisites and fallbacks between tools."""
    drawn = _look(config, lambda tools: tools.map())
    if mermaid and not as_json:
        typer.echo(drawn.mermaid)
    else:
        (print_json if as_json else tools_text.graph)(drawn)


@app.command()
def changes(
    name: Annotated[str | None, typer.Argument(help="Only the changes to this tool.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=1_000_000)] = 100,
    config: opt.Config = None,
    as_json: opt.Json = False,
) -> None:
    """List the changes to tools and who made them, newest first."""
    found = without_tools(config, lambda reach: reach.registry.changes(name, limit=limit))
    (print_json if as_json else tools_text.changes)(found)


@app.command()
def register(
    file: Annotated[Path, typer.Argument(help="The tool's definition, in TOML or JSON.")],
    who: opt.As = OPERATOR,
    config: opt.Config = None,
    as_json: opt.Json = False,
) -> None:
    """Register an HTTP tool, or a new version of one."""
    definition = _definition(file)
    _change(config, who, as_json, lambda tools, by: tools.register(definition, by=by))


@app.command()
def delete(name: Name, seen: Seen = None, who: opt.As = OPERATOR, config: opt.Config = None) -> None:
    """Delete a registered HTTP tool, with all its versions."""
    _act(config, who, lambda tools, by: tools.delete(name, seen=seen, by=by))
    typer.echo(f'Deleted "{name}".')


@app.command("try")
def try_call(
    name: Name,
    arguments: opt.Arguments = None,
    version: Annotated[str | None, typer.Option(help="The default is the stable version.")] = None,
    before: Annotated[
        str,
        typer.Option(metavar="JSON", help='The arguments of the tools that it requires: {"TOOL": {...}}.'),
    ] = "{}",
    yes: opt.Yes = False,
    dry_run: opt.DryRun = False,
    who: opt.As = OPERATOR,
    config: opt.Config = None,
    as_json: opt.Json = False,
) -> None:
    """Call any version of a tool, after the tools that it requires. Policy still applies."""
    earlier = cli.values.parse_json(before, "--before")
    if not isinstance(earlier, dict) or not all(isinstance(it, dict) for it in earlier.values()):
        raise ReachError("""Write it as --before '{"TOOL": {"name": "value"}}'.""")

    async def work(driver: "Driver") -> "Task":
        values = cli.values.parse_arguments(arguments, await cli.values.text_parameters(driver.reach, name))
        options: TaskOptions = {"dry_run": dry_run, "principal": who}
        accepted = await api.trials.accept(driver.reach, name, version, earlier | {name: values}, options)
        return await driver.finish(accepted.task_id)

    cli.driver.drive(cli.report.Commands(config, principal=who), work, yes, as_json)


@app.command()
def describe(
    name: Name,
    text: Annotated[str | None, typer.Argument(help="The new description.")] = None,
    reset: Annotated[bool, typer.Option("--reset", help="Go back to the original description.")] = False,
    version: Annotated[str | None, typer.Option(help="The default is the stable version.")] = None,
    draft: Annotated[bool, typer.Option("--draft", help="Give it no tasks until it is released.")] = False,
    seen: Seen = None,
    who: opt.As = OPERATOR,
    config: opt.Config = None,
    as_json: opt.Json = False,
) -> None:
    """Edit a tool's description. This makes a version, which is live at once unless it is a draft."""
    if reset == (text is not None):
        raise ReachError("Give either the new description, in quotes, or --reset.")
    _change(
        config,
        who,
        as_json,
        lambda tools, by: tools.describe(name, text, version=version, draft=draft, seen=seen, by=by),
    )


@app.command()
def enable(name: Name, who: opt.As = OPERATOR, config: opt.Config = None, as_json: opt.Json = False) -> None:
    """Enable a disabled tool."""
    _change(config, who, as_json, lambda tools, by: tools.enable(name, by=by))


@app.command()
def disable(name: Name, who: opt.As = OPERATOR, config: opt.Config = None, as_json: opt.Json = False) -> None:
    """Disable a tool. This also holds for running tasks and for calls that wait for approval."""
    _change(config, who, as_json, lambda tools, by: tools.disable(name, by=by))


@app.command()
def release(
    name: Name,
    version: Annotated[str, typer.Argument(help="The version to try.")],
    percent: Annotated[float, typer.Option(help="The percentage of new tasks.")] = 10,
    seen: Seen = None,
    who: opt.As = OPERATOR,
    config: opt.Config = None,
    as_json: opt.Json = False,
) -> None:
    """Start a canary release. It sends a percentage of new tasks to a version."""
    _change(config, who, as_json, lambda tools, by: tools.release(name, version, percent, seen=seen, by=by))


@app.command()
def promote(
    name: Name,
    version: Annotated[str | None, typer.Argument(help="The default is the canary version.")] = None,
    seen: Seen = None,
    who: opt.As = OPERATOR,
    config: opt.Config = None,
    as_json: opt.Json = False,
) -> None:
    """Make a version the stable one."""
    _change(config, who, as_json, lambda tools, by: tools.promote(name, version, seen=seen, by=by))


@app.command()
def rollback(
    name: Name,
    version: Annotated[
        str | None, typer.Argument(help="The version to go back to. Then a repeat does nothing.")
    ] = None,
    seen: Seen = None,
    who: opt.As = OPERATOR,
    config: opt.Config = None,
    as_json: opt.Json = False,
) -> None:
    """Go back to a version. By default, end the canary release, or else undo the last promotion."""
    _change(config, who, as_json, lambda tools, by: tools.rollback(name, version, seen=seen, by=by))


@app.command()
def correct(
    names: Annotated[list[str], typer.Argument(metavar="TOOL...", help="The right tools for the request.")],
    task: Annotated[str | None, typer.Option(help="Take the request from the task with this id.")] = None,
    request: Annotated[str | None, typer.Option(help="The request's text, instead of --task.")] = None,
    who: opt.As = OPERATOR,
    config: opt.Config = None,
) -> None:
    """Put these tools first for a request, until `uncorrect`."""
    made = _act(config, who, lambda tools, by: tools.correct(names, request=request, task_id=task, by=by))
    typer.echo(f"Routing now favours {', '.join(made.tools)} for requests like that.")
    typer.echo(f"To remove this correction: reach tools uncorrect {made.id}")


@app.command()
def corrections(config: opt.Config = None, as_json: opt.Json = False) -> None:
    """List the corrections of routing, newest first."""
    found = without_tools(config, lambda reach: reach.registry.corrections())
    (print_json if as_json else tools_text.corrections)(found)


@app.command()
def uncorrect(
    correction_id: Annotated[str, typer.Argument(metavar="ID", help="From `reach tools corrections`.")],
    who: opt.As = OPERATOR,
    config: opt.Config = None,
) -> None:
    """Remove a correction of routing."""
    removed = _act(config, who, lambda tools, by: tools.uncorrect(correction_id, by=by))
    typer.echo(f"Removed the correction that put {', '.join(removed.tools)} first.")


def _definition(file: Path) -> Any:
    import json
    import tomllib

    text = api.types.read_text(file)
    kind, parse = ("JSON", json.loads) if text.lstrip().startswith("{") else ("TOML", tomllib.loads)
    try:
        return parse(text)
    except (ValueError, RecursionError) as error:
        raise ReachError(
            f"{file} is not valid {kind}: {error}. A definition is TOML, or one JSON object."
        ) from None
