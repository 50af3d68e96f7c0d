"""`reach memory`."""

from typing import Annotated

import typer

from agentreach.cli import opt
from agentreach.cli.common import OPERATOR, with_secrets, with_store
from agentreach.cli.output import local_time, print_json, print_list, say
from agentreach.core.errors import ReachError

app = typer.Typer(name="memory", help="See and change a principal's saved memories.", no_args_is_help=True)


@app.command("list")
def list_memories(principal: opt.As = OPERATOR, config: opt.Config = None, as_json: opt.Json = False) -> None:
    """List the memories."""
    found = with_store(config, lambda reach: reach.memory.list(principal))
    rows = ((memory.id, local_time(memory.created_at), memory.text) for memory in found)
    print_list(found, as_json, ["id", "since", "text"], rows, f"Nothing is remembered of {principal}.")


@app.command()
def add(
    words: Annotated[list[str], typer.Argument(metavar="TEXT", help="A lasting need or preference.")],
    principal: opt.As = OPERATOR,
    config: opt.Config = None,
    as_json: opt.Json = False,
) -> None:
    """Remember something for all later tasks."""
    memory = with_secrets(config, lambda reach: reach.memory.add(principal, " ".join(words)))
    if as_json:
        print_json(memory)
    else:
        say(f"Remembered as {memory.id}.")


@app.command()
def erase(
    memory_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="The memory's id.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Erase all of the person's memories.")] = False,
    principal: opt.As = OPERATOR,
    config: opt.Config = None,
    as_json: opt.Json = False,
) -> None:
    """Erase one memory, or all."""
    if bool(memory_id) == everything:
        raise ReachError("Give either a memory's id or --all. `reach memory list` shows the ids.")
    erased = with_store(config, lambda reach: reach.memory.erase(principal, memory_id))
    if as_json:
        print_json({"erased": erased})
    else:
        say(f"Erased {erased}.")
