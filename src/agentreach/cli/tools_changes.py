"""The `reach tools` commands that change something. Running processes follow at once."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from agentreach.cli import tools_text
from agentreach.cli.common import OPERATOR, AsOption, ConfigOption, JsonOption, print_json, with_reach
from agentreach.core.errors import ReachError

if TYPE_CHECKING:
    from agentreach import Principal, Reach
    from agentreach.api.registry import ToolManager
    from agentreach.api.types import ToolView

T = TypeVar("T")

Work = Callable[["ToolManager", "Principal"], Awaitable[T]]

app = typer.Typer()

Name = Annotated[str, typer.Argument(help="The tool's name.")]


def manage(config: Path | None, work: Callable[["ToolManager"], Awaitable[T]]) -> T:
    return _act(config, OPERATOR, lambda tools, _: work(tools))


def _act(config: Path | None, who: str, work: Work[T]) -> T:
    from agentreach.api.operations import watch_indexing

    async def run(reach: "Reach") -> T:
        with tools_text.indexing() as on_progress:
            watch_indexing(reach, on_progress)
            return await work(reach.registry, reach.principal(who))

    return with_reach(config, run)


def _change(config: Path | None, who: str, as_json: bool, work: Work["ToolView"]) -> None:
    (print_json if as_json else tools_text.changed)(_act(config, who, work))


@app.command()
def register(
    file: Annotated[Path, typer.Argument(help="The tool's definition, in TOML or JSON.")],
    who: AsOption = OPERATOR,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Register an HTTP tool, or a new version of one."""
    definition = _definition(file)
    _change(config, who, as_json, lambda tools, by: tools.register(definition, by=by))


@app.command()
def describe(
    name: Name,
    text: Annotated[str | None, typer.Argument(help="The new description.")] = None,
    reset: Annotated[bool, typer.Option("--reset", help="Go back to the original description.")] = False,
    version: Annotated[str | None, typer.Option(help="The default is the stable version.")] = None,
    who: AsOption = OPERATOR,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Edit a tool's description."""
    if reset == (text is not None):
        raise ReachError("Give either the new description, in quotes, or --reset.")
    _change(config, who, as_json, lambda tools, by: tools.describe(name, text, version=version, by=by))


@app.command()
def enable(
    name: Name, who: AsOption = OPERATOR, config: ConfigOption = None, as_json: JsonOption = False
) -> None:
    """Enable a disabled tool."""
    _change(config, who, as_json, lambda tools, by: tools.enable(name, by=by))


@app.command()
def disable(
    name: Name, who: AsOption = OPERATOR, config: ConfigOption = None, as_json: JsonOption = False
) -> None:
    """Disable a tool, including for running tasks and for calls that wait for approval."""
    _change(config, who, as_json, lambda tools, by: tools.disable(name, by=by))


@app.command()
def release(
    name: Name,
    version: Annotated[str, typer.Argument(help="The version to try.")],
    percent: Annotated[float, typer.Option(help="The percentage of new tasks.")] = 10,
    who: AsOption = OPERATOR,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Start a canary release: send a percentage of new tasks to a version."""
    _change(config, who, as_json, lambda tools, by: tools.release(name, version, percent, by=by))


@app.command()
def promote(
    name: Name,
    version: Annotated[str | None, typer.Argument(help="The default is the canary version.")] = None,
    who: AsOption = OPERATOR,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make a version the stable one."""
    _change(config, who, as_json, lambda tools, by: tools.promote(name, version, by=by))


@app.command()
def rollback(
    name: Name, who: AsOption = OPERATOR, config: ConfigOption = None, as_json: JsonOption = False
) -> None:
    """End the canary release. If there is none, undo the last promotion."""
    _change(config, who, as_json, lambda tools, by: tools.rollback(name, by=by))


@app.command()
def correct(
    names: Annotated[list[str], typer.Argument(metavar="TOOL...", help="The right tools for the request.")],
    task: Annotated[str | None, typer.Option(help="Take the request from the task with this id.")] = None,
    request: Annotated[str | None, typer.Option(help="The request's text, instead of --task.")] = None,
    who: AsOption = OPERATOR,
    config: ConfigOption = None,
) -> None:
    """Teach routing which tools a request should find."""
    _act(config, who, lambda tools, by: tools.correct(names, request=request, task_id=task, by=by))
    typer.echo(f"Routing now favours {', '.join(names)} for requests like that.")


def _definition(file: Path) -> Any:
    import json
    import tomllib

    from agentreach.api.types import read_text

    text = read_text(file)
    kind, parse = ("JSON", json.loads) if text.lstrip().startswith("{") else ("TOML", tomllib.loads)
    try:
        return parse(text)
    except (ValueError, RecursionError) as error:
        raise ReachError(
            f"{file} is not valid {kind}: {error}. A definition is TOML, or one JSON object."
        ) from None
