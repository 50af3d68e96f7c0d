"""`reach waits`, `rows`, `approve`, `deny` and `settle`."""

from collections.abc import Awaitable, Callable, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agentreach import api, cli
from agentreach.cli import opt
from agentreach.cli.common import OPERATOR, with_reach, with_store
from agentreach.cli.output import (
    deliver,
    local_time,
    note,
    one_line,
    print_json,
    print_table,
    stdout_kept_clear,
)
from agentreach.core.errors import Conflict, NotFound, ReachError
from agentreach.i18n import phrase

if TYPE_CHECKING:
    from agentreach import Card, Reach, Task, Wait
    from agentreach.cli.driver import Driver

app = typer.Typer()

WaitArgument = Annotated[
    str, typer.Argument(metavar="ID", help="A wait's id, or the id of a task that has only one wait.")
]
All = Annotated[bool, typer.Option("--all", help="Decide all the calls that share a card with this one.")]


@app.command()
def waits(principal: opt.As = OPERATOR, config: opt.Config = None, as_json: opt.Json = False) -> None:
    """List what is waiting for a person, oldest first."""
    from agentreach.core.views import wait_json
    from agentreach.core.waits import batches

    found = with_store(config, lambda reach: reach.waits(limit=10**9, principal=principal))
    if as_json:
        print_json([wait_json(wait) for wait in found])
        return
    rows = [
        (it.id, it.kind, local_time(it.opened_at), it.requested_by, _subject(it, len(rest) + 1))
        for it, *rest in batches(found)
    ]
    print_table(["id", "kind", "since", "by", "about"], rows, "Nothing waits.")
    if found:
        show = cli.report.Commands(config).to_look("show ID")
        note((f"`{show}` shows one in full, and how to settle it.", "dim"))


def _subject(wait: "Wait", calls: int = 1) -> str:
    if calls > 1:
        return phrase("wait.calls", words=wait.tool, count=calls) + f" {one_line(wait.arguments)} …"
    return f"{wait.tool} {one_line(wait.arguments)}" if wait.kind in ("approval", "outcome") else wait.reason


@app.command()
def rows(
    wait_id: WaitArgument,
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="Which of them, such as preview.before.")
    ] = None,
    offset: Annotated[int, typer.Option(min=0, max=10**15, metavar="N", help="Skip this many rows.")] = 0,
    limit: Annotated[
        int | None, typer.Option(min=1, max=10**15, metavar="N", help="Print at most this many.")
    ] = None,
    output: opt.File = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print the rows as CSV.")] = False,
    principal: opt.As = OPERATOR,
    config: opt.Config = None,
    as_json: opt.Json = False,
) -> None:
    """Print or save the rows or the file behind a waiting call."""
    from agentreach import File, Table
    from agentreach.text.formats import table_chunks

    suffix = output.suffix.lower() if output else ""

    async def work(reach: "Reach") -> None:
        with stdout_kept_clear():
            found = await reach.wait_data(await _wait_named(reach, wait_id), name, principal=principal)
        if isinstance(found, File):
            with found.path.open("rb") as file:
                return deliver(file, output)
        rows = islice(found.raw(), offset, limit and offset + limit)
        if suffix == ".xlsx" and not (as_csv or as_json):
            return deliver(table_chunks(Table(list(rows), found.columns, found.types), "xlsx"), output)
        some = Table(rows, found.columns)
        if as_csv or suffix == ".csv":
            return deliver(table_chunks(some, "csv"), output)
        return deliver(table_chunks(some, "json" if as_json or suffix == ".json" else "jsonl"), output)

    with_reach(config, work)


@app.command()
def approve(
    wait_id: WaitArgument,
    arguments: opt.Arguments = None,
    part: Annotated[int | None, typer.Option(metavar="N", help="Approve only the first N items.")] = None,
    whole_card: All = False,
    left_out: Annotated[
        list[str] | None,
        typer.Option(
            "--except", metavar="CALLS", help="Approve the card's calls, but deny these, such as c3,c7."
        ),
    ] = None,
    seen: Annotated[
        str | None,
        typer.Option(metavar="VERSION", help="Approve the previews that `reach show` printed with it."),
    ] = None,
    yes: opt.Yes = False,
    principal: opt.As = OPERATOR,
    model: opt.Model = None,
    config: opt.Config = None,
    as_json: opt.Json = False,
) -> None:
    """Approve a call, and continue the task. You can edit its arguments."""
    if arguments and part is not None:
        raise ReachError("Give either new arguments or --part, not both.")
    if (whole_card or left_out) and (arguments or part is not None):
        raise ReachError(phrase("card.edit_one"))

    async def value(driver: "Driver", wait: "Wait") -> Any:
        if not arguments:
            return part
        texts = await cli.values.text_parameters(driver.reach, wait.tool or "")
        return cli.values.parse_arguments(arguments, texts, await driver.arguments_of(wait))

    commands = cli.report.Commands(config, model, principal)
    work = _settling(wait_id, "approve" if part is None else "approve_part", value, seen)
    if whole_card or left_out:
        work = _deciding(wait_id, "approve", left_out=left_out or (), version=seen)
    cli.driver.drive(commands, work, yes, as_json)


@app.command()
def deny(
    wait_id: WaitArgument,
    reason: Annotated[list[str] | None, typer.Argument(metavar="[REASON]", help="The model sees it.")] = None,
    whole_card: All = False,
    principal: opt.As = OPERATOR,
    model: opt.Model = None,
    config: opt.Config = None,
    as_json: opt.Json = False,
) -> None:
    """Deny a call, and continue the task."""
    if whole_card:
        work = _deciding(wait_id, "deny", reason=" ".join(reason or ()) or None)
        cli.driver.drive(cli.report.Commands(config, model, principal), work, False, as_json)
    settle(wait_id, "deny", reason, principal=principal, model=model, config=config, as_json=as_json)


@app.command()
def settle(
    wait_id: WaitArgument,
    decision: Annotated[
        str,
        typer.Argument(
            metavar="DECISION",
            help="An unknown outcome: done, not_done or retry. A takeover: continue or stop. "
            "A question or a callback: answer.",
        ),
    ],
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[VALUE]", help="The answer, the advice or the result.")
    ] = None,
    yes: opt.Yes = False,
    principal: opt.As = OPERATOR,
    model: opt.Model = None,
    config: opt.Config = None,
    as_json: opt.Json = False,
) -> None:
    """Give a decision on any kind of wait, and continue the task."""

    async def value(_: "Driver", wait: "Wait") -> Any:
        text = " ".join(words or ())
        is_prose = wait.kind in ("input", "takeover") or decision == "deny"
        return None if not text else text if is_prose else cli.values.json_or_text(text)

    work = _settling(wait_id, decision.replace("-", "_"), value)
    is_the_end = decision == "deny" and with_store(config, lambda reach: _is_of_a_lone_call(reach, wait_id))
    commands = cli.report.Commands(config, model, principal)
    cli.driver.drive(commands, work, yes, as_json, needs_tools=not is_the_end)


async def _is_of_a_lone_call(reach: "Reach", named: str) -> bool:
    """Whether the task is one direct call, so that nothing can run after its denial."""
    from agentreach.core.waits import task_of

    try:
        state = await api.tasks.load(reach, task_of(named), OPERATOR)
    except NotFound:
        return False  # settling says so, in the words that fit the principal
    return state.root == state.id and state.is_single_call


def _settling(
    named: str, decision: str, value: Callable[["Driver", "Wait"], Awaitable[Any]], version: str | None = None
) -> Callable[["Driver"], Awaitable["Task"]]:
    async def work(driver: "Driver") -> "Task":
        reach = driver.reach
        wait_id = await _wait_named(reach, named)
        state, wait = await api.waits.load(reach, wait_id, driver.principal)
        after = await driver.position(state.root)
        seen = (await _card(driver, wait_id, version)).seen[wait_id] if version else None
        await reach.settle(
            wait_id, decision, await value(driver, wait), seen=seen, principal=driver.principal
        )
        return await driver.finish(state.root, after)

    return work


def _deciding(
    named: str,
    decision: str,
    left_out: Sequence[str] = (),
    reason: str | None = None,
    version: str | None = None,
) -> Callable[["Driver"], Awaitable["Task"]]:
    async def work(driver: "Driver") -> "Task":
        wait_id = await _wait_named(driver.reach, named, whole_card=True)
        state, _ = await api.waits.load(driver.reach, wait_id, driver.principal)
        after = await driver.position(state.root)
        card = await _card(driver, wait_id, version)
        leave_out = cli.values.waits_named(card, left_out) if left_out else ()
        await driver.reach.decide(
            card, decision, leave_out=leave_out, reason=reason, principal=driver.principal
        )
        return await driver.finish(state.root, after)

    return work


async def _card(driver: "Driver", wait_id: str, version: str | None) -> "Card":
    """As it was shown: with its stored previews, unless the person names a version."""
    card = await driver.reach.card(wait_id, fresh=version is not None, principal=driver.principal)
    if version is not None and not card.has_version(version):
        raise Conflict(phrase("card.other_version", command=driver.commands.to_look(f"show {wait_id}")))
    return card


async def _wait_named(reach: "Reach", task_id: str, whole_card: bool = False) -> str:
    """By its own id, or by that of its task."""
    from agentreach.core.waits import batches

    if "-" in task_id:
        return task_id
    task = await reach.get(task_id)
    if not task.waits:
        raise Conflict(f"Task {task_id} waits for nothing: its status is {task.status}.")
    if len(batches(task.waits) if whole_card else task.waits) > 1:
        listed = "".join(f"\n  {wait.id}  {wait.kind}  {_subject(wait)}" for wait in task.waits)
        raise ReachError(f"Task {task_id} has {len(task.waits)} waits. Name one:{listed}")
    return task.waits[0].id
