"""The entry point. Each module of commands has a Typer `app` of its own."""

import typer

from agentreach.core.errors import ReachError

app = typer.Typer(help="The action layer for LLM agents.", no_args_is_help=True)


def main() -> None:
    try:
        app()
    except ReachError as error:
        typer.echo(error, err=True)
        raise SystemExit(2) from None
