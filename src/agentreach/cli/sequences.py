"""`reach sequence`."""

import shlex
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agentreach import api, cli
from agentreach.cli import opt
from agentreach.cli.common import OPERATOR, with_reach, with_store
from agentreach.cli.output import counted, print_json, print_list, say

if TYPE_CHECKING:
    from agentreach import Task
    from agentreach.api.types import TaskOptions
    from agentreach.cli.driver import Driver

app = typer.Typer(
    name="sequence", help="Run and save fixed lists of calls, which need no model.", no_args_is_help=True
)

NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="The sequence's name.")]


@app.command()
def run(
    source: Annotated[
        str, typer.Argument(metavar="SEQUENCE", help='A saved name, a JSON file or list, or "-" for stdin.')
    ],
    pairs: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME=VALUE]...", help="A saved sequence's parameters.")
    ] = None,
    yes: opt.Yes = False,
    dry_run: opt.DryRun = False,
    session: opt.Session = None,
    principal: opt.As = OPERATOR,
    config: opt.Config = None,
    as_json: opt.Json = False,
) -> None:
    """Run the steps in order, and stop at the first unexpected result."""
    from agentreach.core.sequences import parse_steps

    async def work(driver: "Driver") -> "Task":
        saved = {it.name: it.parameters for it in await driver.reach.sequences(principal=principal)}
        texts = [name for name, default in saved.get(source, {}).items() if isinstance(default, str)]
        steps: Any = source
        if source not in saved and source.lstrip().startswith(("[", "{")):
            steps = parse_steps(cli.values.parse_json(source, source))
        elif source not in saved and (source == "-" or "/" in source or "." in source):
            steps = parse_steps(cli.values.read_json(source))
        parameters = cli.values.parse_arguments(pairs, texts)
        options: TaskOptions = {"session": session, "dry_run": dry_run, "principal": principal}
        accepted = await api.sequences.accept(driver.reach, steps, parameters, options)
        return await driver.finish(accepted.task_id)

    cli.driver.drive(cli.report.Commands(config, principal=principal), work, yes, as_json)


@app.command()
def save(
    task_id: opt.TaskId,
    name: NameArgument,
    pairs: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME=VALUE]...", help="Values in the task to turn into named parameters."),
    ] = None,
    principal: opt.As = OPERATOR,
    config: opt.Config = None,
    as_json: opt.Json = False,
) -> None:
    """Save the calls of a successful task as a sequence."""
    values = cli.values.parse_arguments(pairs)
    saved = with_reach(config, lambda reach: reach.save_sequence(task_id, name, values, principal=principal))
    if as_json:
        print_json(saved)
    else:
        again = cli.report.Commands(config, principal=principal).to_act(
            shlex.join(["sequence", "run", name, *(pairs or ())])
        )
        say(f"Saved {counted(len(saved.steps), 'step')}. To run: ", (again, "cyan"))


@app.command("list")
def list_sequences(
    principal: opt.As = OPERATOR, config: opt.Config = None, as_json: opt.Json = False
) -> None:
    """List the saved sequences."""
    found = with_store(config, lambda reach: reach.sequences(principal=principal))
    rows = ((it.name, it.parameters or "", " → ".join(step.tool_name for step in it.steps)) for it in found)
    print_list(found, as_json, ["name", "parameters", "steps"], rows, "There are no saved sequences.")


@app.command()
def delete(name: NameArgument, principal: opt.As = OPERATOR, config: opt.Config = None) -> None:
    """Delete a saved sequence."""
    with_store(config, lambda reach: reach.delete_sequence(name, principal=principal))
    say(f"Deleted {name}.")
