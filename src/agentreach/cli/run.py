"""`reach run`, `chat`, `call`, `resume` and `undo`."""

from typing import TYPE_CHECKING, Annotated

import typer

from agentreach.cli.common import (
    EXIT_CODES,
    OPERATOR,
    AsOption,
    ConfigOption,
    DryRunOption,
    JsonOption,
    ModelOption,
    SessionOption,
    TaskArgument,
    ToolArguments,
    YesOption,
    given,
)
from agentreach.cli.output import note, print_json, say, stdout_kept_clear

if TYPE_CHECKING:
    from agentreach import Task
    from agentreach.api.types import TaskOptions, Undo
    from agentreach.cli.driver import Driver

app = typer.Typer()

Limit = Annotated[int | None, typer.Option(min=1, metavar="N", help="Pause for a person at this limit.")]


@app.command()
def run(
    words: Annotated[list[str], typer.Argument(metavar="TASK", help='The request, or "-" to read stdin.')],
    yes: YesOption = False,
    dry_run: DryRunOption = False,
    session: SessionOption = None,
    principal: AsOption = OPERATOR,
    model: ModelOption = None,
    tool: Annotated[str | None, typer.Option(metavar="NAME", help="The tool to call first.")] = None,
    output: Annotated[
        str | None, typer.Option(metavar="SCHEMA_FILE", help="Answer in JSON that matches this JSON Schema.")
    ] = None,
    max_rounds: Limit = None,
    max_calls: Limit = None,
    max_tokens: Limit = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run a request as a task, and print the answer with its receipt."""
    from agentreach.cli.driver import drive
    from agentreach.cli.report import Commands
    from agentreach.cli.values import read_json, read_text

    request = read_text("-").strip() if words == ["-"] else " ".join(words)
    options = given(max_rounds=max_rounds, max_calls=max_calls, max_tokens=max_tokens, tool_choice=tool)
    options |= given(session=session, dry_run=dry_run, output=read_json(output) if output else None)

    async def work(driver: "Driver") -> "Task":
        return await driver.finish(await driver.reach.submit(request, principal=principal, **options))

    drive(Commands(config, model, principal), work, yes, as_json)


@app.command()
def chat(
    session: SessionOption = None,
    yes: YesOption = False,
    principal: AsOption = OPERATOR,
    model: ModelOption = None,
    config: ConfigOption = None,
) -> None:
    """Chat with the agent. All turns share one session."""
    from agentreach.cli.conversation import Chat
    from agentreach.cli.driver import with_driver
    from agentreach.cli.report import Commands

    with_driver(Commands(config, model, principal), lambda driver: Chat(driver, session).hold(), yes)


@app.command()
def call(
    tool: Annotated[str, typer.Argument(metavar="TOOL", help="The tool's name.")],
    arguments: ToolArguments = None,
    yes: YesOption = False,
    dry_run: DryRunOption = False,
    session: SessionOption = None,
    principal: AsOption = OPERATOR,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Call one tool directly, without a model. Policy still applies."""
    from agentreach.api.tasks import accept_call
    from agentreach.cli.driver import drive
    from agentreach.cli.report import Commands
    from agentreach.cli.values import parse_arguments, text_parameters

    async def work(driver: "Driver") -> "Task":
        values = parse_arguments(arguments, await text_parameters(driver.reach, tool))
        options: TaskOptions = {"session": session, "dry_run": dry_run, "principal": principal}
        accepted = await accept_call(driver.reach, tool, values, options)
        return await driver.finish(accepted.task_id)

    drive(Commands(config, principal=principal), work, yes, as_json)


@app.command()
def resume(
    task_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="Continue only this task.")] = None,
    yes: YesOption = False,
    principal: AsOption = OPERATOR,
    model: ModelOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Continue all interrupted tasks, or one given task."""
    from agentreach.cli.driver import drive, with_driver
    from agentreach.cli.report import Commands, print_task

    async def one(driver: "Driver") -> "Task":
        assert task_id is not None
        await driver.reach.get(task_id, principal=principal)
        return await driver.finish(task_id, await driver.position(task_id))

    commands = Commands(config, model, principal)
    if task_id is not None:
        drive(commands, one, yes, as_json)
    with stdout_kept_clear():
        tasks = with_driver(commands, lambda driver: driver.resume_all(), yes)
    if as_json:
        print_json([task.to_json() for task in tasks])
    elif not tasks:
        say(f"No task was interrupted. `{commands.to_look('waits')}` lists those that wait for a person.")
    else:
        for task in tasks:
            say(("\nRequest  ", "bold"), task.request)
            print_task(task, commands)
    raise typer.Exit(min(filter(None, (EXIT_CODES[task.status] for task in tasks)), default=0))


@app.command()
def undo(
    task_id: TaskArgument,
    yes: YesOption = False,
    dry_run: DryRunOption = False,
    principal: AsOption = OPERATOR,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Undo a task's writes in reverse order, and list those that cannot be undone."""
    from agentreach.cli.driver import with_driver
    from agentreach.cli.report import Commands, print_left, print_task

    async def work(driver: "Driver") -> "Undo":
        done = await driver.reach.undo(task_id, dry_run=dry_run, principal=principal)
        if done.task:
            note(f"Undoing task {task_id}. Each step shows the call that it takes back.")
            done.task = await driver.finish(done.task.id)
        return done

    commands = Commands(config, principal=principal)
    with stdout_kept_clear():
        done = with_driver(commands, work, yes)
    if as_json:
        print_json({"task": done.task and done.task.to_json(), "left": done.left})
    elif done.task:
        print_task(done.task, commands)
    else:
        say("Nothing was undone." if done.left else "That task wrote nothing, so there is nothing to undo.")
    if not as_json:
        print_left(done.left)
    raise typer.Exit(EXIT_CODES[done.task.status if done.task else "failed" if done.left else "success"])
