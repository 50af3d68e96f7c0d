"""`reach prune`, `reach backup` and `reach store copy`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from agentreach import api
from agentreach.cli import opt
from agentreach.cli.common import run, store_alone
from agentreach.cli.output import print_json
from agentreach.core.errors import ReachError

app = typer.Typer()
store_commands = typer.Typer(help="Move the store to PostgreSQL.", no_args_is_help=True)
app.add_typer(store_commands, name="store")

_AGE = re.compile(r"(\d{1,9}(?:\.\d+)?) ?(\w+)")
_UNITS = {
    1: "s sec second seconds 秒",
    60: "min minute minutes 分钟",  # no "m": whoever meant months would lose their data
    3600: "h hour hours 小时",
    86400: "d day days 天",
    604800: "w week weeks 周",
}
_SECONDS = {unit: seconds for seconds, units in _UNITS.items() for unit in units.split()}


@app.command()
def prune(
    older_than: Annotated[str, typer.Option(help="Remove tasks that ended longer ago, such as 30d or 12h.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count what would be removed.")] = False,
    rewrite: Annotated[
        bool, typer.Option("--rewrite", help="Rewrite the database even if it is large. This blocks writers.")
    ] = False,
    config: opt.Config = None,
    as_json: opt.Json = False,
) -> None:
    """Remove old finished tasks and their results. The audit log can still be verified."""
    seconds = seconds_of(older_than)
    done = run(api.maintenance.prune(store_alone(config).settings, seconds, dry_run=dry_run, rewrite=rewrite))
    if as_json:
        print_json(done)
        return
    verb = "Would remove" if dry_run else "Removed"
    typer.echo(
        f"{verb} {done.tasks} tasks: {done.events} events and {done.file_bytes / 1e6:.1f} MB of files."
    )
    if done.kept:
        typer.echo(f"Kept {done.kept} that are still needed, or that wrote within the last hour.")
    if not (done.erased or dry_run):
        typer.echo("Scraps of the pruned text may remain in the database. --rewrite removes them.")


@app.command()
def backup(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    config: opt.Config = None,
    as_json: opt.Json = False,
) -> None:
    """Make a consistent copy of the store, even while it is in use."""
    done = run(api.maintenance.back_up(store_alone(config).settings, folder))
    if as_json:
        print_json(done)
        return
    typer.echo(f"Copied {done.tasks} tasks and {done.files} files to {done.path}.")
    if done.held:
        typer.echo(
            f"In the copy, {done.held} open tasks wait for a person, so that a restore repeats no write."
        )


@store_commands.command()
def copy(
    url: Annotated[
        str, typer.Argument(help="A PostgreSQL database with no tasks: postgresql://USER@HOST/NAME.")
    ],
    config: opt.Config = None,
    as_json: opt.Json = False,
) -> None:
    """Copy the SQLite store to PostgreSQL, with its open tasks. Afterwards, only the copy can be opened."""
    done = run(api.maintenance.move_to_postgresql(store_alone(config).settings, url))
    if as_json:
        print_json(done)
        return
    typer.echo(
        f"Copied {done.tasks} tasks, {done.open_tasks} of them open, and {done.files} files to {done.place}."
    )
    typer.echo("Now set `store` to that URL, and start the servers and workers.")


def seconds_of(age: str) -> float:
    match = _AGE.fullmatch(age.strip().lower())
    if match is None or match[2] not in _SECONDS:
        raise ReachError(f'--older-than is "{age[:40]}". Give a number with s, min, h, d or w, such as 30d.')
    return float(match[1]) * _SECONDS[match[2]]
