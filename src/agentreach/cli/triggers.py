"""`reach schedules`, `reach triggers` and `reach emit`."""

import time
from collections.abc import Awaitable, Callable, Iterable
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import typer

from agentreach import api, cli
from agentreach.cli import opt
from agentreach.cli.common import OPERATOR, given, with_reach, with_secrets, without_tools
from agentreach.cli.output import (
    print_json,
    print_list,
    print_table,
    retold,
    say,
    stdout_kept_clear,
    styled_status,
)
from agentreach.i18n import language_of_locale
from agentreach.text import conditions
from agentreach.text import schedules as schedule_words

if TYPE_CHECKING:
    from agentreach import Reach, Task
    from agentreach.api.types import Emitted, Needs, Schedule, Trigger

T = TypeVar("T")

app = typer.Typer()
schedules = typer.Typer(help="Run requests and sequences at set times.", no_args_is_help=True)
triggers = typer.Typer(help="See what starts tasks automatically.", no_args_is_help=True)
app.add_typer(schedules, name="schedules")
app.add_typer(triggers, name="triggers")

NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="The schedule's name.")]
CronOption = Annotated[str | None, typer.Option(metavar="FIELDS", help='In quotes, such as "0 9 * * 1-5".')]
AtOption = Annotated[str | None, typer.Option(metavar="TIME", help="Run once, such as 2030-03-01T09:00.")]
ZoneOption = Annotated[
    str | None, typer.Option(metavar="ZONE", help="Such as Asia/Shanghai. The default is this host's.")
]


@schedules.command()
def create(
    name: NameArgument,
    task: Annotated[str | None, typer.Argument(metavar="[TASK]", help="The request.")] = None,
    cron: CronOption = None,
    at: AtOption = None,
    timezone: ZoneOption = None,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Run it as this agent.")] = None,
    sequence: Annotated[
        str | None, typer.Option(metavar="NAME", help="A saved sequence to run instead of a request.")
    ] = None,
    parameter: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="A parameter of the sequence. Repeatable.")
    ] = None,
    missed: Annotated[
        Literal["run_once", "skip"], typer.Option(help="What to do about runs missed during downtime.")
    ] = "run_once",
    overlap: Annotated[
        Literal["wait", "allow"], typer.Option(help="What to do if the previous run has not ended.")
    ] = "wait",
    writes: Annotated[
        str | None,
        typer.Option(metavar="JSON", help='Its tools and their fixed arguments: {"post": {"to": "ops"}}.'),
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="WHEN", help="When its grants end. The default is after 90 days.")
    ] = None,
    grant: Annotated[
        bool | None,
        typer.Option("--grant/--no-grant", help="Make the grants that it needs. The default is to ask."),
    ] = None,
    principal: opt.As = OPERATOR,
    config: opt.Config = None,
    as_json: opt.Json = False,
) -> None:
    """Create a schedule, with the grants that it needs."""
    keys = given(task=task, cron=cron, at=at, timezone=timezone, agent=agent, sequence=sequence)
    if writes:
        keys["writes"] = cli.values.parse_arguments([writes])
    if until:
        keys["until"] = cli.values.parse_time(until, "--until", ahead=True, day_end=True)

    async def work(reach: "Reach") -> "Schedule":
        who = reach.principal(principal)
        defaults = (await api.sequences.get(reach, sequence, principal=who)).parameters if sequence else {}
        values = cli.values.parse_arguments(
            parameter, [key for key, it in defaults.items() if isinstance(it, str)]
        )
        keys.update(principal=who, parameters=values, missed=missed, overlap=overlap)
        needs = await reach.schedules.needs(name, **keys)
        agreed = grant
        if not as_json:
            _print_needs(needs)
            if needs.grants and grant is None and not writes and cli.driver.is_interactive():
                agreed = (await cli.prompts.read_line("Grant these? [y/N]: ")).lower() in ("y", "yes", "是")
        return await reach.schedules.create(name, grant=agreed, **keys)

    made = with_reach(config, work)
    if as_json:
        print_json(made)
    elif made.approval:
        say(f"An approver must agree. {made.name} is made after `reach approve {made.approval}`.")
    else:
        say(_cause(made.timing))
        say(f"Made {made.name}. While `reach serve` or `reach worker` runs, it starts at:")
        print_table([""], [[_time(run)] for run in made.next_runs], indent=2)
        if made.grants:
            say(f"Granted: {', '.join(made.grants)}.")
        elif made.needs and made.needs.grants:
            say("Nothing was granted, so each run will wait for an approver. Delete it and add --grant.")


def _print_needs(needs: "Needs") -> None:
    if needs.grants:
        say("To run with nobody there, it needs these grants:")
    for it in needs.grants:  # not as a table, which would cut a long bound short
        say("  ", (it.tool, "bold"), f", until {_time(it.until)}")
        for argument, bound in it.bounds.items():
            if argument not in it.any_value:
                say("    ", retold(conditions.bound(argument, bound)))
        if it.any_value:
            say(f"    any value of: {', '.join(it.any_value)}")
    for reason in needs.not_granted:
        say(retold(reason))


def _listing(config: Path | None, work: Callable[["Reach"], Awaitable[T]]) -> T:
    """The tools are loaded only to tell whether a trigger's grant is outdated."""
    grants = without_tools(config, lambda reach: reach.grants.list())
    return (with_reach if any(it.trigger and not it.revoked_at for it in grants) else without_tools)(
        config, work
    )


def _print_holds(found: Iterable["Schedule | Trigger"], as_json: bool) -> None:
    for it in found:
        if it.held and not as_json:
            say((f"{it.name} is held. ", "yellow"), retold(it.held))


@schedules.command("list")
def list_schedules(
    principal: opt.As = OPERATOR, config: opt.Config = None, as_json: opt.Json = False
) -> None:
    """List the schedules, with their next runs."""
    found = _listing(config, lambda reach: reach.schedules.list(principal=reach.principal(principal)))
    rows = ((it.name, _cause(it.timing), _next_run(it), it.last_task, _work(it.timing)) for it in found)
    print_list(
        found, as_json, ["name", "when", "next run", "last task", "work"], rows, "There are no schedules."
    )
    _print_holds(found, as_json)


@schedules.command()
def preview(
    cron: CronOption = None,
    at: AtOption = None,
    timezone: ZoneOption = None,
    count: Annotated[int, typer.Option(help="How many runs to show.")] = 5,
    config: opt.Config = None,
    as_json: opt.Json = False,
) -> None:
    """Show when a schedule would run, without creating it."""
    from agentreach.config import read_config

    timezone = timezone or read_config(config).get("timezone")
    runs = api.types.preview(time.time(), count, given(cron=cron, at=at, timezone=timezone))
    print_list(runs, as_json, [""], ([_time(run)] for run in runs), "That time has passed.")


@schedules.command()
def delete(name: NameArgument, principal: opt.As = OPERATOR, config: opt.Config = None) -> None:
    """Delete a schedule. A run that has already started continues."""
    without_tools(config, lambda reach: reach.schedules.delete(name, principal=reach.principal(principal)))
    say(f"Deleted {name}.")


@triggers.command("list")
def list_triggers(principal: opt.As = OPERATOR, config: opt.Config = None, as_json: opt.Json = False) -> None:
    """List the event triggers and the schedules."""
    found = _listing(config, lambda reach: reach.triggers(principal=principal))
    rows = (
        (
            it.name,
            it.kind,
            _cause(it.definition),
            "held" if it.held else _time(it.next_run),
            it.principal,
            _work(it.definition),
        )
        for it in found
    )
    columns = ["name", "kind", "when", "next run", "runs as", "work"]
    print_list(found, as_json, columns, rows, "There are no triggers.")
    _print_holds(found, as_json)


@app.command()
def emit(
    kind: Annotated[str, typer.Argument(metavar="TYPE", help="The event's type, such as stock.low.")],
    data: Annotated[
        list[str] | None,
        typer.Argument(metavar="[DATA]...", help="NAME=VALUE pairs, a JSON object, or @FILE that holds one."),
    ] = None,
    source: Annotated[str, typer.Option(help="The event's source.")] = "cli",
    event_id: Annotated[
        str | None, typer.Option("--id", help="A repeated source and id is ignored. The default is a new id.")
    ] = None,
    subject: Annotated[str | None, typer.Option(help="What the event is about.")] = None,
    principal: opt.As = OPERATOR,
    config: opt.Config = None,
    as_json: opt.Json = False,
) -> None:
    """Send an event, and run its tasks until they end or wait."""
    import secrets

    event = {
        "type": kind,
        "source": source,
        "id": event_id or secrets.token_hex(8),
        "subject": subject,
        "data": cli.values.parse_arguments(data),
    }

    async def unless_it_starts_a_task(reach: "Reach") -> tuple["Emitted", list["Task"]] | None:
        return None if api.triggers.starts_task(reach, event) else await work(reach)

    async def work(reach: "Reach") -> tuple["Emitted", list["Task"]]:
        with stdout_kept_clear():
            emitted = await reach.emit(event, principal=principal)
            if emitted.duplicate:
                return emitted, []
            for task_id in emitted.task_ids:
                await api.tasks.advance(reach, await api.tasks.load(reach, task_id, OPERATOR))
            return emitted, [await reach.get(task_id) for task_id in emitted.task_ids]

    emitted, tasks = with_secrets(config, unless_it_starts_a_task) or with_reach(config, work)
    if as_json:
        print_json(emitted)
    elif emitted.duplicate:
        say("An event with this source and id came before, so nothing new starts.")
    else:
        rows = [(task.id, styled_status(task.status), task.request) for task in tasks]
        unwanted = "" if emitted.held_by else "No trigger wants this event. `reach triggers list` shows them."
        print_table(["task", "status", "request"], rows, unwanted)
        for name in emitted.held_by:
            say(f"{name} holds the event, for `reach serve` or `reach worker` to start its task.")


def _time(run: datetime | None = None) -> str:
    return f"{run:%a %Y-%m-%d %H:%M:%S %z}" if run else ""


def _next_run(schedule: "Schedule") -> str:
    return "key revoked" if schedule.stopped else "held" if schedule.held else _time(*schedule.next_runs[:1])


def _cause(keys: dict[str, Any]) -> str:
    if "event" in keys:
        source = f" from {keys['source']}" if keys["source"] != "*" else ""
        return f"{keys['event']}{source}" + (f" if {keys['filter']}" if "filter" in keys else "")
    return schedule_words.timing(keys, language_of_locale())


def _work(keys: dict[str, Any]) -> str:
    return keys.get("task") or f"sequence {keys['sequence']}"
