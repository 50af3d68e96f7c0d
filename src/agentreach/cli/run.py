"""`reach run`, `chat`, `call`, `resume` and `undo`."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from agentreach import api, cli
from agentreach.cli import opt
from agentreach.cli.common import EXIT_CODES, OPERATOR, given
from agentreach.cli.output import note, print_json, retold, say, stdout_kept_clear

if TYPE_CHECKING:
    from agentreach import Task
    from agentreach.api.types import TaskOptions, Undo
    from agentreach.cli.driver import Driver

T = TypeVar("T")

app = typer.Typer()

Limit = Annotated[int | None, typer.Option(min=1, metavar="N", help="Pause for a person at this limit.")]


@app.command()
def run(
    words: Annotated[list[str], typer.Argument(metavar="TASK", help='The request, or "-" to read stdin.')],
    files: opt.Files = None,
    yes: opt.Yes = False,
    dry_run: opt.DryRun = False,
    session: opt.Session = None,
    principal: opt.As = OPERATOR,
    model: opt.Model = None,
    tool: Annotated[str | None, typer.Option(metavar="NAME", help="The tool to call first.")] = None,
    output: Annotated[
        str | None, typer.Option(metavar="SCHEMA_FILE", help="Answer in JSON that matches this JSON Schema.")
    ] = None,
    max_rounds: Limit = None,
    max_calls: Limit = None,
    max_tokens: Limit = None,
    max_cost: Annotated[
        str | None, typer.Option(metavar="AMOUNT", help='Pause at this cost, such as "0.50 USD".')
    ] = None,
    config: opt.Config = None,
    as_json: opt.Json = False,
) -> None:
    """Run a request, and print the answer with its receipt."""
    request = cli.values.read_text("-").strip() if words == ["-"] else " ".join(words)
    options = given(max_rounds=max_rounds, max_calls=max_calls, max_tokens=max_tokens, tool_choice=tool)
    options |= given(max_cost=max_cost, files=files)
    options |= given(
        session=session, dry_run=dry_run, output=cli.values.read_json(output) if output else None
    )
    cli.driver.drive(
        cli.report.Commands(config, model, principal),
        lambda driver: _after_holds(driver, lambda: driver.run(request, **options)),
        yes,
        as_json,
    )


@app.command()
def chat(
    session: opt.Session = None,
    yes: opt.Yes = False,
    principal: opt.As = OPERATOR,
    model: opt.Model = None,
    config: opt.Config = None,
) -> None:
    """Chat with the agent. All turns share one session."""
    cli.driver.with_driver(
        cli.report.Commands(config, model, principal),
        lambda driver: _after_holds(driver, cli.conversation.Chat(driver, session).hold),
        yes,
    )


@app.command()
def call(
    tool: opt.Tool,
    arguments: opt.Arguments = None,
    yes: opt.Yes = False,
    dry_run: opt.DryRun = False,
    session: opt.Session = None,
    principal: opt.As = OPERATOR,
    config: opt.Config = None,
    as_json: opt.Json = False,
) -> None:
    """Call one tool directly, without a model. Policy still applies."""

    async def work(driver: "Driver") -> "Task":
        values = cli.values.parse_arguments(arguments, await cli.values.text_parameters(driver.reach, tool))
        options: TaskOptions = {"session": session, "dry_run": dry_run, "principal": principal}
        accepted = await api.tasks.accept_call(driver.reach, tool, values, options)
        return await driver.finish(accepted.task_id)

    cli.driver.drive(cli.report.Commands(config, principal=principal), work, yes, as_json)


@app.command()
def resume(
    task_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="Continue only this task.")] = None,
    yes: opt.Yes = False,
    principal: opt.As = OPERATOR,
    model: opt.Model = None,
    config: opt.Config = None,
    as_json: opt.Json = False,
) -> None:
    """Continue all interrupted tasks, or one given task."""

    async def one(driver: "Driver") -> "Task":
        assert task_id is not None
        await driver.reach.get(task_id, principal=principal)
        return await driver.finish(task_id, await driver.position(task_id))

    commands = cli.report.Commands(config, model, principal)
    if task_id is not None:
        cli.driver.drive(commands, one, yes, as_json)
    with stdout_kept_clear():
        tasks = cli.driver.with_driver(commands, lambda driver: driver.resume_all(), yes)
    if as_json:
        print_json([task.to_json() for task in tasks])
    elif not tasks:
        say(f"No task was interrupted. `{commands.to_look('waits')}` lists those that wait for a person.")
    else:
        for task in tasks:
            say(("\nRequest  ", "bold"), task.request)
            cli.report.print_task(task, commands)
    raise typer.Exit(min(filter(None, (EXIT_CODES[task.status] for task in tasks)), default=0))


@app.command()
def undo(
    task_id: opt.TaskId,
    yes: opt.Yes = False,
    dry_run: opt.DryRun = False,
    principal: opt.As = OPERATOR,
    config: opt.Config = None,
    as_json: opt.Json = False,
) -> None:
    """Undo a task's writes in reverse order. Those that cannot be undone are listed."""

    async def work(driver: "Driver") -> "Undo":
        done = await driver.reach.undo(task_id, dry_run=dry_run, principal=principal)
        if done.task:
            note(f"Undoing task {task_id}. Each step shows the call that it takes back.")
            done.task = await driver.finish(done.task.id)
        return done

    commands = cli.report.Commands(config, principal=principal)
    with stdout_kept_clear():
        done = cli.driver.with_driver(commands, work, yes)
    if as_json:
        print_json({"task": done.task and done.task.to_json(), "left": done.left})
    elif done.task:
        cli.report.print_task(done.task, commands)
    else:
        say("Nothing was undone." if done.left else "That task wrote nothing, so there is nothing to undo.")
    if not as_json:
        cli.report.print_left(done.left)
    raise typer.Exit(EXIT_CODES[done.task.status if done.task else "failed" if done.left else "success"])


async def _after_holds(driver: "Driver", work: Callable[[], Awaitable[T]]) -> T:
    """Someone with no notification channel learns here that a schedule of theirs is held."""
    for schedule in await driver.reach.schedules.held(principal=driver.principal):
        note((f"Schedule {schedule.name} is held. ", "yellow"), retold(schedule.held or ""))
    return await work()
