"""The entry point. Each module of commands has a Typer `app` of its own."""

import atexit
import gc
import io
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from agentreach import api
from agentreach.cli import (
    audit,
    costs,
    credentials,
    maintenance,
    mcp,
    memory,
    opt,
    policy,
    run,
    sequences,
    serve,
    setup,
    tasks,
    tools,
    triggers,
    waits,
)
from agentreach.cli.common import BAD_USAGE, EXIT_CODES
from agentreach.cli.output import note
from agentreach.core.errors import Busy, Conflict, NotAllowed, ReachError

_MODULES = (
    setup,
    run,
    tasks,
    waits,
    tools,
    triggers,
    audit,
    costs,
    policy,
    memory,
    sequences,
    credentials,
    serve,
    mcp,
    maintenance,
)


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        """A user's mistake or a full disk is told in a sentence, with no traceback."""
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # as from `| head`, which Typer ends quietly
        except UnicodeEncodeError:
            note(("Error: ", "bold red"), "An argument is not UTF-8. Set the terminal to that encoding.")
            raise typer.Exit(BAD_USAGE) from None
        except (ReachError, OSError) as error:
            note(("Error: ", "bold red"), str(error))
            was_well_asked = isinstance(error, Conflict | NotAllowed | Busy | api.types.StoreError | OSError)
            raise typer.Exit(EXIT_CODES["failed"] if was_well_asked else BAD_USAGE) from None


# Plain help: Rich's takes longer to import than all the rest.
app = typer.Typer(
    name="reach",
    cls=_Commands,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for module in _MODULES:
    app.add_typer(module.app)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"reach {version('agent-reach-runtime')}")
        raise typer.Exit


@app.callback()
def options(
    config: opt.Config = None,
    as_json: opt.Json = False,
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """The action layer for LLM agents. To start, try `reach demo --scripted` or `reach init`."""


def main() -> None:
    # What is imported is no garbage, yet walking it, on the way and at the exit, takes a third of a command.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a terminal whose encoding lacks a character
    app()
