"""`reach serve`, `reach worker` and `reach keys`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from agentreach import api
from agentreach.cli import opt
from agentreach.cli.common import given, with_reach, with_store, without_tools
from agentreach.cli.output import print_json, print_list

if TYPE_CHECKING:
    from agentreach import Reach

app = typer.Typer()
keys = typer.Typer(help="Create, list and revoke API keys.", no_args_is_help=True)
app.add_typer(keys, name="keys")

Concurrency = Annotated[int | None, typer.Option(help="How many tasks run at once. The default is 64.")]


@app.command()
def serve(
    host: Annotated[str | None, typer.Option(help="The address to listen on. Default: 127.0.0.1.")] = None,
    port: Annotated[int | None, typer.Option(help="The port. Default: 8080. 0 picks a free one.")] = None,
    concurrency: Concurrency = None,
    config: opt.Config = None,
) -> None:
    """Serve the HTTP API and MCP, and run tasks in the background."""
    from agentreach.server import process

    with_reach(
        config, lambda reach: process.serve(reach, **given(host=host, port=port, concurrency=concurrency))
    )


@app.command()
def worker(
    concurrency: Concurrency = None,
    queue: Annotated[
        list[str] | None,
        typer.Option(help="Work on this queue only. Repeat for more. The default is the queue `default`."),
    ] = None,
    config: opt.Config = None,
) -> None:
    """Run tasks and send their webhooks, with no HTTP API."""
    from agentreach.server.worker import work

    with_reach(config, lambda reach: work(reach, **given(concurrency=concurrency, queues=_names(queue))))


@keys.command()
def create(
    principal: Annotated[str, typer.Argument(help="The key's owner, whose keys all share the same tasks.")],
    role: Annotated[
        list[str] | None, typer.Option(help="Repeatable. The default is the owner's roles in the config.")
    ] = None,
    scope: Annotated[
        list[str] | None,
        typer.Option(help="read, run, settle or admin. Repeat for more. The default is read, run."),
    ] = None,
    days: Annotated[float | None, typer.Option(help="Expire after this many days.")] = None,
    attribute: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE", help="An attribute of the owner, such as tenant=acme. Repeatable."
        ),
    ] = None,
    config: opt.Config = None,
    as_json: opt.Json = False,
) -> None:
    """Create an API key and print its token. The token is shown only once."""
    pairs = [text.partition("=") for text in attribute or ()]
    if not all(name and value for name, _, value in pairs):
        raise typer.BadParameter("Write it as NAME=VALUE, such as tenant=acme.", param_hint="--attribute")
    attributes = {name: value for name, _, value in pairs}

    async def work(reach: "Reach") -> tuple[dict[str, Any], str]:
        wanted = given(roles=_names(role), scopes=_names(scope), days=days, attributes=attributes)
        key, token = await api.keys.Keys(reach).create(principal, **wanted)
        return api.keys.key_json(key, reach), token

    key, token = without_tools(config, work)
    if as_json:
        print_json(key | {"token": token})
    else:
        typer.echo(f"{_line(key)}\nKeep this token now: only its hash is stored.", err=True)
        typer.echo(token)


@keys.command("list")
def list_keys(config: opt.Config = None, as_json: opt.Json = False) -> None:
    """List the keys, without their tokens."""

    async def work(reach: "Reach") -> list[dict[str, Any]]:
        return [api.keys.key_json(key, reach) for key in await api.keys.Keys(reach).all()]

    found = with_store(config, work)
    rows = ([*map(key.get, ("id", "principal", "status", "expires_at")), *_rights(key)] for key in found)
    columns = ("Id", "Principal", "Status", "Expires", "Scopes", "Roles")
    print_list(found, as_json, columns, rows, "There are no keys. `reach keys create NAME` makes one.")


@keys.command()
def revoke(
    key: Annotated[str, typer.Argument(help="The key's id, or its token.")], config: opt.Config = None
) -> None:
    """Revoke a key immediately, including on running servers."""

    async def work(reach: "Reach") -> dict[str, Any]:
        return api.keys.key_json(await api.keys.Keys(reach).revoke(key), reach)

    typer.echo(_line(with_store(config, work)))


def _names(options: list[str] | None) -> list[str] | None:
    """`--scope read,run` means the same as the option twice."""
    return " ".join(options).replace(",", " ").replace("，", " ").split() if options else None


def _rights(key: dict[str, Any]) -> list[str]:
    return [", ".join(key[kind]) or "none" for kind in ("scopes", "roles")]


def _line(key: dict[str, Any]) -> str:
    scopes, roles = _rights(key)
    return f"Key {key['id']} of {key['principal']} is {key['status']}. Scopes: {scopes}. Roles: {roles}."
