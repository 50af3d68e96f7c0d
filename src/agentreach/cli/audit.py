"""`reach audit`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from agentreach import api, cli
from agentreach.cli import opt
from agentreach.cli.common import OPERATOR, given, store_alone, with_store
from agentreach.cli.output import (
    counted,
    deliver,
    local_time,
    note,
    print_json,
    print_table,
    say,
    styled_status,
)
from agentreach.core.errors import ReachError

if TYPE_CHECKING:
    from agentreach.reach import Reach

app = typer.Typer(name="audit")

When = Annotated[str | None, typer.Option(metavar="WHEN", help="A date, a time, or an age such as 7d.")]
Format = Literal["table", "json", "jsonl", "csv"]
Status = Literal["success", "error", "timeout", "denied", "unknown", "waiting", "running", "pending"]

_ROWS_IN_A_TABLE = 100


@app.callback(invoke_without_command=True)
def audit(
    context: typer.Context,
    task: Annotated[str | None, typer.Option(metavar="ID", help="Only this task's calls.")] = None,
    tool: Annotated[str | None, typer.Option(metavar="NAME", help="Only calls of this tool.")] = None,
    by: Annotated[str | None, typer.Option(metavar="PRINCIPAL", help="Only this principal's tasks.")] = None,
    status: Annotated[Status | None, typer.Option(metavar="STATUS", help="Such as error or denied.")] = None,
    risk: Annotated[Literal["L0", "L1", "L2"] | None, typer.Option(help="Only this risk level.")] = None,
    since: When = None,
    until: When = None,
    limit: Annotated[
        int | None, typer.Option(min=1, max=10**9, metavar="N", help="The last N calls. A table shows 100.")
    ] = None,
    form: Annotated[
        Format | None, typer.Option("--format", help="By default, the output file's name decides.")
    ] = None,
    output: opt.File = None,
    principal: opt.As = OPERATOR,
    config: opt.Config = None,
    as_json: opt.Json = False,
) -> None:
    """List or export every call, even a failed or denied one."""
    if context.invoked_subcommand:
        return
    chosen = form or ("json" if as_json else output.suffix.lower()[1:] if output else "table")
    if output and chosen not in ("json", "jsonl", "csv"):
        raise ReachError("End the file's name in .csv, .jsonl or .json, or give one of those as --format.")
    filters = given(task_id=task, tool=tool, asked_by=by, status=status, risk=risk)
    filters |= given(since=cli.values.parse_time(since, "--since") if since else None)
    filters |= given(until=cli.values.parse_time(until, "--until", day_end=True) if until else None)
    most = limit or (_ROWS_IN_A_TABLE if chosen == "table" else None)

    async def read(reach: "Reach") -> "tuple[list[api.types.AuditEntry], int]":
        if most is None:
            return await api.audit.first(reach, None, principal=principal, **filters), 0
        lines, total = await api.audit.latest(reach, most, principal=principal, **filters)
        return [line.entry for line in reversed(lines)], total

    entries, total = with_store(config, read)
    if chosen == "table":
        columns = ["time", "task", "by", "tool", "status", "decided", "arguments"]
        print_table(columns, map(_row, entries), "No call matches.")
    else:
        deliver(_exported(entries, chosen), output)
    if most and total > most:
        note((f"These are the last {len(entries):,}. Raise --limit to see more.", "dim"))


def _row(it: "api.types.AuditEntry") -> list[Any]:
    about = [local_time(it.time), it.task_id, it.asked_by, "undo " * bool(it.undoes) + it.tool[:60]]
    arguments = it.raw_arguments if it.arguments is None else it.arguments
    decided = [it.approved_by or (None if it.code == "cancelled" else it.decided_by)]
    decided.append(it.cancelled_by and f"cancelled by {it.cancelled_by}")
    return [*about, styled_status(it.status), ", ".join(filter(None, decided)), arguments]


def _exported(entries: Iterable["api.types.AuditEntry"], form: str) -> Iterable[bytes]:
    from agentreach.core.codec import encode, to_builtins
    from agentreach.text.formats import csv_chunks, json_array

    if form == "csv":
        return csv_chunks(api.types.AuditEntry.__struct_fields__, map(to_builtins, entries))
    lines = (encode(entry) + b"\n" for entry in entries)
    return lines if form == "jsonl" else json_array(lines)


@app.command()
def verify(principal: opt.As = OPERATOR, config: opt.Config = None, as_json: opt.Json = False) -> None:
    """Check that no entry of the journal was edited or removed."""
    import msgspec

    if path := api.maintenance.missing_store(store_alone(config).settings):
        raise ReachError(
            f"There is no store at {path} to verify. Run this beside reach.toml, or give --config."
        )
    found = with_store(config, lambda reach: reach.verify_audit(principal=principal))
    if as_json:
        print_json({"ok": found.ok} | msgspec.structs.asdict(found))
    elif found.ok:
        pruned = f", {found.pruned:,} of them pruned" if found.pruned else ""
        amount = f"{counted(found.events, 'event')} in {counted(found.tasks, 'task')}{pruned}"
        say(("The journal is whole: ", "green"), f"{amount}.")
    else:
        say(
            ("The journal was tampered with or damaged.", "bold red"), *(f"\n  {it}" for it in found.problems)
        )
    raise typer.Exit(0 if found.ok else 1)
