"""`reach credentials`: each user's own tokens."""

import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from agentreach import api
from agentreach.cli import opt
from agentreach.cli.common import without_tools
from agentreach.cli.output import local_time, print_list, say
from agentreach.core.errors import ReachError

T = TypeVar("T")

app = typer.Typer()
credentials = typer.Typer(
    name="credentials", help="Store and remove users' own tokens.", no_args_is_help=True
)
app.add_typer(credentials)

Name = Annotated[str, typer.Argument(help='A credential with type = "user".')]
User = Annotated[str, typer.Option(help="The principal whose token it is.")]


# Extra arguments are let in to be refused here: the standard refusal would print them.
@credentials.command("set", context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def set_token(context: typer.Context, name: Name, user: User, config: opt.Config = None) -> None:
    """Store a user's token, encrypted. Type it at the prompt, or pipe it in."""
    if context.args:
        raise ReachError(
            "This takes NAME, --user and --config only. A token on the command line shows in the shell's "
            "history and to other processes: type it at the prompt, or pipe it in."
        )
    _with_vault(config, lambda vault: vault.check_settable(name))
    token = _read_token()
    _with_vault(config, lambda vault: vault.set(name, user, token))
    say(f'Stored the token of "{user}" for "{name}".')


@credentials.command("list")
def list_tokens(config: opt.Config = None, as_json: opt.Json = False) -> None:
    """List who has a token for which credential. Tokens are never shown."""
    stored = _with_vault(config, lambda vault: vault.stored())
    rows = ((token.credential, token.user, local_time(token.updated_at)) for token in stored)
    empty = "No user has a token. `reach credentials set` stores one."
    print_list(stored, as_json, ["credential", "user", "updated"], rows, empty)


@credentials.command()
def delete(name: Name, user: User, config: opt.Config = None) -> None:
    """Remove a user's token. This does not revoke it where it was issued."""
    _with_vault(config, lambda vault: vault.delete(name, user))
    say(f'Removed the token of "{user}" for "{name}".')


def _with_vault(config: Path | None, work: Callable[["api.types.Vault"], Awaitable[T]]) -> T:
    """With no tools, so that a token can be removed while a connector is down."""
    return without_tools(config, lambda reach: work(reach.vault))


def _read_token() -> str:
    if sys.stdin.isatty():
        return str(typer.prompt("Token", hide_input=True))
    return sys.stdin.buffer.read(2 * api.types.MAX_TOKEN_CHARACTERS).decode(
        "utf-8-sig", errors="surrogateescape"
    )
