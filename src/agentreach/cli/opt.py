"""The options and arguments that several commands take."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer


def _or_given_earlier(name: str) -> Callable[[typer.Context, Any], Any]:
    """So that an option may also stand before the command's name."""

    def inherit(context: typer.Context, value: Any) -> Any:
        level = context.parent
        while level and not value:
            value = level.params.get(name) or value
            level = level.parent
        return value

    return inherit


def _valid_utf8(text: str) -> str:
    """Bytes of another encoding raise UnicodeEncodeError, which the entry point explains."""
    return text.encode().decode()


Config = Annotated[
    Path | None,
    typer.Option(
        "--config", metavar="FILE", help="Default: ./reach.toml.", callback=_or_given_earlier("config")
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.", callback=_or_given_earlier("as_json"))]
As = Annotated[
    str, typer.Option("--as", metavar="PRINCIPAL", help="Act as this principal.", show_default=False)
]
Model = Annotated[str | None, typer.Option(metavar="NAME", help="Override the configured model.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Approve calls without prompting.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Run the reads, but only show the writes.")]
Session = Annotated[
    str | None, typer.Option(metavar="NAME", help="Share history and handles with this session's tasks.")
]
Files = Annotated[
    list[str] | None, typer.Option("--file", "-f", metavar="PATH", help="Attach a file. It can be repeated.")
]
TaskId = Annotated[str, typer.Argument(metavar="ID", help="The task's id.", callback=_valid_utf8)]
Arguments = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[ARGUMENTS]...", help="NAME=VALUE pairs, a JSON object, or @FILE that holds one."
    ),
]


File = Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write a new file.")]
Tool = Annotated[str, typer.Argument(metavar="TOOL", help="The tool's name.")]
