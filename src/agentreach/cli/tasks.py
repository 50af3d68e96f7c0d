"""`reach tasks`, `show`, `result` and `cancel`. They need only the store, except to take a preview again."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from agentreach import cli
from agentreach.cli import opt
from agentreach.cli.common import OPERATOR, with_reach, with_store
from agentreach.cli.output import (
    deliver,
    local_time,
    note,
    print_json,
    print_list,
    say,
    stdout_kept_clear,
    styled_status,
)
from agentreach.core.errors import AlreadySettled, ConfigError, NotAllowed, NotFound, ReachError
from agentreach.i18n import phrase

if TYPE_CHECKING:
    from pathlib import Path

    from agentreach import Card, Reach, Task, Wait
    from agentreach.api.types import StoredResult

app = typer.Typer()


@app.command()
def tasks(
    status: Annotated[
        Literal["running", "waiting", "success", "failed", "cancelled"] | None,
        typer.Option(help="Only those with this status."),
    ] = None,
    with_failed_call: Annotated[
        bool, typer.Option("--with-failed-call", help="Only those in which a call failed.")
    ] = False,
    search: Annotated[
        str | None, typer.Option(metavar="WORDS", help="Only those whose request has these words.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, max=10**9, metavar="N", help="List at most this many.")] = 100,
    principal: opt.As = OPERATOR,
    config: opt.Config = None,
    as_json: opt.Json = False,
) -> None:
    """List the tasks, newest first."""
    found = with_store(
        config,
        lambda reach: reach.tasks(
            status=status,
            text=search,
            with_failed_call=with_failed_call,
            limit=limit + 1,
            principal=principal,
        ),
    )
    rows = (
        (it.id, styled_status(it.standing), local_time(it.created_at), it.principal, it.request[:300])
        for it in found[:limit]
    )
    print_list(
        found[:limit], as_json, ["id", "status", "started", "by", "request"], rows, "There are no tasks."
    )
    if len(found) > limit:
        note(("There are older ones. Raise --limit to see them.", "dim"))


@app.command()
def show(
    task_id: opt.TaskId,
    principal: opt.As = OPERATOR,
    config: opt.Config = None,
    as_json: opt.Json = False,
) -> None:
    """Show a task: its answer, its calls, and what it waits for."""
    from agentreach.core.waits import batches, task_of

    async def look(reach: "Reach") -> "tuple[Task | None, list[Wait]]":
        """An approver may see the waits of a task, and not the task."""
        try:
            task = await reach.get(task_of(task_id), principal=principal)
        except (NotFound, NotAllowed):
            every = await reach.waits(limit=10**9, for_people=True, principal=principal)
            if waits := [it for it in every if it.task_id == task_of(task_id)]:
                return None, waits
            raise
        return task, task.waits

    task, waits = with_store(config, look)
    cards = _opened(
        config, [it[0] for it in batches(waits) if it[0].kind == "approval" or not task], principal
    )
    commands = cli.report.Commands(config, principal=principal)
    if as_json:
        shown = {"cards": [card.to_json() | {"version": card.version} for card in cards]} if cards else {}
        print_json(task.to_json() | shown if task else shown)
    elif task:
        cli.report.print_task(task, commands, in_full=True, cards=cards)
    else:
        for card in cards:
            cli.report.print_request(card)
            cli.report.print_card(card, commands)
            stored = [it for it in waits if it.id in card.seen]
            cli.report.print_next(card, commands, cli.report.is_changed(card, stored))


def _opened(config: "Path | None", waits: "list[Wait]", principal: str) -> "list[Card]":
    """A fresh preview needs the tools. Where they do not load, the person still sees the stored one."""

    async def open_all(reach: "Reach", fresh: bool = True) -> "list[Card]":
        cards = []
        for wait in waits:
            with suppress(NotFound, AlreadySettled):  # an auditor sees the task, and not its cards
                cards.append(await reach.card(wait.id, fresh=fresh, principal=principal))
        return cards

    if not waits:
        return []
    try:
        with stdout_kept_clear():
            return with_reach(config, open_all)
    except ConfigError as error:
        note((phrase("card.not_fresh", reason=str(error)), "yellow"))
        return with_store(config, lambda reach: open_all(reach, fresh=False))


@app.command()
def result(
    task_id: opt.TaskId,
    handle: Annotated[str, typer.Argument(metavar="HANDLE", help="The result's handle, such as r1 for $r1.")],
    output: opt.File = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print a table as CSV.")] = False,
    principal: opt.As = OPERATOR,
    config: opt.Config = None,
    as_json: opt.Json = False,
) -> None:
    """Print a full result, or save it to a file. A table saved as FILE.xlsx is a workbook."""
    from agentreach import api

    if not handle:
        raise ReachError("The handle is empty, as a shell makes of $r1. Write r1.")
    suffix = output.suffix.lower() if output else ""

    async def work(reach: "Reach") -> None:
        found = await reach.result(task_id, handle, principal=principal)
        if found.stored.kind == "table" and suffix == ".xlsx" and not (as_csv or as_json):
            deliver(await api.results.as_xlsx(found), output)
        elif found.stored.kind == "table":
            deliver(_table_bytes(found, as_csv or suffix == ".csv", as_json or suffix == ".json"), output)
        elif as_csv:
            raise ReachError(f"{found.handle} is no table, so it has no CSV form. Leave out --csv.")
        else:
            deliver(_other_bytes(found, as_json, to_terminal=not output and sys.stdout.isatty()), output)

    with_store(config, work)


def _table_bytes(found: "StoredResult", as_csv: bool, as_json: bool) -> Iterable[bytes]:
    from agentreach.text.formats import csv_chunks, json_array

    if as_csv:
        return csv_chunks(list(found.stored.columns), found)
    return json_array(found.chunks()) if as_json else found.chunks()


def _other_bytes(found: "StoredResult", as_json: bool, to_terminal: bool) -> Iterable[bytes]:
    from agentreach.core.codec import encode

    if as_json or found.stored.kind == "json":
        return [encode(found.value()), b"\n"]
    if found.stored.kind == "text":
        return [found.value().encode(), b"\n" * to_terminal]
    if to_terminal:
        raise ReachError(f'{found.handle} is the file "{found.stored.name}". Save it with --output FILE.')
    return found.chunks()


@app.command()
def cancel(
    task_id: opt.TaskId,
    principal: opt.As = OPERATOR,
    config: opt.Config = None,
    as_json: opt.Json = False,
) -> None:
    """Cancel a task. A write that is running gets 2 s to finish."""
    task = with_store(config, lambda reach: reach.cancel(task_id, principal=principal))
    if as_json:
        print_json(task.to_json())
    elif task.status == "cancelled":
        cli.report.print_task(task, cli.report.Commands(config))
    else:
        say(f"Task {task.id} had already ended: ", styled_status(task.status), ". Nothing was cancelled.")
    raise typer.Exit(0 if task.status == "cancelled" else 1)
