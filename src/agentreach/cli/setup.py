"""`reach demo`, `init` and `doctor`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agentreach import api, cli, extras
from agentreach.cli import opt
from agentreach.cli.common import BAD_USAGE, given, run, with_reach
from agentreach.cli.output import note, print_json, say, stdout_kept_clear, styled_status
from agentreach.core.errors import ReachError
from agentreach.i18n import phrase

if TYPE_CHECKING:
    from agentreach import Task
    from agentreach.cli.report import Commands

app = typer.Typer()


@app.command()
def demo(
    words: Annotated[list[str] | None, typer.Argument(metavar="[TASK]", help="The request to run.")] = None,
    scripted: Annotated[
        bool, typer.Option("--scripted", help="Replay prepared turns: no model, no download.")
    ] = False,
    serve: Annotated[bool, typer.Option("--serve", help="Open the shop in the web console.")] = False,
    port: Annotated[int | None, typer.Option(help="The port for --serve. The default is 8080.")] = None,
    yes: opt.Yes = False,
    model: opt.Model = None,
    as_json: opt.Json = False,
) -> None:
    """Try a request on a sample shop. It is created in ./reach-demo."""
    extras.require("demo", phrase("extra.for_demo"))
    from agentreach.config import SCRIPTED_MODEL
    from agentreach.demo import script, shop
    from agentreach.demo.model import choose_model

    if scripted and (words or model):
        raise ReachError("--scripted plays a request of its own, with no model. Leave out one or the other.")
    if (yes or as_json) if serve else port is not None:
        raise ReachError("--port goes with --serve, and --yes and --json do not.")
    request = script.REQUEST if scripted else " ".join(words or [shop.REQUEST])
    name = SCRIPTED_MODEL if scripted else choose_model(model, note)
    commands = cli.report.Commands(shop.prepare(shop.FOLDER, name), name)
    note((f"The shop is in {shop.FOLDER}: {shop.ORDERS:,} orders, stock, and a local mailbox.", "dim"))
    if scripted:
        note(("This run is scripted. ", "yellow"), "The model's turns are prepared; the tools really run.")
    else:
        note((f"The model is {name}", "dim"))
    note(("\nRequest  ", "bold"), request)
    if serve:
        _serve(commands, request, port)
        return
    cli.driver.drive(
        commands,
        lambda it: it.run(request),
        yes,
        as_json,
        lambda task: _print_what_next(task, commands.config),
    )


def _serve(commands: "Commands", request: str, port: int | None) -> None:
    """The sign-in link leads to the Ask page, with the request typed in."""
    import logging
    from urllib.parse import urlencode

    from agentreach.server import process

    logging.getLogger("mail.log").setLevel(logging.WARNING)  # the local mailbox would log each SMTP line
    first_page = "/?" + urlencode({"request": request})
    with_reach(
        commands.config,
        lambda reach: process.serve(reach, first_page, **given(port=port)),
        model=commands.model,
    )


def _print_what_next(task: "Task", config: Path | None) -> None:
    assert config is not None
    done = {entry.tool for entry in task.receipt if entry.status == "success"}
    say()
    for tool, what, folder in (("export_to_excel", "workbook", "exports"), ("send_email", "mail", "mailbox")):
        if tool in done:
            say(f"The {what} is in {config.parent / folder}")
    say(("Try next:", "bold"))
    can_undo = task.status == "success" and done & {"set_stock", "export_to_excel"}
    for words in ("tasks", f"show {task.id}", "audit", *([f"undo {task.id}"] if can_undo else [])):
        say("  ", (cli.report.Commands(config).to_look(words), "cyan"))


@app.command()
def init(config: opt.Config = None) -> None:
    """Write a reach.toml and sample tools. Nothing is overwritten."""
    from importlib.resources import files

    from agentreach.core.codec import to_text

    file = config or Path("reach.toml")
    model = api.types.model_from_environment()
    if file.exists():
        raise ReachError(f"{file} exists, and is left as it is. `reach doctor` checks it.")
    file.parent.mkdir(parents=True, exist_ok=True)
    for target, template in ((file.with_name("my_tools.py"), "my_tools.py"), (file, "reach.toml")):
        if target.exists():
            say(f"Kept {target}, which exists.")
            continue
        text = files("agentreach.cli").joinpath("templates", template).read_text(encoding="utf-8")
        with target.open("x", encoding="utf-8") as written:
            written.write(
                text.replace('# model = "openai:NAME"', f"model = {to_text(model)}") if model else text
            )
        say(f"Wrote {target}.")
    commands = cli.report.Commands(config)
    say(("Try:\n  ", "bold"), (commands.to_look("call add_note text=hello"), "cyan"))
    say("" if model else f"Then name a model in {file}, and:\n", "  ", (commands.to_look("doctor"), "cyan"))
    say("  ", (commands.to_look('run "What do my notes say?"'), "cyan"))


@app.command()
def doctor(config: opt.Config = None, as_json: opt.Json = False) -> None:
    """Check the set-up. That covers the config, store, model, connectors, tools and credentials."""
    from agentreach.chat.platforms import check_bot

    with stdout_kept_clear():
        findings = run(api.doctor.Doctor(config, check_bot).examine())
    if as_json:
        print_json(findings)
    else:
        width = max(len(finding.part) for finding in findings)
        for finding in findings:
            status, style = styled_status(finding.status)
            detail = finding.detail.replace("\n", "\n" + " " * (width + 11))
            say((f"{status:9}", style), (f"{finding.part:{width}}  ", "bold"), detail)
    raise typer.Exit(BAD_USAGE if any(finding.status == "error" for finding in findings) else 0)
