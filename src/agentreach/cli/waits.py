"""`reach waits`, `approve`, `deny` and `settle`."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agentreach import api, cli
from agentreach.cli import opt
from agentreach.cli.common import OPERATOR, with_store
from agentreach.cli.output import local_time, note, one_line, print_json, print_table
from agentreach.core.errors import Conflict, ReachError

if TYPE_CHECKING:
    from agentreach import Reach, Task, Wait
    from agentreach.cli.driver import Driver

app = typer.Typer()

WaitArgument = Annotated[
    str, typer.Argument(metavar="ID", help="A wait's id, or the id of a task that has only one wait.")
]


@app.command()
def waits(principal: opt.As = OPERATOR, config: opt.Config = None, as_json: opt.Json = False) -> None:
    """List what is waiting for a person, oldest first."""
    from agentreach.core.views import wait_json

    found = with_store(config, lambda reach: reach.waits(limit=10**9, principal=principal))
    if as_json:
        print_json([wait_json(wait) for wait in found])
        return
    rows = [(it.id, it.kind, local_time(it.opened_at), it.requested_by, _subject(it)) for it in found]
    print_table(["id", "kind", "since", "by", "about"], rows, "Nothing waits.")
    if found:
        show = cli.report.Commands(config).to_look("show ID")
        note((f"`{show}` shows one in full, and how to settle it.", "dim"))


def _subject(wait: "Wait") -> str:
    return f"{wait.tool} {one_line(wait.arguments)}" if wait.kind in ("approval", "outcome") else wait.reason


@app.command()
def approve(
    wait_id: WaitArgument,
    arguments: opt.Arguments = None,
    part: Annotated[int | None, typer.Option(metavar="N", help="Approve only the first N items.")] = None,
    yes: opt.Yes = False,
    principal: opt.As = OPERATOR,
    model: opt.Model = None,
    config: opt.Config = None,
    as_json: opt.Json = False,
) -> None:
    """Approve a call, and continue the task. You can edit its arguments."""
    if arguments and part is not None:
        raise ReachError("Give either new arguments or --part, not both.")

    async def value(driver: "Driver", wait: "Wait") -> Any:
        if not arguments:
            return part
        texts = await cli.values.text_parameters(driver.reach, wait.tool or "")
        return cli.values.parse_arguments(arguments, texts, await driver.arguments_of(wait))

    commands = cli.report.Commands(config, model, principal)
    cli.driver.drive(
        commands, _settling(wait_id, "approve" if part is None else "approve_part", value), yes, as_json
    )


@app.command()
def deny(
    wait_id: WaitArgument,
    reason: Annotated[list[str] | None, typer.Argument(metavar="[REASON]", help="The model sees it.")] = None,
    principal: opt.As = OPERATOR,
    model: opt.Model = None,
    config: opt.Config = None,
    as_json: opt.Json = False,
) -> None:
    """Deny a call, and continue the task."""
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
    cli.driver.drive(cli.report.Commands(config, model, principal), work, yes, as_json)


def _settling(
    named: str, decision: str, value: Callable[["Driver", "Wait"], Awaitable[Any]]
) -> Callable[["Driver"], Awaitable["Task"]]:
    async def work(driver: "Driver") -> "Task":
        reach = driver.reach
        wait_id = named if "-" in named else await _only_wait(reach, named)
        state, wait = await api.waits.load(reach, wait_id, driver.principal)
        after = await driver.position(state.root)
        await reach.settle(wait_id, decision, await value(driver, wait), principal=driver.principal)
        return await driver.finish(state.root, after)

    return work


async def _only_wait(reach: "Reach", task_id: str) -> str:
    task = await reach.get(task_id)
    if not task.waits:
        raise Conflict(f"Task {task_id} waits for nothing: its status is {task.status}.")
    if len(task.waits) > 1:
        listed = "".join(f"\n  {wait.id}  {wait.kind}  {_subject(wait)}" for wait in task.waits)
        raise ReachError(f"Task {task_id} has {len(task.waits)} waits. Name one:{listed}")
    return task.waits[0].id
